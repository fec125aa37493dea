"""Writes SmolLM2-135M-Instruct as an f32 GGUF file, from its publisher's safetensors."""

import json
import re
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401 - it teaches NumPy bfloat16
import numpy as np
from huggingface_hub import hf_hub_download
from random_models import Shape, finish, start
from safetensors.numpy import load_file

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"


def read_json(name: str) -> Any:
    return json.loads(Path(hf_hub_download(REPOSITORY, name)).read_text(encoding="utf-8"))


def add_tokenizer(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = read_json("tokenizer.json")
    numbers = tokenizer["model"]["vocab"]
    tokens = sorted(numbers, key=numbers.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]]
    )
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def write(path: Path) -> None:
    config = read_json("config.json")
    shape = Shape(
        width=config["hidden_size"],
        hidden=config["intermediate_size"],
        heads=config["num_attention_heads"],
        key_heads=config["num_key_value_heads"],
        layers=config["num_hidden_layers"],
        vocabulary=config["vocab_size"],
    )
    writer = start(path, "llama", shape)
    writer.add_rope_freq_base(config["rope_theta"])
    add_tokenizer(writer, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, shape.layers)
    for name, tensor in load_file(hf_hub_download(REPOSITORY, "model.safetensors")).items():
        values = tensor.astype(np.float32)
        if re.search(r"[qk]_proj", name):
            # transformers rotates a head's two halves against each other, and llama.cpp its neighbouring channels.
            values = values.reshape(-1, 2, shape.head_size // 2, shape.width).swapaxes(1, 2).reshape(tensor.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), values)
    finish(writer)
