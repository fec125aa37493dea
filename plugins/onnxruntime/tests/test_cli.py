"""`session`, and what both commands say about bad input."""

import json
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import onnxruntime_ep_sparq
import pytest
from commands import COMPARE, PRUNE, Capture, both_commands, change_samples, check_refused, save_text_model, workplace

__all__ = ["workplace"]


@pytest.fixture(autouse=True)
def text_model(workplace: None) -> None:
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
def test_git_lfs_pointer_is_not_called_damaged(command: str, capfd: Capture) -> None:
    Path("model.onnx").write_text(f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90405214\n")
    check_refused(capfd, command, "git lfs pull")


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
        (f"{COMPARE} --threads 2147483647", "at most 1024"),
        (f"{COMPARE} --batch 2147483648", "at most"),
        (f"{COMPARE} --batch 2147483647 --length 2147483647", "lower --batch"),
        (f"{COMPARE} --batch 1000 --length 1000", "131,072 tokens"),
        (f"{COMPARE} --dim batch=0 --dim tokens=2147483647", "lower --batch"),
        (f"{COMPARE} --dim width=3", "batch, tokens"),
        (f"{COMPARE} --dim tokens", "a name and a size"),
        (f"{COMPARE} --inputs samples.npz --length 3", "--inputs"),
        (f"{COMPARE} --inputs samples.npz --batch 33", "too few"),
        ("", "compare,prune"),
    ],
)
def test_wrong_arguments(command: str, cause: str, capfd: Capture) -> None:
    check_refused(capfd, command, cause)
