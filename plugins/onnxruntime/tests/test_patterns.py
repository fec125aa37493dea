"""Every pattern that the provider takes, and the near misses that it must leave, against the stock provider."""

import numpy as np
import pytest
from graphs import (
    DEPTH,
    LINEAR,
    MICROSOFT,
    OUTPUTS,
    ROUNDED,
    Graph,
    blocked,
    branches,
    dynamic,
    integer_product,
    loose_gelu,
    matmul,
    nbits,
    qdq,
    qlinear,
    requantize,
)
from onnx import TensorProto

each = pytest.mark.parametrize
U8, I8 = np.uint8, np.int8
TYPES = [(U8, I8), (U8, U8), (I8, I8)]


def cases(names, table):
    return each(names, table.values(), ids=table)


# Linear layers


@cases("layer, tolerance", LINEAR)
@each("rows", [(), (1,), (37,), (2, 5), (2, 1, 3, 2)], ids=str)
def test_input_of_any_rank(g, check, layer, tolerance, rows):
    [taken] = check(g, layer(g, g.input((*rows, DEPTH))), tolerance=tolerance).expect(taken=1)
    assert (taken["outputs"], taken["depth"]) == (OUTPUTS, DEPTH)


@each("depth, outputs", [(1, 1), (1, 19), (19, 1), (515, 131)])
def test_matmul_sizes(g, check, depth, outputs):
    check(g, matmul(g, g.input((7, depth)), outputs, depth)).expect(taken=1)


@each("transposed", [0, 1])
@each("alpha, beta", [(1.0, 1.0), (-0.5, 2.0), (3.0, 0.0)])
@each("bias", [None, (), (1,), (OUTPUTS,), (1, OUTPUTS)], ids=str)
def test_gemm(g, check, transposed, alpha, beta, bias):
    weights = g.weights((OUTPUTS, DEPTH) if transposed else (DEPTH, OUTPUTS))
    bias = [] if bias is None else [g.random(bias)]
    check(g, g.Gemm(g.input(), weights, *bias, transB=transposed, alpha=alpha, beta=beta)).expect(taken=1)


@each("op", ["MatMul", "Gemm"])
def test_quantize_has_a_scale_for_each_row(g, providers, op):
    x = g.input()
    g.feeds[x] *= np.float32([[1e-3], [1], [1e3], [0], [1]])
    model = g.model(getattr(g, op)(x, g.weights()))
    [[actual]], report = providers.run(model, [g.feeds], quantize="int8")
    [expected] = providers.stock(model).run(None, g.feeds)
    report.expect(taken=1)
    providers.agree(actual, expected, ROUNDED)  # Row by row.
    assert not np.allclose(actual[1], expected[1], atol=1e-4)


def test_quantize_keeps_the_attributes_of_gemm(g, check):
    y = g.Gemm(g.input(), g.weights((OUTPUTS, DEPTH)), g.random(OUTPUTS), transB=1, alpha=-0.5, beta=2.0)
    check(g, g.Relu(y), tolerance=ROUNDED, quantize="int8").expect(taken=1)


@each("dtype", [I8, U8])
@each("shape", [(), (1,), (OUTPUTS,)], ids=str)
@each("symmetric", [True, False])
@each("swap", [False, True])
def test_dynamic_quantization(g, check, dtype, shape, symmetric, swap):
    y = dynamic(g, g.tokens(), dtype=dtype, shape=shape, symmetric=symmetric, swap=swap)
    assert check(g, g.Add(y, g.random(OUTPUTS))).expect(taken=1).fused >= {"Cast", "Mul", "Add"}


def test_dynamic_quantization_of_one_sided_and_constant_inputs(g, check):
    x = g.input()
    values = np.abs(g.feeds[x]) + 1
    feeds = [{x: value} for value in (values, -values, values * 0, values * 0 + 3)]
    check(g, dynamic(g, x), feeds=feeds).expect(taken=1)


@each("outputs", [384, 2])
def test_weights_of_the_whole_range(g, providers, outputs):
    """The stock provider saturates on these unless the CPU has VNNI, so they are taken by default."""
    x, weights = g.input((9, 384), U8), g.random((384, outputs), I8)
    [[sums]], report = providers.run(g.model(g.MatMulInteger(x, weights)), [g.feeds], claim=None)
    assert report.taken or "AMX" in report[0]["reason"] or outputs == 2
    np.testing.assert_array_equal(sums, g.feeds[x].astype(np.int32) @ weights.astype(np.int32))


@each("quantize", [None, "int8"])
def test_nan_stays_in_its_row(g, providers, quantize):
    x = g.input()
    model = g.model(matmul(g, x) if quantize else dynamic(g, x))
    spoiled = g.feeds[x].copy()
    g.feeds[x][0, 3], spoiled[0, 3] = 0, np.nan
    [[clean], [actual]], report = providers.run(model, [g.feeds, {x: spoiled}], quantize=quantize)
    report.expect(taken=1)
    np.testing.assert_array_equal(actual[1:], clean[1:])


def test_one_quantizer_feeds_three_products(g, check):
    quantized = g.DynamicQuantizeLinear(g.tokens(), results=3)
    ys = [g.Add(integer_product(g, quantized, g.weights((DEPTH, n), I8)), g.random(n)) for n in (40, 40, 24)]
    assert "DynamicQuantizeLinear" in check(g, *ys).expect(taken=3).fused


@each("value", ["DynamicQuantizeLinear_0:" + i for i in "012"] + ["MatMulInteger_1:0", "Mul_2:0", "Cast_3:0"])
@each("use", ["output", "consumer"])
def test_value_inside_the_dynamic_chain_is_used(g, check, value, use):
    y = dynamic(g, g.input())
    check(g, y, value if use == "output" else g.Cast(value, to=TensorProto.DOUBLE))


@each("wrong", ["scale", "zero point", "row scales", "added scales", "f64"])
def test_near_misses_of_the_dynamic_chain(g, check, wrong):
    x, scale, zero = g.DynamicQuantizeLinear(g.input((OUTPUTS, DEPTH)), results=3)
    _, other_scale, other_zero = g.DynamicQuantizeLinear(g.Exp(g.input()), results=3)
    sums = g.MatMulInteger(x, g.weights(dtype=I8), other_zero if wrong == "zero point" else zero)
    scales = g.scales((OUTPUTS, 1) if wrong == "row scales" else ())
    scales = (g.Add if wrong == "added scales" else g.Mul)(other_scale if wrong == "scale" else scale, scales)
    to = TensorProto.DOUBLE if wrong == "f64" else TensorProto.FLOAT
    check(g, g.Mul(g.Cast(sums, to=to), g.Cast(scales, to=to)))


@each("types", TYPES)
@each("zero", [None, (), (OUTPUTS,)], ids=str)
def test_matmul_integer(g, check, types, zero):
    zeros = [] if zero is None else [g.zero_points((), types[0]), g.zero_points(zero, types[1])]
    check(g, g.MatMulInteger(g.tokens(dtype=types[0]), g.weights(dtype=types[1]), *zeros)).expect(taken=1)


@each("types", TYPES)
@each("per_channel", [False, True])
@each("tail", ["float", "quantized", "relu"])
@cases(
    "op, x, shape, axis, options",
    {
        "matmul": ("MatMul", (2, 5, DEPTH), (DEPTH, OUTPUTS), 1, {}),
        "gemm": ("Gemm", (9, DEPTH), (OUTPUTS, DEPTH), 0, {"bias": OUTPUTS, "transB": 1}),
        "conv": ("Conv", (2, 8, 7, 6), (12, 8, 3, 3), 0, {"bias": 12, "pads": [1] * 4}),
        "depthwise": ("Conv", (2, 8, 7, 6), (8, 1, 3, 3), 0, {"group": 8, "strides": [2, 2]}),
    },
)
def test_static_quantization(g, check, types, per_channel, tail, op, x, shape, axis, options):
    y = qdq(g, g.input(x), op, shape, types, axis if per_channel else None, **options)
    if tail != "float":
        y = g.QuantizeLinear(g.Relu(y) if tail == "relu" else y, 0.02, g.zero_points((), types[0]))
    report = check(g, y).expect(taken=1)
    assert report.fused >= {"DequantizeLinear"} | (set() if tail == "float" else {"QuantizeLinear"})


@each("axis", [None, 0])
@each("domain", ["", MICROSOFT])
@each("transposed", [False, True])
def test_other_forms_of_dequantized_weights(g, check, axis, domain, transposed):
    scales = g.scales(() if axis is None else OUTPUTS)
    stored = g.weights((OUTPUTS, DEPTH) if transposed else (DEPTH, OUTPUTS), I8)
    weights = g.DequantizeLinear(stored, scales, np.zeros(scales.shape, I8), axis=1 - transposed, domain=domain)
    x = g.DequantizeLinear(g.input(dtype=U8), 0.03, U8(120), domain=domain)
    y = g.MatMul(x, g.Transpose(weights, perm=[1, 0]) if transposed else weights)
    check(g, g.QuantizeLinear(y, 0.1, U8(128), domain=domain)).expect(taken=1)


@each("precision, is_absorbed", [(0, True), (TensorProto.FLOAT, True), (TensorProto.FLOAT16, False)])
def test_precision_of_a_quantizer(check, precision, is_absorbed):
    g = Graph(opset=23)
    y = g.QuantizeLinear(qdq(g, g.input()), 0.02, U8(128), precision=precision)
    assert ("QuantizeLinear" in check(g, y).expect(taken=1).fused) == is_absorbed


def test_add_along_an_axis_is_left(providers):
    """Only opset 6 has these attributes, and the stock provider has no kernel for its Add."""
    g = Graph(opset=6)
    y = g.Add(matmul(g, g.input((OUTPUTS, DEPTH), dims=None)), g.random(OUTPUTS), broadcast=1, axis=0)
    for make in providers.stock, providers.sparq:
        with pytest.raises(Exception, match=r"Add\(6\)"):
            make(g.model(y))


def test_two_static_layers(g, check):
    y = qdq(g, g.Relu(qdq(g, g.input())), shape=(OUTPUTS, 24))
    check(g, requantize(g, y, 0.01), tolerance=ROUNDED).expect(taken=2)


@each("wrong", ["weight axis", "input axis", "output axis", "bias scale", "input scale", "16 bits", "alpha"])
def test_near_misses_of_static_quantization(g, check, wrong):
    n = OUTPUTS  # Everything is square, so that only an axis tells rows from columns.

    def parameters(name, dtype, size):
        shape = n if wrong == f"{name} axis" else ()
        return g.scales(shape, size), g.zero_points(shape, dtype, symmetric=True)

    dtype = np.int16 if wrong == "16 bits" else U8
    scale, zero = parameters("input", dtype, 1e-4 if wrong == "16 bits" else 0.03)
    x = g.DequantizeLinear(g.input((n, n), dtype), g.input(()) if wrong == "input scale" else scale, zero, axis=0)
    weights = g.DequantizeLinear(g.weights((n, n), I8), *parameters("weight", I8, 0.004), axis=0)
    bias = [g.DequantizeLinear(g.rng.integers(-99, 99, n, np.int32), 0.01)] if wrong == "bias scale" else []
    y = g.Gemm(x, weights, *bias, alpha=0.5 if wrong == "alpha" else 1.0)
    if wrong == "output axis":
        y = g.QuantizeLinear(y, *parameters("output", U8, 0.05), axis=0)
    # The stock provider's own fusions assume some of what is wrong here.
    check(g, y, config={"session.disable_quant_qdq": "1"})


@each("types", TYPES)
@each("channels", [(), (OUTPUTS,)], ids=str)
def test_qlinear_matmul(g, check, types, channels):
    x, weights = g.tokens(dtype=types[0]), g.weights(dtype=types[1])
    check(g, qlinear(g, "QLinearMatMul", x, weights, types[0], channels)).expect(taken=1)


@each("bits", [4, 8])
@each("block, depth", [(16, 48), (32, 96), (32, 72), (64, 40), (128, 256), (256, 600)])
@each("zero, bias", [(None, False), ("packed", False), (None, True), ("packed", True)])
def test_matmul_nbits(g, check, bits, block, depth, zero, bias):
    y = nbits(g, g.input((5, depth)), 19, depth, bits, block, zero, bias)
    check(g, y, tolerance=ROUNDED).expect(taken=1)


@each("level", [None, 0, 1])
def test_matmul_nbits_is_rounded_only_on_request(g, check, level):
    y = nbits(g, g.input(), accuracy_level=level)
    check(g, y).expect(left=1)
    check(g, y, tolerance=ROUNDED, quantize="int8").expect(taken=1)


@each("element", ["INT4", "UINT4", "INT8", "UINT8"])
@each("block, depth", [(16, 48), (32, 72), (128, 256)])
@each("zero", [False, True])
def test_blocked_dequantize(g, check, element, block, depth, zero):
    y = blocked(g, g.input((5, depth)), 19, depth, element, block, zero)
    # The reference dequantizes as ONNX defines it, without the stock provider's rewrite to MatMulNBits.
    check(g, y, tolerance=ROUNDED, config={"session.disable_quant_qdq": "1"}, quantize="int8").expect(taken=1)


@each("options", [{"axis": 1}, {"block": 24}, {"block": 8}], ids=str)
def test_near_misses_of_blocked_dequantize(g, check, options):
    check(g, blocked(g, g.input(), **options), tolerance=ROUNDED)


@cases(
    "build",
    {
        "transposed input": lambda g: g.Gemm(g.input((DEPTH, DEPTH)), g.weights(), transA=1),
        "variable weights": lambda g: g.MatMul(g.input(), g.input((DEPTH, OUTPUTS))),
        "batched weights": lambda g: g.MatMul(g.tokens(), g.weights((2, DEPTH, OUTPUTS))),
        "vector of weights": lambda g: g.MatMul(g.input(), g.weights((DEPTH,))),
        "weights on the left": lambda g: g.MatMul(g.weights(), g.input((OUTPUTS, 5))),
        "f64": lambda g: g.MatMul(g.input(dtype=np.float64), g.weights(dtype=np.float64)),
        "i32": lambda g: g.MatMul(g.Cast(g.input(dtype=I8), to=TensorProto.INT32), np.ones((DEPTH, 9), np.int32)),
        "variable integer weights": lambda g: g.MatMulInteger(g.input(dtype=U8), g.input((DEPTH, 9), U8)),
        "g_idx": lambda g: nbits(g, g.input((5, 64)), depth=64, g_idx=np.arange(64, dtype=np.int32) % 2),
        "float zero points": lambda g: nbits(g, g.input(), zero="float"),
        "variable filters": lambda g: g.Conv(g.input((1, 4, 6, 6)), g.input((8, 4, 3, 3))),
        "auto_pad that crops": lambda g: g.Conv(
            g.input((1, 4, 8, 8)), g.weights((8, 4, 1, 1)), auto_pad="SAME_UPPER", strides=[4, 4]
        ),
        "ConvInteger": lambda g: g.ConvInteger(g.input((1, 4, 6, 6), U8), g.weights((8, 4, 3, 3), U8)),
        "3-D convolution": lambda g: g.Conv(g.input((1, 4, 5, 5, 5)), g.weights((8, 4, 3, 3, 3))),
    },
)
def test_left(g, check, build):
    check(g, build(g)).expect(left=1)


@cases(
    "build",
    {
        "gemm with a bias for each row": lambda g: g.Gemm(g.input((OUTPUTS, DEPTH)), g.weights(), g.random((40, 1))),
        "gemm with a matrix": lambda g: g.Gemm(g.input(), g.weights(), g.random((5, OUTPUTS))),
        "gemm with a variable bias": lambda g: g.Gemm(g.input(), g.weights(), g.input((OUTPUTS,)), beta=2.0),
        "conv with a variable bias": lambda g: g.Conv(g.input((1, 4, 6, 6)), g.weights((8, 4, 3, 3)), g.input((8,))),
        "variable zero point": lambda g: g.MatMulInteger(g.input(dtype=U8), g.weights(dtype=I8), g.input((), U8)),
        "no outputs": lambda g: matmul(g, g.input(), outputs=0),
        "no depth": lambda g: matmul(g, g.input((5, 0)), depth=0),
        "only zeros": lambda g: matmul(g, g.input(), zeros=1.0),
    },
)
def test_unusual_operands_agree(g, check, build):
    check(g, build(g))


def test_f16_is_left(g, check):
    y = g.MatMul(g.input(dtype=np.float16), g.weights(dtype=np.float16))
    check(g, y, tolerance=2e-3).expect(left=1)


# Convolutions

CONVOLUTIONS = {
    "pointwise": ((2, 8, 5, 7), (12, 8, 1, 1), {}),
    "padded": ((1, 3, 9, 8), (17, 3, 3, 3), {"pads": [1, 1, 1, 1], "kernel_shape": [3, 3]}),
    "uneven": ((2, 5, 11, 9), (7, 5, 3, 2), {"pads": [0, 1, 2, 3], "strides": [2, 1], "dilations": [1, 3]}),
    "pads beyond the filter": ((1, 4, 4, 4), (8, 4, 1, 1), {"pads": [2, 2, 2, 2]}),
    "one pixel": ((3, 4, 3, 3), (8, 4, 3, 3), {}),
    "groups": ((2, 12, 6, 7), (9, 4, 3, 3), {"group": 3}),
    "depthwise": ((2, 19, 8, 7), (19, 1, 3, 3), {"group": 19, "pads": [1, 1, 1, 1], "strides": [2, 2]}),
    "depth multiplier": ((1, 4, 6, 6), (8, 1, 3, 3), {"group": 4}),
    "1-D": ((2, 6, 23), (10, 6, 5), {"pads": [3, 1], "strides": [2], "dilations": [2]}),
    "strided shortcut": ((1, 4, 8, 8), (8, 4, 1, 1), {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "1-D same": ((1, 6, 10), (6, 1, 4), {"group": 6, "auto_pad": "SAME_LOWER"}),
    **{
        pad: ((1, 4, 8, 9), (8, 4, 3, 4), {"auto_pad": pad, "strides": [2, 2]})
        for pad in ("SAME_UPPER", "SAME_LOWER", "VALID")
    },
}


@cases("x, shape, attributes", CONVOLUTIONS)
@each("bias", [False, True])
def test_conv(g, check, x, shape, attributes, bias):
    bias = [g.random(shape[0])] if bias else []
    check(g, g.Conv(g.input(x), g.weights(shape), *bias, **attributes)).expect(taken=1)


@cases("x, shape, attributes", CONVOLUTIONS)
@each("types, per_channel", [((U8, I8), True), ((U8, U8), False), ((I8, I8), False)])
def test_qlinear_conv(g, check, x, shape, attributes, types, per_channel):
    operands = g.input(x, types[0]), g.weights(shape, types[1]), types[0], shape[0] if per_channel else ()
    check(g, qlinear(g, "QLinearConv", *operands, bias=shape[0], **attributes)).expect(taken=1)


@each("residual", [False, True])
def test_conv_with_relu(g, check, residual):
    x = g.input((2, 8, 6, 7))
    y = g.Conv(x, g.weights((8, 8, 3, 3)), g.random(8), pads=[1] * 4)
    assert ("Add" if residual else "Relu") in check(g, g.Relu(g.Add(y, x) if residual else y)).expect(taken=1).fused


@each("shape", [(8,), (8, 1), (8, 1, 1), (1, 8, 1, 1)], ids=str)
def test_constant_added_to_a_conv_follows_its_own_axis(g, check, shape):
    y = g.Conv(g.input((1, 4, 8, 8)), g.weights((8, 4, 1, 1)))
    check(g, g.Add(y, g.random(shape))).expect(taken=1)


# What follows a layer

# Each comes with the operators that show it in a group, since ONNX Runtime may rewrite it first.
GELU = {"Gelu", "FastGelu", "Erf"}
ACTIVATIONS = {
    "relu": (lambda g, y: g.Relu(y), {"Relu"}),
    "relu6": (lambda g, y: g.Clip(y, 0.0, 6.0), {"Clip"}),
    "gelu": (lambda g, y: g.Gelu(y), GELU),
    "tanh gelu": (lambda g, y: g.Gelu(y, approximate="tanh"), GELU | {"Tanh"}),
    "microsoft gelu": (lambda g, y: g.Gelu(y, domain=MICROSOFT), GELU),
    "fast gelu": (lambda g, y: g.FastGelu(y, domain=MICROSOFT), GELU),
    "loose gelu": (loose_gelu, GELU),
    "silu": (lambda g, y: g.Mul(y, g.Sigmoid(y)), {"Sigmoid"}),
    "swapped silu": (lambda g, y: g.Mul(g.Sigmoid(y), y), {"Sigmoid"}),
    "hard swish": (lambda g, y: g.HardSwish(y), {"HardSwish", "HardSigmoid"}),
}


@each("form", ["f32", "dynamic", "nbits"])
@cases("activation, ops", ACTIVATIONS)
def test_activation(g, check, form, activation, ops):
    layer, tolerance = LINEAR[form]
    y = g.Add(layer(g, g.tokens()), g.random(OUTPUTS) * 3)
    assert check(g, activation(g, y), tolerance=tolerance).expect(taken=1).fused & ops


@each("opset", [11, 17, 21])
@each("order", ["half last", "half first", "half of the gate"])
def test_loose_gelu(check, opset, order):
    g = Graph(opset)
    assert check(g, loose_gelu(g, matmul(g, g.input()), order)).expect(taken=1).fused & GELU


@each("top", [5.0, 6.0])
def test_clip_with_attributes(check, top):
    g = Graph(opset=10)
    check(g, g.Clip(g.Add(matmul(g, g.tokens()), g.random(OUTPUTS) * 5), min=0.0, max=top)).expect(taken=1)


@cases(
    "tail",
    {
        "gelu's root": lambda g, y: loose_gelu(g, y, root=1.5),
        "gelu's one": lambda g, y: loose_gelu(g, y, one=1.01),
        "gelu's half": lambda g, y: loose_gelu(g, y, half=0.51),
        "gelu of two values": lambda g, y: loose_gelu(g, y, other=g.tokens(OUTPUTS)),
        "gelu that adds an axis": lambda g, y: loose_gelu(g, y, half=np.full((1, 1, 1, 1), 0.5, np.float32)),
        "clip to 5": lambda g, y: g.Clip(y, 0.0, 5.0),
        "clip from -1": lambda g, y: g.Clip(y, -1.0, 6.0),
        "clip from nothing": lambda g, y: g.Clip(y, None, 6.0),
        "clip to a variable": lambda g, y: g.Clip(y, -9.0, g.input(())),
        "sigmoid alone": lambda g, y: g.Sigmoid(y),
        "sigmoid times another": lambda g, y: g.Mul(g.Sigmoid(y), g.tokens(OUTPUTS)),
        "another hard sigmoid": lambda g, y: g.Mul(y, g.HardSigmoid(y)),
        "leaky relu": lambda g, y: g.LeakyRelu(y),
    },
)
def test_near_misses_of_activations(check, tail):
    g = Graph(opset=17)
    y = g.MatMul(g.tokens(), g.weights() * 3)
    assert check(g, tail(g, y)).expect(taken=1).fused == {"MatMul"}


@cases("layer, tolerance", LINEAR)
@each("order", [1, -1])
def test_bias_and_residual(g, check, layer, tolerance, order):
    x = g.tokens()
    y = g.Add(*[layer(g, x, DEPTH), g.random(DEPTH)][::order])
    [taken] = check(g, g.Add(*[y, x][::order]), tolerance=tolerance).expect(taken=1)
    assert taken["fused"].count("Add") == 2


@each("rows", [(5,), (2, 5)], ids=str)
def test_bias_and_residual_with_fixed_axes(g, check, rows):
    x = g.input((*rows, DEPTH))
    check(g, g.Add(g.Gelu(g.Add(matmul(g, x, DEPTH), g.random(DEPTH))), x)).expect(taken=1)


@each("shape", [(), (1,), (1, OUTPUTS), (OUTPUTS, 1), (OUTPUTS, OUTPUTS), (1, 1, 1, OUTPUTS), (3, 1, 1)], ids=str)
@each("constant", [True, False])
def test_add_that_broadcasts(g, check, shape, constant):
    y = matmul(g, g.input((1, OUTPUTS, DEPTH), dims=["batch", OUTPUTS, DEPTH]))
    check(g, g.Add(y, g.random(shape) if constant else g.input(shape))).expect(taken=1)


@each("dims", [("a", "b"), (None, None)], ids=str)
def test_add_that_broadcasts_at_run_time(g, check, dims):
    x, other = g.input(dims=[1, dims[0], DEPTH]), g.input(dims=[1, dims[1], OUTPUTS])
    feeds = [{x: g.random((1, a, DEPTH)), other: g.random((1, b, OUTPUTS))} for a, b in [(5, 5), (5, 1), (1, 5)]]
    check(g, g.Add(matmul(g, x), other), feeds=feeds).expect(taken=1)


def test_axes_of_one_name_that_differ_at_run_time(g, check):
    """ONNX Runtime does not hold a caller to the names of axes."""
    x, other = g.input((1, 5, DEPTH), dims=[1, "n", DEPTH]), g.input((1, 1, OUTPUTS), dims=[1, "n", OUTPUTS])
    feeds = [{}, {x: g.random((1, 1, DEPTH)), other: g.random((1, 5, OUTPUTS))}]
    check(g, g.Add(matmul(g, x), other), feeds=feeds).expect(taken=1)


@cases(
    "tail",
    {
        "bias after relu": lambda g, y: g.Add(g.Relu(y), g.random(OUTPUTS)),
        "residual after relu": lambda g, y: g.Add(g.Relu(y), g.tokens(OUTPUTS)),
        "relu after residual": lambda g, y: g.Relu(g.Add(y, g.tokens(OUTPUTS))),
        "gelu after residual": lambda g, y: g.Gelu(g.Add(y, g.tokens(OUTPUTS))),
        "two biases": lambda g, y: g.Add(g.Add(y, g.random(OUTPUTS)), g.random(OUTPUTS)),
        "two residuals": lambda g, y: g.Add(g.Add(y, g.tokens(OUTPUTS)), g.tokens(OUTPUTS)),
        "two activations": lambda g, y: g.Relu(g.Gelu(y)),
        "constant residual": lambda g, y: g.Add(y, g.random((2, 5, OUTPUTS))),
        "added to itself": lambda g, y: g.Add(y, y),
        "added to its activation": lambda g, y: g.Add(y, g.Relu(y)),
        "gelu with a second bias": lambda g, y: g.BiasGelu(
            g.Add(y, g.random(OUTPUTS)), g.random(OUTPUTS), domain=MICROSOFT
        ),
        "gelu with a variable bias": lambda g, y: g.FastGelu(y, g.input((OUTPUTS,)), domain=MICROSOFT),
    },
)
@each("layer", [matmul, dynamic])
def test_order_of_what_follows(g, check, layer, tail):
    check(g, tail(g, layer(g, g.tokens()))).expect(taken=1)


@each("op", ["FastGelu", "BiasGelu"])
@each("layer", [matmul, dynamic])
def test_gelu_with_a_bias(g, check, layer, op):
    y = getattr(g, op)(layer(g, g.tokens()), g.random(OUTPUTS), domain=MICROSOFT)
    assert op in check(g, y).expect(taken=1).fused


@each("use", ["output", "consumer", "branch"])
@each("value, unfused", [("MatMul_0:0", "Add"), ("Add_1:0", "Erf"), ("Erf_3:0", "Erf")])
def test_intermediate_value_is_used(check, use, value, unfused):
    g = Graph(opset=17)
    y = loose_gelu(g, g.Add(matmul(g, g.tokens()), g.random(OUTPUTS)))
    if use == "consumer":
        value = g.Neg(value)
    elif use == "branch":
        value, _ = branches(g, lambda body: body.Neg(value), lambda body: body.Abs(value))
    assert unfused not in check(g, y, value).expect(taken=1).fused
