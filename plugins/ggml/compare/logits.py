"""Compares the logits that several runs of a language model give on one text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

ROWS_AT_ONCE = 8


@dataclass
class Agreement:
    """Sums over tokens. The divergence and the same choices are with respect to the first run."""

    tokens: int = 0
    surprise: float = 0
    divergence: float = 0
    same_choices: int = 0


def log_probabilities(stream: IO[bytes]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Reads what runner.cc writes. Yields some of the next tokens, and the model's prediction of each."""
    size = int.from_bytes(stream.read(4), "little")
    row = np.dtype([("next", np.int32), ("logits", np.float32, (size,))])
    while data := stream.read(ROWS_AT_ONCE * row.itemsize):
        rows = np.frombuffer(data, row, len(data) // row.itemsize)
        logits = rows["logits"] - rows["logits"].max(axis=1, keepdims=True)
        logits -= np.log(np.exp(logits).sum(axis=1, keepdims=True))
        yield rows["next"], logits


def compare(streams: Sequence[IO[bytes]]) -> list[Agreement]:
    results = [Agreement() for _ in streams]
    for chunks in zip(*map(log_probabilities, streams)):
        tokens, reference = chunks[0]
        probabilities = np.exp(reference)
        for result, (own_tokens, own) in zip(results, chunks):
            if not np.array_equal(tokens, own_tokens) or own.shape != reference.shape:
                raise ValueError("the models do not share a vocabulary")
            result.tokens += len(tokens)
            result.surprise -= float(own[np.arange(len(tokens)), tokens].sum())
            result.divergence += float((probabilities * (reference - own)).sum())
            result.same_choices += int((own.argmax(axis=1) == reference.argmax(axis=1)).sum())
    return results
