"""Downloads, exports, prunes and quantizes the benchmarks' models, and writes their inputs. Keeps files that exist."""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import export
import numpy as np
import quantize
from catalog import LENGTHS, PERCENT_ZEROS, select
from huggingface_hub import hf_hub_download
from onnxruntime_ep_sparq.prune import prune
from onnxruntime_ep_sparq.rival import quantize_dynamic
from onnxruntime_ep_sparq.samples import Feed
from skimage import data, transform
from texts import reviews, tokenize

MINILM = "Xenova/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
DISTILBERT_TOKENIZER = "distilbert/distilbert-base-uncased"
PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
QUERY = "a funny film that the whole family can watch"


def download(repository: str, name: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, name), path)


def save(make: Callable[[], Feed], path: Path) -> None:
    np.savez(path, allow_pickle=False, **make())


def text_inputs(repository: str, for_test: bool, count: int, length: int) -> Feed:
    texts, labels = reviews(for_test, count)
    return tokenize(repository, texts, length) | {"labels": np.array(labels)}


def sentence_inputs(repository: str, count: int, length: int) -> Feed:
    """The first sentence of each review, for texts as short as the queries of a search."""
    return tokenize(repository, [text.partition(". ")[0] for text in reviews(True, count)[0]], length)


def pair_inputs(repository: str, count: int, length: int) -> Feed:
    """One query, paired with each review."""
    return tokenize(repository, [(QUERY, text) for text in reviews(True, count)[0]], length)


def images() -> Feed:
    photos = [transform.resize(load(), (224, 224)) for load in (data.chelsea, data.coffee, data.astronaut, data.rocket)]
    normalized = (np.array(photos) - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    return {"pixel_values": normalized.transpose(0, 3, 1, 2).astype(np.float32)}


def spectrogram() -> Feed:
    """Noise in the range of Whisper's features."""
    return {"input_features": np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)}


def phonemes() -> Feed:
    """Random ones. The scales turn the voice's noise off, so that runs can be compared."""
    ids = np.random.default_rng(0).integers(14, 40, (1, 64))
    return {"input": ids, "input_lengths": np.array([64]), "scales": np.array([0, 1, 0], np.float32)}


def pruned(percent: int, threads: int, source: Path, inputs: Path, path: Path) -> None:
    prune(source, path, percent / 100, inputs, threads, may_replace=True)


def recipes(threads: int) -> dict[str, tuple[Callable[..., None], *tuple[str, ...]]]:
    """For each file: a function, and the files whose paths it takes before that of the one to write."""
    book: dict[str, tuple[Callable[..., None], *tuple[str, ...]]] = {
        "minilm.onnx": (partial(download, MINILM, "onnx/model.onnx"),),
        "minilm-test.npz": (partial(save, partial(text_inputs, MINILM, True, 64, max(LENGTHS))),),
        "minilm-fit.npz": (partial(save, partial(text_inputs, MINILM, False, 512, 128)),),
        "minilm-int8.onnx": (partial(download, MINILM, "onnx/model_quantized.onnx"),),
        "minilm-sentences.npz": (partial(save, partial(sentence_inputs, MINILM, 1000, 64)),),
        "minilm-rival.onnx": (quantize_dynamic, "minilm.onnx"),
        "minilm-fused.onnx": (quantize.fuse, "minilm.onnx"),
        "minilm-fused-rival.onnx": (quantize_dynamic, "minilm-fused.onnx"),
        "minilm-4bit.onnx": (quantize.four_bits, "minilm.onnx"),
        "minilm-50.onnx": (partial(pruned, 50, threads), "minilm.onnx", "minilm-fit.npz"),
        "minilm-50-int8.onnx": (quantize.dynamic, "minilm-50.onnx"),
        "reranker.onnx": (partial(export.cross_encoder, RERANKER),),
        "reranker-pairs.npz": (partial(save, partial(pair_inputs, RERANKER, 64, 384)),),
        "reranker-rival.onnx": (quantize_dynamic, "reranker.onnx"),
        "reranker-fused.onnx": (quantize.fuse, "reranker.onnx"),
        "reranker-fused-rival.onnx": (quantize_dynamic, "reranker-fused.onnx"),
        "images.npz": (partial(save, images),),
        "resnet18.onnx": (partial(export.resnet, "timm/resnet18.a1_in1k"),),
        "resnet18-qdq.onnx": (quantize.static, "resnet18.onnx", "images.npz"),
        "resnet18-qdq-i8.onnx": (quantize.static_by_default, "resnet18.onnx", "images.npz"),
        "smollm2.onnx": (partial(export.language_model, SMOLLM2),),
        "smollm2-test.npz": (partial(save, partial(text_inputs, SMOLLM2, True, 16, max(LENGTHS))),),
        "smollm2-4bit.onnx": (quantize.four_bits, "smollm2.onnx"),
        "smollm2-genai": (partial(export.genai, SMOLLM2),),
        "whisper-encoder.onnx": (partial(export.speech_encoder, "openai/whisper-tiny"),),
        "spectrogram.npz": (partial(save, spectrogram),),
        "dinov2.onnx": (partial(export.vision_encoder, "facebook/dinov2-small"),),
        "piper.onnx": (partial(download, *PIPER),),
        "phonemes.npz": (partial(save, phonemes),),
        "distilbert.onnx": (partial(export.classifier, DISTILBERT),),
        "distilbert-test.npz": (partial(save, partial(text_inputs, DISTILBERT_TOKENIZER, True, 400, 128)),),
        "distilbert-fit.npz": (partial(save, partial(text_inputs, DISTILBERT_TOKENIZER, False, 192, 128)),),
        "distilbert-int8.onnx": (quantize.dynamic, "distilbert.onnx"),
    }
    for percent in PERCENT_ZEROS:
        name = f"distilbert-{percent}"
        book[f"{name}.onnx"] = (partial(pruned, percent, threads), "distilbert.onnx", "distilbert-fit.npz")
        book[f"{name}-int8.onnx"] = (quantize.dynamic, f"{name}.onnx")
    return book


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument(
        "names", nargs="*", help="shell patterns of the files to make, such as 'minilm*' (default: all)"
    )
    parser.add_argument("--threads", type=int, default=0, help="ONNX Runtime's threads while pruning")
    options = parser.parse_intermixed_args()
    folder: Path = options.folder
    book = recipes(options.threads)

    def make(name: str) -> Path:
        if not (folder / name).exists():
            function, *sources = book[name]
            paths, unfinished = [make(source) for source in sources], folder / f"unfinished-{name}"
            start = time.monotonic()
            function(*paths, unfinished)
            unfinished.replace(folder / name)
            print(f"Made {name} in {time.monotonic() - start:.0f} s", flush=True)
        return folder / name

    folder.mkdir(parents=True, exist_ok=True)
    for name in select(parser, book, options.names):
        make(name)


if __name__ == "__main__":
    main()
