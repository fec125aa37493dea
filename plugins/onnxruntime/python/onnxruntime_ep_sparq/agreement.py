"""How well two models' outputs agree."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .graph import Array
from .tables import table


@dataclass
class Agreement:
    """Of one output, over any number of batches."""

    # One for each sample, if the output is of floats.
    cosines: list[float] = field(default_factory=list)
    # For each position: is the value the same or, for floats, the index of the largest along the last axis?
    matches: list[Array] = field(default_factory=list)
    largest_difference: float = 0.0
    remark: str = ""

    def add(self, expected: Any, found: Any, mask: Array | None = None) -> None:
        """Counts a batch, without the positions that `mask` marks as padding."""
        if not isinstance(expected, np.ndarray):
            self.remark = "not a tensor"
        elif expected.shape != found.shape:
            self.remark = f"shapes differ: {list(expected.shape)} and {list(found.shape)}"
        elif expected.size == 0:
            self.remark = "empty"
        else:
            is_padded = mask is not None and expected.ndim > 2 and expected.shape[:2] == mask.shape
            for index, (a, b) in enumerate(zip(np.atleast_2d(expected), np.atleast_2d(found))):
                keep = mask[index] if mask is not None and is_padded else slice(None)
                self._add_sample(a[keep], b[keep])

    def _add_sample(self, expected: Array, found: Array) -> None:
        if expected.size == 0:
            return
        if expected.dtype.kind != "f":
            self.matches.append(np.ravel(expected == found))
            return
        if expected.shape[-1] > 1:
            self.matches.append(np.ravel(expected.argmax(-1) == found.argmax(-1)))
        finite = np.isfinite(expected) & np.isfinite(found)
        if not np.array_equal(expected[~finite], found[~finite], equal_nan=True):
            self.remark = "NaN or infinity in different places"
        a, b = expected[finite].astype(np.float64), found[finite].astype(np.float64)
        self.cosines.append(cosine(a, b))
        self.largest_difference = max(self.largest_difference, float(np.abs(a - b).max(initial=0)))

    def cells(self) -> list[str]:
        floats = ["", "", ""]
        if self.cosines:
            floats = [f"{np.mean(self.cosines):.6f}", f"{min(self.cosines):.6f}", f"{self.largest_difference:.3g}"]
        return [*floats, f"{np.concatenate(self.matches).mean():.1%}" if self.matches else "", self.remark]


def cosine(a: Array, b: Array) -> float:
    a, b = a.astype(np.float64).ravel(), b.astype(np.float64).ravel()
    norms = math.sqrt(float(a @ a) * float(b @ b))
    return float(a @ b) / norms if norms else float(np.array_equal(a, b))


def agreement_table(outputs: dict[str, Agreement]) -> str:
    header = ["output", "mean cosine", "least cosine", "largest difference", "same top choice", "remark"]
    return table(header, [[name, *each.cells()] for name, each in outputs.items()], "<>>>><")
