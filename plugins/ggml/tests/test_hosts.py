"""The ways in, on several builds of ggml."""

import re
import subprocess

import pytest
from programs import BUILDS, PLUGINS, run


def assert_ran_on_sparq(result):
    assert result.stdout == b"sparq\n"
    assert "sparq_linear_run" in result.log
    assert "sparq_attention" in result.log
    assert "sparq leaves" not in result.log


@pytest.mark.parametrize("build", ["llama", "old"])
def test_loaded(build):
    assert_ran_on_sparq(run("engine", PLUGINS[build], build=build, SPARQ_VERBOSE=1))


@pytest.mark.parametrize("build", ["llama", "old", "static"])
def test_linked(build):
    assert_ran_on_sparq(run("linked_engine", build=build, SPARQ_VERBOSE=1))


@pytest.mark.parametrize(
    "build, plugin, versions", [("llama", "old", ("0.26.0", "1.0.0")), ("old", "llama", ("1.0.0", "0.26.0"))]
)
def test_another_version_is_told_and_stock_runs(build, plugin, versions):
    result = run("engine", PLUGINS[plugin], build=build)
    assert result.stdout == b"stock\n"
    [line] = re.findall("sparq is off.*", result.log)
    assert re.search("built for ggml {} .* has ggml {} .*-DSPARQ_GGML_SOURCE".format(*versions), line)


def test_another_version_is_told_once():
    """The program loads its backends twice, after the plug-in has been preloaded."""
    assert run("order", GGML_BACKEND_PATH=PLUGINS["old"], LD_PRELOAD=PLUGINS["old"]).log.count("sparq is off") == 1


def test_another_length_of_names_is_told():
    assert b"-DGGML_MAX_NAME=64" in run("short_names").stdout


def test_a_static_program_is_told_to_link():
    result = run("engine", PLUGINS["llama"], build="static")
    assert result.stdout == b"stock\n"
    assert "Link it to sparq::ggml" in result.log


def test_a_host_whose_symbols_are_local():
    """This is how Python loads llama.cpp."""
    script = "import ctypes, sys; assert ctypes.CDLL(sys.argv[1]).ggml_backend_load(sys.argv[2].encode())"
    subprocess.run(["python3", "-c", script, BUILDS / "llama" / "bin" / "libggml.so", PLUGINS["llama"]], check=True)


def test_preloading_leaves_other_programs_alone():
    result = subprocess.run(["/bin/true"], env={"LD_PRELOAD": PLUGINS["llama"]}, capture_output=True, check=True)
    assert result.stderr == b""


def test_amx_keeps_its_weights_from_a_lower_level():
    order = run("order", GGML_BACKEND_PATH=PLUGINS["llama"], SPARQ_ISA="portable").stdout.split()
    assert order[0] == b"AMX"
    assert order[-2:] == [b"CPU_SPARQ", b"CPU_REPACK"]
    assert order.count(b"CPU_SPARQ") == 1
