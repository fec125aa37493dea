"""The benchmarks' cases, and the files that make.py writes for them."""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

LENGTHS = (16, 64, 256)
PERCENT_ZEROS = (50, 60, 70)


@dataclass(frozen=True)
class Case:
    # File names, without their suffixes.
    model: str
    inputs: str
    # The numbers of tokens to time at. None for a model whose input has one size.
    lengths: tuple[int | None, ...] = (None,)
    quantize: str | None = None
    claim: str | None = None
    # The model whose stock outputs the cosine is taken with, if not `model` itself.
    reference: str | None = None


CASES = {
    "minilm": Case("minilm", "minilm-test", LENGTHS),
    "minilm-all": Case("minilm", "minilm-test", LENGTHS, claim="all"),
    "minilm-quantize": Case("minilm", "minilm-test", LENGTHS, quantize="int8"),
    "minilm-int8": Case("minilm-int8", "minilm-test", LENGTHS),
    "minilm-4bit": Case("minilm-4bit", "minilm-test", LENGTHS),
    "minilm-50-int8": Case("minilm-50-int8", "minilm-test", LENGTHS, reference="minilm"),
    "resnet18": Case("resnet18", "images"),
    "resnet18-all": Case("resnet18", "images", claim="all"),
    "resnet18-qdq": Case("resnet18-qdq", "images", reference="resnet18"),
    "resnet18-qdq-i8": Case("resnet18-qdq-i8", "images", reference="resnet18"),
    "smollm2": Case("smollm2", "smollm2-test", LENGTHS),
    "smollm2-4bit": Case("smollm2-4bit", "smollm2-test", LENGTHS),
    "whisper-encoder": Case("whisper-encoder", "spectrogram"),
    "whisper-encoder-quantize": Case("whisper-encoder", "spectrogram", quantize="int8"),
    "dinov2": Case("dinov2", "images"),
    "dinov2-quantize": Case("dinov2", "images", quantize="int8"),
    "piper": Case("piper", "phonemes"),
}


def select(parser: argparse.ArgumentParser, names: Iterable[str], patterns: list[str]) -> list[str]:
    """The names that match any of the shell patterns, or all if there are none."""
    names = list(names)
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            parser.error(f"nothing is named {pattern}; choose from {', '.join(names)}")
    return [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns or ["*"])]
