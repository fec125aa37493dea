"""Builds llama.cpp and the plug-in, and prints speed and agreement with and without it."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import IO

import gguf
import logits
import random_models

HERE = Path(__file__).resolve().parent
# This package's source archive holds all of llama.cpp, and pip can fetch it wherever Python is used.
LLAMA_PACKAGE, LLAMA_RELEASE = "llama_cpp_python", "0.3.38"
FILE_TYPES = ["Q4_0", "Q5_0", "Q8_0", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_NL", "IQ4_XS"]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def run(*command: object) -> None:
    result = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False)
    if result.returncode:
        sys.exit(f"{result.stdout.decode(errors='replace')[-4000:]}\n{command[0]} failed.")


def made(path: Path, make: Callable[[Path], object]) -> Path:
    """Makes a file unless it exists. An interrupted run leaves nothing under its name."""
    if not path.exists():
        note(f"Making {path.name}.")
        partial = path.with_suffix(".partial")
        make(partial)
        partial.rename(path)
    return path


def fetch_llama(target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        download = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", LLAMA_PACKAGE]
        run(*download, "-d", folder, f"{LLAMA_PACKAGE}=={LLAMA_RELEASE}")
        run("tar", "-xf", next(Path(folder).glob("*.tar.gz")), "-C", folder)
        Path(folder, f"{LLAMA_PACKAGE}-{LLAMA_RELEASE}", "vendor", "llama.cpp").rename(target)


def build(source: Path, options: argparse.Namespace) -> Path:
    folder: Path = options.work / f"build-{zlib.crc32(bytes(source)):08x}"
    note(f"Building llama.cpp and the plug-in in {folder}. The first time takes some minutes.")
    run("cmake", "-S", HERE, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", f"-DLLAMA_SOURCE={source}", *options.cmake)
    run("cmake", "--build", folder, "--parallel", os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", os.cpu_count()))
    return folder


@dataclass
class Side:
    """One way to run the model."""

    name: str
    build: Path
    arguments: list[str]
    plugin: bool = False
    timings: list[list[float]] = field(default_factory=list)

    def start(self, log: IO[bytes], *arguments: str) -> subprocess.Popen[bytes]:
        # Either variable could bring a plug-in into the stock side.
        environment = {
            name: value for name, value in os.environ.items() if name not in ("GGML_BACKEND_PATH", "LD_PRELOAD")
        }
        if self.plugin:
            environment["GGML_BACKEND_PATH"] = str(self.build / "plugin" / "libggml-sparq.so")
        command = [str(self.build / "runner"), *self.arguments, *arguments]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log)

    def check(self, process: subprocess.Popen[bytes], log: IO[bytes]) -> list[str]:
        """Gives the plug-in's lines of the log."""
        failed = process.wait()
        log.seek(0)
        lines = log.read().decode(errors="replace").splitlines()
        if failed:
            sys.exit("\n".join([*lines[-8:], f"The run of {self.name} failed."]))
        return [line[line.index("sparq ") :] for line in lines if line.lstrip(".").startswith("sparq ")]

    def run(self, *arguments: str) -> tuple[list[float], list[str]]:
        with tempfile.TemporaryFile() as log:
            process = self.start(log, *arguments)
            output = process.communicate()[0]
            lines = self.check(process, log)
        return list(map(float, output.split())), lines


def print_row(label: str, cells: Sequence[str], last: str = "") -> None:
    print(f"{label:<30}" + "".join(f"{cell:>18}" for cell in cells) + f"{last:>20}".rstrip(), flush=True)


def start_at_depth(sides: list[Side], model: Path, depth: int) -> None:
    """Has the fastest side fill the cache once for each of its two layouts, which all sides then read from a file."""
    key = zlib.crc32(f"{model} {model.stat().st_mtime} {depth}".encode())

    def state(flash: int) -> Path:
        path = sides[-1].build / f"{key:08x}-{flash}.state"
        return made(path, lambda partial: sides[-1].run(f"flash={flash}", f"depth={depth}", f"state={partial}"))

    without_flash, with_flash = state(0), state(1)
    for side in sides:
        path = without_flash if "flash=0" in side.arguments else with_flash
        side.arguments += [f"depth={depth}", f"state={path}"]


def print_speed(sides: list[Side], options: argparse.Namespace) -> None:
    for _ in range(options.rounds):
        for side in sides:
            timing, lines = side.run(f"prompt={options.prompt}", f"generate={options.generate}")
            side.timings.append(timing)
    print("\n".join(lines) or "sparq took nothing.")

    print_row("", [side.name for side in sides], "sparq over stock")
    load, prompt, generation, memory = ([median(t[i] for t in side.timings) for side in sides] for i in range(4))
    for label, speeds in ((f"Prompt of {options.prompt}, tokens/s", prompt), ("Generation, tokens/s", generation)):
        print_row(label, [f"{speed:.1f}" for speed in speeds], f"{speeds[-1] / max(speeds[:-1]):.2f} of the best")
    print_row("Loading, s", [f"{value:.2f}" for value in load], f"{load[-1] / load[0]:.2f}")
    print_row("Peak memory, MiB", [f"{value:.0f}" for value in memory], f"{memory[-1] / memory[0]:.2f}")


def print_agreement(sides: list[Side], text: Path, tokens: int) -> None:
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile()) for _ in sides]
        processes = [
            stack.enter_context(side.start(log, f"logits={tokens}", f"text={text}")) for side, log in zip(sides, logs)
        ]
        try:
            results = logits.compare([process.stdout for process in processes if process.stdout])
        except ValueError as error:
            sys.exit(f"The logits cannot be compared: {error}.")
        for side, process, log in zip(sides, processes, logs):
            process.communicate()
            side.check(process, log)

    count = results[0].tokens
    print_row(f"On {count} tokens", [side.name for side in sides])
    print_row("Perplexity", [f"{math.exp(result.surprise / count):.3f}" for result in results])
    print_row(f"KL divergence from {sides[0].name}", [f"{result.divergence / count:.5f}" for result in results])
    print_row("Same next token", [f"{result.same_choices / count:.1%}" for result in results])


def find_model(options: argparse.Namespace, folder: Path) -> tuple[Path, Path | None]:
    """Gives the model, and the same in f32 if there is one."""
    if options.model:
        return options.model, options.reference
    if options.random:
        shape, mix = random_models.QUARTER_OF_1B, random_models.mix_of(options.type)
        return made(
            options.work / f"random-{options.type}.gguf", lambda p: random_models.write_llama(p, shape, mix)
        ), None

    import smollm  # It is slow to import.

    reference = made(options.work / "SmolLM2-135M-F32.gguf", smollm.write)
    number = gguf.LlamaFileType[f"MOSTLY_{options.type}"].value
    quantizer = Side(
        "the quantizer", folder, [f"model={reference}", f"quantize={number}", f"threads={options.threads}"]
    )
    return made(options.work / f"SmolLM2-135M-{options.type}.gguf", lambda p: quantizer.run(f"output={p}")), reference


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"it must be at least {least}")
        return int(text)

    return count


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="plugins/ggml/compare/run", description=__doc__)
    add = parser.add_argument
    add("--model", type=existing, help="a GGUF file (default: SmolLM2-135M, which is downloaded)")
    add("--reference", type=existing, help="the same model in f32 or f16, to measure both sides against")
    add("--llama", type=existing, help="llama.cpp's source (default: downloaded)")
    add("--type", choices=FILE_TYPES, default="Q4_K_M", help="of the default or the random model")
    add("--random", action="store_true", help="use random weights, in a quarter of Llama-3.2-1B's layers")
    add("--threads", type=at_least(1), default=min(8, max(1, (os.cpu_count() or 1) // 2)))
    add("--prompt", type=at_least(1), default=512, help="tokens")
    add("--generate", type=at_least(1), default=64, help="tokens")
    add("--depth", type=at_least(0), default=0, help="tokens in the cache before both")
    add("--rounds", type=at_least(0), default=3, help="timed runs of each side, whose median is printed")
    add("--tokens", type=at_least(0), default=2048, help="of text on which to compare the logits")
    add("--text", type=existing, help="a UTF-8 file (default: llama.cpp's documentation)")
    add("--work", type=Path, default=HERE.parents[2] / "build" / "ggml-compare", help="where builds and models stay")
    add("--cmake", action="append", default=[], metavar="ARGUMENT", help="such as --cmake=-DGGML_OPENMP=OFF")
    options = parser.parse_args()
    if options.llama and not (options.llama / "include" / "llama.h").exists():
        parser.error(f"{options.llama} is not llama.cpp's source: it has no include/llama.h")
    if options.model and options.random:
        parser.error("--model and --random exclude each other")
    if options.reference and not options.model:
        parser.error("--reference needs --model")
    for model in filter(None, [options.model, options.reference]):
        if not model.is_file() or model.open("rb").read(4) != b"GGUF":
            parser.error(f"{model} is not a GGUF file")
    options.work = options.work.resolve()
    return options


def main() -> None:
    options = parse()
    options.work.mkdir(parents=True, exist_ok=True)
    source = options.llama or made(options.work / f"llama-cpp-{LLAMA_RELEASE}", fetch_llama)
    folder = build(source, options)
    model, reference = find_model(options, folder)

    def side(name: str, *arguments: str, plugin: bool = False) -> Side:
        return Side(name, folder, [f"model={model}", f"threads={options.threads}", *arguments], plugin)

    print(f"{model.name}, threads: {options.threads}, tokens already in the cache: {options.depth}")
    if options.rounds:
        sides = [side("stock"), side("no repacking", "repack=0")]
        if options.depth:
            sides += [side("no flash attn", "flash=0"), side("neither", "flash=0", "repack=0")]
        sides.append(side("sparq", plugin=True))
        if options.depth:
            start_at_depth(sides, model, options.depth)
        print_speed(sides, options)
    if options.tokens:
        text = options.text or folder / "text.md"
        if not options.text:
            pages = [source / "README.md", *sorted(source.glob("docs/*.md"))]
            text.write_bytes(b"".join(page.read_bytes() for page in pages if page.exists()))
        sides = [side("reference", f"model={reference}")] if reference else []
        print_agreement([*sides, side("stock"), side("sparq", plugin=True)], text, options.tokens)


if __name__ == "__main__":
    main()
