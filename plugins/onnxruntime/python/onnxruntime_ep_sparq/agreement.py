"""How well two models' outputs agree, by the measure that fits what an output is used for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .console import table
from .graph import Array

NEIGHBOURS = 10
# With fewer other samples than this for each neighbour, chance alone would keep many.
SAMPLES_PER_NEIGHBOUR = 4
FEWEST_RANKED = 4
# Rows of logits are widened to f64 this many at a time, since a vocabulary is large.
LOGIT_ROWS = 64


@dataclass
class Agreement:
    """Of one output over any number of batches, as plain values. Each subclass adds the measure of one kind."""

    remark: str = ""
    largest_difference: float = 0.0
    cosines: list[float] = field(default_factory=list)
    # For each position: is the choice the same?
    matches: list[Array] = field(default_factory=list)
    squared_error: float = 0.0
    squared_size: float = 0.0

    def add(self, expected: Any, found: Any, mask: Array | None = None) -> None:
        """Counts a batch, without the positions that `mask` marks as padding."""
        if not isinstance(expected, np.ndarray):
            return
        if expected.shape != found.shape:
            self.remark = f"shapes differ: {list(expected.shape)} and {list(found.shape)}"
            return
        is_padded = mask is not None and expected.ndim > 2 and expected.shape[:2] == mask.shape
        for index, (a, b) in enumerate(zip(np.atleast_2d(expected), np.atleast_2d(found))):
            if mask is not None and is_padded:
                a, b = a[mask[index]], b[mask[index]]
            if a.size and a.dtype.kind == "f":
                self._add_floats(a, b)
            elif a.size:
                self.matches.append(np.ravel(a == b))

    def figures(self) -> dict[str, str]:
        """The measures by name, the most telling first."""
        if self.matches:
            return {"same values": f"{self.kept():.1%}"}
        if not self.cosines:
            return {}
        return {"cosine": f"{np.mean(self.cosines):.6f}", "largest difference": f"{self.largest_difference:.3g}"}

    def kept(self) -> float:
        """The first of the figures, as a number that is 1 where nothing is lost."""
        if self.matches:
            return float(np.concatenate(self.matches).mean())
        return float(np.mean(self.cosines)) if self.cosines else 1.0

    def error(self) -> float:
        """The size of the differences relative to that of the values. It is steadier than a count of choices."""
        if not self.cosines:
            return 1 - self.kept()
        return math.sqrt(self.squared_error / (self.squared_size or 1))

    def _add_floats(self, expected: Array, found: Array) -> None:
        finite = np.isfinite(expected) & np.isfinite(found)
        if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
            self.remark = "NaN or infinity in different places"
        a, b = expected[finite].astype(np.float64), found[finite].astype(np.float64)
        difference = np.abs(a - b)
        self.cosines.append(cosine(a, b))
        self.largest_difference = max(self.largest_difference, float(difference.max(initial=0)))
        self.squared_error += float(difference @ difference)
        self.squared_size += float(a @ a)


@dataclass
class Logits(Agreement):
    """Logits or probabilities along the last axis. Their cosine is near 1 even when the choices change."""

    divergences: list[Array] = field(default_factory=list)

    def figures(self) -> dict[str, str]:
        if not self.divergences:
            return super().figures()
        return {"same top choice": f"{self.kept():.1%}", "KL divergence": f"{self._divergence():.2g}"}

    def error(self) -> float:
        return math.sqrt(self._divergence()) if self.divergences else super().error()

    def _divergence(self) -> float:
        return max(0.0, float(np.concatenate(self.divergences).mean()))

    def _add_floats(self, expected: Array, found: Array) -> None:
        super()._add_floats(expected, found)
        expected, found = (each.reshape(-1, each.shape[-1]) for each in (expected, found))
        self.matches.append(expected.argmax(-1) == found.argmax(-1))
        are_probabilities = bool(expected.min() >= 0 and np.allclose(expected.sum(-1), 1, atol=1e-2))
        for start in range(0, len(expected), LOGIT_ROWS):
            p, q = (_log_softmax(each[start : start + LOGIT_ROWS], are_probabilities) for each in (expected, found))
            self.divergences.append((np.exp(p) * (p - q)).sum(-1))


@dataclass
class Scores(Agreement):
    """One number for each sample, as a reranker gives. Only their order counts."""

    pairs: list[Array] = field(default_factory=list)

    def figures(self) -> dict[str, str]:
        if not self.pairs:
            return super().figures()
        ranked = {"rank correlation": f"{self.kept():.4f}"} if self._can_rank() else {}
        return ranked | {"largest difference": f"{self.largest_difference:.3g}"}

    def kept(self) -> float:
        """Spearman's coefficient."""
        if not self._can_rank():
            return super().kept()
        expected, found = np.concatenate(self.pairs, axis=1)
        return cosine(_centred_ranks(expected), _centred_ranks(found))

    def error(self) -> float:
        """Relative to the scores' spread, and without a shift of them all, which changes no order."""
        if not self._can_rank():
            return super().error()
        expected, found = _finite(np.concatenate(self.pairs, axis=1))
        return float(np.std(found - expected) / (np.std(expected) or 1))

    def _can_rank(self) -> bool:
        return sum(pair.shape[1] for pair in self.pairs) >= FEWEST_RANKED

    def _add_floats(self, expected: Array, found: Array) -> None:
        super()._add_floats(expected, found)
        self.pairs.append(np.stack([expected.ravel(), found.ravel()]))


@dataclass
class Embeddings(Agreement):
    """A vector for each sample, or for each token, of which the mean is taken. Each sample searches the others."""

    pairs: list[Array] = field(default_factory=list)
    # How many of the first samples search. The later ones can only be found. None means all.
    queries: int | None = None

    def figures(self) -> dict[str, str]:
        cosines = self._cosines()
        if not len(cosines):
            return super().figures()
        searched = {f"top {self._neighbours()} neighbours kept": f"{self.kept():.1%}"} if self._neighbours() else {}
        return searched | {"cosine": f"{cosines.mean():.6f}", "least cosine": f"{cosines.min():.6f}"}

    def kept(self) -> float:
        count = self._neighbours()
        if not count:
            return super().kept()
        expected, found = (each[: self.queries] @ each.T for each in np.stack(self.pairs, axis=1))
        np.fill_diagonal(expected, -np.inf)
        np.fill_diagonal(found, -np.inf)
        nearest = np.argpartition(found, -count, axis=1)[:, -count:]
        # A sample that ties with the last true neighbour, as a duplicate does, is as good as that one.
        least = np.partition(expected, -count, axis=1)[:, [-count]] - 1e-9
        return float(np.mean(np.take_along_axis(expected, nearest, axis=1) >= least))

    def _neighbours(self) -> int:
        if len({pair.shape for pair in self.pairs}) != 1:
            return 0
        return min(NEIGHBOURS, (len(self.pairs) - 1) // SAMPLES_PER_NEIGHBOUR)

    def _cosines(self) -> Array:
        return np.array([cosine(*pair) for pair in self.pairs[: self.queries]])

    def _add_floats(self, expected: Array, found: Array) -> None:
        super()._add_floats(expected, found)
        pair = np.stack([_finite(each).reshape(-1, each.shape[-1]).mean(0) for each in (expected, found)])
        norms = np.linalg.norm(pair, axis=1, keepdims=True)
        self.pairs.append(pair / np.where(norms > 0, norms, 1))


def cosine(a: Array, b: Array) -> float:
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    norms = math.sqrt(float(a @ a) * float(b @ b))
    return float(a @ b) / norms if norms else float(np.array_equal(a, b))


def agreement_table(outputs: Sequence[tuple[str, Agreement]]) -> list[str]:
    rows = []
    for name, agreement in outputs:
        figures = ", ".join(f"{label} {value}" for label, value in agreement.figures().items())
        rows.append([name, figures or "no values to compare", agreement.remark])
    return table(["output", "agreement", "remark"], rows, "<<<")


def _finite(values: Array) -> Array:
    return np.asarray(np.nan_to_num(values.astype(np.float64), posinf=1e30, neginf=-1e30))


def _log_softmax(rows: Array, are_probabilities: bool) -> Array:
    rows = np.log(np.maximum(_finite(rows), 1e-30)) if are_probabilities else _finite(rows)
    rows -= rows.max(-1, keepdims=True)
    return np.asarray(rows - np.log(np.exp(rows).sum(-1, keepdims=True)))


def _centred_ranks(values: Array) -> Array:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = (np.cumsum(counts) - counts / 2)[places]
    return np.asarray(ranks - ranks.mean())
