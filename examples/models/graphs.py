"""Both models as ONNX graphs on the engine's own tensors, in the operators that ONNX Runtime runs fastest."""

from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

Array = NDArray[Any]
Tensors = dict[str, Array]


class Graph:
    """A graph from "input" to `output`. It is in int8 if the tensors are."""

    output: str
    input_type: int
    input_shape: tuple[int | str, ...]

    def __init__(self, tensors: Tensors, unsigned_weights: bool = False) -> None:
        self.tensors = tensors
        self.unsigned_weights = unsigned_weights
        self.is_int8 = any(name.endswith(".weight_scale") for name in tensors)
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        # In an f32 graph: the values whose ranges quantization needs, by the name of their scale and zero point.
        self.calibrated: dict[str, str] = {}
        self.output = self.build()

    def build(self) -> str:
        raise NotImplementedError

    def node(self, operator: str, *inputs: str | Array, **attributes: Any) -> str:
        """Adds a node, and returns its output's name. The prefix "ms." marks one of ONNX Runtime's own operators."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(value, f"constant{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        output = f"value{len(self.nodes)}"
        domain = "com.microsoft" if operator.startswith("ms.") else ""
        self.nodes.append(helper.make_node(operator.removeprefix("ms."), names, [output], domain=domain, **attributes))
        return output

    def quantization(self, name: str) -> tuple[Array, Array]:
        scale, zero_point = self.tensors[name]
        return np.array(scale), np.array(zero_point, np.uint8)

    def weights(self, layer: str) -> Array:
        """In ONNX's order: [input][output] for a matrix, and [output][input][height][width] for a kernel."""
        weights = self.tensors[f"{layer}.weight"]
        return weights.T if weights.ndim == 2 else weights.transpose(0, 3, 1, 2)

    def int8_weights(self, layer: str) -> tuple[Array, Array, Array]:
        """The weights, their scales and their zero point."""
        weights, scales = self.weights(layer), self.tensors[f"{layer}.weight_scale"]
        if self.unsigned_weights:
            return weights.view(np.uint8) ^ np.uint8(128), scales, np.array(128, np.uint8)
        return weights, scales, np.array(0, np.int8)

    def int8_linear(self, layer: str) -> tuple[Array, list[Array], list[Array], Array]:
        """The weights, the scales and zero points of the input and the weights, and the bias as f32."""
        scale, zero_point = self.quantization(f"{layer}.input")
        weights, scales, weight_zero_point = self.int8_weights(layer)
        bias = self.tensors[f"{layer}.bias"].astype(np.float32) * (scale * scales)
        return weights, [scale, scales], [zero_point, weight_zero_point], bias

    def linear(self, layer: str, x: str) -> str:
        """Takes bytes in an int8 graph, and always gives f32."""
        if self.is_int8:
            weights, scales, zero_points, bias = self.int8_linear(layer)
            return self.node("ms.MatMulIntegerToFloat", x, weights, *scales, *zero_points, bias)
        self.calibrated[f"{layer}.input"] = x
        return self.node("Gemm", x, self.weights(layer), self.tensors[f"{layer}.bias"])

    def quantize(self, layer: str, x: str) -> str:
        return self.node("QuantizeLinear", x, *self.quantization(f"{layer}.input")) if self.is_int8 else x

    def session(self, outputs: list[str] | None = None) -> Any:
        """A session on one thread, with all of ONNX Runtime's optimisations."""
        graph = helper.make_graph(
            self.nodes,
            type(self).__name__,
            [helper.make_tensor_value_info("input", self.input_type, self.input_shape)],
            [helper.make_empty_tensor_value_info(name) for name in outputs or [self.output]],
            self.constants,
        )
        versions = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        model = helper.make_model(graph, opset_imports=versions, ir_version=8)
        return onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


class ResNet(Graph):
    input_type = TensorProto.FLOAT
    input_shape = (1, 224, 224, 3)

    def conv(self, layer: str, x: str, stride: int = 1, relu: bool = False) -> str:
        weights, bias = self.weights(layer), self.tensors[f"{layer}.bias"]
        geometry = {"strides": [stride] * 2, "pads": [weights.shape[3] // 2] * 4}
        if self.is_int8:
            before, after = self.quantization(f"{layer}.input"), self.quantization(f"{layer}.output")
            return self.node("QLinearConv", x, *before, *self.int8_weights(layer), *after, bias, **geometry)
        y = self.node("Conv", x, weights, bias, **geometry)
        y = self.node("Relu", y) if relu else y
        self.calibrated |= {f"{layer}.input": x, f"{layer}.output": y}
        return y

    def block(self, name: str, x: str) -> str:
        halves = f"{name}.downsample.0.weight" in self.tensors
        branch = self.conv(f"{name}.conv2", self.conv(f"{name}.conv1", x, 2 if halves else 1, relu=True))
        shortcut = self.conv(f"{name}.downsample.0", x, 2) if halves else x
        if self.is_int8:
            parts = ("downsample.0.output" if halves else "conv1.input", "conv2.output", "output")
            of_shortcut, of_branch, of_sum = (self.quantization(f"{name}.{part}") for part in parts)
            return self.node("ms.QLinearAdd", shortcut, *of_shortcut, branch, *of_branch, *of_sum)
        y = self.calibrated[f"{name}.output"] = self.node("Relu", self.node("Add", shortcut, branch))
        return y

    def build(self) -> str:
        # In int8, the optimiser moves the graph to NHWC too, and drops this transpose.
        x = self.node("Transpose", self.quantize("conv1", "input"), perm=[0, 3, 1, 2])
        x = self.conv("conv1", x, 2, relu=True)
        x = self.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
        for index in range(8):
            x = self.block(f"layer{index // 2 + 1}.{index % 2}", x)
        if self.is_int8:
            before, after = self.quantization("layer4.1.output"), self.quantization("fc.input")
            x = self.node("ms.QLinearGlobalAveragePool", x, *before, *after, channels_last=0)
        else:
            x = self.node("GlobalAveragePool", x)
        return self.linear("fc", self.node("Flatten", x))


class MiniLM(Graph):
    """Activations are [token][feature]."""

    input_type = TensorProto.INT32
    input_shape = (1, "tokens")

    def project(self, layer: str, x: str) -> str:
        return self.linear(layer, self.quantize(layer, x))

    def add_and_normalise(self, norm: str, x: str, branch: str) -> str:
        gain, shift = self.tensors[f"{norm}.gain"], self.tensors[f"{norm}.shift"]
        # With Add, the optimiser would fuse the pair into SkipLayerNormalization, which is slower.
        return self.node("LayerNormalization", self.node("Sum", x, branch), gain, shift, epsilon=1e-12)

    def attend(self, layer: str, x: str) -> str:
        batch = self.node("Unsqueeze", self.quantize(layer, x), np.array([0]))
        if self.is_int8:
            weights, scales, zero_points, bias = self.int8_linear(layer)
            y = self.node("ms.QAttention", batch, weights, bias, *scales, "", *zero_points, num_heads=12)
        else:
            self.calibrated[f"{layer}.input"] = x
            weights, bias = self.weights(layer), self.tensors[f"{layer}.bias"]
            y = self.node("ms.Attention", batch, weights, bias, num_heads=12)
        return self.node("Squeeze", y, np.array([0]))

    def build(self) -> str:
        words = self.node("Gather", self.tensors["words"], self.node("Squeeze", "input", np.array([0])))
        positions = self.node("Slice", self.tensors["positions"], np.array([0]), self.node("Shape", "input", start=1))
        x = self.add_and_normalise("norm", words, positions)
        for block in range(6):
            branch = self.project(f"{block}.mix", self.attend(f"{block}.qkv", x))
            x = self.add_and_normalise(f"{block}.mix_norm", x, branch)
            branch = self.project(f"{block}.down", self.node("ms.Gelu", self.project(f"{block}.up", x)))
            x = self.add_and_normalise(f"{block}.down_norm", x, branch)
        return self.node("LpNormalization", self.node("ReduceMean", x, axes=[0]))


class Replay(MiniLM):
    """MiniLM in int8, where each linear layer reads the bytes that the engine's read, and not this graph's own.

    Left alone, two right engines drift apart by the whole error of quantization, which would hide a fault: a last-bit
    difference tips one rounding, and that tips more in every later layer.
    """

    def __init__(self, tensors: Tensors, log: Array, tokens: int) -> None:
        self.log = log.reshape(-1, tokens)
        # The engine's bytes, by the name of the value that should equal them.
        self.logged: Tensors = {}
        super().__init__(tensors, unsigned_weights=True)

    def quantize(self, layer: str, x: str) -> str:
        logged, self.log = np.split(self.log, [self.tensors[f"{layer}.weight"].shape[1]])
        self.logged[super().quantize(layer, x)] = logged.T
        return self.node("Identity", logged.T)
