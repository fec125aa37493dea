"""Plausible inputs for a model, guessed from their names, types and ranks."""

from collections.abc import Mapping

import numpy as np
import onnx

from .errors import CommandError
from .graph import Array, Graph, is_op
from .samples import Feed
from .signature import Input, required_inputs

IMAGE_SIDE = 224
AUDIO_SAMPLES = 16000
# For token ids whose table was not found: nearly every vocabulary is larger.
SMALL_VOCABULARY = 100


def make_up(model: onnx.ModelProto, batch: int, length: int, sizes: Mapping[str, int]) -> Feed:
    """Inputs of `batch` samples of `length` tokens. `sizes` sets dynamic axes by name, and overrides both."""
    inputs = required_inputs(model)
    axes = {size for each in inputs for size in each.shape or () if isinstance(size, str) and size}
    if unknown := sorted(sizes.keys() - axes):
        raise CommandError(f"the model has no dynamic axis '{unknown[0]}'; it has {', '.join(sorted(axes)) or 'none'}")
    known = dict(sizes)
    graph, random = Graph(model), np.random.default_rng(0)
    feed: Feed = {}
    # Masks come last, so that they can cover the tokens and the cache, whatever sizes those were given.
    for each in sorted(inputs, key=lambda each: "mask" in each.name.lower()):
        if each.shape is None:
            raise CommandError(f"the model does not declare the shape of '{each.name}': pass --inputs")
        shape = []
        for axis, size in enumerate(each.shape):
            if isinstance(size, str):
                guess = _guess_size(each, axis, batch, length, feed)
                size = known.setdefault(size, guess) if size and size != "?" else guess
            shape.append(size)
        feed[each.name] = np.asarray(_values(each, tuple(shape), graph, random, feed), each.dtype)
    return {each.name: feed[each.name] for each in inputs}


def _is_cache(name: str) -> bool:
    """The cache of cross-attention is not one that starts empty."""
    return "past" in name.lower() and "encoder" not in name.lower()


def _token_count(feed: Feed) -> int | None:
    return next((array.shape[1] for array in feed.values() if array.ndim == 2 and array.dtype.kind == "i"), None)


def _past_count(feed: Feed) -> int:
    return next((array.shape[-2] for name, array in feed.items() if _is_cache(name) and array.ndim > 2), 0)


def _guess_size(each: Input, axis: int, batch: int, length: int, feed: Feed) -> int:
    shape, name = each.shape or (), each.name.lower()
    label = str(shape[axis]).lower()
    if "batch" in label or (axis == 0 and "seq" not in label):
        return batch
    if _is_cache(name):
        return 0
    if "mask" in name and len(shape) == 2:
        return (_token_count(feed) or length) + _past_count(feed)
    if each.dtype.kind in "fu" and len(shape) == 4 and "mask" not in name and "past" not in name:
        return 3 if "channel" in label or (axis == 1 and shape[3] not in (1, 3)) else IMAGE_SIDE
    if each.dtype.kind == "f" and len(shape) == 2 and any(word in name for word in ("audio", "wav", "input_values")):
        return AUDIO_SAMPLES
    return length


def _values(each: Input, shape: tuple[int, ...], graph: Graph, random: np.random.Generator, feed: Feed) -> Array:
    name, kind = each.name.lower(), each.dtype.kind
    if kind not in "fiub":
        raise CommandError(f"cannot make up values of type {each.dtype} for '{each.name}': pass --inputs")
    if "mask" in name or (kind == "f" and len(shape) < 2 and any(word in name for word in ("scale", "speed"))):
        return np.ones(shape)
    if kind == "f":
        return random.standard_normal(shape)
    if kind == "b" or "type" in name or "segment" in name:
        return np.zeros(shape)
    if "position" in name and shape:
        return np.zeros(shape) + np.arange(shape[-1])
    if "len" in name:
        return np.full(shape, _token_count(feed) or 1)
    limit = _table_size(graph, each.name) or (
        256 if each.dtype == np.uint8 else SMALL_VOCABULARY if len(shape) > 1 else 1
    )
    return random.integers(min(limit, np.iinfo(each.dtype).max + 1), size=shape)


def _table_size(graph: Graph, name: str) -> int | None:
    """The number of rows of the smallest table that the value indexes."""
    sizes = []
    for node in (graph.nodes[index] for index in graph.consumers[name]):
        if is_op(node, "Gather") and node.input[1] == name and node.input[0] in graph.initializers:
            sizes += graph.initializers[node.input[0]].dims[:1]
        elif is_op(node, "Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze") and node.input[0] == name:
            sizes.append(_table_size(graph, node.output[0]))
    return min(filter(None, sizes), default=None)
