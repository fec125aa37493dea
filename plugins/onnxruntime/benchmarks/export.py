"""Exports the models whose publishers offer no ONNX file."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import transformers

OPSET = 17
OPTIMUM = "optimum-onnx[onnxruntime]==0.1.0"
TORCH = f"torch=={torch.__version__.partition('+')[0]}"


def _export(model: Any, call: Callable[..., Any], inputs: dict[str, Any], output: str, path: Path) -> None:
    """Traces `call`. Every input has a dynamic batch, and those of tokens a dynamic length."""
    wrapper = torch.nn.Module()
    wrapper.model, wrapper.forward = model, call
    axes = {name: {0: "batch", 1: "tokens"} if value.ndim == 2 else {0: "batch"} for name, value in inputs.items()}
    with torch.no_grad():
        torch.onnx.export(
            wrapper.eval(),
            tuple(inputs.values()),
            str(path),
            input_names=list(inputs),
            output_names=[output],
            dynamic_axes=axes,
            opset_version=OPSET,
            dynamo=False,
        )


def _load(kind: Any, repository: str) -> Any:
    return kind.from_pretrained(repository, dtype=torch.float32, attn_implementation="eager")


def _additive(allowed: Any) -> Any:
    """A finished mask, since the code in which transformers builds one cannot be traced."""
    return (1.0 - allowed.to(torch.float32)) * torch.finfo(torch.float32).min


def resnet(repository: str, path: Path) -> None:
    model = timm.create_model(f"hf_hub:{repository}", pretrained=True)
    _export(model, model.forward, {"pixel_values": torch.zeros(1, 3, 224, 224)}, "logits", path)


def vision_encoder(repository: str, path: Path) -> None:
    model = _load(transformers.AutoModel, repository)
    inputs = {"pixel_values": torch.zeros(1, 3, 224, 224)}
    _export(model, lambda pixels: model(pixels).last_hidden_state, inputs, "last_hidden_state", path)


def speech_encoder(repository: str, path: Path) -> None:
    model = _load(transformers.AutoModel, repository).encoder
    inputs = {"input_features": torch.zeros(1, 80, 3000)}
    _export(model, lambda features: model(features).last_hidden_state, inputs, "last_hidden_state", path)


def classifier(repository: str, path: Path) -> None:
    model = _load(transformers.AutoModelForSequenceClassification, repository)
    inputs = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    _export(model, lambda ids, mask: model(ids, _additive(mask[:, None, None])).logits, inputs, "logits", path)


def cross_encoder(repository: str, path: Path) -> None:
    """As sentence-transformers exports it, with optimum, whose attention the runtime's optimizer can fuse."""
    # optimum needs an older transformers, so it gets an environment of its own.
    optimum = [sys.executable, "-m", "uv", "tool", "run", "--from", OPTIMUM, "--with", TORCH, "optimum-cli"]
    with tempfile.TemporaryDirectory() as folder:
        arguments = ["-m", repository, "--task", "text-classification", "--library-name", "transformers", folder]
        subprocess.run([*optimum, "export", "onnx", *arguments], check=True)
        shutil.move(Path(folder, "model.onnx"), path)


def language_model(repository: str, path: Path) -> None:
    """Reads a prompt, without a cache, and gives the logits of the next token."""
    model = _load(transformers.AutoModelForCausalLM, repository)

    def call(ids: Any) -> Any:
        positions = torch.arange(ids.shape[1])
        mask = _additive(positions[:, None] >= positions)[None, None]
        return model(ids, mask, position_ids=positions[None], use_cache=False, logits_to_keep=1).logits

    _export(model, call, {"input_ids": torch.ones(2, 8, dtype=torch.int64)}, "logits", path)


def genai(repository: str, folder: Path) -> None:
    """A folder for onnxruntime-genai, with 4-bit weights and the builder's default options."""
    with tempfile.TemporaryDirectory() as cache:
        arguments = ["-m", repository, "-o", str(folder), "-c", cache, "-p", "int4", "-e", "cpu"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *arguments, "--extra_options", "hf_token=false"], check=True)
