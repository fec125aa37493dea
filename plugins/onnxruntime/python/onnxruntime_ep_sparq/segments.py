"""Runs a model a few nodes at a time over all samples, so that its weights can change on the way."""

from typing import Any

import numpy as np
import onnx

from .graph import Graph, is_op, reads
from .runtime import stock_session
from .samples import Feed


class Pass:
    """One pass through a graph. Each node runs once, and a value is kept for as long as a later node reads it."""

    def __init__(self, graph: Graph, batches: list[Feed], threads: int) -> None:
        self._graph, self._threads = graph, threads
        self._batches: list[dict[str, Any]] = [dict(batch) for batch in batches]
        self._waiting = set(graph.ancestors(graph.outputs))

    def compute(self, names: list[str]) -> list[Feed]:
        """The values of `names` in each batch. A node that has not yet run must read each of them."""
        graph, known = self._graph, self._batches[0]
        if missing := [name for name in dict.fromkeys(names) if name not in known]:
            segment = graph.ancestors(missing, known)
            # Constants are cheaper to repeat than to keep for every batch.
            ran = [index for index in segment if not is_op(graph.nodes[index], "Constant")]
            self._waiting.difference_update(ran)
            made = [name for index in ran for name in graph.nodes[index].output if name and self._is_awaited(name)]
            self._run([graph.nodes[index] for index in segment], list(dict.fromkeys(missing + made)))
        return [{name: batch[name] for name in names} for batch in self._batches]

    def _is_awaited(self, name: str) -> bool:
        return not self._waiting.isdisjoint(self._graph.consumers[name])

    def _run(self, nodes: list[onnx.NodeProto], outputs: list[str]) -> None:
        source, known = self._graph.model, self._batches[0]
        read = dict.fromkeys([*(name for node in nodes for name in reads(node)), *outputs])
        inputs = [name for name in read if name in known]
        graph = onnx.helper.make_graph(
            nodes,
            "segment",
            [_declare(name, known[name]) for name in inputs],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [self._graph.initializers[name] for name in read if name in self._graph.initializers and name not in known],
            sparse_initializer=[each for each in source.graph.sparse_initializer if each.values.name in read],
        )
        model = onnx.helper.make_model(
            graph, ir_version=max(source.ir_version, 4), opset_imports=source.opset_import, functions=source.functions
        )
        session = stock_session(model.SerializeToString(), self._threads)
        spent = [name for name in known if not self._is_awaited(name)]
        for batch in self._batches:
            results = session.run(outputs, {name: batch[name] for name in inputs})
            # A result that is not copied keeps the session's whole arena alive.
            batch.update((name, each.copy()) for name, each in zip(outputs, results))
            for name in spent:
                del batch[name]


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element = onnx.helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype(np.float32))
        return onnx.helper.make_tensor_sequence_value_info(name, element, None)
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(value.dtype), None)
