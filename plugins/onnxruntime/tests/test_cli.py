"""`session`, `sparq-onnx compare`, and what both commands say about bad input."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import onnxruntime_ep_sparq
import pytest
from commands import (
    FLOAT,
    INT64,
    Capture,
    change_samples,
    check_refused,
    node,
    normal,
    run,
    save_model,
    save_text_model,
)
from onnxruntime_ep_sparq.agreement import Agreement
from onnxruntime_ep_sparq.made_up import make_up

PRUNE = "prune model.onnx out.onnx --inputs samples.npz --threads 1"
COMPARE = "compare model.onnx --seconds 0 --threads 1"
both_commands = pytest.mark.parametrize("command", [PRUNE, f"{COMPARE} --inputs samples.npz"], ids=["prune", "compare"])


@pytest.fixture(autouse=True)
def text_model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("onnxruntime_ep_sparq.timing.TURN_SECONDS", 1e-4)
    save_text_model()


@pytest.mark.parametrize("model", ["model.onnx", Path("model.onnx"), None])
def test_session_takes_paths_and_bytes(model: str | Path | None) -> None:
    session = onnxruntime_ep_sparq.session(model or Path("model.onnx").read_bytes(), claim="all")
    assert session.get_providers()[:1] == onnxruntime_ep_sparq.get_ep_names()


def test_session_options_can_be_used_again_and_keep_no_provider_option() -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    weights = []
    for quantize in ("int8", None, "int8"):
        session = onnxruntime_ep_sparq.session("model.onnx", options, quantize=quantize, claim="all", report="report")
        del session
        weights.append(json.loads(Path("report").read_text())["weights"])
        os.remove("report")
    assert weights == ["int8", "f32", "int8"]
    onnxruntime_ep_sparq.session("model.onnx", options)
    assert not Path("report").exists()


@pytest.mark.parametrize(("option", "value", "cause"), [("quantise", "int8", "quantise"), ("quantize", "int3", "int3")])
def test_session_refuses_a_mistyped_option(option: str, value: Any, cause: str) -> None:
    with pytest.raises(Exception, match=cause):
        onnxruntime_ep_sparq.session("model.onnx", **{option: value})


@both_commands
def test_missing_or_old_runtime(command: str, capfd: Capture, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(onnxruntime, "__version__", "1.23.2")
    check_refused(capfd, command, "1.24 or later", "1.23.2")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    check_refused(capfd, command, "none is installed", "pip install")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", ["int64[1, 64]", "64 x 64 x 32", "f32", "1.000000"]),
        ("--batch 2 --length 5 --quantize int8", ["10 x 64 x 32", "int8", "0.999"]),
        ("--dim tokens=7 --dim batch=3", ["21 x 64 x 32"]),
        ("--inputs samples.npz", ["384 x 64 x 32"]),
        ("--inputs samples.npz --batch 1", ["12 x 64 x 32"]),
    ],
)
def test_compare(arguments: str, expected: list[str], capfd: Capture) -> None:
    assert run(f"{COMPARE} --claim all {arguments}") == 0
    output = capfd.readouterr().out
    assert all(text in output for text in [*expected, "took 1 of 1", "speed-up"]), output


def test_compare_says_why_a_layer_is_left(capfd: Capture) -> None:
    save_model([node("MatMul", ["x", "x"], ["y"])], {"x": (FLOAT, [4, 4])}, {})
    assert run(COMPARE) == 0
    assert "left: " in capfd.readouterr().out


def test_made_up_inputs_suit_a_decoder() -> None:
    inputs: dict[str, tuple[int, list[Any]]] = {
        "attention_mask": (INT64, ["batch", "past + tokens"]),
        "input_ids": (INT64, ["batch", "tokens"]),
        "position_ids": (INT64, ["batch", "tokens"]),
        "past_key_values.0.key": (FLOAT, ["batch", 3, "past", 8]),
        "pixels": (FLOAT, [None, None, None, None]),
    }
    save_model([node("Gather", ["table", "input_ids"], ["y"])], inputs, {"table": normal(5, 4)})
    feed = make_up(onnx.load("model.onnx"), 2, 30, {})
    assert [array.shape for array in feed.values()] == [(2, 30), (2, 30), (2, 30), (2, 3, 0, 8), (2, 3, 224, 224)]
    assert feed["attention_mask"].all() and set(feed["input_ids"].flat) == set(range(5))
    assert feed["position_ids"][1].tolist() == list(range(30))
    assert make_up(onnx.load("model.onnx"), 1, 1, {"past": 9})["attention_mask"].shape == (1, 10)


def test_agreement_ignores_padding_but_not_nan() -> None:
    expected, agreement = normal(1, 2, 4), Agreement()
    found = expected.copy()
    found[0, 1] = np.nan
    agreement.add(expected, found, np.array([[True, False]]))
    assert agreement.cells() == ["1.000000", "1.000000", "0", "100.0%", ""]
    agreement.add(expected, found)
    assert "NaN" in agreement.remark


@both_commands
@pytest.mark.parametrize("name", ["model.onnx", "samples.npz"])
def test_missing_and_damaged_files(command: str, name: str, capfd: Capture) -> None:
    whole = Path(name).read_bytes()
    for content in (b"", b"not what it should be", whole[: len(whole) // 2]):
        Path(name).write_bytes(content)
        check_refused(capfd, command, name, "damaged")
    os.remove(name)
    check_refused(capfd, command, name, "No such file")


@both_commands
def test_missing_external_data(command: str, capfd: Capture) -> None:
    save_text_model(save_as_external_data=True, location="weights.bin")
    os.remove("weights.bin")
    check_refused(capfd, command, "weights.bin")


@both_commands
def test_ort_format_is_not_called_damaged(command: str, capfd: Capture) -> None:
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath, options.log_severity_level = "model.ort", 3
    onnxruntime.InferenceSession("model.onnx", options)
    check_refused(capfd, command.replace("model.onnx", "model.ort"), "ORT format")


@both_commands
@pytest.mark.parametrize(
    ("ids", "causes"),
    [
        (None, ["lacks", "'input_ids'", "has 'attention_mask'"]),
        (np.ones(32, int), ["'input_ids'", "shape [32]", "[batch, tokens]"]),
        (np.ones((32, 12)), ["'input_ids'", "float64", "int64"]),
        (np.full((32, 12), "word"), ["'input_ids'", "type"]),
        (np.full((32, 12), 2**63, np.uint64), ["'input_ids'", "do not fit"]),
        (np.ones((31, 12), int), ["31", "32"]),
        (np.array([[1], [1, 2]], object), ["pickled"]),
        (np.full((32, 12), 50), ["cannot run", "out of"]),
    ],
)
def test_wrong_samples(command: str, ids: Any, causes: list[str], capfd: Capture) -> None:
    change_samples(input_ids=ids)
    check_refused(capfd, command, *causes)


@pytest.mark.parametrize("count", [0, 1, 7])
def test_too_few_samples(count: int, capfd: Capture) -> None:
    change_samples(input_ids=np.ones((count, 4), int), attention_mask=np.ones((count, 4), int))
    check_refused(capfd, PRUNE, "too few samples", f"has {count}")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{PRUNE} --zeros 50", "pass 0.5"),
        (f"{PRUNE} --zeros 50%", "pass 0.5"),
        *((f"{PRUNE} --zeros {share}", "between 0 and 1") for share in ("0", "1", "-0.5", "nan", "half")),
        ("prune model.onnx out.onnx", "--inputs"),
        (f"{COMPARE} --threads 0", "positive"),
        (f"{COMPARE} --dim width=3", "batch, tokens"),
        (f"{COMPARE} --dim tokens", "a name and a size"),
        (f"{COMPARE} --inputs samples.npz --length 3", "--inputs"),
        (f"{COMPARE} --inputs samples.npz --batch 33", "too few"),
        ("", "compare,prune"),
    ],
)
def test_wrong_arguments(command: str, cause: str, capfd: Capture) -> None:
    check_refused(capfd, command, cause)
