"""What quantize=int8 costs a language model in perplexity, on film reviews. It exports each model on first use."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime_ep_sparq
import texts
from huggingface_hub import hf_hub_download
from onnxruntime_ep_sparq.runtime import session_options, stock_session
from tokenizers import Tokenizer

MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct"}
WINDOW = 256


def export(repository: str, path: Path) -> None:
    """Writes a model that gives the logits after every token."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(
        repository, dtype=torch.float32, attn_implementation="eager"
    )

    def logits(ids: Any) -> Any:
        # The code in which transformers builds a mask cannot be traced.
        positions = torch.arange(ids.shape[1])
        mask = (positions[:, None] < positions).to(torch.float32)[None, None] * torch.finfo(torch.float32).min
        return model(ids, attention_mask=mask, position_ids=positions[None], use_cache=False).logits

    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, logits
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            (torch.ones(1, 8, dtype=torch.int64),),
            str(path),
            input_names=["input_ids"],
            output_names=["logits"],
            dynamic_axes={"input_ids": {1: "tokens"}},
            opset_version=17,
            dynamo=False,
        )


def read_windows(repository: str, count: int) -> list[list[int]]:
    """The starts of the first reviews that fill a window."""
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    reviews = tokenizer.encode_batch(texts.reviews(for_test=True, count=8 * count)[0])
    return [review.ids[:WINDOW] for review in reviews if len(review.ids) >= WINDOW][:count]


def score(session: Any, windows: list[list[int]]) -> tuple[float, Any]:
    """The perplexity, and the likeliest token at each position."""
    losses, choices = [], []
    for ids in windows:
        logits = session.run(None, {"input_ids": np.array([ids], np.int64)})[0][0, :-1]
        logits -= logits.max(axis=1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(len(logits)), ids[1:]])
        choices.append(logits.argmax(axis=1))
    return float(np.exp(np.mean(losses))), np.array(choices)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where the exported models are kept")
    parser.add_argument("--windows", type=int, default=16, help=f"the number of texts of {WINDOW} tokens")
    parser.add_argument("--threads", type=int, default=0)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    print("| Model | f32 | quantize=int8 | Change | Same next token |\n|---|--:|--:|--:|--:|")
    for name, repository in MODELS.items():
        path = arguments.folder / f"{name}-logits.onnx"
        if not path.exists():
            export(repository, path)
        windows = read_windows(repository, arguments.windows)
        exact, expected = score(stock_session(path, arguments.threads), windows)
        session = onnxruntime_ep_sparq.session(path, session_options(arguments.threads), quantize="int8")
        rounded, chosen = score(session, windows)
        print(
            f"| {name} | {exact:.2f} | {rounded:.2f} | {rounded / exact - 1:+.1%} | {np.mean(chosen == expected):.0%} |"
        )


if __name__ == "__main__":
    main()
