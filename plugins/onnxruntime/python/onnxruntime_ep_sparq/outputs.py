"""Tells what each output of a model is for, and gathers its agreement with another model's."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from .agreement import Agreement, Embeddings, Logits, Scores
from .graph import Graph
from .samples import Feed, token_mask

MEASURES: dict[str, type[Agreement]] = {
    "logits": Logits,
    "score": Scores,
    "embedding": Embeddings,
    "values": Agreement,
}
# The first word that an output's name holds decides.
WORDS = {
    Agreement: ("present", "past", "cache", "attentions", "box", "audio", "wav"),
    Logits: ("logit", "prob"),
    Embeddings: ("embed", "hidden", "pool", "feature"),
}
# Otherwise the last operator does, not counting those that only add a bias, scale or rearrange.
OPERATORS = {
    Logits: ("Softmax", "LogSoftmax", "Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul"),
    Embeddings: ("LayerNormalization", "LpNormalization", "ReduceMean", "GlobalAveragePool", "Tanh", "Div"),
}
PASSED = ("Add", "Mul", "Cast", "Identity", "Reshape", "Flatten", "Squeeze", "QuantizeLinear", "DequantizeLinear")


class Outputs:
    """The agreement of all outputs. `measure` names the one for the first output, which is otherwise guessed."""

    def __init__(self, graph: Graph, measure: str | None = None) -> None:
        self._graph, self._measure = graph, measure
        self._agreements: list[Agreement] = []
        # By name. Plain outputs that differ only in a number, as a cache's layers do, are counted together.
        self.named: dict[str, Agreement] = {}

    def add(self, feed: Feed, expected: Sequence[Any], found: Sequence[Any]) -> None:
        if not self._agreements:
            self._choose(feed, expected)
        mask = token_mask(feed)
        for agreement, a, b in zip(self._agreements, expected, found, strict=True):
            agreement.add(a, b, mask)

    def main(self) -> tuple[str, Agreement]:
        """The first output with a measure of its own, or else the first."""
        telling = (each for each in self.named.items() if type(each[1]) is not Agreement or self._measure)
        return next(telling, next(iter(self.named.items())))

    def _choose(self, feed: Feed, results: Sequence[Any]) -> None:
        batch = next((len(array) for array in feed.values() if array.ndim), 1)
        names = self._graph.outputs
        patterns = [re.sub(r"\d+", "*", name) for name in names]
        for index, (name, pattern, result) in enumerate(zip(names, patterns, results)):
            kind = MEASURES[self._measure] if self._measure and index == 0 else self._guess(name, result, batch)
            label = pattern if kind is Agreement and patterns.count(pattern) > 2 else name
            self._agreements.append(self.named.setdefault(label, kind()))

    def _guess(self, name: str, result: Any, batch: int) -> type[Agreement]:
        if not isinstance(result, np.ndarray) or result.dtype.kind != "f":
            return Agreement
        if result.size == batch or result.shape[1:] == (1,):
            return Scores
        if result.ndim not in (1, 2, 3) or result.shape[-1] == 1:
            return Agreement
        by_name = (kind for kind, words in WORDS.items() if any(word in name.lower() for word in words))
        by_operator = (kind for kind, operators in OPERATORS.items() if self._last_operator(name) in operators)
        return next(by_name, None) or next(by_operator, Agreement)

    def _last_operator(self, name: str) -> str:
        graph = self._graph
        while name in graph.producer:
            node = graph.nodes[graph.producer[name]]
            if node.op_type not in PASSED:
                return str(node.op_type)
            name = next((each for each in node.input if each not in graph.initializers), "")
        return ""
