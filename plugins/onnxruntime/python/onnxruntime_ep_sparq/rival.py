"""ONNX Runtime's own dynamic int8, which is what a user would pick in place of `quantize=int8`."""

import logging
from pathlib import Path

import numpy as np
import onnx

from .files import read_external_weights, read_structure
from .graph import Graph
from .runtime import stock_session

# The quantizer turns a Gemm into a MatMul first. Its int8 convolutions are slower than f32, and its tables gain nothing.
QUANTIZED_OPS = ["MatMul", "Attention"]


def has_float_products(graph: Graph) -> bool:
    """Whether the model has weights that the runtime's quantizer would take."""
    products = [node for node in graph.nodes if node.op_type in (*QUANTIZED_OPS, "Gemm")]
    tensors = [graph.initializers[node.input[1]] for node in products if node.input[1] in graph.initializers]
    return any(tensor.data_type == onnx.TensorProto.FLOAT for tensor in tensors)


def quantize_dynamic(source: Path, path: Path) -> None:
    """Writes the model with a scale for each output, and with 7-bit weights if 8 would saturate on this CPU."""
    from onnxruntime import quantization

    # Given a path, the quantizer would write a temporary file beside the user's model.
    model = read_structure(source)
    read_external_weights(model, source)
    # Shape inference cannot see through fused nodes, whose outputs are all f32.
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT, "EnableSubgraph": True}
    logging.disable(logging.WARNING)
    try:
        quantization.quantize_dynamic(
            model, path, QUANTIZED_OPS, per_channel=True, reduce_range=saturates(), extra_options=options
        )
    finally:
        logging.disable(logging.NOTSET)


def saturates() -> bool:
    """Whether the runtime adds pairs of 8-bit products in 16 bits, as it does on x86-64 without VNNI."""
    depth = 64
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMulInteger", ["x", "w"], ["y"])],
        "probe",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.UINT8, [depth, depth])],
        [onnx.ValueInfoProto(name="y")],
        [onnx.numpy_helper.from_array(np.full((depth, depth), 127, np.int8), "w")],
    )
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    (sums,) = stock_session(model.SerializeToString(), 1).run(None, {"x": np.full((depth, depth), 255, np.uint8)})
    return bool((sums != depth * 255 * 127).any())
