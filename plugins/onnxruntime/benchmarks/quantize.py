"""The quantized forms of a model, made by ONNX Runtime's own tools."""

from pathlib import Path
from types import SimpleNamespace

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import optimizer
from onnxruntime_ep_sparq.samples import read_samples
from onnxruntime_ep_sparq.signature import required_inputs

CALIBRATION_SAMPLES = 32


def dynamic(source: Path, path: Path) -> None:
    quantization.quantize_dynamic(source, path, per_channel=True, weight_type=quantization.QuantType.QInt8)


def fuse(source: Path, path: Path) -> None:
    """A BERT model with the runtime's fused nodes, such as `Attention`."""
    optimizer.optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def _calibration(source: Path, inputs: Path) -> SimpleNamespace:
    samples = read_samples(inputs, required_inputs(onnx.load(source)))
    feeds = (samples.feed([index]) for index in range(min(samples.count, CALIBRATION_SAMPLES)))
    return SimpleNamespace(get_next=lambda: next(feeds, None))


def static(source: Path, inputs: Path, path: Path) -> None:
    """The QDQ form, with u8 activations and i8 weights."""
    quantization.quantize_static(
        source,
        path,
        _calibration(source, inputs),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
        weight_type=quantization.QuantType.QInt8,
    )


def static_by_default(source: Path, inputs: Path, path: Path) -> None:
    """The quantizer's defaults: the QDQ form, with i8 activations and one scale for each layer's weights."""
    quantization.quantize_static(source, path, _calibration(source, inputs))


def four_bits(source: Path, path: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=True, accuracy_level=4)
    quantizer.process()
    onnx.save(quantizer.model.model, path)
