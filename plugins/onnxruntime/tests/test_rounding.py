"""An input is rounded only where the stock provider rounds it or the user asks, and then without harm."""

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_ep_sparq
import pytest
from graphs import DEPTH, OUTPUTS, ROUNDED, matmul, requantize
from onnx import TensorProto

each = pytest.mark.parametrize
VOCABULARY = 8192


def blocks(g, transposed=False, element=TensorProto.INT4, from_end=False):
    shape, scales = ((OUTPUTS, 64), (OUTPUTS, 2)) if transposed else ((64, OUTPUTS), (2, OUTPUTS))
    weights = g.constant(g.rng.integers(-8, 8, shape), element)
    return g.DequantizeLinear(weights, g.scales(scales, 0.1), axis=transposed - 2 * from_end, block_size=32)


BLOCKED = {
    "matmul": lambda g, x: g.MatMul(x, blocks(g)),
    "8 bits": lambda g, x: g.MatMul(x, blocks(g, element=TensorProto.INT8)),
    "negative axis": lambda g, x: g.MatMul(x, blocks(g, from_end=True)),
    "transpose": lambda g, x: g.MatMul(x, g.Transpose(blocks(g, True))),
    "gemm": lambda g, x: g.Gemm(x, blocks(g)),
    "transB": lambda g, x: g.Gemm(x, blocks(g, True), transB=1),
    "bias": lambda g, x: g.Gemm(x, blocks(g), g.random(OUTPUTS)),
    "row of biases": lambda g, x: g.Gemm(x, blocks(g), g.random((1, OUTPUTS))),
    "beta": lambda g, x: g.Gemm(x, blocks(g), g.random(OUTPUTS), beta=2.0),
    "residual": lambda g, x: g.Gemm(x, blocks(g), g.input((5, OUTPUTS))),
    "quantized input": lambda g, x: g.MatMul(requantize(g, x, 0.1), blocks(g)),
    "quantized output": lambda g, x: requantize(g, g.MatMul(x, blocks(g)), 0.1),
}
SETTINGS = [
    {"session.qdq_matmulnbits_accuracy_level": "0"},
    {"session.disable_quant_qdq": "1"},
    {"optimization.disable_specified_optimizers": "QDQSelectorActionTransformer"},
]


@each("build", BLOCKED.values(), ids=BLOCKED)
def test_blocks_are_taken_where_stock_rounds(g, check, tmp_path, build):
    y, options = build(g, g.input((5, 64))), ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "stock.onnx")
    options.log_severity_level = 3
    ort.InferenceSession(g.model(y).SerializeToString(), options)
    if any(node.op_type == "MatMulNBits" for node in onnx.load(tmp_path / "stock.onnx").graph.node):
        check(g, y, tolerance=ROUNDED).expect(taken=1)
    else:
        check(g, y).expect(left=1)
        check(g, y, tolerance=ROUNDED, quantize="int8").expect(taken=1)


@each("config", SETTINGS, ids=lambda config: next(iter(config)))
def test_blocks_are_exact_where_the_session_keeps_f32(g, check, config):
    report = check(g, g.MatMul(g.input((5, 64)), blocks(g)), config=config)
    # Without its fusions, the runtime folds the DequantizeLinear into f32 weights.
    assert all(layer["weights"] == "f32" for layer in report.taken)


def test_blocks_follow_the_level_of_graph_optimization(g, providers):
    """One SessionOptions serves every level in turn."""
    model, options = g.model(g.MatMul(g.input((5, 64)), blocks(g))).SerializeToString(), ort.SessionOptions()
    options.log_severity_level = 3
    exact = providers.stock(onnx.load_from_string(model), SETTINGS[0]).run(None, g.feeds)[0]
    for name, is_exact in {"DISABLE_ALL": True, "ENABLE_EXTENDED": False, "ENABLE_BASIC": True}.items():
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, f"ORT_{name}")
        [actual] = onnxruntime_ep_sparq.session(model, options, claim="all").run(None, g.feeds)
        assert np.allclose(actual, exact, rtol=0, atol=1e-4) == is_exact


@each("size", [10, 30, 1e3, 1e6, 1e-3])
@each("gated", [False, True])
def test_outlier_channels(g, check, size, gated):
    """Two input channels are `size` times the rest, and meet weights that are as much smaller."""
    sizes = np.ones(384, np.float32)
    sizes[[7, 200]] = size
    x = g.input((16, 384))
    if gated:
        x = g.Mul(g.MatMul(x, g.weights((384, 384)) * sizes), g.Sigmoid(matmul(g, x, 384, 384)))
    else:
        g.feeds[x] *= sizes
    ys = [g.MatMul(x, g.weights((384, 96)) / sizes[:, None]) for _ in range(2)]
    assert all(layer["taken"] for layer in check(g, *ys, tolerance=0.06, quantize="int8", claim=None))


def test_huge_weight_that_meets_a_large_input(g, providers):
    """BERT's feed-forward layers have these. They must not cost the other outputs their precision."""
    x, weights = g.input((64, 384)), g.weights((384, 96))
    g.feeds[x][:, 9] *= 8
    weights[9, 5] = 50
    [[actual]], _ = providers.run(g.model(g.MatMul(x, weights)), [g.feeds], quantize="int8")
    providers.agree(actual.T, (g.feeds[x] @ weights).T, 0.06)  # Output by output.


def test_outputs_of_very_different_size(g, providers):
    weights = g.weights((384, 96))
    weights[:, 5] *= 1e4
    [[actual]], _ = providers.run(g.model(g.MatMul(x := g.input((64, 384)), weights)), [g.feeds], quantize="int8")
    providers.agree(actual.T, (g.feeds[x] @ weights).T, 0.03)  # Output by output.


@each("quantized", [False, True])
def test_huge_channel_whose_weights_are_zero(g, check, quantized):
    x, weights = g.input(), g.weights(dtype=np.int8 if quantized else np.float32)
    g.feeds[x][:, 3] *= 1e4
    weights[3] = 0
    check(
        g, g.MatMul(x, g.DequantizeLinear(weights, 0.01) if quantized else weights), tolerance=ROUNDED, quantize="int8"
    )


@each("scale, weights", [(1, "f16"), (1e6, "f32"), (1e-6, "f32")])
def test_logits_are_not_rounded_to_bytes(g, check, scale, weights):
    y = g.LogSoftmax(g.Div(g.MatMul(g.input(), g.weights((DEPTH, VOCABULARY)) * np.float32(scale)), float(scale)))
    assert check(g, y, tolerance=5e-4, quantize="int8").expect(taken=1)[0]["weights"] == weights


def test_wide_hidden_layer_is_rounded_to_bytes(g, check):
    y = matmul(g, g.Relu(matmul(g, g.input(), VOCABULARY)), depth=VOCABULARY)
    assert {layer["weights"] for layer in check(g, y, tolerance=0.05, quantize="int8")} == {"int8"}


def test_gated_input_is_rounded_in_blocks(g, check):
    x = g.input()
    gate = matmul(g, x, 128)
    y = matmul(g, g.Mul(g.Mul(gate, g.Sigmoid(gate)), matmul(g, x, 128)), depth=128, name="down")
    report = check(g, y, tolerance=0.05, quantize="int8").expect(taken=3)
    assert [layer["node"] for layer in report if layer["weights"] == "8-bit"] == ["down"]
