"""Small models for the tests of `sparq-onnx`, and a way to run it."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import pytest
from onnxruntime_ep_sparq.cli import main
from onnxruntime_ep_sparq.graph import Array

node = onnx.helper.make_node
FLOAT, INT64 = onnx.TensorProto.FLOAT, onnx.TensorProto.INT64
Capture: TypeAlias = pytest.CaptureFixture[str]

PRUNE = "prune model.onnx out.onnx --inputs samples.npz --threads 1"
COMPARE = "compare model.onnx --seconds 0 --threads 1"
both_commands = pytest.mark.parametrize("command", [PRUNE, f"{COMPARE} --inputs samples.npz"], ids=["prune", "compare"])


@pytest.fixture(autouse=True)
def workplace(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    """An empty current folder and short timings, for each test of a module that imports this."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxruntime_ep_sparq.timing.TURN_SECONDS", 1e-4)


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def correlated(rows: int, depth: int) -> Array:
    """Rows near a space of few dimensions, and off the origin: some inputs can stand in for others."""
    return np.asarray(normal(rows, 8) @ normal(8, depth) + 0.05 * normal(rows, depth) + 1)


def save_model(
    nodes: list[onnx.NodeProto], inputs: dict[str, tuple[int, list[Any]]], weights: dict[str, Array], **options: Any
) -> None:
    """Writes model.onnx, whose output is that of the last node."""
    graph = onnx.helper.make_graph(
        nodes,
        "test",
        [onnx.helper.make_tensor_value_info(name, *declared) for name, declared in inputs.items()],
        [onnx.helper.make_tensor_value_info(nodes[-1].output[0], FLOAT, None)],
        [onnx.numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=opsets)
    onnx.save(model, "model.onnx", **options)


def save_text_model(**options: Any) -> None:
    """Also writes samples.npz, in which token 0 is the padding."""
    nodes = [
        node("Gather", ["table", "input_ids"], ["x"]),
        node("MatMul", ["x", "w"], ["product"], "layer"),
        node("Add", ["product", "b"], ["y"]),
    ]
    inputs = {name: (INT64, ["batch", "tokens"]) for name in ("input_ids", "attention_mask")}
    save_model(nodes, inputs, {"table": correlated(50, 64), "w": normal(64, 32), "b": normal(32)}, **options)
    mask = np.arange(12) < np.random.default_rng(0).integers(4, 13, (32, 1))
    ids = np.random.default_rng(1).integers(1, 50, mask.shape) * mask
    np.savez("samples.npz", input_ids=ids, attention_mask=mask.astype(np.int64))


def change_samples(**changes: Any) -> None:
    """None removes an array."""
    with np.load("samples.npz") as file:
        arrays = dict(file) | changes
    np.savez_compressed("samples.npz", **{name: array for name, array in arrays.items() if array is not None})


def run(command: str) -> int:
    try:
        return main(command.split(" ") if command else [])
    except SystemExit as stop:
        return int(stop.code or 0)


def check_refused(capture: Capture, command: str, *causes: str) -> None:
    """The command fails with one line that has all of `causes`, and changes no file."""

    def contents() -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}

    before = contents()
    assert run(command) != 0
    output, error = capture.readouterr()
    assert output == "" and error.count("\n") == 1 and all(cause in error for cause in causes), error
    assert contents() == before
