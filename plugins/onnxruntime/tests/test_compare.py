"""`sparq-onnx compare`: its answer, its inputs and its tables."""

import os
from typing import Any

import numpy as np
import onnx
import pytest
from commands import COMPARE, FLOAT, INT64, Capture, node, normal, run, save_model, save_text_model, workplace
from onnxruntime_ep_sparq.errors import CommandError
from onnxruntime_ep_sparq.graph import Graph
from onnxruntime_ep_sparq.made_up import make_up
from onnxruntime_ep_sparq.rival import quantize_dynamic, saturates
from onnxruntime_ep_sparq.runtime import stock_session

__all__ = ["workplace"]


def compare(capture: Capture, arguments: str = "") -> str:
    assert run(f"{COMPARE} {arguments}".strip()) == 0
    output, error = capture.readouterr()
    assert not error
    return output


def save_stack(layers: int = 3, output: str = "y") -> None:
    """Equal dense layers, which the plug-in leaves by default. Also writes 48 samples."""
    names = ["x", *(f"hidden{index}" for index in range(layers - 1)), output]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]], f"layer{i}") for i in range(layers)]
    weights = {f"w{i}": normal(64, 64, seed=i) / 8 for i in range(layers)}
    save_model(nodes, {"x": (FLOAT, ["batch", 64])}, weights)
    np.savez("samples.npz", x=normal(48, 64))


def made_up(batch: int, length: int, **sizes: int) -> dict[str, Any]:
    return make_up(Graph(onnx.load("model.onnx")), batch, length, sizes, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--samples 3", ["int64[1, 64]", "64 x 64 x 32", "f32", "3 made-up samples"]),
        ("--batch 2 --length 5 --quantize int8", ["10 x 64 x 32", "int8"]),
        ("--dim tokens=7 --dim batch=3 --measure values", ["21 x 64 x 32", "1.000000"]),
        ("--inputs samples.npz", [" 12 x 64 x 32", "on 32 samples"]),
        ("--inputs samples.npz --batch 5", ["60 x 64 x 32", "on 30 samples"]),
    ],
)
def test_inputs(arguments: str, expected: list[str], capfd: Capture) -> None:
    save_text_model()
    output = compare(capfd, f"--claim all {arguments}")
    assert all(text in output for text in [*expected, "took 1 of 1", "speed-up"]), output


@pytest.mark.parametrize(
    ("arguments", "times", "answer"),
    [
        ("--claim all", [2, 1], "Yes: sparq is 2.00 times as fast as stock ONNX Runtime, with the same outputs"),
        ("--claim all", [1, 0.99], "No: sparq is 1.01 times"),
        ("--claim all", [(1.0, 1.4), 1], "Unsure: sparq is 1.20 times"),
        ("--quantize int8", [3, 2, 1], "Yes, for speed: sparq is 3.00 times"),
        ("--quantize int8 --inputs samples.npz", [3, 2, 1], "Yes: sparq is 3.00 times"),
    ],
)
def test_the_answer_comes_first(arguments, times, answer, capfd, monkeypatch) -> None:
    save_stack(output="embedding")
    monkeypatch.setattr(
        "onnxruntime_ep_sparq.compare.call_seconds", lambda *_: [np.resize(each, 6).tolist() for each in times]
    )
    lines = compare(capfd, arguments).splitlines()
    assert lines[0].startswith(answer), lines
    top = "\n".join(lines[:10])
    assert "top 10 neighbours kept" in top and "took 3 of 3 layers" in top
    assert ("2.00 times as fast as the runtime's own int8" in top) == ("--quantize" in arguments)
    # The three equal layers share the last row.
    assert lines[-2].startswith("layers") and lines[-1].split()[:2] == ["3", "MatMul"]


def test_says_what_to_try_when_nothing_is_taken(capfd: Capture) -> None:
    save_stack()
    output = compare(capfd)
    assert output.startswith("No: sparq takes nothing") and "Try --quantize int8: sparq then takes 3" in output
    assert "speed-up" not in output and "times as fast" not in output

    save_model([node("MatMul", ["x", "x"], ["y"])], {"x": (FLOAT, [4, 4])}, {})
    output = compare(capfd)
    assert "left: " in output and "Try" not in output

    save_model([node("Relu", ["x"], ["y"])], {"x": (FLOAT, [4, 4])}, {})
    assert "no matrix product" in compare(capfd)


def test_the_rival_is_accurate_and_leaves_no_file(tmp_path) -> None:
    """Large weights of one sign saturate the runtime's 8-bit kernel on some CPUs."""
    weights, x = 1 + normal(64, 64) / 50, np.abs(normal(4, 64)) + 4
    save_model([node("MatMul", ["x", "w"], ["y"])], {"x": (FLOAT, ["batch", 64])}, {"w": weights})
    quantize_dynamic(tmp_path / "model.onnx", tmp_path / "int8.onnx")
    assert "MatMulInteger" in {each.op_type for each in onnx.load("int8.onnx").graph.node}
    np.testing.assert_allclose(stock_session("int8.onnx", 1).run(None, {"x": x})[0], x @ weights, rtol=0.01)
    assert sorted(os.listdir()) == ["int8.onnx", "model.onnx"]


def test_a_rival_that_fails_is_left_out(capfd: Capture, monkeypatch: pytest.MonkeyPatch) -> None:
    save_stack()
    monkeypatch.setattr("onnxruntime_ep_sparq.files.LARGEST_FILE", 100)
    output = compare(capfd, "--quantize int8")
    assert "own int8 was not timed" in output and "took 3 of 3" in output


def test_a_random_output_is_not_blamed_on_the_plug_in(capfd: Capture, monkeypatch: pytest.MonkeyPatch) -> None:
    nodes = [node("RandomNormalLike", ["x"], ["noise"]), node("MatMul", ["noise", "w"], ["y"])]
    save_model(nodes, {"x": (FLOAT, [4, 64])}, {"w": normal(64, 64)})
    monkeypatch.setattr("onnxruntime_ep_sparq.compare.call_seconds", lambda *_: [[2, 2], [1, 1]])
    assert "two stock runs differ too" in compare(capfd, "--claim all").splitlines()[0]


def test_made_up_inputs_suit_a_decoder() -> None:
    inputs: dict[str, tuple[int, list[Any]]] = {
        "attention_mask": (INT64, ["batch", "past + tokens"]),
        "input_ids": (INT64, ["batch", "tokens"]),
        "position_ids": (INT64, ["batch", "tokens"]),
        "past_key_values.0.key": (FLOAT, ["batch", 3, "past", 8]),
        "pixels": (FLOAT, [None, None, None, None]),
    }
    save_model([node("Gather", ["table", "input_ids"], ["y"])], inputs, {"table": normal(5, 4)})
    feed = made_up(2, 30)
    assert [array.shape for array in feed.values()] == [(2, 30), (2, 30), (2, 30), (2, 3, 0, 8), (2, 3, 224, 224)]
    assert feed["attention_mask"].all() and set(feed["input_ids"].flat) == set(range(5))
    assert feed["position_ids"][1].tolist() == list(range(30))
    assert made_up(1, 1, past=9)["attention_mask"].shape == (1, 10)
    with pytest.raises(CommandError, match="'pixels'.*268,435,456 values"):
        made_up(10000, 1)


def test_a_cache_gets_the_head_size_of_its_attention() -> None:
    """onnxruntime-genai's builder leaves that axis dynamic."""
    cache = FLOAT, ["batch_size", 2, "past_sequence_length", "kv_cache_dim"]
    operands = ["qkv", "", "", "past.0.key", "past.0.value"]
    attention = node("GroupQueryAttention", operands, ["y"], domain="com.microsoft", num_heads=6, kv_num_heads=2)
    save_model([attention], {"qkv": (FLOAT, [1, 5, 160]), "past.0.key": cache, "past.0.value": cache}, {})
    with pytest.raises(CommandError, match="--dim kv_cache_dim=N"):
        made_up(1, 5)
    assert made_up(1, 5, kv_cache_dim=16)["past.0.value"].shape == (1, 2, 0, 16)

    model = onnx.load("model.onnx")
    model.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", FLOAT, [1, 5, 96]))
    onnx.save(model, "model.onnx")
    assert made_up(1, 5)["past.0.value"].shape == (1, 2, 0, 16)


@pytest.mark.parametrize("weight", [63, 127])
def test_saturation_is_told(weight: int, capfd: Capture) -> None:
    weights = np.random.default_rng(0).integers(-weight, weight, (64, 64), np.int8)
    nodes = [node("MatMulInteger", ["x", "w"], ["sums"]), node("Cast", ["sums"], ["y"], to=FLOAT)]
    save_model(nodes, {"x": (onnx.TensorProto.UINT8, ["batch", 64])}, {"w": weights})
    np.savez("samples.npz", x=np.full((2, 64), 255, np.uint8))
    output = compare(capfd, "--claim all --inputs samples.npz --measure values")
    assert ("sums can saturate" in output) == (weight > 64 and saturates())
