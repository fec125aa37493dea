"""SmolLM2 in onnxruntime-genai, at 4 bits and with default options: stock against the plug-in."""

import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_ep_sparq
import onnxruntime_genai as genai
from onnxruntime_ep_sparq.graph import Array
from runs import format_header, format_row

PROMPT_TOKENS = 256
NEW_TOKENS = 32
PROMPTS = 3


def generation(folder: Path, seconds: float) -> list[str]:
    """The two take turns, prompt by prompt, for `seconds` or at least `PROMPTS` of them."""
    (provider,) = onnxruntime_ep_sparq.get_ep_names()
    genai.register_execution_provider_library(provider, onnxruntime_ep_sparq.get_library_path())
    models = {"Stock": _load(folder / "smollm2-genai", None), "sparq": _load(folder / "smollm2-genai", provider)}
    with np.load(folder / "smollm2-test.npz") as file:
        prompts = file["input_ids"][file["attention_mask"][:, PROMPT_TOKENS - 1] == 1, :PROMPT_TOKENS]
    results: dict[str, list[tuple[float, float, float]]] = {name: [] for name in models}
    for model in models.values():
        _generate(model, prompts[0][:16])
    deadline = time.perf_counter() + seconds
    for count, prompt in enumerate(prompts, 1):
        for name, model in models.items():
            results[name].append(_generate(model, prompt))
        if count >= PROMPTS and time.perf_counter() > deadline:
            break

    lines = [format_header("Generation", "Prompt, tokens a second", "New tokens a second", "Perplexity")]
    for name, runs in results.items():
        reading, writing, losses = np.array(runs).T
        speeds = f"{PROMPT_TOKENS / np.median(reading):.0f}", f"{1 / np.median(writing):.0f}"
        lines.append(format_row(name, *speeds, f"{np.exp(losses[:PROMPTS].mean()):.2f}"))
    return lines


def _load(folder: Path, provider: str | None) -> Any:
    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    if provider:
        config.append_provider(provider)
        config.set_provider_option(provider, "threads", "1")
    return genai.Model(config)


def _generate(model: Any, prompt: Array) -> tuple[float, float, float]:
    """The seconds for the prompt and for a new token, and the mean loss on the prompt's own tokens."""
    parameters = genai.GeneratorParams(model)
    parameters.set_search_options(min_length=len(prompt) + NEW_TOKENS + 1)
    generator = genai.Generator(model, parameters)
    start = time.perf_counter()
    generator.append_tokens(prompt.astype(np.int32))
    reading = time.perf_counter() - start

    logits = generator.get_output("logits")[0, :-1]
    logits -= logits.max(axis=1, keepdims=True)
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), prompt[1:]]
    # The first token comes from the prompt's logits, without a run.
    generator.generate_next_token()
    steps = []
    for _ in range(NEW_TOKENS):
        start = time.perf_counter()
        generator.generate_next_token()
        steps.append(time.perf_counter() - start)
    return reading, float(np.median(steps)), float(losses.mean())
