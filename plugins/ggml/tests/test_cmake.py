"""What cmake/sparqGgml.cmake does with a ggml that the engine does not build itself."""

import re
import subprocess
from pathlib import Path

from programs import BUILDS, run

TESTS = Path(__file__).parent


def call(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout.strip()


def setting_of_old_build(name):
    return re.search(f"^{name}:.*?=(.*)", (BUILDS / "old" / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


def test_an_installed_ggml_that_loads_its_backends(tmp_path):
    """This is how distributions package ggml."""
    call("cmake", "--install", BUILDS / "old", "--prefix", tmp_path)
    call(
        *("cmake", "-S", TESTS, "-B", tmp_path / "build", "-G", "Ninja"),
        f"-DCMAKE_PREFIX_PATH={tmp_path}",
        f"-Dsparq_DIR={setting_of_old_build('sparq_DIR')}",
        f"-DSPARQ_GGML_SOURCE={setting_of_old_build('GGML_SOURCE')}",
    )
    call("cmake", "--build", tmp_path / "build")
    backend = tmp_path / "bin" / "libggml-cpu.so"
    assert run("linked_engine", build=tmp_path / "build", GGML_BACKEND_PATH=backend).stdout == b"sparq\n"


def test_a_build_follows_the_checkout_to_its_next_commit(tmp_path):
    source, build = tmp_path / "llama.cpp", tmp_path / "build"
    header = source / "ggml" / "src" / "ggml-cpu" / "traits.h"
    header.parent.mkdir(parents=True)
    (source / "ggml" / "CMakeLists.txt").write_text("set(GGML_VERSION_MAJOR 1)\n")
    (tmp_path / "CMakeLists.txt").write_text(
        f"""cmake_minimum_required(VERSION 3.23)
        project(engine NONE)
        include("{TESTS.parents[2]}/cmake/sparqGgml.cmake")
        get_target_property(definitions sparq::ggml_core INTERFACE_COMPILE_DEFINITIONS)
        message(STATUS "${{definitions}}")
        """
    )
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]

    def commit(text):
        header.write_text(text)
        call(*git, "add", ".")
        call(*git, "commit", "--no-gpg-sign", "-m", text)
        return call(*git, "rev-parse", "--short", "HEAD")

    call(*git, "init")
    assert commit("first") in call("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DSPARQ_GGML_SOURCE={source}")
    assert commit("second") in call("cmake", "--build", build)
