"""MiniLM as a search's embedder and as its reranker: sparq beside the best that the stock runtime offers."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from onnxruntime_ep_sparq.agreement import Embeddings, Scores, cosine
from onnxruntime_ep_sparq.samples import Feed, token_mask
from onnxruntime_ep_sparq.timing import median_seconds
from runs import feeds, format_header, format_row, open_session

# By name: the file's suffix, whether sparq runs it, and its option `quantize`. The first is the reference.
CONTENDERS = {
    "Stock, f32": ("", False, None),
    "Stock, its own int8": ("-rival", False, None),
    "Stock, its own int8 of the fused file": ("-fused-rival", False, None),
    "sparq, f32": ("", True, None),
    "sparq, `quantize=int8`": ("", True, "int8"),
    "sparq, `quantize=int8` on the fused file": ("-fused", True, "int8"),
}
EMBEDDERS = CONTENDERS | {"sparq, `quantize=int8`, pruned to 50%": ("-50", True, "int8")}
QUERY_TOKENS = 16
BATCH = 16
SENTENCES = 400
PASSAGE_TOKENS = 384
# The ranks are compared on shorter passages, to keep the run short.
RANKED_PAIRS, RANKED_TOKENS = 32, 64


def search(folder: Path, seconds: float) -> list[str]:
    sessions = _open(folder, "minilm", EMBEDDERS)
    texts = feeds(folder / "minilm-sentences.npz", sessions[0], SENTENCES)
    query = feeds(folder / "minilm-sentences.npz", sessions[0], 1, QUERY_TOKENS)[0]
    # Clients sort their texts by length. This is the batch in the middle.
    middle = sorted(texts, key=lambda text: text["input_ids"].size)[(SENTENCES - BATCH) // 2 :][:BATCH]
    batch = _padded(middle)
    alone, together = (_milliseconds(sessions, feed, seconds) for feed in (query, batch))

    lines = [
        format_header("Embedding", "One query, ms", "In a batch, ms a text", "Top 10 kept", "Alone against batched")
    ]
    vectors = [np.array([_embed(session, text)[0] for text in texts]) for session in sessions]
    for name, session, found, one, many in zip(EMBEDDERS, sessions, vectors, alone, together):
        agreement = Embeddings()
        agreement.add(vectors[0], found)
        least = min(cosine(vector, _embed(session, text)[0]) for vector, text in zip(_embed(session, batch), middle))
        lines.append(format_row(name, f"{one:.2f}", f"{many / BATCH:.2f}", f"{agreement.kept():.1%}", f"{least:.5f}"))
    return lines


def reranking(folder: Path, seconds: float) -> list[str]:
    sessions = _open(folder, "reranker", CONTENDERS)
    times = _milliseconds(sessions, feeds(folder / "reranker-pairs.npz", sessions[0], 1, PASSAGE_TOKENS)[0], seconds)
    pairs = feeds(folder / "reranker-pairs.npz", sessions[0], RANKED_PAIRS, RANKED_TOKENS)
    scores = [np.concatenate([session.run(None, pair)[0] for pair in pairs]) for session in sessions]
    lines = [format_header("Reranking", "One passage, ms", "Rank correlation", "Largest change of a score")]
    for name, found, time in zip(CONTENDERS, scores, times):
        agreement = Scores()
        agreement.add(scores[0], found)
        lines.append(format_row(name, f"{time:.1f}", f"{agreement.kept():.4f}", f"{agreement.largest_difference:.3f}"))
    return lines


def _open(folder: Path, model: str, contenders: Mapping[str, tuple[str, bool, str | None]]) -> list[Any]:
    return [
        open_session(folder / f"{model}{suffix}.onnx", 1, with_sparq, quantize=quantize)
        for suffix, with_sparq, quantize in contenders.values()
    ]


def _milliseconds(sessions: list[Any], feed: Feed, seconds: float) -> list[float]:
    return [time * 1e3 for time in median_seconds([partial(each.run, None, feed) for each in sessions], seconds)]


def _padded(texts: list[Feed]) -> Feed:
    length = max(text["input_ids"].size for text in texts)
    return {
        name: np.array([np.pad(text[name][0], (0, length - text[name].size)) for text in texts]) for name in texts[0]
    }


def _embed(session: Any, feed: Feed) -> list[Any]:
    """The mean of each text's tokens."""
    mask = token_mask(feed)
    assert mask is not None
    return [tokens[is_real].mean(0) for tokens, is_real in zip(session.run(None, feed)[0], mask)]
