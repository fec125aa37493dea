"""The layers that can be pruned, each seen as a product of [rows, depth] inputs and [depth, outputs] weights."""

from dataclasses import dataclass

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view

from .console import printable
from .graph import Array, Graph, attribute, is_op

# A convolution of an image's colours has few weights, and needs them all.
MOST_COLOURS = 4


@dataclass(frozen=True)
class Bias:
    node: onnx.NodeProto
    position: int
    # What the layer's result gains for each unit of the bias.
    gain: float = 1.0


class Layer:
    """A `MatMul` or a `Gemm`."""

    def __init__(self, graph: Graph, node: onnx.NodeProto, shape: tuple[int, ...], outputs: int) -> None:
        self.graph, self.node, self.shape = graph, node, shape
        self.name = printable(node.name or node.output[0])
        self.input: str = node.input[0]
        self.gain: float = attribute(node, "alpha", 1.0)
        self.bias = self._find_bias(outputs)
        # The other term of the `Add` that follows, if any.
        self.residual: str | None = None
        result = (self.bias.node if self.bias else node).output[0]
        if (add := graph.sole_consumer(result)) is not None and is_op(add, "Add"):
            other = add.input[1 if add.input[0] == result else 0]
            self.residual = other if graph.constant(other) is None else None

    def _find_bias(self, outputs: int) -> Bias | None:
        candidates = []
        if len(self.node.input) > 2 and (gain := attribute(self.node, "beta", 1.0)):
            candidates.append(Bias(self.node, 2, gain))
        add = self.graph.sole_consumer(self.node.output[0])
        if add is not None and is_op(add, "Add") and not is_op(self.node, "Conv"):
            candidates.append(Bias(add, 1 if add.input[0] == self.node.output[0] else 0))
        for bias in candidates:
            value = self.graph.constant(bias.node.input[bias.position])
            if value is not None and value.size == outputs and value.shape[-1:] == (outputs,):
                return bias
        return None

    def weights(self) -> Array:
        stored = self.graph.constant(self.node.input[1])
        assert stored is not None
        return self._to_matrix(stored)

    def update(self, weights: Array, shift: Array) -> None:
        """Stores new weights, and adds `shift` to their products by way of the bias."""
        self.graph.set_constant(self.node, 1, self._from_matrix(weights).astype(np.float32))
        if self.bias:
            old = self.graph.constant(self.bias.node.input[self.bias.position])
            assert old is not None
            new = old + shift * self.gain / self.bias.gain
            self.graph.set_constant(self.bias.node, self.bias.position, new.astype(np.float32))

    def patches(self, value: Array) -> Array:
        """The layer's input as [..., depth], with one index for each place of the output."""
        return value.T if attribute(self.node, "transA", 0) else value

    def outputs_last(self, value: Array) -> Array:
        """A value shaped like the layer's result, as [..., outputs]."""
        return value

    def _to_matrix(self, stored: Array) -> Array:
        return stored.T if attribute(self.node, "transB", 0) else stored

    def _from_matrix(self, matrix: Array) -> Array:
        return self._to_matrix(matrix)


class Convolution(Layer):
    """Its depth is ordered as sparq walks it: by place in the kernel, then by channel."""

    def patches(self, value: Array) -> Array:
        kernel, rank = self.shape[2:], len(self.shape) - 2
        strides, dilations = (attribute(self.node, name, [1] * rank) for name in ("strides", "dilations"))
        spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
        padded = np.pad(np.moveaxis(value, 1, -1), [(0, 0), *self._padding(value.shape[2:], spans, strides), (0, 0)])
        windows = sliding_window_view(padded, (*spans, value.shape[1]), tuple(range(1, rank + 2)))
        windows = windows[tuple(slice(None, None, step) for step in (1, *strides, 1, *dilations, 1))]
        return windows.reshape(*windows.shape[: rank + 1], -1)

    def _padding(self, sizes: tuple[int, ...], spans: list[int], strides: list[int]) -> list[tuple[int, int]]:
        mode = attribute(self.node, "auto_pad", b"NOTSET")
        if mode not in (b"SAME_UPPER", b"SAME_LOWER"):
            pads = attribute(self.node, "pads", [0] * 2 * len(sizes))
            return list(zip(pads, pads[len(sizes) :]))
        totals = [max(0, (size - 1) // step * step + span - size) for size, span, step in zip(sizes, spans, strides)]
        halves = [(total // 2, total - total // 2) for total in totals]
        return halves if mode == b"SAME_UPPER" else [(large, small) for small, large in halves]

    def outputs_last(self, value: Array) -> Array:
        return np.moveaxis(value, 1, -1) if value.ndim == len(self.shape) else value.ravel()

    def _to_matrix(self, stored: Array) -> Array:
        return np.moveaxis(stored, 1, -1).reshape(len(stored), -1).T

    def _from_matrix(self, matrix: Array) -> Array:
        outputs, channels, *kernel = self.shape
        return np.moveaxis(matrix.T.reshape(outputs, *kernel, channels), -1, 1)


def find_layers(graph: Graph) -> tuple[list[Layer], dict[int, str]]:
    """The layers to prune, each after those that it depends on, and by node the reason to leave each other one."""
    layers: list[Layer] = []
    left: dict[int, str] = {}
    for index in graph.ancestors(graph.outputs):
        node = graph.nodes[index]
        if not is_op(node, "MatMul", "Gemm", "Conv") or (weights := graph.constant(node.input[1])) is None:
            continue
        if reason := _reason_to_leave(node, weights):
            left[index] = reason
        elif node.op_type == "Conv":
            layers.append(Convolution(graph, node, weights.shape, len(weights)))
        else:
            layers.append(Layer(graph, node, weights.shape, weights.shape[0 if attribute(node, "transB", 0) else 1]))
    return layers, left


def _reason_to_leave(node: onnx.NodeProto, weights: Array) -> str:
    if weights.dtype != np.float32:
        return f"it is {weights.dtype}"
    if weights.size == 0 or attribute(node, "alpha", 1.0) == 0:
        return "its product is empty or unused"
    if node.op_type != "Conv":
        return "" if weights.ndim == 2 else "it is not one matrix"
    if attribute(node, "group", 1) != 1:
        return "its convolution is grouped"
    return "its convolution has too few input channels" if weights.shape[1] <= MOST_COLOURS else ""
