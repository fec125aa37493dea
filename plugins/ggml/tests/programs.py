"""Finds and runs the test programs."""

import os
import subprocess
from pathlib import Path

BUILDS = Path(os.environ["SPARQ_GGML_BUILDS"])
# `llama` is ggml 1.0.0, shared and with OpenMP. `old` is 0.26.0, with GGML_BACKEND_DL and without OpenMP.
PLUGINS = {name: BUILDS / f"{name}-plugin" / "libggml-sparq.so" for name in ("llama", "old")}


def run(program, *arguments, build="llama", check=True, **variables):
    """The result's `log` is its stderr as text."""
    environment = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    command = [BUILDS / build / "bin" / program, *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, check=False)
    result.log = result.stderr.decode(errors="replace")
    assert result.returncode == 0 or not check, result.log[-2000:] + result.stdout[-2000:].decode(errors="replace")
    return result
