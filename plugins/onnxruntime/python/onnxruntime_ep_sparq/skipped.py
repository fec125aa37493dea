"""What `prune` tells of the weights that it left dense, and of those that the plug-in will not take."""

from collections.abc import Iterable, Iterator, Sequence

import onnx

from .console import counted, table
from .graph import Graph, is_op, subgraphs
from .layers import Layer

# These hand a weight on to the node that uses it.
CARRIERS = ("Identity", "Transpose", "Cast", "Reshape", "DequantizeLinear")


def skipped_weights(graph: Graph, layers: list[Layer], left: dict[int, str]) -> list[list[str]]:
    """The name and shape of each constant matrix that a node reads dense, and why. `left` is from `find_layers`."""
    pruned = {graph.producer[layer.node.output[0]] for layer in layers}
    matrices = _matrices(graph.model.graph.initializer, graph.nodes)
    rows = []
    for name, shape in matrices.items():
        for index, value in _readers(graph, name):
            node = graph.nodes[index]
            if index not in pruned or node.input[1] != value:
                rows.append([name, shape, left.get(index) or _reason(node, value)])
    inner = [(node.op_type, body.initializer, body.node) for node in graph.nodes for body in _bodies(node)]
    inner += [(f"the function {each.name}", (), each.node) for each in graph.model.functions]
    for owner, initializers, nodes in inner:
        rows += [[name, shape, f"it is inside {owner}"] for name, shape in _matrices(initializers, nodes).items()]
    return [list(row) for row in dict.fromkeys(map(tuple, rows))]


def skipped_table(rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    return [f"Skipped {counted(len(rows), 'weight')}:", *table(["weight", "shape", "why"], rows, "<><"), ""]


def overridable_weights(graph: Graph, layers: list[Layer]) -> list[str]:
    """The layers' weights and biases that are also graph inputs. A run may replace those, so they are not constant."""
    if graph.model.ir_version < 4:  # These list every initializer as an input, and the runtime keeps them constant.
        return []
    inputs = {value.name for value in graph.model.graph.input} & graph.initializers.keys()
    return list(dict.fromkeys(name for layer in layers for name in layer.node.input[1:] if name in inputs))


def _matrices(initializers: Iterable[onnx.TensorProto], nodes: Sequence[onnx.NodeProto]) -> dict[str, str]:
    """The shapes of the constants that have two long axes or more, by name."""
    tensors = {tensor.name: tensor for tensor in initializers}
    tensors |= {node.output[0]: node.attribute[0].t for node in nodes if is_op(node, "Constant")}
    return {
        name: " x ".join(map(str, tensor.dims))
        for name, tensor in tensors.items()
        if sum(size > 1 for size in tensor.dims) > 1
    }


def _readers(graph: Graph, name: str) -> Iterator[tuple[int, str]]:
    """Each node that uses a constant, and the name under which it gets it."""
    for index in graph.consumers[name]:
        node = graph.nodes[index]
        if node.op_type in CARRIERS:
            yield from _readers(graph, node.output[0])
        else:
            yield index, name


def _bodies(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for body in subgraphs(node):
        yield body
        for inner in body.node:
            yield from _bodies(inner)


def _reason(node: onnx.NodeProto, value: str) -> str:
    if value not in node.input:
        return f"it is used inside {node.op_type}"
    if is_op(node, "Gather"):
        return "it is a table that Gather reads"
    if not is_op(node, "MatMul", "Gemm", "Conv"):
        fused = "; prune the model from before it was fused or quantized" if node.domain == "com.microsoft" else ""
        return f"{node.op_type} is not pruned{fused}"
    if node.input[1] != value:
        return f"it is not the second operand of its {node.op_type}"
    return "it is converted or reshaped first, or no output depends on it"
