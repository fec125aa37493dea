"""What the benchmarks share: sessions, their inputs and Markdown."""

from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_ep_sparq
from onnxruntime_ep_sparq.runtime import session_options, stock_session
from onnxruntime_ep_sparq.samples import Feed


def open_session(path: Path, threads: int, with_sparq: bool, **options: str | None) -> Any:
    if with_sparq:
        return onnxruntime_ep_sparq.session(path, session_options(threads), **options)
    return stock_session(path, threads)


def feeds(path: Path, session: Any, count: int, length: int | None = None) -> list[Feed]:
    """The first samples of a file, one for each run. Texts lose their padding, or are those that can be cut to `length`."""
    with np.load(path) as file:
        arrays = dict(file)
    names = [each.name for each in session.get_inputs()]
    if "attention_mask" not in arrays:
        total = len(arrays[names[0]])
        whole = {name: arrays[name] for name in names if len(arrays[name]) != total}
        return [{name: arrays[name][[row]] for name in names} | whole for row in range(total)][:count]
    lengths = [(row, size) for row, size in enumerate(arrays["attention_mask"].sum(1)) if size >= (length or 0)]
    # A cut text keeps its last token, which is the end mark.
    return [
        {name: arrays[name][[row]][:, [*range((length or size) - 1), size - 1]].copy() for name in names}
        for row, size in lengths[:count]
    ]


def format_row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def format_header(first: str, *numeric: str) -> str:
    return format_row(first, *numeric) + "\n|---|" + "--:|" * len(numeric)


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)


def print_header(first: str, *numeric: str) -> None:
    print("\n" + format_header(first, *numeric))
