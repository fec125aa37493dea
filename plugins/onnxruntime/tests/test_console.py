"""Odd names, narrow or broken terminals, and Ctrl-C."""

import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from commands import COMPARE, PRUNE, both_commands, check_refused, run, save_text_model, workplace
from onnxruntime_ep_sparq.console import table

__all__ = ["workplace"]
COMMANDS = [PRUNE, f"{COMPARE} --claim all"]
# Each takes the place of five bytes, so that a serialized model stays whole.
NAMES = {
    "a\u2028b".encode(): r"a\u2028b",
    "ab\x85c".encode(): r"ab\x85c",
    b'a\n"\rb': r'a\n"\rb',
    b"\x1b[2Jb": r"\x1b[2Jb",
    "a\u202eb".encode(): r"a\u202eb",
    "a层b".encode(): "a层b",
    b"caf\xe9s": "caf",
}


@pytest.fixture(autouse=True)
def text_model(workplace):
    save_text_model()


def rename(**names):
    content = Path("model.onnx").read_bytes()
    for old, new in names.items():
        content = content.replace(old.encode(), new)
    Path("model.onnx").write_bytes(content)


def start(command, prelude="", **options):
    script = f"{prelude}\nimport sys\nfrom onnxruntime_ep_sparq.cli import main\nsys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", script, *command.split()], check=False, stderr=subprocess.PIPE, text=True, **options
    )


@pytest.mark.parametrize("command", COMMANDS, ids=["prune", "compare"])
@pytest.mark.parametrize("name", NAMES)
def test_a_name_stays_text_on_one_line(command, name, capfd):
    rename(layer=name, table=name, product=name + b"_2", tokens=name + b"s")
    assert run(command) == 0
    printed = "".join(capfd.readouterr())
    assert NAMES[name] in printed and printed.replace("\n", "").isprintable() and "b'" not in printed
    if command == PRUNE:
        assert onnx.load("out.onnx").graph.node[1].name == onnx.load("model.onnx").graph.node[1].name


@both_commands
def test_names_that_the_runtime_cannot_take(command, capfd):
    os.link("model.onnx", b"caf\xe9.onnx")
    check_refused(capfd, command.replace("model", "caf\udce9"), r"caf\xe9.onnx", "not UTF-8")
    rename(input_ids=b"input\xffids")
    check_refused(capfd, command, r"input\xffids", "not UTF-8")


def test_a_failure_quotes_a_name_that_is_not_utf8(capfd):
    rename(layer=b"caf\xe9s", MatMul=b"MatMuf")
    check_refused(capfd, COMPARE, "cannot load", r"caf\xe9s")


def test_a_path_in_a_message_is_not_changed(capfd):
    check_refused(capfd, COMPARE.replace("model", "a\u2028\tb"), r"a\u2028\tb.onnx")


@pytest.mark.parametrize("command", COMMANDS, ids=["prune", "compare"])
def test_a_console_without_chinese(command, monkeypatch):
    rename(layer="a层b".encode())
    os.rename("model.onnx", "模型.onnx")
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", console)
    assert run(command.replace("model", "模型").replace("out.", "é模.")) == 0
    assert (b"\xe9\\u6a21.onnx" if command == PRUNE else rb"a\u5c42b") in console.buffer.getvalue()


def test_columns_line_up_under_wide_and_combining_letters():
    lines = table(["name", "n"], [["模型", "1"], ["e\u0301", "2"], ["a\tb", "3"]], "<>")
    assert lines == ["name  n", "模型  1", "e\u0301     2", r"a\tb  3"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("command", [*COMMANDS, "--help"], ids=["prune", "compare", "help"])
def test_a_full_output(command):
    with open("/dev/full", "w") as full:
        result = start(command, stdout=full)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.endswith("cannot write to standard output: No space left on device\n")


def test_a_reader_that_has_gone():
    reader, writer = os.pipe()
    os.close(reader)
    result = start("--help", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (1, "")


@pytest.mark.parametrize("module", ["numpy", "onnxruntime", "onnx"])
def test_ctrl_c_while_a_library_loads(module):
    prelude = f"""import signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, values: event == "import" and values[0] == "{module}" and signal.raise_signal(signal.SIGINT))"""
    result = start(COMPARE, prelude)
    assert (result.returncode, result.stderr) == (-signal.SIGINT, "")
