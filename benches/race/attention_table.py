"""Times ONNX Runtime on the rows of an attention race, and prints them beside that race. Usage: attention_table.py RESULTS.tsv

It runs on one thread, apart from the race and through Python, which adds a few microseconds to a call. Its tensors are f32,
the only type in which its CPU provider computes. A causal row is GroupQueryAttention on a shared cache. Any other is the
faster of MultiHeadAttention and the plain graph that exporters write.
"""

import csv
import sys
import time
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper

Array = NDArray[Any]

SECONDS = 0.3
TOLERANCE = 1e-4


@dataclass
class Problem:
    """Each tensor is [token][head][channel]."""

    queries: Array
    keys: Array
    values: Array
    is_causal: bool

    def expected(self) -> Array:
        group = self.queries.shape[1] // self.keys.shape[1]
        keys, values = (np.repeat(it, group, 1) for it in (self.keys, self.values))
        # BLAS would leave threads spinning.
        weights = np.exp(np.einsum("qhc,khc->hqk", self.queries, keys) / keys.shape[2] ** 0.5)
        if self.is_causal:
            weights = np.tril(weights, len(keys) - len(self.queries))
        return np.asarray(np.einsum("hqk,khc->qhc", weights / weights.sum(-1, keepdims=True), values))


@dataclass
class Graph:
    nodes: list[NodeProto]
    inputs: dict[str, Array]
    # Each of these outputs is written over that input.
    shared: dict[str, str]


def joined(tensor: Array) -> Array:
    return tensor.reshape(1, len(tensor), -1)


def multi_head(problem: Problem) -> Graph:
    inputs = {"q": joined(problem.queries), "k": joined(problem.keys), "v": joined(problem.values)}
    heads = problem.queries.shape[1]
    node = helper.make_node("MultiHeadAttention", list(inputs), ["output"], domain="com.microsoft", num_heads=heads)
    return Graph([node], inputs, {})


def plain(problem: Problem) -> Graph:
    nodes = [
        helper.make_node("Constant", [], ["scale"], value_float=problem.keys.shape[2] ** -0.5),
        helper.make_node("Transpose", ["q"], ["queries"], perm=[1, 0, 2]),
        helper.make_node("Transpose", ["k"], ["keys"], perm=[1, 2, 0]),
        helper.make_node("Transpose", ["v"], ["values"], perm=[1, 0, 2]),
        helper.make_node("MatMul", ["queries", "keys"], ["products"]),
        helper.make_node("Mul", ["products", "scale"], ["logits"]),
        helper.make_node("Softmax", ["logits"], ["weights"]),
        helper.make_node("MatMul", ["weights", "values"], ["sums"]),
        helper.make_node("Transpose", ["sums"], ["output"], perm=[1, 0, 2]),
    ]
    return Graph(nodes, {"q": problem.queries, "k": problem.keys, "v": problem.values}, {})


def grouped(problem: Problem) -> Graph:
    (new, heads, _), (total, key_heads, _) = problem.queries.shape, problem.keys.shape
    inputs = {
        "q": joined(problem.queries),
        "k": joined(problem.keys[-new:]),
        "v": joined(problem.values[-new:]),
        "past_k": problem.keys.transpose(1, 0, 2)[None],
        "past_v": problem.values.transpose(1, 0, 2)[None],
        "last": np.array([total - 1], np.int32),
        "total": np.array(total, np.int32),
    }
    shared = {"present_k": "past_k", "present_v": "past_v"}
    attributes: dict[str, Any] = {"domain": "com.microsoft", "num_heads": heads, "kv_num_heads": key_heads}
    return Graph(
        [helper.make_node("GroupQueryAttention", list(inputs), ["output", *shared], **attributes)], inputs, shared
    )


def make_session(graph: Graph) -> onnxruntime.InferenceSession:
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        for name, array in graph.inputs.items()
    ]
    outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ["output", *graph.shared]]
    versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(graph.nodes, "it", inputs, outputs), opset_imports=versions, ir_version=8
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def fastest_us(graph: Graph, layers: int, expected: Array) -> float:
    session, output = make_session(graph), np.empty_like(graph.inputs["q"])
    tensors = [{name: array.copy() for name, array in graph.inputs.items()} for _ in range(layers)]
    bindings = [session.io_binding() for _ in tensors]
    for binding, inputs in zip(bindings, tensors, strict=True):
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in {"output": output, **{name: inputs[past] for name, past in graph.shared.items()}}.items():
            binding.bind_output(name, "cpu", 0, np.float32, array.shape, array.ctypes.data)

    session.run_with_iobinding(bindings[0])
    if not np.abs(output.reshape(expected.shape) - expected).max() <= TOLERANCE * np.abs(expected).max():
        sys.exit(f"{graph.nodes[-1].op_type} gives a wrong output of the shape {expected.shape}")

    fastest, end = float("inf"), time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        for binding in bindings:
            session.run_with_iobinding(binding)
        fastest = min(fastest, time.perf_counter() - start)
    return fastest * 1e6


def onnx_runtime_us(arguments: dict[str, str]) -> float:
    random, heads = np.random.default_rng(0), arguments["heads"]

    def tensor(tokens: str, heads: str) -> Array:
        return random.uniform(-1, 1, (int(tokens), int(heads), int(arguments["size"]))).astype(np.float32)

    keys, values = (tensor(arguments["keys"], arguments.get("key_heads", heads)) for _ in range(2))
    problem = Problem(3 * tensor(arguments["queries"], heads), keys, values, arguments.get("causal") == "1")
    graphs = [grouped(problem)] if problem.is_causal else [multi_head(problem), plain(problem)]
    expected = problem.expected()
    return min(fastest_us(graph, int(arguments.get("layers", 1)), expected) for graph in graphs)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("| Row | Heads | Queries x keys | Head size | Cache | µs a layer | Of the peak | Of the bandwidth ", end="")
    print(f"| ggml | ONNX Runtime {version('onnxruntime')} |\n" + "| --- " * 10 + "|")
    with Path(sys.argv[1]).open() as file:
        rows = list(csv.DictReader((line for line in file if not line.startswith("#")), delimiter="\t"))
    for row in rows:
        given, times = (dict(word.split("=") for word in row[column].split()) for column in ("arguments", "times"))
        us, read_us = float(row["us"]), times.get("plain-read(inexact)")
        cells = [
            row["name"],
            "/".join(given[key] for key in ("heads", "key_heads") if key in given),
            f"{given['queries']} x {given['keys']}",
            given["size"],
            given["type"],
            f"{us / int(given.get('layers', 1)):.1f}",
            f"{float(row['peak_share']):.0%}",
            f"{float(read_us) / us:.0%}" if read_us else "",
            f"{float(row['ratio']):.2f}",
            f"{onnx_runtime_us(given) / us:.2f}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
