"""Small ONNX graphs with random weights, in the forms that exporters and quantizers write."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

DEPTH, OUTPUTS = 72, 40
MICROSOFT = "com.microsoft"


class Graph:
    """A graph under construction: `g.Relu(x)` adds a node and returns the name of its output.

    An operand is a name, None for an absent input, or a value that becomes an initializer.
    """

    def __init__(self, opset=21, prefix=""):
        self.opset, self.prefix = opset, prefix
        self.rng = np.random.default_rng(list(prefix.encode()))
        self.nodes, self.inputs, self.initializers, self.declared, self.feeds = [], [], [], [], {}

    def __getattr__(self, op):
        if not op[0].isupper():
            raise AttributeError(op)

        def add(*operands, results=1, **attributes):
            name = f"{self.prefix}{op}_{len(self.nodes)}"
            inputs = ["" if x is None else x if isinstance(x, str) else self.constant(x) for x in operands]
            outputs = [f"{name}:{i}" for i in range(results)]
            self.nodes.append(helper.make_node(op, inputs, outputs, **{"name": name, **attributes}))
            return outputs[0] if results == 1 else outputs

        return add

    def random(self, shape, dtype=np.float32):
        """Normal floats, or integers over the type's whole range."""
        if np.issubdtype(dtype, np.integer):
            return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
        return self.rng.standard_normal(shape).astype(dtype)

    def weights(self, shape=(DEPTH, OUTPUTS), dtype=np.float32, zeros=0.0):
        """Signed integers stay within 64, beyond which the stock kernels saturate on some CPUs."""
        values = self.random(shape, dtype)
        if dtype == np.int8:
            values //= 2
        elif dtype != np.uint8:
            values /= 4
        values[self.rng.random(shape) < zeros] = 0
        return values

    def scales(self, shape=(), size=0.01):
        return np.asarray(self.rng.uniform(size / 2, size, shape), np.float32)

    def zero_points(self, shape, dtype, symmetric=False):
        offsets = np.zeros(shape) if symmetric else self.rng.integers(1, 9, shape)
        return np.asarray(offsets + (128 if dtype == np.uint8 else 0), dtype)

    def constant(self, value, element=None):
        """Python's floats become f32. `element` is an ONNX type to store the value as."""
        value = np.asarray(value, np.float32 if type(value) is float else None)
        if element:
            value = value.astype(helper.tensor_dtype_to_np_dtype(element))
        name = f"{self.prefix}constant_{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(value, name))
        return name

    def input(self, shape=(5, DEPTH), dtype=np.float32, dims="fixed"):
        """An input with a random feed. `dims` is its declared shape, or None for an unknown rank."""
        name = f"{self.prefix}input_{len(self.inputs)}"
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.inputs.append(helper.make_tensor_value_info(name, element, shape if dims == "fixed" else dims))
        self.feeds[name] = self.random(shape, dtype)
        return name

    def stale(self, shape, declared, dtype=np.float32):
        """A value of `shape` that the file declares to have another, which nothing holds a run to."""
        name = self.Neg(self.input(shape, dtype, dims=None))
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self.declared.append(helper.make_tensor_value_info(name, element, declared))
        return name

    def tokens(self, width=DEPTH, dtype=np.float32):
        """An input as a transformer has. With fixed axes, ONNX Runtime would turn a MatMul and an Add into a Gemm."""
        return self.input((2, 5, width), dtype, ["batch", "tokens", width])

    def graph(self, *outputs):
        outputs = [helper.make_empty_tensor_value_info(name) for name in outputs]
        name = f"{self.prefix}graph"
        return helper.make_graph(self.nodes, name, self.inputs, outputs, self.initializers, value_info=self.declared)

    def model(self, *outputs):
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid(MICROSOFT, 1)]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=10)


def matmul(g, x, outputs=OUTPUTS, depth=DEPTH, zeros=0.0, **attributes):
    return g.MatMul(x, g.weights((depth, outputs), zeros=zeros), **attributes)


def integer_product(g, quantized, weights, shape=(), symmetric=True, swap=False, **attributes):
    """The nodes after a DynamicQuantizeLinear. `shape` is that of the weights' scales and zero points."""
    x, scale, zero = quantized
    sums = g.MatMulInteger(x, weights, zero, g.zero_points(shape, weights.dtype, symmetric), **attributes)
    order = -1 if swap else 1
    scale = g.Mul(*[scale, g.scales(shape)][::order])
    return g.Mul(*[g.Cast(sums, to=TensorProto.FLOAT), scale][::order])


def dynamic(g, x, outputs=OUTPUTS, dtype=np.int8, zeros=0.0, **options):
    weights = g.weights((DEPTH, outputs), dtype, zeros)
    return integer_product(g, g.DynamicQuantizeLinear(x, results=3), weights, **options)


def nbits(g, x, outputs=OUTPUTS, depth=DEPTH, bits=4, block=32, zero=None, bias=False, g_idx=None, **attributes):
    blocks = -(-depth // block)
    weights = g.random((outputs, blocks, block * bits // 8), np.uint8)
    scales = g.scales(outputs * blocks, 2.0**-bits)
    if zero == "packed":
        zero = g.random(outputs * -(-blocks * bits // 8), np.uint8)
    elif zero == "float":
        zero = g.random(outputs * blocks) + 2 ** (bits - 1)
    optional = [zero, g_idx, g.random(outputs) if bias else None]
    while optional and optional[-1] is None:
        optional.pop()
    attributes = {"K": depth, "N": outputs, "bits": bits, "block_size": block, "accuracy_level": 4, **attributes}
    return g.MatMulNBits(x, weights, scales, *optional, domain=MICROSOFT, **attributes)


def blocked(g, x, outputs=OUTPUTS, depth=DEPTH, element="INT4", block=32, zero=False, axis=0, **attributes):
    span = 2 ** int(element[-1])
    low = 0 if element.startswith("U") else -span // 2

    def integers(shape):
        return g.constant(g.rng.integers(low, low + span, shape), getattr(TensorProto, element))

    shape = [depth, outputs]
    shape[axis] = -(-shape[axis] // block)
    operands = [integers((depth, outputs)), g.scales(shape, 1 / span), *([integers(shape)] if zero else [])]
    return g.MatMul(x, g.DequantizeLinear(*operands, axis=axis, block_size=block), **attributes)


def requantize(g, x, scale, dtype=np.uint8):
    zero = g.zero_points((), dtype)
    return g.DequantizeLinear(g.QuantizeLinear(x, scale, zero), scale, zero)


def qdq(g, x, op="MatMul", shape=(DEPTH, OUTPUTS), types=(np.uint8, np.int8), axis=None, bias=0, **attributes):
    """A statically quantized layer with a float output. `axis` has the weights' scales, and `bias` is a length."""
    channels = () if axis is None else shape[axis]
    scale, scales = np.float32(0.03), g.scales(channels, 0.004)
    zero = g.zero_points(channels, types[1], symmetric=types[1] == np.int8)
    weights = g.DequantizeLinear(g.weights(shape, types[1]), scales, zero, axis=axis)
    operands = [requantize(g, x, scale, types[0]), weights]
    if bias:
        values = g.rng.integers(-9000, 9000, bias, np.int32)
        operands.append(g.DequantizeLinear(values, scale * scales, np.zeros(channels, np.int32), axis=0))
    return getattr(g, op)(*operands, **attributes)


def qlinear(g, op, x, weights, dtype, channels=(), bias=0, **attributes):
    zero = g.zero_points(channels, weights.dtype, symmetric=weights.dtype == np.int8)
    operands = [x, 0.02, g.zero_points((), dtype), weights, g.scales(channels), zero, 0.1, g.zero_points((), dtype)]
    if bias:
        operands.append(g.rng.integers(-9000, 9000, bias, np.int32))
    return getattr(g, op)(*operands, **attributes)


def loose_gelu(g, x, order="half last", root=2**0.5, one=1.0, half=0.5, other=None):
    """GELU as five nodes. `other` replaces the `x` under the Erf."""
    gate = g.Add(g.Erf(g.Div(other or x, root)), one)
    if order == "half first":
        return g.Mul(g.Mul(x, half), gate)
    if order == "half of the gate":
        return g.Mul(x, g.Mul(half, gate))
    return g.Mul(g.Mul(x, gate), half)


def branches(g, then, otherwise):
    """An If on a new input, whose branches are made by two functions of a graph. Returns its output and the input."""
    condition = g.input((), np.bool_)
    bodies = {}
    for name, build in {"then_branch": then, "else_branch": otherwise}.items():
        body = Graph(prefix=f"{condition}_{name}_")
        bodies[name] = body.graph(build(body))
    return g.If(condition, **bodies), condition


# Tolerances, as shares of the largest expected value.
SAME = 2e-5  # The same arithmetic in another order.
ROUNDED = 2e-2  # The input or the weights are rounded to 8 bits, and not as the stock provider does it.

# Every form of a linear layer with a float output, and its tolerance.
LINEAR = {
    "f32": (matmul, SAME),
    "dynamic": (dynamic, SAME),
    "qdq": (lambda g, x, outputs=OUTPUTS, **attributes: qdq(g, x, shape=(DEPTH, outputs), **attributes), SAME),
    "nbits": (nbits, ROUNDED),
    "blocked": (blocked, ROUNDED),
}
