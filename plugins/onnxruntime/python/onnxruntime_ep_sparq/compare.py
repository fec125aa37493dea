"""`sparq-onnx compare`: stock ONNX Runtime against the same runtime with the plug-in."""

import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from . import session
from .agreement import agreement_table
from .console import counted, say
from .errors import CommandError, explained
from .files import read_structure
from .graph import Graph
from .made_up import make_up
from .outputs import Outputs
from .report import Entry, count_taken, layer_table, read_report
from .rival import has_float_products, quantize_dynamic, saturates
from .runtime import session_options, stock_session
from .samples import Feed, read_samples
from .signature import format_shape, required_inputs
from .timing import call_seconds, spread
from .verdict import ROUNDING, Contender, summary_table, verdict

DEFAULT_LENGTH = 64
LISTED_INPUTS = 4
# Unless --samples is given, agreement is measured until one of these is reached.
REAL_SAMPLES = 1000
MADE_UP_SAMPLES = 48
AGREEMENT_SECONDS = 10


@dataclass(frozen=True)
class Request:
    """The command's arguments."""

    model: Path
    inputs: Path | None = None
    batch: int | None = None
    length: int | None = None
    sizes: Mapping[str, int] = field(default_factory=dict)
    samples: int | None = None
    measure: str | None = None
    threads: int = 0
    quantize: str | None = None
    claim: str | None = None
    seconds: float = 2.0


def compare(request: Request) -> None:
    graph = Graph(read_structure(request.model))
    with explained("cannot make the inputs"):
        feeds = _real_feeds(request, graph) if request.inputs else _made_up_feeds(request, graph)
        first = next(feeds)
    with explained(f"ONNX Runtime cannot load {request.model}"):
        stock = stock_session(request.model, request.threads)
    with explained(_cannot_run(request)):
        is_random = _is_random(graph, stock, first)
    with explained("cannot make a temporary folder"):
        folder = tempfile.TemporaryDirectory()
    with folder:
        comparison = _Comparison(request, graph, Path(folder.name))
        layers = comparison.survey(request.quantize, request.claim)
        if count_taken(layers):
            lines = comparison.race(stock, first, feeds, is_random)
        else:
            lines = comparison.nothing_taken(layers)
    say(*lines)


class _Comparison:
    def __init__(self, request: Request, graph: Graph, folder: Path) -> None:
        self.request, self.graph, self.folder = request, graph, folder
        self.report = folder / "report.jsonl"
        self.failure = f"the plug-in failed on {request.model}"

    def open(self, quantize: str | None, claim: str | None) -> Any:
        """A session with the plug-in, which writes the report when it is destroyed."""
        options = session_options(self.request.threads)
        with explained(self.failure):
            return session(self.request.model, options, report=self.report, quantize=quantize, claim=claim)

    def survey(self, quantize: str | None, claim: str | None) -> list[Entry]:
        """The layers as the plug-in sees them with these options."""
        self.open(quantize, claim)
        return self.layers()

    def layers(self) -> list[Entry]:
        with explained("cannot read the plug-in's report"):
            return read_report(self.report)

    def nothing_taken(self, layers: list[Entry]) -> list[str]:
        request = self.request
        if not layers:
            return ["No: sparq takes nothing from this model, which has no matrix product or convolution."]
        advice = self.quantizing_advice(layers)
        if request.claim != "all" and (count := count_taken(self.survey(request.quantize, "all"))):
            advice.append(f"Try --claim all: sparq then takes {counted(count, 'layer')}, which may help short inputs.")
        if has_float_products(self.graph) or any(node.op_type == "Conv" for node in self.graph.nodes):
            advice.append("Try sparq-onnx prune, if the weights are f32: sparq takes layers with enough zeros.")
        return [
            f"No: sparq takes nothing from this model as it is. It took 0 of {counted(len(layers), 'layer')}.",
            *(advice or ["No option changes that. The table says why each layer is left."]),
            "",
            *layer_table(layers),
        ]

    def quantizing_advice(self, layers: list[Entry]) -> list[str]:
        if self.request.quantize or count_taken(layers) == len(layers):
            return []
        count = count_taken(self.survey("int8", self.request.claim))
        advice = f"Try --quantize int8: sparq then takes {count} of {counted(len(layers), 'layer')}."
        return [advice] if count > count_taken(layers) else []

    def race(self, stock: Any, first: Feed, others: Iterator[Feed], is_random: bool) -> list[str]:
        request = self.request
        sessions, excuse = self.open_rival(first)
        name = "sparq, quantize=int8" if request.quantize else "sparq"
        sessions[name] = self.open(request.quantize, request.claim)
        contenders = [Contender(each, Outputs(self.graph, request.measure)) for each in sessions]
        count = self.measure_agreement(stock, sessions, contenders, chain([first], others))
        times = call_seconds([partial(each.run, None, first) for each in (stock, *sessions.values())], request.seconds)
        before = statistics.median(times[0])
        for contender, record in zip(contenders, times[1:]):
            contender.seconds = statistics.median(record)
        sessions.clear()
        layers = self.layers()

        *rivals, ours = contenders
        output, agreement = ours.outputs.main()
        if is_random:
            agreement.remark = "it is random, and two stock runs differ too"
        samples = counted(count, "sample" if request.inputs else "made-up sample")
        threads = counted(request.threads, "thread") if request.threads else "all cores"
        lines = [
            *verdict(before, ours, rivals[0] if rivals else None, request.inputs is None, max(map(spread, times))),
            *excuse,
            *self.saturation_warning(ours, layers),
            *self.quantizing_advice(layers),
            "",
            *summary_table(before, contenders),
            "",
            f"sparq took {count_taken(layers)} of {counted(len(layers), 'layer')}.",
            f"The agreement is that of {output} with stock's, on {samples}.",
            f"A time is the median of a run, on {threads}.",
            f"A run's inputs: {_describe(first)}",
            "",
        ]
        if len(ours.outputs.named) > 1 or agreement.remark:
            lines += [*agreement_table(list(ours.outputs.named.items())), ""]
        return lines + layer_table(layers)

    def saturation_warning(self, ours: Contender, layers: list[Entry]) -> list[str]:
        has_int8 = not self.request.quantize and any(layer.get("weights") == "int8" for layer in layers)
        warning = "The difference may be stock's error: on this CPU its int8 sums can saturate, and sparq's cannot."
        return [warning] if has_int8 and ours.error() > ROUNDING and saturates() else []

    def open_rival(self, feed: Feed) -> tuple[dict[str, Any], list[str]]:
        """The session of the runtime's own int8 by name, if it is called for, or else why it could not be made."""
        if not self.request.quantize or not has_float_products(self.graph):
            return {}, []
        try:
            with explained("its quantizer failed"):
                quantize_dynamic(self.request.model, self.folder / "int8.onnx")
                rival = stock_session(self.folder / "int8.onnx", self.request.threads)
                rival.run(None, feed)
        except (CommandError, ImportError) as error:
            return {}, [f"The runtime's own int8 was not timed: {error}"]
        return {"the runtime's int8": rival}, []

    def measure_agreement(
        self, stock: Any, sessions: dict[str, Any], contenders: list[Contender], feeds: Iterator[Feed]
    ) -> int:
        """Returns the number of samples."""
        request, count = self.request, 0
        wanted = request.samples or (REAL_SAMPLES if request.inputs else MADE_UP_SAMPLES)
        deadline = time.monotonic() + AGREEMENT_SECONDS
        for feed in feeds:
            with explained(_cannot_run(request)):
                expected = stock.run(None, feed)
            for each in contenders:
                with explained(f"{each.name} failed on {request.model}"):
                    each.outputs.add(feed, expected, sessions[each.name].run(None, feed))
            count += next((len(array) for array in feed.values() if array.ndim), 1) or 1
            if count >= wanted or (not request.samples and time.monotonic() > deadline):
                break
        return count


def _real_feeds(request: Request, graph: Graph) -> Iterator[Feed]:
    """Whole batches of neighbouring samples. Files are often sorted, so those after the first come shuffled."""
    assert request.inputs
    if request.length or request.sizes:
        raise CommandError("--length and --dim size made-up inputs, and cannot be used with --inputs")
    samples = read_samples(request.inputs, required_inputs(graph.model))
    batch = request.batch or samples.fixed_batch or 1
    if batch > samples.count:
        raise CommandError(f"too few samples: {request.inputs} has {samples.count}, and --batch is {batch}")
    for index in (0, *1 + np.random.default_rng(0).permutation(samples.count // batch - 1)):
        yield samples.feed(range(index * batch, (index + 1) * batch))


def _made_up_feeds(request: Request, graph: Graph) -> Iterator[Feed]:
    random = np.random.default_rng(0)
    while True:
        yield make_up(graph, request.batch or 1, request.length or DEFAULT_LENGTH, request.sizes, random)


def _is_random(graph: Graph, stock: Any, feed: Feed) -> bool:
    outputs = Outputs(graph, "values")
    outputs.add(feed, stock.run(None, feed), stock.run(None, feed))
    return any(each.remark or each.error() > ROUNDING for each in outputs.named.values())


def _cannot_run(request: Request) -> str:
    inputs = request.inputs or "made-up inputs (pass --inputs, or size them with --dim)"
    return f"ONNX Runtime cannot run {request.model} on {inputs}"


def _describe(feed: Feed) -> str:
    parts = [f"{name} {array.dtype}{format_shape(array.shape)}" for name, array in islice(feed.items(), LISTED_INPUTS)]
    if len(feed) > LISTED_INPUTS:
        parts.append(f"and {len(feed) - LISTED_INPUTS} more")
    return ", ".join(parts) or "none"
