"""Plausible inputs for a model, guessed from their names, types and ranks."""

import math
from collections.abc import Mapping

import numpy as np

from .errors import CommandError
from .graph import Array, Graph, attribute, is_op
from .samples import Feed
from .signature import Input, format_shape, required_inputs

IMAGE_SIDE = 224
AUDIO_SAMPLES = 16000
# For token ids whose table was not found: nearly every vocabulary is larger.
SMALL_VOCABULARY = 100
# The most values in all inputs, and the most tokens in a run. A model turns each token into thousands of values.
MOST_VALUES = 2**28
MOST_TOKENS = 2**17


def make_up(graph: Graph, batch: int, length: int, sizes: Mapping[str, int], random: np.random.Generator) -> Feed:
    """Inputs of `batch` samples of `length` tokens. `sizes` sets dynamic axes by name, and overrides both."""
    inputs = required_inputs(graph.model)
    axes = {size for each in inputs for size in each.shape or () if isinstance(size, str) and size}
    if unknown := sorted(sizes.keys() - axes):
        raise CommandError(f"the model has no dynamic axis '{unknown[0]}'; it has {', '.join(sorted(axes)) or 'none'}")
    known = dict(sizes)
    feed: Feed = {}
    # Masks come last, so that they can cover the tokens and the cache, whatever sizes those were given.
    for each in sorted(inputs, key=lambda each: "mask" in each.name.lower()):
        if each.shape is None:
            raise CommandError(f"the model does not declare the shape of '{each.name}': pass --inputs")
        shape = []
        for axis, size in enumerate(each.shape):
            if isinstance(size, int):
                shape.append(size)
            elif size in known:
                shape.append(known[size])
            else:
                shape.append(_guess_size(graph, each, axis, batch, length, feed))
                if size not in ("", "?"):
                    known[size] = shape[-1]
        _check_size(each, tuple(shape), feed)
        feed[each.name] = np.asarray(_values(each, tuple(shape), graph, random, feed), each.dtype)
    return {each.name: feed[each.name] for each in inputs}


def _check_size(each: Input, shape: tuple[int, ...], feed: Feed) -> None:
    count = math.prod(filter(None, shape))
    are_tokens = each.dtype.kind == "i" and len(shape) == 2 and "mask" not in each.name.lower()
    if are_tokens and count > MOST_TOKENS:
        limit = f"{MOST_TOKENS:,} tokens"
    elif count + sum(array.size for array in feed.values()) > MOST_VALUES:
        limit = f"{MOST_VALUES:,} values"
    else:
        return
    raise CommandError(
        f"'{each.name}' would have the shape {format_shape(shape)}, and made-up inputs hold at most {limit}: "
        "lower --batch, --length or --dim"
    )


def _is_cache(name: str) -> bool:
    """The cache of cross-attention is not one that starts empty."""
    return "past" in name.lower() and "encoder" not in name.lower()


def _token_count(feed: Feed) -> int | None:
    return next((array.shape[1] for array in feed.values() if array.ndim == 2 and array.dtype.kind == "i"), None)


def _past_count(feed: Feed) -> int:
    return next((array.shape[-2] for name, array in feed.items() if _is_cache(name) and array.ndim > 2), 0)


def _cache_size(graph: Graph, each: Input, axis: int) -> int:
    """A cache starts with no tokens. Its other axes are the model's to say, even where it leaves them dynamic."""
    shape = each.shape or ()
    label = str(shape[axis])
    is_only_choice = sum(isinstance(size, str) for size in shape[1:]) == 1 and "dim" not in label.lower()
    if axis == len(shape) - 2 or is_only_choice or any(word in label.lower() for word in ("past", "seq", "len")):
        return 0
    for node in (graph.nodes[index] for index in graph.consumers[each.name]):
        # An attention node's result holds its heads side by side.
        heads = attribute(node, "num_heads", 0) or attribute(node, "q_num_heads", 0)
        if heads and axis == len(shape) - 1 and (width := graph.declared_width(node.output[0])):
            return int(width // heads)
    advice = f"--dim {label}=N" if label else "--inputs"
    raise CommandError(f"cannot tell the size of axis {axis} of '{each.name}': pass {advice}")


def _guess_size(graph: Graph, each: Input, axis: int, batch: int, length: int, feed: Feed) -> int:
    shape, name = each.shape or (), each.name.lower()
    label = str(shape[axis]).lower()
    if "batch" in label or (axis == 0 and "seq" not in label):
        return batch
    if _is_cache(name):
        return _cache_size(graph, each, axis)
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
        return random.standard_normal(shape, np.float32)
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
