"""Times stock ONNX Runtime against the plug-in on the models of make.py, and prints Markdown tables."""

import argparse
import multiprocessing
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import psutil
from catalog import CASES, LENGTHS, Case, select
from onnxruntime_ep_sparq.agreement import cosine
from onnxruntime_ep_sparq.graph import Array
from onnxruntime_ep_sparq.samples import Feed
from onnxruntime_ep_sparq.timing import median_seconds
from runs import feeds, open_session, print_header, print_row


def embedding(session: Any, feed: Feed) -> Array:
    """The first output, averaged over the tokens if it has them."""
    output: Array = session.run(None, feed)[0]
    return np.asarray(output.mean(1)) if output.ndim == 3 else output


def mean_cosine(reference: Any, session: Any, samples: list[Feed]) -> str:
    pairs = [(embedding(reference, feed), embedding(session, feed)) for feed in samples]
    if any(a.shape != b.shape for a, b in pairs):
        return "shapes differ"
    return f"{np.mean([cosine(a, b) for a, b in pairs]):.6f}"


def print_speeds(name: str, options: argparse.Namespace) -> None:
    case, folder = CASES[name], options.folder
    path = folder / f"{case.model}.onnx"
    # The bits do not depend on the number of threads.
    cosines: dict[int | None, str] = {}
    for threads in options.threads:
        stock, ours = (
            open_session(path, threads, with_sparq, quantize=case.quantize, claim=case.claim)
            for with_sparq in (False, True)
        )
        for length in case.lengths if None in case.lengths else options.tokens:
            samples = feeds(folder / f"{case.inputs}.npz", stock, options.samples, length)
            if length not in cosines:
                reference = open_session(folder / f"{case.reference}.onnx", threads, False) if case.reference else stock
                cosines[length] = mean_cosine(reference, ours, samples)
            rivals = [partial(each.run, None, samples[0]) for each in (stock, ours)]
            before, after = median_seconds(rivals, options.seconds)
            times = f"{before * 1e3:.2f}", f"{after * 1e3:.2f}", f"{before / after:.2f}"
            print_row(name, threads, length or "", *times, cosines[length])


def measure_load(folder: Path, case: Case, with_sparq: bool) -> tuple[float, float]:
    """The seconds that creating a session takes, and the MB that the process gains by that and one short run."""
    process = psutil.Process()
    before, start = process.memory_info().rss, time.perf_counter()
    session = open_session(folder / f"{case.model}.onnx", 1, with_sparq, quantize=case.quantize, claim=case.claim)
    seconds = time.perf_counter() - start
    session.run(None, feeds(folder / f"{case.inputs}.npz", session, 1, case.lengths[0])[0])
    return seconds, (process.memory_info().rss - before) / 1e6


def print_load(name: str, options: argparse.Namespace) -> None:
    """Each session gets a new process, since a freed one leaves memory behind for the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        results = list(pool.map(partial(measure_load, options.folder, CASES[name]), [False, True] * options.loads))
    (before, stock_memory), (after, memory) = np.min(results[::2], 0), np.min(results[1::2], 0)
    times = f"{before * 1e3:.0f}", f"{after * 1e3:.0f}", f"{after / before:.2f}"
    print_row(name, *times, f"{stock_memory:.0f}", f"{memory:.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"shell patterns of: {', '.join(CASES)} (default: all)")
    parser.add_argument("--threads", type=int, nargs="*", default=[1, 2], help="none skips the table of speeds")
    parser.add_argument("--tokens", type=int, nargs="+", default=LENGTHS, help=f"at most {max(LENGTHS)}")
    parser.add_argument("--seconds", type=float, default=1.5, help="of timing for each row")
    parser.add_argument("--samples", type=int, default=8, help="for each cosine")
    parser.add_argument("--loads", type=int, default=2, help="sessions to take the best of; 0 skips that table")
    options = parser.parse_intermixed_args()
    names = select(parser, CASES, options.names)
    print(f"ONNX Runtime {onnxruntime.__version__}")
    if options.threads:
        print_header("Model", "Threads", "Tokens", "Stock, ms", "sparq, ms", "Speed-up", "Cosine")
        for name in names:
            print_speeds(name, options)
    if options.loads:
        print_header("Model", "Stock's load, ms", "sparq's load, ms", "Ratio", "Stock, MB", "sparq, MB")
        for name in names:
            print_load(name, options)


if __name__ == "__main__":
    main()
