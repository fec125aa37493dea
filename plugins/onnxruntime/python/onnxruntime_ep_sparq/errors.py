"""Failures that a user can put right, which the commands print as one line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class CommandError(Exception):
    """A failure whose message names its cause."""


@contextmanager
def explained(context: str) -> Iterator[None]:
    """Turns any failure into a `CommandError`. ONNX Runtime, protobuf and zipfile share no narrower exception."""
    try:
        yield
    except (CommandError, ImportError, BrokenPipeError):
        raise
    except Exception as error:
        raise CommandError(f"{context}: {_cause(error)}") from error


def _cause(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    text = str(error)
    if isinstance(error, UnicodeDecodeError):  # The runtime's message quotes a name that is not UTF-8.
        text = error.object.decode("utf-8", "surrogateescape")
    text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", text)
    return re.sub(r" *\n\s*", " ", text.strip()) or type(error).__name__
