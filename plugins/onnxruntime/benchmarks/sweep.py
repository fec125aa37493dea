"""Times seeded random patterns with the plug-in's default options against stock. No taken one should be under 0.9.

Where stock saturates, that limit applies to its exact mode, and the table also shows the speed-up over the wrong result.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime_ep_sparq
from onnxruntime_ep_sparq.runtime import session_options, stock_session

# The tests' builder makes the graphs.
sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
graphs = import_module("graphs")

LEAST = 0.9
# On x86-64 without VNNI, the stock provider saturates on full-range i8 weights unless it is told to be exact.
EXACT = {"session.x64quantprecision": "1"}


def pick(g: Any, *choices: Any) -> Any:
    return choices[g.rng.integers(len(choices))]


def full_range(weights: Any, axes: tuple[int, ...]) -> Any:
    """Like a quantizer's weights, these are bell-shaped and fill the range of each output."""
    return np.rint(127 * weights / np.abs(weights).max(axis=axes, keepdims=True).clip(1e-9)).astype(np.int8)


def linear(g: Any) -> tuple[str, list[int], str]:
    """A random layer: its output, the shape of that, and a description."""
    depth, outputs = (pick(g, 64, 96, 128, 256, 384, 768, 1536) for _ in range(2))
    rows = pick(g, [1, 1], [1, 4], [1, 20], [1, 128], [8, 128], [1, 1, 20])
    x = g.input((*rows, depth), dims=[*"abc"[: len(rows)], depth])
    form = pick(g, "f32", "dynamic", "static", "4-bit", "8-bit")
    zeros = pick(g, 0.5, 0.6, 0.8, 0.95) if form == "f32" else pick(g, 0, 0, 0.5, 0.9) if form == "dynamic" else 0
    if form == "f32":
        y = graphs.matmul(g, x, outputs, depth, zeros)
    elif form == "dynamic":
        weights = full_range(g.weights((depth, outputs), zeros=zeros), axes=(0,))
        y = graphs.integer_product(g, g.DynamicQuantizeLinear(x, results=3), weights, (outputs,))
    elif form == "static":
        y = graphs.qdq(g, x, shape=(depth, outputs), axis=1)
    else:
        y = graphs.nbits(g, x, outputs, depth, bits=int(form[0]), block=pick(g, 32, 64, 128))
    return y, [*rows, outputs], f"{form} {rows} x {depth} x {outputs}, {zeros:.0%} zeros"


def convolution(g: Any) -> tuple[str, list[int], str]:
    inputs, outputs, size = pick(g, 32, 64, 256), pick(g, 64, 128, 256), pick(g, 7, 14, 28, 57)
    kernel, stride, groups, zeros = pick(g, 1, 3), pick(g, 1, 1, 2), pick(g, 1, 1, 1, 4), pick(g, 0.75, 0.85, 0.95)
    form = pick(g, "f32", "static")
    zeros = zeros if form == "f32" else 0
    x = g.input((1, inputs, size, size))
    weights = g.weights((outputs, inputs // groups, kernel, kernel), zeros=zeros)
    if form == "static":
        x = graphs.requantize(g, x, np.float32(0.03))
        weights = g.DequantizeLinear(full_range(weights, axes=(1, 2, 3)), 0.001, np.int8(0))
    y = g.Conv(x, weights, auto_pad="SAME_UPPER", strides=[stride] * 2, group=groups)
    y = graphs.requantize(g, y, np.float32(0.1)) if form == "static" else y
    text = f"{form} conv {inputs} x {size} x {size} to {outputs}, {kernel} x {kernel} / {stride}, {groups} groups"
    return y, [1, outputs, *[-(-size // stride)] * 2], f"{text}, {zeros:.0%} zeros"


def loose_attention(g: Any, q: str, k: str, v: str, mask: str, size: int) -> str:
    """Q, K and V are [batch, tokens, heads, size], like the result."""
    logits = g.MatMul(g.Transpose(q, perm=[0, 2, 1, 3]), g.Transpose(k, perm=[0, 2, 3, 1]))
    y = g.MatMul(g.Softmax(g.Add(g.Div(logits, size**0.5), mask)), g.Transpose(v, perm=[0, 2, 1, 3]))
    return str(g.Transpose(y, perm=[0, 2, 1, 3]))


def attention(g: Any) -> tuple[str, list[int], str]:
    batch, heads, size = pick(g, 1, 1, 4), pick(g, 1, 4, 12), pick(g, 8, 32, 64, 80, 256)
    keys = pick(g, 3, 10, 49, 200, 600)
    queries = pick(g, 1, 4, keys, keys)
    q, k, v = (g.input((batch, tokens, heads, size)) for tokens in (queries, keys, keys))
    mask = [pick(g, 1, batch), pick(g, 1, 1, heads), pick(g, 1, queries), keys]
    if pick(g, True, True, False):
        y, name = loose_attention(g, q, k, v, g.input(mask), size), "loose attention"
    else:
        joined = (g.Reshape(x, np.array([0, 0, -1])) for x in (q, k, v))
        y = g.MultiHeadAttention(*joined, num_heads=heads, domain=graphs.MICROSOFT)
        y, name, mask = g.Reshape(y, np.array([0, 0, heads, size])), "MultiHeadAttention", []
    return y, [batch, queries, heads, size], f"{name} {batch} x {heads} x {queries} x {keys} x {size}, mask {mask}"


def pattern(seed: int) -> tuple[bytes, dict[str, Any], str]:
    """A layer or an attention, perhaps with an Add that broadcasts either way and an activation."""
    g = graphs.Graph(prefix=f"{seed}_")
    y, shape, text = pick(g, linear, linear, linear, convolution, attention)(g)
    if g.rng.random() < 0.6:
        other = [pick(g, size, size, 1) if size > 1 else pick(g, 1, 1, 1, 12) for size in shape]
        y = g.Add(y, g.input(other, dims=pick(g, "fixed", [None] * len(other))))
        text += f" + {other}"
    if activation := pick(g, None, None, "Relu", "Gelu"):
        y = getattr(g, activation)(y)
        text += f", {activation}"
    return g.model(y).SerializeToString(), g.feeds, text


def least_times(runs: list[Callable[[], object]], seconds: float) -> list[float]:
    """The least time of each, as they take turns."""
    least, end = [float("inf")] * len(runs), time.perf_counter() + seconds
    while time.perf_counter() < end or least[0] == float("inf"):
        for index, run in enumerate(runs):
            for _ in range(3):
                start = time.perf_counter()
                run()
                least[index] = min(least[index], time.perf_counter() - start)
    return least


class Result(NamedTuple):
    """Speed-ups over stock with a right result, and over stock's default if that is wrong."""

    gain: float
    over_saturated: float | None


def measure(seed: int, threads: int, seconds: float, report: Path) -> Result | None:
    """Prints and returns the pattern's speed-ups, unless the plug-in leaves it."""
    model, feeds, text = pattern(seed)
    onnxruntime_ep_sparq.session(model, session_options(threads), report=report)
    if not any(json.loads(line)["taken"] for line in report.read_text().splitlines()):
        return None
    options = session_options(threads)
    for entry in EXACT.items():
        options.add_session_config_entry(*entry)
    exact = import_module("onnxruntime").InferenceSession(model, options)
    ours, stock = onnxruntime_ep_sparq.session(model, session_options(threads)), stock_session(model, threads)
    [expected] = exact.run(None, feeds)
    tolerance = 0.02 * np.abs(expected).max()
    np.testing.assert_allclose(ours.run(None, feeds)[0], expected, atol=tolerance, err_msg=text)
    is_right = np.allclose(stock.run(None, feeds)[0], expected, atol=tolerance)
    sessions = [ours, stock] if is_right else [ours, exact, stock]
    own, theirs, *saturated = least_times([partial(session.run, None, feeds) for session in sessions], seconds)
    result = Result(theirs / own, saturated[0] / own if saturated else None)
    wrong = f"{result.over_saturated:.2f}" if saturated else ""
    print(f"| {seed} | {text} | {theirs * 1e6:.0f} | {result.gain:.2f} | {wrong} |", flush=True)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(200), help="one for each pattern")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.1, help="the time for each pattern")
    arguments = parser.parse_args()
    print("| Seed | Pattern | Stock, µs | Speed-up | Over saturated |\n|--:|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        results = [measure(seed, arguments.threads, arguments.seconds, Path(folder, "r")) for seed in arguments.seeds]
    taken = {seed: result for seed, result in zip(arguments.seeds, results) if result}
    if gains := [result.gain for result in taken.values()]:
        print(f"\n{len(gains)} of {len(results)} were taken. Least {min(gains):.2f}, median {np.median(gains):.2f}.")
    if gains := [result.over_saturated for result in taken.values() if result.over_saturated]:
        print(f"Stock saturates on {len(gains)}. Over that: least {min(gains):.2f}, median {np.median(gains):.2f}.")
    if slow := [seed for seed, result in taken.items() if result.gain < LEAST]:
        sys.exit(f"Under {LEAST}: the seeds {' '.join(map(str, slow))}")


if __name__ == "__main__":
    main()
