"""Accuracy beside speed for DistilBERT SST-2 on IMDB reviews, as a Markdown table and a plot."""

import argparse
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
from catalog import PERCENT_ZEROS, select
from matplotlib.figure import Figure
from onnxruntime_ep_sparq.timing import median_seconds
from runs import feeds, open_session, print_header, print_row

TOKENS = 128
# The weights' type and percentage of zeros.
FORMS = {f"{kind}-{percent}": (kind, percent) for kind in ("f32", "int8") for percent in (0, *PERCENT_ZEROS)}


@dataclass(frozen=True)
class Point:
    kind: str
    percent_zeros: int
    accuracy: float
    # Over stock ONNX Runtime on the dense f32 model.
    speed_up: float


def measure(kind: str, percent: int, options: argparse.Namespace) -> Point:
    folder, threads = options.folder, options.threads
    path = folder / f"distilbert{f'-{percent}' if percent else ''}{'-int8' if kind == 'int8' else ''}.onnx"
    dense = open_session(folder / "distilbert.onnx", threads, False)
    stock, ours = (open_session(path, threads, with_sparq) for with_sparq in (False, True))
    inputs = folder / "distilbert-test.npz"
    answers = np.array([ours.run(None, feed)[0].argmax() for feed in feeds(inputs, ours, options.reviews)])
    accuracy = float(np.mean(answers == np.load(inputs)["labels"][: len(answers)]))
    error = np.sqrt(accuracy * (1 - accuracy) / len(answers))

    timed = feeds(inputs, ours, 1, TOKENS)[0]
    baseline, before, after = median_seconds(
        [partial(each.run, None, timed) for each in (dense, stock, ours)], options.seconds
    )
    times = f"{before * 1e3:.1f}", f"{after * 1e3:.1f}", f"{before / after:.2f}", f"{baseline / after:.2f}"
    print_row(kind, f"{percent}%", f"{accuracy:.1%} ± {error * 100:.1f}", *times)
    return Point(kind, percent, accuracy, baseline / after)


def plot(points: list[Point], path: Path) -> None:
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sparq"})
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for kind in dict.fromkeys(point.kind for point in points):
        line = [point for point in points if point.kind == kind]
        places = [(point.speed_up, point.accuracy * 100) for point in line]
        axes.plot(*zip(*places), "o-", label=kind)
        for point, place in zip(line, places):
            label = f"{point.percent_zeros}% zeros" if point.percent_zeros else "dense"
            axes.annotate(label, place, xytext=(5, 5), textcoords="offset points", fontsize=9)
    axes.set_title("DistilBERT SST-2 on IMDB reviews, with the plug-in")
    axes.set_xlabel(f"Speed-up over stock ONNX Runtime on the dense f32 model, at {TOKENS} tokens")
    axes.set_ylabel("Accuracy, %")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, format="svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"shell patterns of: {', '.join(FORMS)} (default: all)")
    parser.add_argument("--plot", type=Path, help="the SVG file to write")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--reviews", type=int, default=400, help="at most 400")
    parser.add_argument("--seconds", type=float, default=3, help="of timing for each row")
    options = parser.parse_intermixed_args()
    names = select(parser, FORMS, options.names)
    print_header(
        "Weights", "Zeros", "Accuracy ± standard error", "Stock, ms", "sparq, ms", "Speed-up", "Over dense f32"
    )
    points = [measure(*FORMS[name], options) for name in names]
    if options.plot:
        plot(points, options.plot)


if __name__ == "__main__":
    main()
