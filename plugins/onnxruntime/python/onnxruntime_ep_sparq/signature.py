"""The inputs that a model declares."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from .errors import CommandError


@dataclass(frozen=True)
class Input:
    name: str
    dtype: np.dtype[Any]
    # A size for each fixed axis and a name, possibly empty, for each dynamic one. None if even the rank is unknown.
    shape: tuple[int | str, ...] | None

    @property
    def fixed_batch(self) -> int | None:
        return self.shape[0] if self.shape and isinstance(self.shape[0], int) else None


def required_inputs(model: onnx.ModelProto) -> list[Input]:
    defaults = {tensor.name for tensor in model.graph.initializer}
    return [_describe(value) for value in model.graph.input if value.name not in defaults]


def format_shape(shape: tuple[int | str, ...]) -> str:
    return "[" + ", ".join(str(size) or "?" for size in shape) + "]"


def _describe(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    if tensor.elem_type not in onnx.helper.get_all_tensor_dtypes():
        raise CommandError(f"the model's input '{value.name}' is not a tensor, which is not supported")
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else axis.dim_param
        for axis in tensor.shape.dim
    )
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Input(value.name, dtype, shape if tensor.HasField("shape") else None)
