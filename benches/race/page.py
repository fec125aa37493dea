"""Writes performance.md and its two plots. Usage: page.py RESULTS_DIRECTORY DOCS_DIRECTORY"""

import csv
import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from matplotlib import pyplot
from matplotlib.axes import Axes

Row = dict[str, str]
Columns = dict[str, Callable[[Row], str]]

FAMILIES = ["spmdm", "csc", "sparseconv", "qgemm", "qconv", "sgemm"]
MODES = ["compute", "slice", "call", "packed", "nhwc"]
INEXACT = "(inexact)"
LONG_CALL_US = 200
OURS, OTHER, MUTED = "#0b62a4", "#d9730d", "#777777"


@dataclass
class Results:
    """One TSV file of the race."""

    facts: dict[str, str]
    rows: list[Row]

    @staticmethod
    def read(path: Path) -> "Results":
        lines = path.read_text().splitlines()
        facts = dict(line[2:].split("\t") for line in lines if line.startswith("#"))
        return Results(facts, list(csv.DictReader(lines[len(facts) :], delimiter="\t")))

    def groups(self) -> dict[tuple[str, str], list[Row]]:
        """The rows of each family and mode."""
        groups = {
            (family, mode): [row for row in self.rows if (row["family"], row["mode"]) == (family, mode)]
            for family in FAMILIES
            for mode in MODES
        }
        return {key: rows for key, rows in groups.items() if rows}


def pairs(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split())


def argument(row: Row, key: str) -> str:
    return pairs(row["arguments"])[key]


def rival_us(row: Row, name: str) -> float:
    return float(pairs(row["times"].replace(INEXACT, "")).get(name, "nan"))


def number(value: float, style: str = ".2f") -> str:
    return "" if math.isnan(value) else format(value, style)


def time(us: float) -> str:
    return number(us, ".0f" if us >= 100 else "#.3g")


def ratio(row: Row) -> str:
    text = number(float(row["ratio"]))
    return f"**{text}**" if text and float(text) < 1 else text


def mean(rows: list[Row], column: str = "ratio") -> float:
    values = [float(row[column]) for row in rows if not math.isnan(float(row[column]))]
    return geometric_mean(values) if values else math.nan


def worst(rows: list[Row]) -> str:
    row = min(rows, key=lambda row: float(row["ratio"]), default=None)
    return f"{ratio(row)} ({row['name']})" if row else ""


def table(head: Iterable[str], body: Iterable[Iterable[str]]) -> str:
    """A Markdown table, without the columns that are empty."""
    columns = [(title, "---", *cells) for title, *cells in zip(head, *body, strict=True) if any(cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def listing(rows: list[Row], columns: Columns) -> str:
    return table(columns, ([cell(row) for cell in columns.values()] for row in rows))


SCORES: Columns = {
    "Row": lambda row: row["name"],
    "Mode": lambda row: row["mode"],
    "µs": lambda row: time(float(row["us"])),
    "G/s": lambda row: number(float(row["rate"]), ".1f"),
    "Of peak": lambda row: number(float(row["peak_share"]), ".0%"),
    "Ratio": ratio,
    "Best exact peer": lambda row: row["rival"],
    "To inexact": lambda row: number(float(row["any_ratio"])) if INEXACT in row["any_rival"] else "",
    "To libxsmm": lambda row: number(float(row["baseline_ratio"])) if row["family"] == "spmdm" else "",
    "To packed oneDNN": lambda row: number(rival_us(row, "onednn-packed") / float(row["us"])),
    "Note": lambda row: row["note"],
}
FBGEMM: Columns = SCORES | {
    "FBGEMM µs": lambda row: argument(row, "fbgemm_us"),
    "To FBGEMM": lambda row: number(float(argument(row, "fbgemm_us")) / float(row["us"])),
}


def summary(results: Results) -> str:
    return table(
        [
            "Family",
            "Mode",
            "Mean ratio",
            "Worst row",
            "Mean with inexact peers",
            "Mean to libxsmm",
        ],
        (
            [
                family,
                mode,
                number(mean(rows)),
                worst(rows),
                number(mean(rows, "any_ratio")) if any(INEXACT in row["any_rival"] for row in rows) else "",
                number(mean(rows, "baseline_ratio")) if family == "spmdm" else "",
            ]
            for (family, mode), rows in results.groups().items()
        ),
    )


def every_row(results: Results) -> str:
    sections = []
    for family in FAMILIES:
        if rows := [row for key, group in results.groups().items() if key[0] == family for row in group]:
            sections.append(f"### {family}\n\n{listing(rows, SCORES)}")
    return "\n\n".join(sections)


def threads(results: Results) -> str:
    body = []
    for (family, mode), rows in results.groups().items():
        long = [row for row in rows if rival_us(row, "one-thread") > LONG_CALL_US]
        short = [row for row in rows if row not in long]
        best = max(rows, key=lambda row: float(row["ratio"]))
        body.append([family, mode, number(mean(long)), worst(long), worst(short), worst([best])])
    return table(
        [
            "Family",
            "Mode",
            "Long calls: mean",
            "Worst long call",
            "Worst short call",
            "Best",
        ],
        body,
    )


def strategies(results: Results) -> str:
    lines: dict[str, dict[str, str]] = {}
    for row in results.rows:
        layer = f"{'f32' if row['family'] == 'sgemm' else 'int8'}, m = {argument(row, 'm')}"
        lines.setdefault(layer, {})[f"{argument(row, 'zeros')}%"] = f"{ratio(row)} {row['note'][0]}"
    zeros = next(iter(lines.values()))
    return table(["Zeros", *zeros], ([layer, *cells.values()] for layer, cells in lines.items()))


def sweep_times(results: Results) -> dict[str, list[float]]:
    return {
        "sparq": [float(row["us"]) for row in results.rows],
        "libxsmm": [rival_us(row, "libxsmm") for row in results.rows],
        "dense oneDNN": [rival_us(row, "onednn-dense") for row in results.rows],
    }


def sweep(results: Results) -> str:
    return table(
        ["µs at zeros", *(f"{argument(row, 'zeros')}%" for row in results.rows)],
        ([name, *map(time, times)] for name, times in sweep_times(results).items()),
    )


def draw_ratios(axes: Axes, main: Results, held_out: Results) -> None:
    keys = list(main.groups())
    for results, name, colour, shift in (
        (main, "tuned shapes", OURS, -0.17),
        (held_out, "held-out shapes", OTHER, 0.17),
    ):
        for index, (key, rows) in enumerate(results.groups().items()):
            height = keys.index(key) + shift
            ratios = [float(row["ratio"]) for row in rows]
            axes.plot(ratios, [height] * len(rows), "o", color=colour, alpha=0.4, markersize=4)
            axes.plot(
                mean(rows),
                height,
                "D",
                color=colour,
                label="" if index else f"mean, {name}",
            )
    axes.axvline(1, color=MUTED)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(keys)), [" ".join(key) for key in keys])
    axes.invert_yaxis()
    axes.set_xlabel("best exact peer's time / sparq's; a dot is one shape")
    axes.legend(loc="lower right")


def draw_sweep(axes: Axes, results: Results) -> None:
    zeros = [float(argument(row, "zeros")) for row in results.rows]
    for (name, times), colour in zip(sweep_times(results).items(), (OURS, OTHER, MUTED), strict=True):
        axes.plot(zeros, times, "o-", color=colour, label=name)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(f"zeros in the weights, % ({sweep_shape(results)})")
    axes.set_ylabel("µs")
    axes.legend()


def sweep_shape(results: Results) -> str:
    return "f32, {m} x {k} times {k} x {n}".format_map(pairs(results.rows[0]["arguments"]))


def plot(path: Path, facts: dict[str, str], draw: Callable[[Axes], None]) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparq", "font.family": "sans-serif"})
    figure, axes = pyplot.subplots(figsize=(8, 4.8), layout="constrained")
    draw(axes)
    axes.set_title(f"sparq {facts['sparq']}, one thread of an {facts['cpu']}")
    axes.grid(alpha=0.25)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    source, docs = map(Path, sys.argv[1:])
    races = {path.stem: Results.read(path) for path in source.glob("*.tsv")}
    tuned, held_out, sparsity = races["main"], races["held-out"], races["sparsity"]
    plot(
        docs / "ratios.svg",
        tuned.facts,
        lambda axes: draw_ratios(axes, tuned, held_out),
    )
    plot(docs / "sparsity.svg", tuned.facts, lambda axes: draw_sweep(axes, sparsity))
    capped = "\n\nWith `SPARQ_ISA=avx2`, and the peers capped likewise:\n\n"
    page = (
        Path(__file__)
        .with_name("page.md")
        .read_text()
        .format(
            summary=summary(tuned),
            held_out_summary=summary(held_out) + (capped + summary(races["avx2"]) if "avx2" in races else ""),
            hardware=table(["Item", "Value"], tuned.facts.items()),
            tuned=every_row(tuned),
            held_out=every_row(held_out),
            sweep_shape=sweep_shape(sparsity),
            sweep=sweep(sparsity),
            minilm=listing(races["minilm"].rows, SCORES),
            pruned_linear=listing(races["pruned-linear"].rows, SCORES),
            strategies=strategies(races["strategies"]),
            fbgemm=listing(races["fbgemm"].rows, FBGEMM),
            long_call_us=LONG_CALL_US,
            threads=threads(races["threads"]),
        )
    )
    (docs / "performance.md").write_text(page)


if __name__ == "__main__":
    main()
