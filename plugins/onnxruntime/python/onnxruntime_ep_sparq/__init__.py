"""sparq as an execution provider of ONNX Runtime: `onnxruntime_ep_sparq.session("model.onnx")`."""

from __future__ import annotations

import os
import re
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from onnxruntime import InferenceSession, SessionOptions

__all__ = ["get_ep_names", "get_library_path", "register", "session"]

_PROVIDER = "SparqExecutionProvider"
_OLDEST_RUNTIME = (1, 24)
_LOOP_LEVEL = "session.graph_optimizations_loop_level"
_DEFAULTS = {"quantize": "none", "threads": "0", "graph_optimization_level": "99", "claim": "faster", "report": ""}


@dataclass
class _Use:
    """What `session` last put into one SessionOptions."""

    options: dict[str, str] | None = None
    lock: threading.Lock = field(default_factory=threading.Lock)


_uses: WeakKeyDictionary[SessionOptions, _Use] = WeakKeyDictionary()
_lock = threading.Lock()


def get_library_path() -> str:
    """The file to pass to `onnxruntime.register_execution_provider_library`."""
    names = {"win32": "onnxruntime_ep_sparq.dll", "darwin": "libonnxruntime_ep_sparq.dylib"}
    return str(Path(__file__).resolve().with_name(names.get(sys.platform, "libonnxruntime_ep_sparq.so")))


def get_ep_names() -> list[str]:
    """The names of the providers in the library."""
    return [_PROVIDER]


def register() -> str:
    """Makes the provider known to ONNX Runtime in this process, and returns its name. It may be called again.

    The name can then stand wherever a provider is named: `providers=[register(), "CPUExecutionProvider"]`.
    """
    runtime = _import_runtime()
    with _lock:
        # The process may have loaded the library already, under any name.
        if not _devices(runtime, _PROVIDER):
            library = get_library_path()
            if not os.path.isfile(library):
                raise ImportError(f"{library} is missing: install the onnxruntime-ep-sparq wheel, which holds it")
            runtime.register_execution_provider_library(_PROVIDER, library)
    return _PROVIDER


def session(
    model: str | bytes | os.PathLike[str], session_options: SessionOptions | None = None, **provider_options: object
) -> InferenceSession:
    """An `onnxruntime.InferenceSession` in which sparq runs the layers that it speeds up.

    `model` is a path or a serialized model. The provider is added to `session_options`, which can be used again.
    The provider's options, of which those that are None are left out:

    - `quantize="int8"` rounds f32 weights to 8 bits at load, and their inputs in each run.
    - `threads=N` is the size of the session's pool. It defaults to `intra_op_num_threads`, if that is set.
    - `claim="all"` takes every supported layer, even where no gain is expected. The default is `"faster"`.
    - `report=PATH` writes a line of JSON for each layer when the session is destroyed.
    """
    runtime = _import_runtime()
    devices = _devices(runtime, register())
    source = model if isinstance(model, bytes) else os.fspath(model)
    if session_options is None:
        session_options = runtime.SessionOptions()
    _check_saved_format(session_options)
    if unknown := sorted(provider_options.keys() - _DEFAULTS.keys()):
        raise ValueError(f"sparq has no option {unknown[0]!r}, only {', '.join(_DEFAULTS)}")
    # A provider cannot read these two settings of its session.
    options = _DEFAULTS | {
        "threads": str(max(session_options.intra_op_num_threads, 0)),
        "graph_optimization_level": str(int(session_options.graph_optimization_level)),
    }
    options |= {name: str(value) for name, value in provider_options.items() if value is not None}

    with _lock:
        use = _uses.setdefault(session_options, _Use())
    with use.lock:
        if use.options is None:
            session_options.add_provider_for_devices(devices[:1], options)
            # Unless the stock provider is named too, the runtime warns of every node that is left to it.
            session_options.add_provider_for_devices(_devices(runtime, "CPUExecutionProvider")[:1], {})
            # Only a second round of optimizing moves an int8 MaxPool into the layout of sparq's convolutions.
            if _config_entry(session_options, _LOOP_LEVEL) is None:
                session_options.add_session_config_entry(_LOOP_LEVEL, "2")
        else:
            # A provider can be added only once and never removed, but it reads its options from these entries.
            for name, value in options.items() - use.options.items():
                session_options.add_session_config_entry(f"ep.{_PROVIDER.lower()}.{name}", value)
        use.options = options
        # The fallback would answer a mistyped value with a session that silently lacks sparq.
        return runtime.InferenceSession(source, session_options, enable_fallback=False)


def _config_entry(session_options: SessionOptions, name: str) -> str | None:
    try:
        return str(session_options.get_session_config_entry(name))
    except RuntimeError:
        return None


def _check_saved_format(session_options: SessionOptions) -> None:
    """The runtime would refuse only after the whole model has loaded, and without saying what to do."""
    path = session_options.optimized_model_filepath
    by_suffix = "ORT" if path.lower().endswith(".ort") else "ONNX"
    saved_format = _config_entry(session_options, "session.save_model_format") or by_suffix
    if path and saved_format != "ORT":
        raise ValueError(
            f"ONNX Runtime cannot save sparq's layers in {path}: give optimized_model_filepath the suffix .ort, "
            "or leave it unset and load the original model each time"
        )


def _import_runtime() -> ModuleType:
    """ONNX Runtime, which is no dependency of this package because several distributions provide it."""
    needed = ".".join(map(str, _OLDEST_RUNTIME))
    advice = f"pip install 'onnxruntime>={needed}'"
    try:
        import onnxruntime
    except ModuleNotFoundError as error:
        if error.name != "onnxruntime":
            raise
        raise ImportError(f"sparq needs ONNX Runtime {needed} or later, and none is installed: {advice}") from None
    found = onnxruntime.__version__
    if tuple(map(int, re.findall(r"\d+", found)[:2])) < _OLDEST_RUNTIME:
        raise ImportError(f"sparq needs ONNX Runtime {needed} or later, but {found} is installed: {advice}")
    runtime: ModuleType = onnxruntime
    return runtime


def _devices(runtime: ModuleType, provider: str) -> list[Any]:
    return [device for device in runtime.get_ep_devices() if device.ep_name == provider]
