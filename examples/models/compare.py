"""Checks the engine against ONNX Runtime and times both: compare.py ENGINE FOLDER [options].

The table goes to stdout as Markdown, and the details to stderr.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import timeit
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from graphs import Array, MiniLM, Replay, ResNet, Tensors

# For the largest difference in an output, over the largest output. Only the rounding of floats may differ.
TOLERANCE = 2e-5
# That rounding may also tip this share of an int8 layer's input bytes, each by one.
MOST_TIPPED = 2e-3
RUNS_PER_TURN = 10


@dataclass
class Case:
    engine: Path
    folder: Path

    def __post_init__(self) -> None:
        model, self.type, self.percent = self.folder.name.split("-")
        self.title, self.graph = {"resnet": ("ResNet-18", ResNet), "minilm": ("MiniLM", MiniLM)}[model]
        self.tensors: Tensors = {path.stem: np.load(path) for path in self.folder.iterdir()}
        self.inputs = sorted(self.folder.with_name(f"{model}-inputs").glob("input*.npy"))
        # Unsigned weights are exact on every CPU, so the first form is the reference.
        forms = {"u8 x u8": True, "u8 x s8": False} if self.type == "int8" else {"f32": False}
        self.sessions = {form: self.graph(self.tensors, unsigned).session() for form, unsigned in forms.items()}
        self.expected = {
            form: np.concatenate([session.run(None, {"input": np.load(path)})[0] for path in self.inputs])
            for form, session in self.sessions.items()
        }
        self.reference = next(iter(self.expected.values()))

    def run_engine(self, *arguments: Path | str | int) -> Any:
        return json.loads(subprocess.check_output([self.engine, self.folder, *map(str, arguments)]))

    def replay(self, ids: Array, log: Array) -> tuple[Array, float]:
        """The output to expect, and the worst layer's share of tipped bytes, or 1 if a byte is off by more than one."""
        graph = Replay(self.tensors, log, ids.size)
        output, *layers = graph.session([graph.output, *graph.logged]).run(None, {"input": ids})
        gaps = [abs(own.astype(int) - logged) for own, logged in zip(layers, graph.logged.values(), strict=True)]
        return output[0], max(gap.mean() if gap.max() <= 1 else 1 for gap in gaps)

    def agrees(self, index: int) -> bool:
        path, expected, tipped = self.inputs[index], self.reference[index], 0.0
        with tempfile.NamedTemporaryFile() as log:
            output = np.array(self.run_engine(path, 1, log.name)["output"])
            detail = f", class {output.argmax()}" if self.graph is ResNet else ""
            if self.graph is MiniLM and self.type == "int8":
                expected, tipped = self.replay(np.load(path), np.fromfile(log.name, np.uint8))
                detail = f", {tipped:.3%} of a layer's bytes tipped"
        error = abs(output - expected).max() / abs(expected).max()
        agrees = bool(error <= TOLERANCE and tipped <= MOST_TIPPED)
        note(f"  {path.stem}: {'agrees' if agrees else 'MISMATCH'}, error {error:.1e}{detail}")
        return agrees

    def race(self, turns: int) -> tuple[Any, dict[str, float]]:
        """The engine's fastest report, and the least milliseconds of each form. A turn's first run warms the rest."""
        feed = {"input": np.load(self.inputs[0])}
        reports, times = [], dict.fromkeys(self.sessions, np.inf)
        for _ in range(turns):
            reports.append(self.run_engine(self.inputs[0], RUNS_PER_TURN))
            for form, session in self.sessions.items():
                seconds = timeit.repeat(partial(session.run, None, feed), number=1, repeat=RUNS_PER_TURN)
                times[form] = min(times[form], 1000 * min(seconds))
        return min(reports, key=lambda report: report["ms"]), times

    def table_row(self, turns: int) -> str:
        ours, times = self.race(turns)
        exact = [form for form in times if np.array_equal(self.expected[form], self.reference)]
        for form, time in times.items():
            note(
                f"  {time:6.2f} ms  ONNX Runtime {onnxruntime.__version__}, {form}{'' if form in exact else ', inexact'}"
            )
        note(f"  {ours['ms']:6.2f} ms  the engine at {ours['isa']}, with these inside sparq:")
        for kind, time in sorted(ours["sparq_ms"].items(), key=lambda layer: -layer[1]):
            note(f"  {time:6.2f} ms    {kind}")
        form = min(exact, key=times.__getitem__)
        original = np.load(self.inputs[0].with_name("original.npy"))[0]
        return (
            f"| {self.title} {self.type} | {self.percent}% | {ours['ms']:.1f} | {times[form]:.1f} | {form} "
            f"| {times[form] / ours['ms']:.2f} | {sum(ours['sparq_ms'].values()) / ours['ms']:.0%} "
            f"| {np.corrcoef(ours['output'], original)[0, 1]:.3f} |"
        )


def note(line: str) -> None:
    print(line, file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--turns", type=int, default=5, help=f"turns of {RUNS_PER_TURN} timed runs; 0 only checks")
    parser.add_argument("--only", default="", help="a part of the cases' names, such as minilm-int8")
    options = parser.parse_args()
    folders = [folder for folder in sorted(options.folder.glob("*-*-*")) if options.only in folder.name]
    if not folders:
        parser.error("no case matches")

    rows, mismatches = [], 0
    for folder in folders:
        note(folder.name)
        case = Case(options.engine, folder)
        mismatches += sum(not case.agrees(index) for index in range(len(case.inputs)))
        if options.turns > 0:
            rows.append(case.table_row(options.turns))
    if rows:
        print("| Model | Zeros | sparq, ms | ONNX Runtime, ms | Its form | Speed-up | Time in sparq | Correlation |")
        print("|---|--:|--:|--:|---|--:|--:|--:|", *rows, sep="\n")
    if mismatches:
        sys.exit(f"{mismatches} outputs differ from ONNX Runtime's")
    note("Every output agrees with ONNX Runtime's.")


if __name__ == "__main__":
    main()
