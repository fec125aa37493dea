"""Prints a language model's perplexity with its linear layers in GGUF blocks, dequantized and through sparq."""

import argparse
import ctypes
import json
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

Array = NDArray[Any]
Linear = Callable[[Array], Array]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPARQ_DTYPES = {"Q8_0": 7, "Q4_0": 6}
TOLERANCE = 0.02


class Layer(ctypes.Structure):
    """sparq_layer. Its zeros mean f32 input and output, and no bias or activation."""

    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("input_type", ctypes.c_int),
        ("weight_type", ctypes.c_int),
        ("output_type", ctypes.c_int),
        ("weights", ctypes.c_void_p),
        ("bias", ctypes.c_void_p),
        ("input_zero_point", ctypes.c_int32),
        ("output_zero_point", ctypes.c_int32),
        ("weight_zero_points", ctypes.c_void_p),
        ("weight_zero_point_count", ctypes.c_size_t),
        ("scales", ctypes.c_void_p),
        ("scale_count", ctypes.c_size_t),
        ("output_scale", ctypes.c_float),
        ("rounding", ctypes.c_int),
        ("activation", ctypes.c_int),
        ("strategy", ctypes.c_int),
        ("input_quantization", ctypes.c_int),
    )


class Sparq:
    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        pointer, size = ctypes.c_void_p, ctypes.c_int64
        self.library.sparq_linear_create.argtypes = [pointer, size, size, pointer]
        self.library.sparq_linear_run.argtypes = [pointer, pointer, size, pointer, size, pointer, size]
        self.library.sparq_last_error.restype = ctypes.c_char_p

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.library.sparq_last_error().decode())

    def linear(self, kind: str, weights: Array) -> Linear:
        outputs, depth = weights.shape
        blocks = gguf.quantize(weights, gguf.GGMLQuantizationType[kind])
        layer = Layer(struct_size=ctypes.sizeof(Layer), weight_type=SPARQ_DTYPES[kind], weights=blocks.ctypes.data)
        handle = ctypes.c_void_p()
        self.check(self.library.sparq_linear_create(ctypes.byref(layer), outputs, depth, ctypes.byref(handle)))

        def run(rows: Array) -> Array:
            rows = np.ascontiguousarray(rows, np.float32)
            result = np.empty((len(rows), outputs), np.float32)
            source, target = rows.ctypes.data, result.ctypes.data
            self.check(self.library.sparq_linear_run(handle, None, len(rows), source, depth, target, outputs))
            return result

        weakref.finalize(run, self.library.sparq_linear_destroy, handle)
        return run


def plain_linear(weights: Array) -> Linear:
    return lambda rows: rows @ weights.T


def dequantized_linear(kind: str, weights: Array) -> Linear:
    block_type = gguf.GGMLQuantizationType[kind]
    return plain_linear(gguf.dequantize(gguf.quantize(weights, block_type), block_type))


def log_softmax(values: Array) -> Array:
    shifted = values - values.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


class Llama:
    """The decoder in NumPy, for a checkpoint in bf16 whose output layer is its embedding."""

    def __init__(self, name: str) -> None:
        self.config = json.loads(Path(hf_hub_download(name, "config.json")).read_text())
        self.tensors: dict[str, Array] = {}
        deserialize: Callable[[bytes], Any] = safetensors.deserialize  # NumPy's loader has no bf16
        for key, tensor in deserialize(Path(hf_hub_download(name, "model.safetensors")).read_bytes()):
            widened = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
            short_key = key.removeprefix("model.").removesuffix(".weight")
            self.tensors[short_key] = widened.view(np.float32).reshape(tensor["shape"])

    def norm(self, name: str, rows: Array) -> Array:
        mean_square = np.square(rows).mean(-1, keepdims=True)
        return np.asarray(rows / np.sqrt(mean_square + self.config["rms_norm_eps"]) * self.tensors[name])

    def attend(self, queries: Array, keys: Array, values: Array) -> Array:
        count, heads = len(queries), self.config["num_attention_heads"]
        width = queries.shape[1] // heads
        angles = np.outer(np.arange(count), self.config["rope_theta"] ** (-np.arange(0, width, 2) / width))
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

        def by_head(rows: Array) -> Array:
            split = rows.reshape(count, -1, width).swapaxes(0, 1)
            return split.repeat(heads // len(split), axis=0)

        def rotate(rows: Array) -> Array:
            low, high = np.split(by_head(rows), 2, axis=-1)
            return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=-1)

        scores = rotate(queries) @ rotate(keys).swapaxes(1, 2) * width**-0.5
        scores += np.triu(np.full((count, count), -np.inf, np.float32), 1)
        return np.asarray(np.exp(log_softmax(scores)) @ by_head(values)).swapaxes(0, 1).reshape(count, -1)

    def perplexity(self, tokens: list[int], prepare: Callable[[Array], Linear]) -> float:
        def linear(name: str, rows: Array) -> Array:
            return prepare(self.tensors[name])(rows)

        state = self.tensors["embed_tokens"][tokens[:-1]]
        for index in range(self.config["num_hidden_layers"]):
            layer = f"layers.{index}"
            rows = self.norm(f"{layer}.input_layernorm", state)
            attended = self.attend(*(linear(f"{layer}.self_attn.{part}_proj", rows) for part in "qkv"))
            state += linear(f"{layer}.self_attn.o_proj", attended)
            rows = self.norm(f"{layer}.post_attention_layernorm", state)
            gate, up = (linear(f"{layer}.mlp.{part}_proj", rows) for part in ("gate", "up"))
            state += linear(f"{layer}.mlp.down_proj", gate * (1 + np.tanh(gate / 2)) / 2 * up)
        chances = log_softmax(linear("embed_tokens", self.norm("norm", state)))
        return float(np.exp(-chances[np.arange(len(state)), tokens[1:]].mean(dtype=np.float64)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libsparq.so")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    parser.add_argument("--tokens", type=int, default=2048, help="how many to predict")
    arguments = parser.parse_args()

    sparq, model = Sparq(arguments.library), Llama(MODEL)
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    tokens = tokenizer.encode(" ".join(arguments.text.read_text().split())).ids[: arguments.tokens + 1]
    if arguments.tokens < 1 or len(tokens) < 2:
        parser.error("there is no token to predict")

    print("| Weights | In f32 | Through sparq | Difference |\n|---|--:|--:|--:|")
    print(f"| Original | {model.perplexity(tokens, plain_linear):.3f} | | |", flush=True)
    differences = []
    for kind in SPARQ_DTYPES:
        expected = model.perplexity(tokens, partial(dequantized_linear, kind))
        actual = model.perplexity(tokens, partial(sparq.linear, kind))
        differences.append(actual / expected - 1)
        print(f"| {kind} | {expected:.3f} | {actual:.3f} | {differences[-1]:+.2%} |", flush=True)
    if not all(abs(difference) <= TOLERANCE for difference in differences):
        raise SystemExit(f"sparq's perplexity differs by more than {TOLERANCE:.0%}")


if __name__ == "__main__":
    main()
