"""`sparq-onnx compare`: stock ONNX Runtime against the same runtime with the plug-in."""

import json
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from . import session
from .agreement import Agreement, agreement_table
from .errors import CommandError, explained
from .files import read_structure
from .made_up import make_up
from .runtime import session_options, stock_session
from .samples import Feed, read_samples, token_mask
from .signature import format_shape, required_inputs
from .tables import table
from .timing import median_seconds

DEFAULT_LENGTH = 64
LISTED_INPUTS = 6


def choose_feed(
    path: Path, inputs: Path | None, batch: int | None, length: int | None, sizes: Mapping[str, int]
) -> Feed:
    """The first `batch` samples of the file `inputs`, or else made-up ones."""
    model = read_structure(path)
    if inputs is None:
        return make_up(model, batch or 1, length or DEFAULT_LENGTH, sizes)
    if length or sizes:
        raise CommandError("--length and --dim size made-up inputs, and cannot be used with --inputs")
    samples = read_samples(inputs, required_inputs(model))
    if batch and batch > samples.count:
        raise CommandError(f"too few samples: {inputs} has {samples.count}, and --batch is {batch}")
    return samples.feed(range(batch or samples.fixed_batch or samples.count))


def compare(path: Path, feed: Feed, is_made_up: bool, threads: int, seconds: float, **provider_options: object) -> None:
    with explained(f"ONNX Runtime cannot load {path}"):
        stock = stock_session(path, threads)
    which = "made-up inputs (pass --inputs, or size them with --dim)" if is_made_up else "these inputs"
    with explained(f"ONNX Runtime cannot run {path} on {which}"):
        expected, repeated = stock.run(None, feed), stock.run(None, feed)

    with tempfile.TemporaryDirectory() as folder, explained(f"the plug-in failed on {path}"):
        report = Path(folder, "report.jsonl")
        ours = session(path, session_options(threads), report=report, **provider_options)
        found = ours.run(None, feed)
        before, after = median_seconds([partial(each.run, None, feed) for each in (stock, ours)], seconds)
        del ours  # The provider writes its report now.
        lines = report.read_text(encoding="utf-8", errors="replace").splitlines() if report.exists() else []
        layers = [json.loads(line) for line in lines]

    outputs = {output.name: Agreement() for output in stock.get_outputs()}
    for agreement, first, second, other in zip(outputs.values(), expected, repeated, found):
        agreement.add(first, other, token_mask(feed))
        itself = Agreement()
        itself.add(first, second)
        if itself.largest_difference or itself.remark.startswith("shapes"):
            agreement.remark = "random: two stock runs differ too"

    print(f"{'Made-up inputs' if is_made_up else 'Inputs'}: {_describe(feed)}\n")
    if layers:
        print(layer_table(layers), end="\n\n")
    print(agreement_table(outputs), end="\n\n")
    print(f"sparq took {sum(layer['taken'] for layer in layers)} of {len(layers)} layers.")
    print(f"Median of a run, threads: {threads or 'default'}")
    print(f"  stock    {before * 1e3:10.3f} ms\n  sparq    {after * 1e3:10.3f} ms\n  speed-up {before / after:10.2f}x")


def layer_table(layers: list[dict[str, Any]]) -> str:
    header = ["layer", "op", "rows x depth x outputs", "zeros", "weights", "format", "least us", "fused, or why left"]
    return table(header, [_layer_cells(layer) for layer in layers], "<<>><<><")


def _layer_cells(layer: dict[str, Any]) -> list[str]:
    has_run = layer.get("runs", 0) > 0
    sizes = [layer["rows"] if has_run else "?", layer.get("depth"), layer.get("outputs")]
    return [
        layer["node"] or "(unnamed)",
        layer["op"],
        " x ".join(map(str, sizes)) if sizes[1] and sizes[2] else "",
        f"{layer['zeros']:.0%}" if "zeros" in layer else "",
        layer.get("weights", ""),
        layer.get("format", "") if has_run else "",
        f"{layer['microseconds']:.1f}" if has_run else "",
        " ".join(layer.get("fused", ())) if layer["taken"] else f"left: {layer['reason']}",
    ]


def _describe(feed: Feed) -> str:
    parts = [f"{name} {array.dtype}{format_shape(array.shape)}" for name, array in feed.items()]
    if len(parts) > LISTED_INPUTS:
        parts[LISTED_INPUTS:] = [f"and {len(parts) - LISTED_INPUTS} more"]
    return ", ".join(parts) or "none"
