"""Downloads, prunes and quantizes both models: prepare.py FOLDER.

Writes one .npy file for each tensor in FOLDER/MODEL-TYPE-ZEROS, and each model's inputs in FOLDER/MODEL-inputs.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
from graphs import Array, Graph, MiniLM, ResNet, Tensors
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file
from skimage import data, transform
from tokenizers import Tokenizer

RESNET = "timm/resnet18.a1_in1k"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
PERCENT_ZEROS = (0, 80, 90)

# The first text is the timed one, and is cut to 128 tokens. The others have lengths that fill no vector.
TEXTS = (
    (
        "The ferry left the harbour an hour before dawn, carrying two lorries, a dozen passengers and the week's mail. "
        "Fog lay over the sound, so the captain kept close to the buoys and sounded the horn every few minutes. "
        "In the cabin, a teacher marked essays while her son counted the gulls that followed the wake. "
        "By seven the wind had risen, the fog had lifted, and the island's white church stood clear above the pier. "
        "The baker was already waiting there with his van, because the flour had run out on Tuesday and nobody in the "
        "village had eaten fresh bread since then, as he told everyone who came down the ramp."
    ),
    "How long does the boat take to reach the island?",
    "Interest rates rose again in March, and the price of houses fell for the first time in eleven years.",
)
CALIBRATION_TEXTS = (
    "A man is playing the guitar on a crowded street.",
    "Which vaccines do children need before they start school?",
    "The compiler reported 3 errors, all of them in one header; after the fix, the tests passed.",
    "Heat the oil, add the onions and stir until they are soft. Pour in the stock and simmer for twenty minutes.",
    "Rome was sacked in 410. The western empire lasted another sixty-six years, ruled mostly from Ravenna.",
)


def prune(weights: Array, percent: int) -> Array:
    """Zeroes the smallest `percent` of one layer's weights."""
    return np.where(abs(weights) < np.percentile(abs(weights), percent), np.float32(0), weights)


def resnet_tensors(percent: int) -> Tensors:
    source = load_file(hf_hub_download(RESNET, "model.safetensors"))
    tensors = {"fc.weight": prune(source["fc.weight"], percent), "fc.bias": source["fc.bias"]}
    for conv in (name.removesuffix(".weight") for name, tensor in source.items() if tensor.ndim == 4):
        norm = conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
        gain = source[f"{norm}.weight"] / np.sqrt(source[f"{norm}.running_var"] + 1e-5)
        weights = prune(source[f"{conv}.weight"], percent).transpose(0, 2, 3, 1)
        tensors[f"{conv}.weight"] = weights * gain.reshape(-1, 1, 1, 1)
        tensors[f"{conv}.bias"] = source[f"{norm}.bias"] - source[f"{norm}.running_mean"] * gain
    return tensors


def minilm_tensors(percent: int) -> Tensors:
    source = load_file(hf_hub_download(MINILM, "model.safetensors"))
    words, positions, types = (source[f"embeddings.{x}_embeddings.weight"] for x in ("word", "position", "token_type"))
    tensors = {"words": words, "positions": positions + types[0]}
    norms = {"norm": "embeddings"}
    layers = {
        "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
        "mix": ["attention.output.dense"],
        "up": ["intermediate.dense"],
        "down": ["output.dense"],
    }
    for block in range(6):
        prefix = f"encoder.layer.{block}"
        norms |= {f"{block}.mix_norm": f"{prefix}.attention.output", f"{block}.down_norm": f"{prefix}.output"}
        for layer, parts in layers.items():
            weights = [prune(source[f"{prefix}.{part}.weight"], percent) for part in parts]
            tensors[f"{block}.{layer}.weight"] = np.concatenate(weights)
            tensors[f"{block}.{layer}.bias"] = np.concatenate([source[f"{prefix}.{part}.bias"] for part in parts])
    for norm, owner in norms.items():
        tensors[f"{norm}.gain"] = source[f"{owner}.LayerNorm.weight"]
        tensors[f"{norm}.shift"] = source[f"{owner}.LayerNorm.bias"]
    return tensors


def quantize(graph: Graph, samples: list[Array], powers_of_two: bool) -> Tensors:
    """Gives each activation a u8 scale and zero point from its range over `samples`, and each channel an i8 scale."""
    tensors = dict(graph.tensors)
    values = sorted(set(graph.calibrated.values()))
    session = graph.session(values)
    runs = [dict(zip(values, session.run(None, {"input": sample}), strict=True)) for sample in samples]
    for name, value in graph.calibrated.items():
        low, high = min(0, *(run[value].min() for run in runs)), max(run[value].max() for run in runs)
        scale = (high - low) / 255
        scale = 2 ** np.ceil(np.log2(scale)) if powers_of_two else scale
        tensors[name] = np.array([scale, round(-low / scale)], np.float32)
    for layer in (name.removesuffix(".weight") for name in graph.tensors if name.endswith(".weight")):
        weights, bias = tensors[f"{layer}.weight"], tensors[f"{layer}.bias"] / tensors[f"{layer}.input"][0]
        rows = weights.reshape(len(weights), -1)
        # A channel with next to no weights still needs a scale at which its bias fits in the sum.
        scales = np.maximum(abs(rows).max(axis=1) / 127, abs(bias) / 2**23 + 1e-20)
        tensors[f"{layer}.weight"] = np.rint(rows / scales[:, None]).astype(np.int8).reshape(weights.shape)
        tensors[f"{layer}.weight_scale"] = scales
        tensors[f"{layer}.bias"] = np.rint(bias / scales).astype(np.int32)
    return tensors


def normalise(photograph: Array) -> Array:
    """The central square, as [1][224][224][3] with ImageNet's mean and deviation removed."""
    side = min(photograph.shape[:2])
    top, left = ((size - side) // 2 for size in photograph.shape[:2])
    square = transform.resize(photograph[top : top + side, left : left + side], (224, 224), order=3)
    image: Array = (square - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return image[None].astype(np.float32)


def save(folder: Path, tensors: Tensors) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for name, tensor in tensors.items():
        np.save(folder / f"{name}.npy", np.ascontiguousarray(tensor))


def save_inputs(folder: Path, original: Graph, inputs: list[Array]) -> None:
    """Also saves what the unpruned f32 model makes of the first input."""
    output = original.session().run(None, {"input": inputs[0]})[0]
    save(folder, {f"input{index}": tensor for index, tensor in enumerate(inputs)} | {"original": output})


def main(folder: Path) -> None:
    photographs = [normalise(load()) for load in (data.chelsea, data.coffee)]
    samples = [normalise(image) for image in (data.astronaut(), data.rocket(), data.stereo_motorcycle()[0])]
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    encodings = [tokenizer.encode(text) for text in TEXTS + CALIBRATION_TEXTS]
    ids = [np.array([encoding.ids[: sum(encoding.attention_mask)]], np.int32) for encoding in encodings]
    for percent in PERCENT_ZEROS:
        resnet, minilm = ResNet(resnet_tensors(percent)), MiniLM(minilm_tensors(percent))
        # With scales that are powers of two, a residual add has no rounding error, so all engines get the same bytes.
        save(folder / f"resnet-int8-{percent}", quantize(resnet, samples, powers_of_two=True))
        save(folder / f"minilm-f32-{percent}", minilm.tensors)
        save(folder / f"minilm-int8-{percent}", quantize(minilm, ids[len(TEXTS) :], powers_of_two=False))
        if percent == 0:
            save_inputs(folder / "resnet-inputs", resnet, photographs)
            save_inputs(folder / "minilm-inputs", minilm, ids[: len(TEXTS)])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
