"""Stock's time over the plug-in's where attention matters: alone, in encoders, and in generation after a long prompt."""

import argparse
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_ep_sparq
from onnxruntime_ep_sparq.runtime import session_options, stock_session
from runs import print_header, print_row
from sweep import graphs, least_times, loose_attention

TOKENS = (8, 16, 64, 400)
PROMPT, STEPS = 2048, 16
# A name, and the speed-up for each number of tokens.
Row = tuple[str, list[float]]


def race(stock: Any, ours: Any, feeds: list[dict[str, Any]], tolerance: float, seconds: float) -> list[float]:
    """The speed-up on each feed. The outputs must agree to a share of the largest."""
    gains = []
    for feed in feeds:
        expected = stock.run(None, feed)[0]
        np.testing.assert_allclose(ours.run(None, feed)[0], expected, rtol=0, atol=tolerance * np.abs(expected).max())
        theirs, own = least_times([partial(session.run, None, feed) for session in (stock, ours)], seconds)
        gains.append(theirs / own)
    return gains


def loose_pattern(threads: int, seconds: float) -> Iterator[Row]:
    for heads, size in (12, 32), (12, 64):
        g = graphs.Graph()
        q, k, v = (g.input(dims=[1, "tokens", heads, size]) for _ in range(3))
        mask = g.input(dims=[1, 1, 1, "tokens"])
        model = g.model(loose_attention(g, q, k, v, mask, size)).SerializeToString()
        feeds = [
            {x: g.random((1, n, heads, size)) for x in (q, k, v)} | {mask: np.zeros((1, 1, 1, n), "f")} for n in TOKENS
        ]
        ours = onnxruntime_ep_sparq.session(model, session_options(threads))
        yield (
            f"The loose pattern, {heads} heads of {size}",
            race(stock_session(model, threads), ours, feeds, 1e-4, seconds),
        )


def encoder(path: Path, threads: int, seconds: float) -> Iterator[Row]:
    """The file itself, and if it is f32 also quantize=int8 against the runtime's own dynamic int8."""
    from onnxruntime.quantization import quantize_dynamic

    stock, rng = stock_session(path, threads), np.random.default_rng(0)
    names = [value.name for value in stock.get_inputs()]
    feeds = []
    for tokens in TOKENS:
        ids = rng.integers(2000, 8000, (1, tokens))
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        feeds.append({name: feed[name] for name in names})
    # Two roundings to int8 differ by a good part of the largest output, on random tokens.
    is_quantized, rounded = b"DynamicQuantizeLinear" in path.read_bytes(), 0.3
    ours = onnxruntime_ep_sparq.session(path, session_options(threads))
    yield path.stem, race(stock, ours, feeds, rounded if is_quantized else 1e-4, seconds)
    if is_quantized:
        return
    with tempfile.TemporaryDirectory() as folder:
        quantize_dynamic(
            path, Path(folder, "int8.onnx"), per_channel=True, reduce_range=True, extra_options={"DefaultTensorType": 1}
        )
        rival = stock_session(Path(folder, "int8.onnx"), threads)
    ours = onnxruntime_ep_sparq.session(path, session_options(threads), quantize="int8")
    yield f"{path.stem}, `quantize=int8` against the runtime's int8", race(rival, ours, feeds, rounded, seconds)


def generation(folder: Path, threads: int) -> str:
    import onnxruntime_genai as genai

    provider = onnxruntime_ep_sparq.get_ep_names()[0]
    genai.register_execution_provider_library(provider, onnxruntime_ep_sparq.get_library_path())
    prompt, generators, prompt_times = np.random.default_rng(0).integers(1000, 8000, PROMPT), [], []
    for has_sparq in False, True:
        config = genai.Config(str(folder))
        config.overlay(f'{{"model": {{"decoder": {{"session_options": {{"intra_op_num_threads": {threads}}}}}}}}}')
        if has_sparq:
            config.clear_providers()
            config.append_provider(provider)
            config.set_provider_option(provider, "threads", str(threads))
        model = genai.Model(config)
        parameters = genai.GeneratorParams(model)
        parameters.set_search_options(min_length=PROMPT + 4 * STEPS, max_length=PROMPT + 4 * STEPS)
        generators.append(genai.Generator(model, parameters))
        start = time.perf_counter()
        generators[-1].append_tokens(prompt)
        prompt_times.append(time.perf_counter() - start)
    logits = [generator.get_logits().ravel() for generator in generators]
    np.testing.assert_array_less(0.99, np.corrcoef(logits)[0, 1])
    steps = [least_times([generator.generate_next_token for generator in generators], 0) for _ in range(STEPS)]
    theirs, own = np.median(steps, axis=0)
    return (
        f"{folder.name}, tokens a second: a prompt of {PROMPT} goes from {PROMPT / prompt_times[0]:.0f} to "
        f"{PROMPT / prompt_times[1]:.0f}, and generation after it from {1 / theirs:.1f} to {1 / own:.1f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*", help="BERT-like ONNX files, and folders of onnxruntime-genai")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="the time for each figure")
    arguments = parser.parse_args()
    threads, seconds = arguments.threads, arguments.seconds
    tables = [loose_pattern(threads, seconds)]
    tables += [encoder(path, threads, seconds) for path in arguments.models if not path.is_dir()]
    print_header("Tokens", *map(str, TOKENS))
    for name, gains in (row for table in tables for row in table):
        print_row(name, *(f"{gain:.2f}" for gain in gains))
    for folder in filter(Path.is_dir, arguments.models):
        print(generation(folder, threads))


if __name__ == "__main__":
    main()
