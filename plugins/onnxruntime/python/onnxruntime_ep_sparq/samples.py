"""A user's .npz file of inputs: one array for each input of the model, whose first axis is the batch."""

import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .errors import CommandError, explained
from .graph import Array
from .signature import Input, format_shape

Feed = dict[str, Array]


@dataclass(frozen=True)
class Samples:
    batched: Feed
    # Scalars and settings that have no batch axis, and go with every batch.
    shared: Feed
    count: int
    # The size of batch that the model insists on.
    fixed_batch: int | None

    def feed(self, indices: Sequence[int]) -> Feed:
        return {name: array[list(indices)] for name, array in self.batched.items()} | self.shared


def read_samples(path: Path, inputs: list[Input]) -> Samples:
    """The arrays that `inputs` name, checked and converted to their types. Others in the file are ignored."""
    arrays = _read_arrays(path, [each.name for each in inputs])
    for each in inputs:
        _check_shape(path, each, arrays[each.name])
        arrays[each.name] = _convert(path, each, arrays[each.name])

    batched = [each for each in inputs if arrays[each.name].ndim > 0]
    complete = [each for each in batched if each.fixed_batch == len(arrays[each.name])]
    if len(complete) < len(batched):
        batched = [each for each in batched if each not in complete]
    counts = {each.name: len(arrays[each.name]) for each in batched}
    sizes = {each.fixed_batch for each in batched}
    if complete == batched and len(sizes) != 1:
        return Samples({}, arrays, 1, 1)
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"'{name}' has {count}" for name, count in counts.items())
        raise CommandError(f"the arrays in {path} differ in their number of samples: {listed}")
    count, fixed_batch = max(counts.values()), max(size or 0 for size in sizes) or None
    if count < (fixed_batch or 1):
        raise CommandError(f"too few samples: {path} has {count}, and one run of the model takes {fixed_batch or 1}")
    shared = {name: array for name, array in arrays.items() if name not in counts}
    return Samples({name: arrays[name] for name in counts}, shared, count, fixed_batch)


def token_mask(feed: Feed) -> Array | None:
    """Which of a batch's [sample, token] positions are not padding, if an input says so."""
    for name, array in feed.items():
        is_mask = "attention_mask" in name.lower() or name.lower() in ("mask", "input_mask", "attn_mask")
        if is_mask and array.ndim == 2 and array.any() and np.isin(array, (0, 1)).all():
            return array.astype(bool)
    return None


def _read_arrays(path: Path, names: list[str]) -> Feed:
    with explained(f"cannot read {path}"), path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise CommandError(f"{path} is damaged or not an .npz file, as numpy.savez(path, name=array) writes")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            if missing := [name for name in names if name not in archive.files]:
                raise CommandError(
                    f"{path} lacks the model's input {', '.join(map(repr, missing))}; "
                    f"it has {', '.join(map(repr, archive.files)) or 'no arrays'}"
                )
            try:
                return {name: np.asarray(archive[name]) for name in names}
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                raise CommandError(
                    f"{path} holds pickled objects, which are unsafe to load: pad the samples to one shape"
                ) from None


def _check_shape(path: Path, wanted: Input, array: Array) -> None:
    if wanted.shape is None:
        return
    pairs = zip(wanted.shape[1:], array.shape[1:])
    if array.ndim != len(wanted.shape) or any(isinstance(size, int) and size != found for size, found in pairs):
        raise CommandError(
            f"'{wanted.name}' in {path} has shape {format_shape(array.shape)}, "
            f"but the model takes {format_shape(wanted.shape)}"
        )


def _convert(path: Path, wanted: Input, array: Array) -> Array:
    """Allows what keeps the meaning: any width of float for a float, and any integer that fits for an integer."""
    where = f"'{wanted.name}' in {path}"
    # Integers for floats are refused, since they are usually pixels that have not been normalized. Masks are exempt.
    kinds = {"f": "fiub" if "mask" in wanted.name.lower() else "f", "i": "iub", "u": "iub", "b": "iub", "O": "US"}
    if array.dtype.kind not in kinds.get(wanted.dtype.kind, "") and array.dtype != wanted.dtype:
        raise CommandError(f"{where} has type {array.dtype}, but the model takes {wanted.dtype}")
    with np.errstate(over="ignore"):
        converted = array.astype(wanted.dtype, copy=False)
    if wanted.dtype.kind in "iub" and not np.array_equal(converted, array):
        raise CommandError(f"{where} has values that do not fit the model's type, {wanted.dtype}")
    if wanted.dtype.kind == "f" and "mask" not in wanted.name.lower() and not np.isfinite(converted).all():
        raise CommandError(f"{where} has values that are NaN or infinite as {wanted.dtype}")
    return converted
