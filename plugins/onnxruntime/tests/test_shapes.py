"""No result rests on a shape that the file declares, and an absorbed Add broadcasts as the stock provider's does."""

import numpy as np
import pytest
from graphs import DEPTH, OUTPUTS, matmul, qlinear
from onnx import TensorProto

each = pytest.mark.parametrize
DISABLED = "optimization.disable_specified_optimizers"


@each("mode", ["SAME_UPPER", "SAME_LOWER"])
@each("kernel, stride", [(3, 2), (4, 3), (1, 2), (5, 4), (2, 2)])
@each("dtype", [np.float32, np.uint8])
def test_same_padding_follows_each_image(g, check, mode, kernel, stride, dtype):
    x, attributes = g.input(dtype=dtype, dims=None), {"auto_pad": mode, "strides": [stride] * 2}
    weights = g.weights((6, 4, kernel, kernel), dtype)
    y = qlinear(g, "QLinearConv", x, weights, dtype, **attributes) if dtype == np.uint8 else None
    feeds = [{x: g.random((2, 4, size, 19 - size), dtype)} for size in range(1, 10)]
    check(g, y or g.Conv(x, weights, **attributes), feeds=feeds).expect(taken=1)


def test_stale_image(g, check):
    x = g.stale((1, 4, 9, 9), declared=(1, 4, 8, 8))
    check(g, g.Conv(x, g.weights((8, 4, 3, 3)), auto_pad="SAME_UPPER", strides=[2, 2])).expect(taken=1)


def test_stale_rank_under_a_bias(g, check):
    y = matmul(g, g.stale((5, DEPTH), declared=("a", "b", DEPTH)))
    assert "Add" in check(g, g.Add(y, g.random((1, 1, OUTPUTS)))).expect(taken=1).fused


def test_stale_scale(g, check):
    sums = g.MatMulInteger(g.input(dtype=np.uint8), g.weights(dtype=np.int8))
    scales = g.Mul(g.stale((5, 1), declared=()), g.scales())
    check(g, g.Mul(g.Cast(sums, to=TensorProto.FLOAT), scales)).expect(taken=1)


@each("activation", [False, True])
@each(
    "image, residual",
    [
        ((1, 4, 1, 1), (1, 8, 6, 6)),
        ((1, 4, 6, 1), (3, 8, 1, 5)),
        ((2, 4, 6, 6), (8, 1, 1)),
        ((1, 4, 6, 6), (2, 1, 1, 1, 1)),
    ],
    ids=str,
)
def test_stale_residual_of_a_convolution(g, check, activation, image, residual):
    y = g.Conv(g.stale(image, declared=(1, 4, 6, 6)), g.weights((8, 4, 1, 1)))
    y = g.Add(y, g.stale(residual, declared=(1, 8, 6, 6)))
    report = check(g, g.Sigmoid(g.Relu(y)) if activation else g.Sigmoid(y), config={DISABLED: "NchwcTransformer"})
    assert report.expect(taken=1).fused == {"Conv", "Add"} | ({"Relu"} if activation else set())


@each("activation", [False, True])
@each("seed", range(4))
def test_random_broadcasts(g, check, activation, seed):
    """The declared shapes match, so an activation is absorbed too."""
    rng, outputs = np.random.default_rng(seed), [OUTPUTS, 1][seed % 2]
    x, other = g.input(dims=["a", "b", "c", DEPTH]), g.input(dims=["a", "b", "c", "n" if outputs == 1 else None])
    y = g.Add(matmul(g, x, outputs), other)
    feeds = []
    for _ in range(25):
        sizes = [*rng.choice([2, 3, 17, 30], 3), OUTPUTS]
        first, second = (np.where(rng.random(4) < 0.4, 1, sizes) for _ in range(2))
        feeds.append({x: g.random((*first[:3], DEPTH)), other: g.random(tuple(second))})
    assert "Add" in check(g, g.Relu(y) if activation else y, feeds=feeds, pool=2).expect(taken=1).fused


def test_activation_is_left_where_the_product_would_be_repeated(g, check):
    y = g.Add(matmul(g, g.input((1, 1, 5, DEPTH))), g.input((1, 9, 1, OUTPUTS)))
    assert check(g, g.Relu(y)).expect(taken=1).fused == {"MatMul", "Add"}
