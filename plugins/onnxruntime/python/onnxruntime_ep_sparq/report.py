"""The provider's report on a session's layers, and its table."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

from .console import table

Entry = dict[str, Any]
# Zeros are shown to this many percent, since rounding to int8 leaves each layer a few of its own.
ZEROS_STEP = 5


def read_report(path: Path) -> list[Entry]:
    # Only a line feed ends an entry. A name may hold what `str.splitlines` takes for a break.
    lines = path.read_bytes().split(b"\n")
    return [json.loads(line.decode("utf-8", "surrogateescape")) for line in lines if line]


def count_taken(layers: list[Entry]) -> int:
    return sum(layer["taken"] for layer in layers)


def layer_table(layers: list[Entry]) -> list[str]:
    """A row for each set of equal layers. Those that take the most time come first."""
    groups: defaultdict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for layer in layers:
        groups[_description(layer)].append(layer)
    rows = []
    for (*cells, outcome), group in sorted(groups.items(), key=lambda item: -_milliseconds(item[1])):
        time = f"{_milliseconds(group):.3f}" if _milliseconds(group) else ""
        rows.append([str(len(group)), *cells, time, outcome, group[0]["node"] or "(unnamed)"])
    header = ["layers", "op", "rows x depth x outputs", "zeros", "weights", "format", "ms", "fused, or why left"]
    return table([*header, "first of them"], rows, "><>><<><<")


def _milliseconds(layers: list[Entry]) -> float:
    return float(sum(layer["microseconds"] for layer in layers if layer.get("runs"))) / 1000


def _description(layer: Entry) -> tuple[str, ...]:
    has_run = layer.get("runs", 0) > 0
    sizes = [layer["rows"] if has_run else "?", layer.get("depth"), layer.get("outputs")]
    percent_zeros = ZEROS_STEP * round(100 * layer.get("zeros", 0) / ZEROS_STEP)
    return (
        layer["op"],
        " x ".join(map(str, sizes)) if sizes[1] and sizes[2] else "",
        f"{percent_zeros}%" if percent_zeros else "",
        layer.get("weights", ""),
        layer["format"] if has_run else "",
        " ".join(dict.fromkeys(layer["fused"])) if layer["taken"] else f"left: {layer['reason']}",
    )
