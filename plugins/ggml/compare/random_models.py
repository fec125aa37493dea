"""GGUF files with random weights and no tokenizer. Blocks are drawn directly, which is far quicker than quantizing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type
from numpy.typing import NDArray

# Where a block has its f16 scale. In the types with minimums, their scale follows it.
SCALE_OFFSETS = {Type.Q2_K: 80, Type.Q3_K: 108, Type.Q6_K: 208}
WITH_MINIMUMS = {Type.Q4_1, Type.Q5_1, Type.Q2_K, Type.Q4_K, Type.Q5_K}


@dataclass
class Shape:
    width: int
    hidden: int
    heads: int
    key_heads: int
    layers: int
    vocabulary: int
    experts: int = 0
    experts_used: int = 0

    @property
    def head_size(self) -> int:
        return self.width // self.heads


# The layers of Llama-3.2-1B. There are a quarter as many, and so is the vocabulary, which keeps their shares of the work.
QUARTER_OF_1B = Shape(width=2048, hidden=8192, heads=32, key_heads=8, layers=4, vocabulary=32064)


def random_matrix(random: np.random.Generator, kind: Type, *shape: int) -> NDArray[Any]:
    """Gives the bytes of weights with a mean near 0, whose product keeps the size of its input."""
    deviation = shape[-1] ** -0.5
    if kind in (Type.F32, Type.F16):
        return np.asarray(random.normal(0, deviation, shape), np.float32 if kind == Type.F32 else np.float16)

    size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    blocks = random.integers(0, 256, (int(np.prod(shape)) // size, block_bytes), dtype=np.uint8)

    def sample_with(target: NDArray[np.uint8], scale: float, minimum: float) -> NDArray[Any]:
        if kind == Type.MXFP4:
            target[:, 0] = 128 + round(np.log2(scale))
        else:
            scales = np.array([scale, minimum] if kind in WITH_MINIMUMS else [scale], np.float16).view(np.uint8)
            offset = SCALE_OFFSETS.get(kind, 0)
            target[:, offset : offset + len(scales)] = scales
        return np.asarray(gguf.quants.dequantize(target[:256], kind))

    sample = blocks[:256].copy()
    ratio = -sample_with(sample, 1, 0).mean() / sample_with(sample, 0, 1).mean() if kind in WITH_MINIMUMS else 0
    scale = deviation / sample_with(sample, 1, ratio).std()
    sample_with(blocks, scale, scale * ratio)
    if kind != Type.MXFP4:
        # Random signs cancel what is left of the mean.
        signs = random.integers(0, 2, (len(blocks), 1), dtype=np.uint8) << 7
        first = SCALE_OFFSETS.get(kind, 0) + 1
        blocks[:, [first, first + 2] if kind in WITH_MINIMUMS else [first]] ^= signs
    return blocks.reshape(*shape[:-1], -1)


def start(path: Path, architecture: str, shape: Shape) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(8192)
    writer.add_vocab_size(shape.vocabulary)
    writer.add_embedding_length(shape.width)
    writer.add_feed_forward_length(shape.hidden)
    writer.add_block_count(shape.layers)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.key_heads)
    writer.add_layer_norm_eps(1e-5)
    writer.add_layer_norm_rms_eps(1e-5)
    if shape.experts:
        writer.add_expert_count(shape.experts)
        writer.add_expert_used_count(shape.experts_used)
    return writer


def finish(writer: gguf.GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class RandomModel:
    """`type_of` chooses the type of each matrix from its name."""

    def __init__(self, path: Path, architecture: str, shape: Shape, type_of: Callable[[str], Type]):
        self.writer = start(path, architecture, shape)
        self.writer.add_tokenizer_model("none")
        self.shape = shape
        self.type_of = type_of
        self.random = np.random.default_rng(0)

    def matrix(self, name: str, *shape: int, kind: Type | None = None) -> None:
        kind = self.type_of(name) if kind is None else kind
        self.writer.add_tensor(f"{name}.weight", random_matrix(self.random, kind, *shape), raw_dtype=kind)

    def norm(self, name: str) -> None:
        self.writer.add_tensor(f"{name}.weight", np.ones(self.shape.width, np.float32))

    def attention(self, block: str) -> None:
        key_width = self.shape.key_heads * self.shape.head_size
        for name, outputs in {
            "q": self.shape.width,
            "k": key_width,
            "v": key_width,
            "output": self.shape.width,
        }.items():
            self.matrix(f"{block}.attn_{name}", outputs, self.shape.width)


def write_llama(path: Path, shape: Shape, type_of: Callable[[str], Type], tied: bool = True) -> None:
    model = RandomModel(path, "llama", shape, type_of)
    for name in ["token_embd"] if tied else ["token_embd", "output"]:
        model.matrix(name, shape.vocabulary, shape.width)
    model.norm("output_norm")
    suffix, experts = ("_exps", [shape.experts]) if shape.experts else ("", [])
    for layer in range(shape.layers):
        block = f"blk.{layer}"
        model.norm(f"{block}.attn_norm")
        model.attention(block)
        model.norm(f"{block}.ffn_norm")
        if shape.experts:
            model.matrix(f"{block}.ffn_gate_inp", shape.experts, shape.width, kind=Type.F32)
        model.matrix(f"{block}.ffn_gate{suffix}", *experts, shape.hidden, shape.width)
        model.matrix(f"{block}.ffn_up{suffix}", *experts, shape.hidden, shape.width)
        model.matrix(f"{block}.ffn_down{suffix}", *experts, shape.width, shape.hidden)
    finish(model.writer)


def mix_of(file_type: str) -> Callable[[str], Type]:
    """The types of a file such as Q4_K_M, in about the shares that llama-quantize gives a 1B model."""
    main = Type[file_type.removesuffix("_M").removesuffix("_S")]

    def type_of(name: str) -> Type:
        if name == "token_embd":
            return Type.Q8_0 if main == Type.Q8_0 else Type.Q6_K
        _, layer, role = name.split(".")
        if file_type.endswith("_M") and role in ("attn_v", "ffn_down", "ffn_down_exps") and int(layer) % 2:
            return Type.Q6_K
        if file_type.startswith("IQ4") and (role == "attn_v" or name == "blk.0.ffn_down"):
            return Type.Q5_K
        return main

    return type_of
