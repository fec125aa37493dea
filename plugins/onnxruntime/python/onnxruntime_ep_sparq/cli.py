"""The `sparq-onnx` command. It imports NumPy and the runtime late, when it is ready for a Ctrl-C."""

import argparse
import math
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NoReturn

from . import _import_runtime
from .console import note, say
from .errors import CommandError

NAME = "sparq-onnx"
MOST_THREADS = 1024


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, without the usage."""
        note(f"{self.prog}: {message}")
        sys.exit(2)

    def print_help(self, file: object = None) -> None:
        say(*self.format_help().splitlines())


def main(arguments: Sequence[str] | None = None) -> int:
    previous = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        # An exception breaks the import of an extension module, and there is nothing to clean up yet.
        if previous[signal.SIGINT] is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        options = _parser().parse_args(arguments)
        _import_runtime()
        command = options.prepare(options)
        # From here on, unwinding removes temporary and half-written files.
        signal.signal(signal.SIGINT, previous[signal.SIGINT])
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        command()
    except (CommandError, ImportError) as error:
        return _fail(str(error))
    except MemoryError:
        return _fail("out of memory")
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:  # The reader has gone, as `head` does.
        return 1
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    return 0


def _fail(message: str, status: int = 1) -> int:
    note(f"{NAME}: {message}")
    return status


def _compare(options: argparse.Namespace) -> Callable[[], None]:
    from .compare import Request, compare

    fields = {name: value for name, value in vars(options).items() if name not in ("prepare", "dim")}
    return partial(compare, Request(sizes=dict(options.dim), **fields))


def _prune(options: argparse.Namespace) -> Callable[[], None]:
    from .prune import prune

    return partial(prune, **{name: value for name, value in vars(options).items() if name != "prepare"})


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog=NAME, description="Measure and prune ONNX models for sparq's plug-in to ONNX Runtime.")
    commands = parser.add_subparsers(required=True, metavar="{compare,prune}")
    samples = "an .npz file with an array named after each input, whose first axis is the batch"

    summary = "say whether the plug-in pays for a model: time it against stock ONNX Runtime, and compare their outputs"
    compare = commands.add_parser("compare", help=summary, description=summary)
    compare.set_defaults(prepare=_compare)
    add = compare.add_argument
    add("model", type=Path, metavar="MODEL", help="an ONNX file")
    add("--inputs", type=Path, metavar="SAMPLES.npz", help=f"{samples} (default: made-up inputs)")
    add("--quantize", choices=["int8"], help="let the plug-in turn f32 weights into int8, and time the runtime's too")
    add("--batch", type=_positive, metavar="N", help="samples in a run (default: 1)")
    add("--length", type=_positive, metavar="N", help="tokens in a made-up sample (default: 64)")
    add("--dim", type=_axis, action="append", default=[], metavar="NAME=N", help="a dynamic axis's size; repeatable")
    add("--samples", type=_positive, metavar="N", help="samples to compare outputs on (default: as fit in 10 seconds)")
    add("--claim", choices=["faster", "all"], help="the layers that the plug-in takes (default: faster)")
    add("--seconds", type=_seconds, default=2.0, metavar="S", help="time to spend on timing (default: 2)")

    summary = "set a share of the weights to zero, and correct the others to keep the outputs"
    prune = commands.add_parser("prune", help=summary, description=summary)
    prune.set_defaults(prepare=_prune)
    add = prune.add_argument
    add("path", type=Path, metavar="MODEL", help="an ONNX file with f32 weights")
    add("output", type=Path, metavar="OUTPUT", help="the ONNX file to write")
    add("--zeros", type=_share, default=0.5, metavar="SHARE", help="the share of zeros, between 0 and 1 (default: 0.5)")
    add("--inputs", type=Path, required=True, metavar="SAMPLES.npz", help=f"{samples}; some hundreds of real samples")
    add("--force", action="store_true", dest="may_replace", help="replace OUTPUT if it exists")

    for add in (compare.add_argument, prune.add_argument):
        measures = ["logits", "score", "embedding", "values"]
        add("--measure", choices=measures, help="what the first output is (default: guessed from the model)")
        add("--threads", type=_threads, default=0, metavar="N", help="ONNX Runtime's threads (default: one a core)")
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


def _positive(text: str, most: int = 2**31 - 1) -> int:
    if text.isdecimal() and 0 < _number(text) <= most:
        return int(text)
    raise argparse.ArgumentTypeError(f"must be a positive whole number, at most {most}, not {text}")


def _threads(text: str) -> int:
    return _positive(text, MOST_THREADS)


def _axis(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if name and size.isdecimal() and _number(size) < 2**31:
        return name, int(size)
    raise argparse.ArgumentTypeError(f"must be a name and a size, as in sequence_length=128, not {text}")
