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
    except (CommandError, MemoryError, ImportError):
        raise
    except Exception as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
        cause = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", cause)
        raise CommandError(f"{context}: {cause or type(error).__name__}") from error
