"""Reads and writes ONNX files."""

import math
import os
import re
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx

from .errors import CommandError, explained
from .graph import subgraphs

# Protocol Buffers cannot serialize more.
LARGEST_FILE = 2**31 - 1


def read_structure(path: Path) -> onnx.ModelProto:
    """The model without the weights that it keeps in other files."""
    with explained(f"cannot read {path}"):
        content = path.read_bytes()
    if re.search("[\udc80-\udcff]", str(path)):
        raise CommandError(f"ONNX Runtime cannot open {path}, whose name is not UTF-8: rename it")
    if content[4:8] == b"ORTM":
        raise CommandError(f"{path} is in ORT format: pass the ONNX file that it was made from")
    if content.startswith(b"version https://git-lfs"):
        raise CommandError(f"{path} is a Git LFS pointer: run git lfs pull to fetch the model")
    with explained(f"{path} is damaged or not an ONNX model"):
        model = onnx.load_model_from_string(content)
    if not model.graph.output or not model.opset_import:
        raise CommandError(f"{path} is damaged or not an ONNX model: it has no graph or no operator set")
    for value in (*model.graph.input, *model.graph.output):
        if isinstance(value.name, bytes):
            name = value.name.decode("utf-8", "surrogateescape")
            raise CommandError(f"the name '{name}' in {path} is not UTF-8, as Python needs of an input or output")
    _escape_value_names(model.graph)
    return model


def external_files(model: onnx.ModelProto, path: Path) -> set[Path]:
    """The files that hold the weights of the model that was read from `path`."""
    return {path.parent / entry.value for entry in _locations(model)}


def read_external_weights(model: onnx.ModelProto, path: Path) -> None:
    """Moves all weights into `model`, which must then fit in one file."""
    size = path.stat().st_size + sum(map(_bytes, _external_tensors(model.graph)))
    if size > LARGEST_FILE:
        raise CommandError(f"{path} holds {size / 2**30:.1f} GiB, and models over 2 GiB are not supported")
    with explained(f"cannot read the external data of {path}"):
        # Hugging Face's cache links a model and its data into one folder. ONNX Runtime allows that, and onnx does not.
        folder = path.resolve().parent
        if all(file.resolve().parent == folder for file in external_files(model, path)):
            for entry in _locations(model):
                entry.value = (path.parent / entry.value).resolve().name
        else:
            folder = path.parent
        onnx.load_external_data_for_model(model, str(folder))


def check_output(path: Path, inputs: Iterable[Path], may_replace: bool) -> None:
    """Refuses a path that cannot be written, that leads to one of `inputs`, or that is taken."""
    with explained(f"cannot write {path}"):
        if path.exists():
            if not path.is_file():
                raise CommandError(f"cannot write {path}: it is not a regular file")
            for source in inputs:
                if source.exists() and path.samefile(source):
                    raise CommandError(f"the output {path} would overwrite the input {source}")
            if not may_replace:
                raise CommandError(f"{path} exists: pass --force to replace it")
        tempfile.TemporaryFile(dir=path.resolve().parent).close()


def write(model: onnx.ModelProto, path: Path) -> None:
    """Writes the whole model, or leaves `path` as it was."""
    with explained(f"cannot write {path}"):
        content = model.SerializeToString()
        if len(content) > LARGEST_FILE:
            raise CommandError(f"cannot write {path}: models over 2 GiB are not supported")
        target = path.resolve()
        partial = target.with_name(f".sparq-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def _escape_value_names(graph: onnx.GraphProto) -> None:
    """Protocol Buffers gives a name that is not UTF-8 as bytes, which neither it nor the runtime takes back."""

    def text(name: str | bytes) -> str:
        return name.decode("utf-8", "backslashreplace") if isinstance(name, bytes) else name

    values = [*graph.input, *graph.output, *graph.value_info]
    for each in (*values, *graph.initializer):
        each.name = text(each.name)
    for axis in (axis for value in values for axis in value.type.tensor_type.shape.dim if axis.dim_param):
        axis.dim_param = text(axis.dim_param)
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [text(name) for name in names]
        for inner in subgraphs(node):
            _escape_value_names(inner)


def _locations(model: onnx.ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    entries = (entry for tensor in _external_tensors(model.graph) for entry in tensor.external_data)
    return (entry for entry in entries if entry.key == "location")


def _external_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    attributes = [attribute for node in graph.node for attribute in node.attribute]
    tensors = [*graph.initializer, *(tensor for each in attributes for tensor in (each.t, *each.tensors))]
    yield from (tensor for tensor in tensors if tensor.data_location == onnx.TensorProto.EXTERNAL)
    for node in graph.node:
        for inner in subgraphs(node):
            yield from _external_tensors(inner)


def _bytes(tensor: onnx.TensorProto) -> int:
    stated = [int(entry.value) for entry in tensor.external_data if entry.key == "length" and entry.value.isdigit()]
    return (
        stated[0]
        if stated
        else math.prod(tensor.dims) * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    )
