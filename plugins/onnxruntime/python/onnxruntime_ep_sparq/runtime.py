"""Sessions of the stock CPU provider, as the commands set them up."""

import os
from typing import Any

from . import _import_runtime

FATAL = 4


def session_options(threads: int = 0) -> Any:
    options = _import_runtime().SessionOptions()
    options.intra_op_num_threads = threads
    # Every failure is raised as well, and should be told once.
    options.log_severity_level = FATAL
    # An idle pool that spins takes cores from whatever runs next: another session, or NumPy.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def stock_session(model: str | bytes | os.PathLike[str], threads: int = 0) -> Any:
    return _import_runtime().InferenceSession(
        model, session_options(threads), providers=["CPUExecutionProvider"], enable_fallback=False
    )
