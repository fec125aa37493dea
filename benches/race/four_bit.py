"""Times ONNX Runtime's and XNNPACK's 4-bit kernels on the Q4_0 rows of a race. Usage: four_bit.py RESULTS.tsv

They run on one thread, apart from the race and through Python, which adds a few microseconds to a call. XNNPACK is the
one inside LiteRT, because Debian's has no 4-bit kernel.
"""

import csv
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
# The call to time, and one that gives its output.
Prepared = tuple[Callable[[], object], Callable[[], Array]]

BLOCK = 32
INT8_COMPUTE = 4
SECONDS = 0.3
TOLERATED_RMS = 0.02


def onnx_runtime(rows: Array, nibbles: Array, scales: Array) -> Prepared:
    output = np.empty((len(rows), len(scales)), np.float32)
    n, k = len(scales), rows.shape[1]
    attributes: dict[str, Any] = {"K": k, "N": n, "bits": 4, "block_size": BLOCK, "accuracy_level": INT8_COMPUTE}
    graph = helper.make_graph(
        [helper.make_node("MatMulNBits", ["rows", "b", "scales"], ["output"], domain="com.microsoft", **attributes)],
        "layer",
        [helper.make_tensor_value_info("rows", TensorProto.FLOAT, rows.shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, output.shape)],
        [numpy_helper.from_array(nibbles, "b"), numpy_helper.from_array(scales, "scales")],
    )
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=versions, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    binding = session.io_binding()
    binding.bind_cpu_input("rows", rows)
    binding.bind_output("output", "cpu", 0, np.float32, output.shape, output.ctypes.data)
    return lambda: session.run_with_iobinding(binding), lambda: output


def xnnpack(rows: Array, nibbles: Array, scales: Array) -> Prepared:
    source, weights, weight_scales, target, absent = 0, 1, 2, 3, -1
    blocks = schema.QuantizationParametersT(
        detailsType=schema.QuantizationDetails.BlockwiseQuantization,
        details=schema.BlockwiseQuantizationT(scales=weight_scales, zeroPoints=absent, blockSize=BLOCK),
    )
    types = schema.TensorType
    graph = schema.SubGraphT(
        tensors=[
            schema.TensorT(shape=rows.shape, type=types.FLOAT32),
            schema.TensorT(shape=(len(scales), rows.shape[1]), type=types.INT4, buffer=1, quantization=blocks),
            schema.TensorT(shape=scales.shape, type=types.FLOAT16, buffer=2),
            schema.TensorT(shape=(len(rows), len(scales)), type=types.FLOAT32),
        ],
        inputs=[source],
        outputs=[target],
        operators=[
            schema.OperatorT(
                inputs=[source, weights, absent],
                outputs=[target],
                builtinOptionsType=schema.BuiltinOptions.FullyConnectedOptions,
                builtinOptions=schema.FullyConnectedOptionsT(asymmetricQuantizeInputs=True),
            )
        ],
    )
    code = schema.BuiltinOperator.FULLY_CONNECTED
    signed_nibbles, halves = nibbles ^ 0x88, scales.astype(np.float16).view(np.uint8)
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[graph],
        buffers=[schema.BufferT(), schema.BufferT(data=signed_nibbles.ravel()), schema.BufferT(data=halves.ravel())],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(model_content=bytes(builder.Output()), num_threads=1)
    interpreter.allocate_tensors()
    if interpreter._get_ops_details()[-1]["op_name"] != "DELEGATE":
        sys.exit("LiteRT did not hand the layer to XNNPACK")
    interpreter.set_tensor(source, rows)
    return interpreter.invoke, lambda: interpreter.get_tensor(target)


def fastest_us(prepare: Callable[[Array, Array, Array], Prepared], m: int, n: int, k: int) -> float:
    random = np.random.default_rng(0)
    nibbles = random.integers(0, 256, (n, k // BLOCK, BLOCK // 2), dtype=np.uint8)
    scales = (random.integers(128, 256, (n, k // BLOCK)) / 2048).astype(np.float32)  # exact in XNNPACK's bf16
    rows = random.uniform(-1, 1, (m, k)).astype(np.float32)
    call, output = prepare(rows, nibbles, scales)

    call()
    weights = (np.stack([nibbles & 15, nibbles >> 4], -1).reshape(n, -1, BLOCK) - np.float32(8)) * scales[..., None]
    expected = np.einsum("mk,nk->mn", rows, weights.reshape(n, k))  # BLAS would leave threads spinning
    if not np.square(output() - expected).sum() <= TOLERATED_RMS**2 * np.square(expected).sum():
        sys.exit(f"{prepare.__name__} gives a wrong output for m={m} n={n} k={k}")

    fastest, end = float("inf"), time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        call()
        fastest = min(fastest, time.perf_counter() - start)
    return fastest * 1e6


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    lines = [line for line in Path(sys.argv[1]).read_text().splitlines() if not line.startswith("#")]
    peers = f"ONNX Runtime {version('onnxruntime')} | XNNPACK of LiteRT {version('ai-edge-litert')}"
    print(f"| Rows | Outputs x depth | sparq | ggml | {peers} |\n" + "| --- " * 6 + "|")
    for row in csv.DictReader(lines, delimiter="\t"):
        arguments = dict(word.split("=") for word in row["arguments"].split())
        if arguments.get("type") == "q4_0" and row["mode"] == "packed":
            m, n, k = (int(arguments[key]) for key in "mnk")
            times = [float(row["us"]), float(row["us"]) * float(row["ratio"])]
            times += [fastest_us(peer, m, n, k) for peer in (onnx_runtime, xnnpack)]
            print(f"| {m} | {n} x {k} | {' | '.join(f'{2e-3 * m * n * k / us:.0f}' for us in times)} |")


if __name__ == "__main__":
    main()
