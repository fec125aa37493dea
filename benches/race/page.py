"""Writes performance.md and its two plots. Usage: page.py RESULTS_DIRECTORY DOCS_DIRECTORY"""

import csv
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import geometric_mean

from matplotlib import pyplot
from matplotlib.figure import Figure

Row = dict[str, str]
Races = dict[str, list[Row]]

FAMILIES = ["pruned", "spmdm", "csc", "qgemm", "qconv", "sgemm", "sconv"]
INEXACT = "(inexact)"
LONG_CALL_US = 200
LOSS = 0.95
LOSSES_NAMED = 3
OURS, OTHER, MUTED = "#0b62a4", "#d9730d", "#777777"


def read_facts(path: Path) -> dict[str, str]:
    return dict(line[2:].split("\t") for line in path.read_text().splitlines() if line.startswith("#"))


def read_rows(path: Path) -> list[Row]:
    """The rows of one TSV file of the race, each with its workload's arguments."""
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    return [pairs(row["arguments"]) | row for row in csv.DictReader(lines, delimiter="\t")]


def pairs(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split())


def select(rows: list[Row], **wanted: str) -> list[Row]:
    return [row for row in rows if wanted.items() <= row.items()]


def distinct(rows: list[Row], column: str) -> list[str]:
    return list(dict.fromkeys(row[column] for row in rows))


def by_family_and_mode(rows: list[Row]) -> dict[str, list[Row]]:
    return {
        f"{family} {mode}": select(rows, family=family, mode=mode)
        for family in FAMILIES
        for mode in distinct(select(rows, family=family), "mode")
    }


def rival_us(row: Row, name: str) -> float:
    return float(pairs(row["times"].replace(INEXACT, "")).get(name, "nan"))


def ratios(rows: list[Row], column: str = "ratio") -> list[float]:
    return [float(row[column]) for row in rows if not math.isnan(float(row[column]))]


def ratio(value: float) -> str:
    return f"**{value:.2f}**" if round(value, 2) < 1 else f"{value:.2f}"


def mean_and_worst(values: list[float]) -> str:
    return f"{ratio(geometric_mean(values))} ({ratio(min(values))})" if values else ""


def worst_rows(rows: list[Row], count: int) -> str:
    worst = sorted(rows, key=lambda row: float(row["ratio"]))[:count]
    return ", ".join(f"{ratio(float(row['ratio']))} ({row['name']})" for row in worst)


def is_long(row: Row) -> bool:
    return rival_us(row, "one-thread") > LONG_CALL_US


def table(head: Iterable[str], body: Iterable[Iterable[str]]) -> str:
    """A Markdown table, without the columns that are empty."""
    columns = [(title, "---", *cells) for title, *cells in zip(head, *body, strict=True) if any(cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def scores(races: Races, **wanted: str) -> dict[str, list[float]]:
    """The ratios behind each cell in a line of a family's table."""
    rows = {name: select(race, **wanted) for name, race in races.items()}
    tuned = rows["tuned"]
    return {
        "Tuned": ratios(tuned),
        "Held-out": ratios(rows["held-out"]),
        "MiniLM": ratios(rows["minilm"]),
        "To libxsmm": ratios(select(tuned, family="spmdm"), "baseline_ratio"),
        "With inexact": ratios(tuned, "any_ratio") if any(INEXACT in row["any_rival"] for row in tuned) else [],
        "At AVX2": ratios(rows.get("avx2", [])),
        "Two threads": ratios([row for row in rows["threads"] if is_long(row)]),
    }


def family_table(races: Races, family: str) -> str:
    column, title = ("group", "Weights and zeros") if family == "pruned" else ("mode", "Mode")
    labels = distinct(select(peer_rows(races), family=family), column)
    lines = {
        label: scores(races, family=family, **{column: label})
        for label in (sorted(labels) if family == "pruned" else labels)
    }
    return table(
        [title, *lines[labels[0]]],
        ([label, *map(mean_and_worst, cells.values())] for label, cells in lines.items()),
    )


def peer_rows(races: Races) -> list[Row]:
    return races["tuned"] + races["held-out"] + races["minilm"]


def create_table(rows: list[Row]) -> str:
    def cell(row: Row) -> str:
        return f"{float(row['rate']) * 1000:.0f} ({1 / float(row['ratio']):.1f})"

    return table(
        ["Zeros", *(f"{zeros}%" for zeros in distinct(rows, "zeros"))],
        ([kind, *map(cell, select(rows, type=kind))] for kind in distinct(rows, "type")),
    )


def blocks_table(races: Races) -> str:
    tuned, held_out = select(races["blocks"], mode="packed"), races["held-out-blocks"]

    def line(kind: str) -> list[str]:
        created = min(select(races["blocks"], mode="create", type=kind), key=lambda row: float(row["rate"]))
        return [
            kind.upper(),
            *(mean_and_worst(ratios(select(tuned, type=kind, group=group))) for group in distinct(tuned, "group")),
            mean_and_worst(ratios(select(held_out, type=kind))),
            f"{float(created['rate']):.1f} GB/s, {created['note'].split(',')[0]}",
        ]

    head = ["Type", *(f"Tuned, {group}" for group in distinct(tuned, "group")), "Held-out", "Slowest to create"]
    return table(head, map(line, distinct(tuned, "type")))


def features_table(rows: list[Row]) -> str:
    return table(
        ["Feature", "Rival", "Rows", "Outputs x depth", "Ratio"],
        (
            [row["feature"], row["rival"], row["m"], "{n} x {k}".format_map(row), ratio(float(row["ratio"]))]
            for row in rows
        ),
    )


def drop_in_table(races: Races) -> str:
    templates, others = races["templates"], races["gemv-i16"]
    lines = [
        *(
            (f"gemmlowp's template product, {pair} streams", "The legacy call", select(templates, streams=pair))
            for pair in ("RR", "RC", "CR", "CC")
        ),
        ("gemmlowp's transforms", "A plain loop, built for this CPU", select(templates, group="transform")),
        ("MACE's `Gemv`", "`sgemv`", select(others, family="gemv")),
        ("i16 by i8 convolution", "sparq's 8-bit one", select(others, family="qconv")),
    ]
    return table(
        ["Call", "Rival", "Ratio"], ([name, rival, mean_and_worst(ratios(rows))] for name, rival, rows in lines)
    )


def losses(rows: list[Row]) -> str:
    body = []
    for name, group in by_family_and_mode(rows).items():
        if lost := [row for row in group if float(row["ratio"]) < LOSS]:
            body.append([name, f"{len(lost)} of {len(group)}", worst_rows(lost, LOSSES_NAMED)])
    return table(["Family and mode", "Rows", "The worst"], body) or "None."


def draw_ratios(figure: Figure, races: Races) -> None:
    axes = figure.subplots()
    names = list(by_family_and_mode(races["tuned"]))
    for race, colour, shift in (("tuned", OURS, -0.17), ("held-out", OTHER, 0.17)):
        for index, (name, rows) in enumerate(by_family_and_mode(races[race]).items()):
            height, values = names.index(name) + shift, ratios(rows)
            axes.plot(values, [height] * len(values), "o", color=colour, alpha=0.4, markersize=4)
            axes.plot(geometric_mean(values), height, "D", color=colour, label="" if index else f"mean, {race} shapes")
    axes.axvline(1, color=MUTED)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.set_yticks(range(len(names)), names)
    axes.invert_yaxis()
    axes.set_xlabel("best exact peer's time / sparq's; a dot is one shape")
    axes.legend(loc="lower right")


def exact_onednn_us(row: Row) -> float:
    times = pairs(row["times"])
    return float(times.get("onednn-packed", times.get("onednn-packed-halves", "nan")))


def draw_sweep(figure: Figure, races: Races) -> None:
    rows = races["sweep"]
    kinds, heights = distinct(rows, "type"), distinct(rows, "m")
    grid = figure.subplots(len(kinds), len(heights), sharex=True, squeeze=False)
    for kind, line in zip(kinds, grid, strict=True):
        for height, axes in zip(heights, line, strict=True):
            points = select(rows, type=kind, m=height)
            zeros = [float(row["zeros"]) for row in points]
            for name, colour, times in (
                ("exact packed oneDNN", MUTED, [exact_onednn_us(row) for row in points]),
                ("sparq, dense engine", OTHER, [rival_us(row, "sparq-dense") for row in points]),
                ("sparq, AUTO", OURS, [float(row["us"]) for row in points]),
            ):
                axes.plot(zeros, times, "o-", color=colour, markersize=3, label=name)
            axes.set_ylim(bottom=0)
            axes.set_title(f"{kind}, {height} row{'' if height == '1' else 's'}", fontsize="medium")
        line[0].set_ylabel("µs")
    grid[-1][len(heights) // 2].set_xlabel("zeros in the {n} x {k} weights, %".format_map(rows[0]))
    figure.legend(*grid[0][0].get_legend_handles_labels(), loc="outside lower center", ncols=3)


def plot(path: Path, title: str, draw: Callable[[Figure, Races], None], races: Races) -> None:
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparq", "axes.grid": True, "grid.alpha": 0.25})
    figure = pyplot.figure(figsize=(8, 5.2), layout="constrained")
    draw(figure, races)
    figure.suptitle(title)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    source, docs = map(Path, sys.argv[1:])
    facts = read_facts(source / "tuned.tsv")
    races = {path.stem: read_rows(path) for path in source.glob("*.tsv")}
    for name in ("tuned", "held-out"):
        races[name] += races.pop(f"{name}-pruned")
    title = f"sparq {facts['sparq']}, one thread of an {facts['cpu']}"
    plot(docs / "ratios.svg", title, draw_ratios, races)
    plot(docs / "sparsity.svg", title, draw_sweep, races)
    parts = {
        **{family: family_table(races, family) for family in FAMILIES},
        "strategies": mean_and_worst(ratios(races["strategies"])),
        "create": create_table(races["create"]),
        "ggml": read_facts(source / "blocks.tsv")["ggml"],
        "blocks": blocks_table(races),
        "four_bit": (source / "four-bit.md").read_text().strip(),
        "features": features_table(races["features"]),
        "drop_ins": drop_in_table(races),
        "loss": LOSS,
        "losses": losses(peer_rows(races)),
        "long_call_us": LONG_CALL_US,
        "short_threads": worst_rows([row for row in races["threads"] if not is_long(row)], 1),
    }
    (docs / "performance.md").write_text(Path(__file__).with_name("page.md").read_text().format(**facts, **parts))


if __name__ == "__main__":
    main()
