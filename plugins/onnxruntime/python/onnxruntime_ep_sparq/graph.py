"""Questions about an ONNX graph, and the one edit that pruning makes to it."""

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

Array = NDArray[Any]


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for each in node.attribute:
        if each.HasField("g"):
            yield each.g
        yield from each.graphs


def reads(node: onnx.NodeProto) -> list[str]:
    """The node's inputs, and what the bodies of an `If` or a `Loop` take from the enclosing graph."""
    names = [name for name in node.input if name]
    for body in subgraphs(node):
        own = {value.name for value in (*body.input, *body.initializer)}
        own.update(name for inner in body.node for name in inner.output)
        used = [name for inner in body.node for name in reads(inner)] + [value.name for value in body.output]
        names += [name for name in used if name not in own]
    return names


def attribute(node: onnx.NodeProto, name: str, default: Any) -> Any:
    return next((onnx.helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)


def is_op(node: onnx.NodeProto, *op_types: str) -> bool:
    return node.domain in ("", "ai.onnx") and node.op_type in op_types


class Graph:
    """A model's main graph, indexed by the names of its values. Nodes are known by their position in `nodes`."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self.nodes: list[onnx.NodeProto] = list(model.graph.node)
        self.initializers = {tensor.name: tensor for tensor in model.graph.initializer}
        self.outputs = [value.name for value in model.graph.output]
        self.producer = {name: index for index, node in enumerate(self.nodes) for name in node.output if name}
        self.consumers: defaultdict[str, list[int]] = defaultdict(list)
        for index, node in enumerate(self.nodes):
            for name in reads(node):
                self.consumers[name].append(index)
        self._replaced: list[str] = []
        self._widths: dict[str, int] = {}

    def ancestors(self, names: Iterable[str], known: Container[str] = ()) -> list[int]:
        """The nodes that compute `names` from the values in `known`, in an order in which they can run."""
        order: list[int] = []
        seen: set[int] = set()
        stack = [(name, False) for name in reversed(list(names))]
        while stack:
            name, is_ready = stack.pop()
            if is_ready:
                order.append(self.producer[name])
            elif name in self.producer and name not in known and self.producer[name] not in seen:
                seen.add(self.producer[name])
                stack.append((name, True))
                stack += [(source, False) for source in reversed(reads(self.nodes[self.producer[name]]))]
        return order

    def sole_consumer(self, name: str) -> onnx.NodeProto | None:
        consumers = self.consumers[name]
        return self.nodes[consumers[0]] if len(consumers) == 1 and name not in self.outputs else None

    def declared_width(self, name: str) -> int:
        """The size of a value's last axis as the model states it, or 0."""
        if not self._widths:
            values = (*self.model.graph.value_info, *self.model.graph.output)
            shapes = {value.name: value.type.tensor_type.shape.dim for value in values}
            self._widths = {name: axes[-1].dim_value for name, axes in shapes.items() if axes}
        return self._widths.get(name, 0)

    def constant(self, name: str) -> Array | None:
        """The value of an initializer or a `Constant`, also behind the `Identity` and `Transpose` of exporters."""
        if name in self.initializers:
            return np.asarray(onnx.numpy_helper.to_array(self.initializers[name]))
        if name not in self.producer:
            return None
        node = self.nodes[self.producer[name]]
        if is_op(node, "Constant") and (tensor := attribute(node, "value", None)) is not None:
            return np.asarray(onnx.numpy_helper.to_array(tensor))
        if is_op(node, "Identity", "Transpose") and (source := self.constant(node.input[0])) is not None:
            return source if node.op_type == "Identity" else source.transpose(attribute(node, "perm", None))
        return None

    def set_constant(self, node: onnx.NodeProto, position: int, value: Array) -> None:
        """Changes one input of `node`, and of no other node: a shared constant is split."""
        old = name = node.input[position]
        if old not in self.initializers or self.sole_consumer(old) is None:
            while name in self.initializers or name in self.producer or name in self.consumers:
                name += "_pruned"
            index = self.producer[node.output[0]]
            self.consumers[old].remove(index)
            self.consumers[name].append(index)
            self._replaced.append(old)
            node.input[position] = name
            self.initializers[name] = self.model.graph.initializer.add()
            if self.model.ir_version < 4:  # These list every initializer as an input.
                self.model.graph.input.append(
                    onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, value.shape)
                )
        self.initializers[name].CopyFrom(onnx.numpy_helper.from_array(value, name))

    def finish(self) -> onnx.ModelProto:
        """The model without the constants that `set_constant` left unused. The graph cannot be used afterwards."""
        unused: set[str] = set()
        while self._replaced:
            name = self._replaced.pop()
            if name in unused or self.consumers[name] or name in self.outputs:
                continue
            unused.add(name)
            if name in self.producer:
                for source in self.nodes[self.producer[name]].input:
                    self.consumers[source].remove(self.producer[name])
                    self._replaced.append(source)
        graph = self.model.graph
        for index in sorted((self.producer[name] for name in unused if name in self.producer), reverse=True):
            del graph.node[index]
        for values in (graph.initializer, graph.input, graph.value_info):
            for index in reversed(range(len(values))):
                if values[index].name in unused:
                    del values[index]
        return self.model
