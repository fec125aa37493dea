"""Writes to the terminal. A name from a model or a path may hold anything, so each passes through `printable`."""

import os
import sys
import unicodedata
from typing import TextIO

from .errors import explained


def printable(text: str | bytes) -> str:
    """One line that the terminal can show. Controls, line breaks and what its encoding lacks become escapes."""
    if isinstance(text, bytes):
        text = text.decode("utf-8", "surrogateescape")
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "".join(map(_escaped, text)).encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def say(*lines: str) -> None:
    """Prints results."""
    with explained("cannot write to standard output"):
        _write(sys.stdout, lines)


def note(line: str) -> None:
    """Prints progress or a failure. The work goes on if nobody can read it."""
    try:
        _write(sys.stderr, (line,))
    except OSError:
        pass


def table(header: list[str], rows: list[list[str]], alignment: str) -> list[str]:
    """A table's lines. `alignment` has a "<" or a ">" for each column. Columns without content are left out."""
    lines: list[list[str]] = [[] for _ in range(1 + len(rows))]
    for side, column in zip(alignment, zip(header, *rows), strict=True):
        if not any(column[1:]):
            continue
        cells = [printable(cell) for cell in column]
        width = max(map(_width, cells))
        for line, cell in zip(lines, cells):
            padding = " " * (width - _width(cell))
            line.append(cell + padding if side == "<" else padding + cell)
    return ["  ".join(line).rstrip() for line in lines]


def _escaped(letter: str) -> str:
    if letter.isprintable() or unicodedata.category(letter) == "Zs":
        return letter
    if "\udc80" <= letter <= "\udcff":  # Python's stand-in for a byte that is not UTF-8.
        return f"\\x{ord(letter) - 0xDC00:02x}"
    return letter.encode("unicode_escape").decode()


def _width(text: str) -> int:
    """The columns that a terminal gives to `text`."""
    spacing = [letter for letter in text if unicodedata.category(letter) not in ("Mn", "Me")]
    return len(spacing) + sum(unicodedata.east_asian_width(letter) in "WF" for letter in spacing)


def _write(stream: TextIO | None, lines: tuple[str, ...]) -> None:
    if stream is None:
        raise OSError("it is closed")
    try:
        stream.write("".join(f"{printable(line)}\n" for line in lines))
        stream.flush()
    except OSError:
        # Python would flush the rest at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
