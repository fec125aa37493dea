"""int8 convolutions, for which the runtime changes the graph's layout and then offers the graph again."""

import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
import onnxruntime_ep_sparq
import pytest
from conftest import RUNTIME
from graphs import MICROSOFT, Graph, branches, qlinear, requantize
from onnx.reference import ReferenceEvaluator

each = pytest.mark.parametrize
U8, I8 = np.uint8, np.int8
CHANNELS = 8
# This makes the stock provider exact on x86-64 without VNNI.
EXACT = {"session.x64quantprecision": "1"}


def pick(g, *choices):
    return choices[g.rng.integers(len(choices))]


def quantize(g, x, domain=""):
    return g.QuantizeLinear(x, 0.05, U8(128), domain=domain)


def dequantize(g, x, domain=""):
    return g.DequantizeLinear(x, 0.05, U8(128), domain=domain)


def conv(g, x, axes=2, groups=1, domain="", **attributes):
    """A convolution of a float `x` by quantized weights that keeps the image's size."""
    weights = g.weights((CHANNELS, CHANNELS // groups, *[3] * axes), I8)
    weights = g.DequantizeLinear(weights, g.scales(CHANNELS, 0.003), np.zeros(CHANNELS, I8), axis=0, domain=domain)
    return g.Conv(x, weights, group=groups, pads=[1] * 2 * axes, **attributes)


def random_step(g, earlier, axes):
    """One more step of a network whose values are all u8 images of one size."""
    domain = pick(g, "", "", "", MICROSOFT)
    x = dequantize(g, earlier[-1], domain)
    size, order, last = [3] * axes, [0, 1, *range(axes + 1, 1, -1)], [0, *range(2, axes + 2), 1]

    def other():
        return dequantize(g, pick(g, *earlier))

    def again(y):
        return dequantize(g, quantize(g, y))

    steps = [
        lambda: conv(g, x, axes, pick(g, 1, 2, CHANNELS), domain, name=""),
        lambda: g.Relu(conv(g, x, axes)),
        lambda: g.Add(conv(g, x, axes), other()),
        lambda: g.Add(conv(g, x, axes), conv(g, x, axes)),
        lambda: g.Mul(g.Sigmoid(y := conv(g, x, axes)), y),
        lambda: g.Relu(g.Add(g.Conv(x, g.weights((CHANNELS, CHANNELS, *[1] * axes), zeros=0.8)), other())),
        lambda: g.Add(g.MatMul(x, g.weights((6, 6))), pick(g, other(), g.random(6))),
        lambda: g.Add(x, g.random((CHANNELS, *[1] * axes))),
        lambda: g.MaxPool(x, kernel_shape=size, pads=[1] * 2 * axes),
        lambda: g.Transpose(x, perm=order),
        lambda: g.Transpose(again(g.Relu(again(g.Transpose(x, perm=last)))), perm=np.argsort(last).tolist()),
        lambda: conv(g, again(g.Reshape(again(g.Flatten(x)), np.array([-1, CHANNELS, *[6] * axes]))), axes),
        lambda: g.Mul(other(), again(conv(g, again(g.GlobalAveragePool(x)), axes))),
        lambda: g.Add(other(), conv(g, again(g.ReduceMean(x, np.arange(axes) + 2)), axes)),
        lambda: conv(g, again(g.Resize(x, None, np.array([1, 1, *[2] * axes], "f"))), axes, strides=[2] * axes),
        lambda: g.MaxPool(again(g.Pad(x, np.array([0, 0, *[1] * axes] * 2))), kernel_shape=size),
        lambda: g.Split(g.Concat(x, other(), axis=1), axis=1, num_outputs=2, results=2)[g.rng.integers(2)],
    ]
    if g.rng.random() < 0.15:
        return qlinear(g, "QLinearConv", earlier[-1], g.weights((CHANNELS, CHANNELS, *[1] * axes), I8), U8)
    return quantize(g, pick(g, *steps)(), domain)


@each("claim", ["all", None])
@each("seed", range(60))
def test_random_network(providers, seed, claim):
    g = Graph(prefix=f"{seed}_")
    axes = pick(g, 2, 2, 2, 1)
    shape = (pick(g, 1, 2), CHANNELS, *[6] * axes)
    dims = pick(g, "fixed", "fixed", [None] * len(shape), None)
    values = [pick(g, g.input(shape, U8, dims), quantize(g, g.input(shape, dims=dims)))]
    values.append(quantize(g, conv(g, dequantize(g, values[0]), axes)))
    for _ in range(g.rng.integers(5)):
        values.append(random_step(g, values, axes))
    model = g.model(*dict.fromkeys([values[-1], pick(g, *values[1:])]))

    [actual], report = providers.run(model, [g.feeds], claim=claim)
    for ours, theirs in zip(
        actual, providers.stock(model, {"session.disable_quant_qdq": "1"}).run(None, g.feeds), strict=True
    ):
        assert ours.shape == theirs.shape
        # A value that is rounded the other way moves those after it a little.
        assert np.abs(ours.astype(int) - theirs).mean() < 1
    names = [node.name or node.output[0] for node in model.graph.node if node.op_type.endswith(("Conv", "MatMul"))]
    assert sorted(layer["node"].split("/")[0] for layer in report) == sorted(names)
    assert all(layer["runs"] == 1 for layer in report.taken)


@each("opset", [10, 13, 19, 21, 23])
@each("domain", ["", MICROSOFT])
@each("dtype, zero", [(U8, True), (U8, False), (I8, True), (I8, False)])
@each("scale", [(), (1,)], ids=str)
def test_forms_of_the_input(check, opset, domain, dtype, zero, scale):
    """The runtime moves a Transpose past the input's DequantizeLinear, or copies that node."""
    g = Graph(opset=opset)
    x = g.input((1, CHANNELS, 5, 7), dtype)
    x = g.DequantizeLinear(x, np.full(scale, 0.05, np.float32), *[np.full(scale, 3, dtype)] * zero, domain=domain)
    weights = g.DequantizeLinear(g.random((5, CHANNELS, 3, 3), I8), 0.0003, I8(0))
    check(g, quantize(g, g.Conv(x, weights)), config=EXACT).expect(taken=1)


@pytest.mark.skipif(RUNTIME < (1, 24, 4), reason="older runtimes keep the layers of subgraphs")
def test_in_both_branches(g, check):
    x = g.input((1, CHANNELS, 5, 7), U8)
    y, condition = branches(g, *[lambda body: quantize(body, conv(body, dequantize(body, x)))] * 2)
    check(g, y, feeds=[{condition: np.array(value)} for value in (True, False)]).expect(taken=2)


def test_saved_session(g, providers, tmp_path):
    model = g.model(quantize(g, conv(g, dequantize(g, g.input((1, CHANNELS, 5, 7), U8)))))
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.ort")
    onnxruntime_ep_sparq.session(model.SerializeToString(), options, claim="all")
    expected = providers.stock(model).run(None, g.feeds)
    providers.agree(providers.sparq(tmp_path / "saved.ort").run(None, g.feeds), expected)


@each("groups", [1, 2, CHANNELS])
@each("form", ["QDQ", "QLinearConv"])
def test_weights_of_the_whole_range_are_exact_by_default(g, providers, form, groups):
    """Without VNNI the stock provider saturates on these, except on depthwise ones."""
    x, weights = g.input((1, CHANNELS, 9, 9), U8), g.random((CHANNELS, CHANNELS // groups, 3, 3), I8)
    if form == "QDQ":
        y = quantize(g, g.Conv(dequantize(g, x), g.DequantizeLinear(weights, 0.001, I8(0)), group=groups))
    else:
        y = g.QLinearConv(x, 0.05, U8(128), weights, 0.001, I8(0), 0.05, U8(128), group=groups)
    check_exact(g, providers, y)


def whole_range_conv(g, x, *bias):
    return g.Conv(x, g.DequantizeLinear(g.random((CHANNELS, CHANNELS, 3, 3), I8), 0.001, I8(0)), *bias, pads=[1] * 4)


def check_exact(g, providers, y):
    """Compares the default options with the model's own arithmetic."""
    model = g.model(y)
    [actual], _ = providers.run(model, [g.feeds], claim=None)
    providers.agree(actual, ReferenceEvaluator(model).run(None, g.feeds))


@each("high", [None, 5.1])
def test_clip_that_the_runtime_drops(g, providers, high):
    y = g.Clip(whole_range_conv(g, dequantize(g, g.input((1, CHANNELS, 9, 9), U8))), 0.0, high)
    check_exact(g, providers, g.QuantizeLinear(y, 0.02, U8(0)))


@each("form", ["f32", "another scale"])
def test_bias_without_the_scale_of_the_sums(g, providers, form):
    """The runtime's quantizer writes another scale for a layer that is used twice."""
    integers = g.rng.integers(-9000, 9000, CHANNELS, np.int32)
    bias = g.random(CHANNELS) if form == "f32" else g.DequantizeLinear(integers, 5.02e-5, np.int32(0))
    check_exact(g, providers, quantize(g, whole_range_conv(g, dequantize(g, g.input((1, CHANNELS, 9, 9), U8)), bias)))


@each("layer", ["MatMul", "Conv", "Conv and Transpose"])
def test_signed_output_that_stock_multiplies(g, providers, layer):
    """Stock saturates on the product of two activations, unless it can turn the second to u8."""
    x, other = (requantize(g, g.input((1, *[CHANNELS] * 3)), np.float32(0.02), I8) for _ in range(2))
    if layer == "MatMul":
        y = g.MatMul(x, g.DequantizeLinear(g.random((CHANNELS, CHANNELS), I8), 0.003, I8(0)))
    else:
        y = whole_range_conv(g, x)
    if layer == "Conv and Transpose":
        y = g.Transpose(y, perm=[0, 2, 3, 1])
    check_exact(g, providers, quantize(g, g.MatMul(other, requantize(g, y, np.float32(0.01), I8))))


@each("form", ["int8", "f32"])
def test_epilogue_that_appears_and_cannot_be_taken(g, check, form):
    """The Transpose goes in the change of layout, and the constant after it is replaced."""
    x, number = dequantize(g, quantize(g, conv(g, dequantize(g, g.input((1, CHANNELS, 5, 7), U8))))), g.constant(6.0)
    y = conv(g, x) if form == "int8" else g.Conv(x, g.weights((CHANNELS, CHANNELS, 1, 1)))
    y = g.Clip(g.Transpose(y, perm=[0, 2, 3, 1]), 0.0, number)
    check(g, y, initializers={number: np.array(1, np.float32)}, tolerance=0.02).expect(taken=2)


def test_input_that_becomes_constant(g, providers):
    x = g.Transpose(g.random((1, 5, 7, CHANNELS), U8), perm=[0, 3, 1, 2])
    model = g.model(quantize(g, conv(g, dequantize(g, x))))
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime_ep_sparq.session(model.SerializeToString(), options, claim="all")
    providers.agree(session.run(None, {}), ReferenceEvaluator(model).run(None, {}))


def ops_of_a_run(g, y, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
    session = onnxruntime_ep_sparq.session(g.model(y).SerializeToString(), options, claim="all")
    session.run(None, g.feeds)
    events = json.loads(Path(session.end_profiling()).read_text())
    return [event["args"]["op_name"] for event in events if event["name"].endswith("_kernel_time")]


@pytest.mark.skipif(RUNTIME < (1, 28), reason="older runtimes keep the layout")
def test_layout_lasts_through_a_pool(g, tmp_path):
    y = dequantize(g, quantize(g, conv(g, dequantize(g, g.input((1, CHANNELS, 8, 8), U8)))))
    y = quantize(g, conv(g, dequantize(g, quantize(g, g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2])))))
    ops = ops_of_a_run(g, y, tmp_path)
    assert (ops.count("NhwcMaxPool"), ops.count("Transpose")) == (1, 2)


def test_pointwise_convolution_keeps_its_layout(g, tmp_path):
    weights = g.DequantizeLinear(g.random((CHANNELS, CHANNELS, 1, 1), I8), 0.001, I8(0))
    ops = ops_of_a_run(g, quantize(g, g.Conv(dequantize(g, g.input((1, CHANNELS, 8, 8), U8)), weights)), tmp_path)
    assert len(ops) == 1 and ops[0].startswith("Sparq")
