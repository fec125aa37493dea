"""The `sparq-onnx` command."""

import argparse
import math
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from .compare import DEFAULT_LENGTH, choose_feed, compare
from .errors import CommandError
from .prune import prune

NAME = "sparq-onnx"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, without the usage."""
        self.exit(2, f"{self.prog}: {message}\n")


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # Unwinding removes a half-written file.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        options.run(options)
        sys.stdout.flush()
    except (CommandError, ImportError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory: use fewer or smaller samples")
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        # The reader has gone, as `head` does, and Python would flush to it once more at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _fail(message: str, status: int = 1) -> int:
    print(f"{NAME}: {' '.join(message.split())}", file=sys.stderr)
    return status


def _compare(options: argparse.Namespace) -> None:
    feed = choose_feed(options.model, options.inputs, options.batch, options.length, dict(options.dim))
    provider = {"quantize": options.quantize, "claim": options.claim}
    compare(options.model, feed, options.inputs is None, options.threads, options.seconds, **provider)


def _prune(options: argparse.Namespace) -> None:
    prune(options.model, options.output, options.zeros, options.inputs, options.threads)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=NAME, description="Measure and prune ONNX models for sparq's plug-in to ONNX Runtime.")
    commands = parser.add_subparsers(required=True, metavar="{compare,prune}")
    samples = "an .npz file with an array named after each input, whose first axis is the batch"
    threads = "ONNX Runtime's threads (default: one for each core)"

    summary = "time stock ONNX Runtime against the plug-in, and compare their outputs"
    command = commands.add_parser("compare", help=summary, description=summary)
    command.set_defaults(run=_compare)
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file")
    add("--inputs", type=Path, metavar="SAMPLES.npz", help=f"{samples} (default: made-up inputs)")
    add("--batch", type=_positive, metavar="N", help="samples in a run (default: all of --inputs, or 1)")
    add("--length", type=_positive, metavar="N", help=f"tokens in a made-up sample (default: {DEFAULT_LENGTH})")
    add(
        "--dim",
        type=_axis,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the size of a dynamic axis; repeatable",
    )
    add("--threads", type=_positive, default=0, metavar="N", help=threads)
    add("--quantize", choices=["int8"], help="let the plug-in turn f32 weights into int8")
    add("--claim", choices=["faster", "all"], help="the layers that the plug-in takes (default: faster)")
    add("--seconds", type=_seconds, default=2.0, metavar="S", help="time to spend on timing (default: 2)")

    summary = "set a share of the weights to zero, and correct the others to keep the outputs"
    command = commands.add_parser("prune", help=summary, description=summary)
    command.set_defaults(run=_prune)
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file with f32 weights")
    add("output", type=Path, metavar="OUTPUT", help="the ONNX file to write")
    add("--zeros", type=_share, default=0.5, metavar="SHARE", help="the share of zeros, between 0 and 1 (default: 0.5)")
    add("--inputs", type=Path, required=True, metavar="SAMPLES.npz", help=f"{samples}; some hundreds of real samples")
    add("--threads", type=_positive, default=0, metavar="N", help=threads)
    return parser


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def _share(text: str) -> float:
    if 0 < _number(text) < 1:
        return float(text)
    percent = _number(text.removesuffix("%"))
    hint = f"; for {percent:g}%, pass {percent / 100:g}" if 1 < percent < 100 else ""
    raise argparse.ArgumentTypeError(f"must be a share between 0 and 1, not {text}{hint}")


def _seconds(text: str) -> float:
    if 0 <= _number(text) < math.inf:
        return float(text)
    raise argparse.ArgumentTypeError(f"must be a number of seconds, not {text}")


def _positive(text: str) -> int:
    if text.isdecimal() and 0 < int(text) < 2**31:
        return int(text)
    raise argparse.ArgumentTypeError(f"must be a positive whole number, not {text}")


def _axis(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if name and size.isdecimal() and int(size) < 2**31:
        return name, int(size)
    raise argparse.ArgumentTypeError(f"must be a name and a size, as in sequence_length=128, not {text}")
