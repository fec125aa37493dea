#!/usr/bin/env python3
"""Counts executed AArch64 instructions under qemu, for sparq and for gemmlowp's meta code, and prints the tables of
docs/arm.md. Fails if the q8 gemm misses its targets, or if an inner loop spills."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
# The most instructions that the q8 gemm may take at each level, as a share of the original's.
TARGETS = {"neon": 1.1, "dotprod": 0.5, "i8mm": 0.5}
# Multiply-adds in each lane of the result.
MULTIPLIES = {r"fmla|[su]m(ull|lal)2?": 1, r"(s|us|su)dot": 4, r"usmmla": 8}

Code = dict[int, str]  # The instruction at each address.
Profile = Counter[int]  # How often each address ran.


class Loop(NamedTuple):
    """One pass through an inner loop."""

    instructions: int
    loads: int
    multiply_adds: int
    multiply: str
    spills: bool


def build(program: Path, *flags: str) -> Code:
    """Links statically, so that the addresses in qemu's log are those of the disassembly."""
    source, support = ROOT / "tools/arm-counts/workloads.cc", ROOT / "c_tests/support"
    compiler = ["aarch64-linux-gnu-g++", "-O2", "-Wall", "-Wextra", "-Werror", "-static", "-pthread"]
    subprocess.run([*compiler, f"-I{support}", source, *flags, "-o", program], check=True)
    listing = subprocess.check_output(["aarch64-linux-gnu-objdump", "-d", "--no-show-raw-insn", program], text=True)
    return {int(address, 16): text for address, text in re.findall(r"^ +(\w+):\t(.*)", listing, re.MULTILINE)}


def run(program: Path, level: str) -> dict[str, Profile]:
    """qemu logs each block's instructions when it translates them, and the block's address whenever it runs."""
    log = program.with_suffix(".log")
    qemu = ["qemu-aarch64", "-cpu", "max", "-d", "in_asm,exec,nochain", "-D", str(log), str(program)]
    names = subprocess.check_output(qemu, env={**os.environ, "SPARQ_ISA": level}, text=True).splitlines()
    lengths: dict[int, int] = {}
    translated = 0
    marks = 0
    calls: list[Counter[tuple[int, int]]] = [Counter() for _ in names]
    with log.open() as lines:
        for line in lines:
            if line.startswith("Trace"):
                start = int(line.split("/")[1], 16)
                if translated:
                    lengths[start], translated = translated, 0
                if line.endswith(" count_mark\n"):
                    marks += 1
                elif marks % 2:
                    calls[marks // 2][start, lengths[start]] += 1
            elif line.startswith("0x"):
                translated += 1
    if marks != 2 * len(names):
        sys.exit(f"qemu's log has {marks} marks for {len(names)} calls")
    profiles: dict[str, Profile] = {name: Counter() for name in names}
    for name, blocks in zip(names, calls, strict=True):
        for (start, length), runs in blocks.items():
            profiles[name].update(dict.fromkeys(range(start, start + 4 * length, 4), runs))
    return profiles


def multiply_adds(instruction: str) -> int:
    for mnemonic, each in MULTIPLIES.items():
        if match := re.match(rf"(?:{mnemonic})\tv\d+\.(?P<lanes>\d+)", instruction):
            return each * int(match["lanes"])
    return 0


def inner_loop(code: Code, profile: Profile) -> Loop:
    """The loop around the multiply that ran most."""
    hottest = max(profile, key=lambda address: profile[address] * multiply_adds(code[address]))
    for end in range(hottest, max(profile) + 4, 4):
        branch = re.match(r"(?:b|b\.\w+|[ct]bn?z)\t(?:.*, )?(\w+) <", code[end])
        if branch and profile[end] and (start := int(branch[1], 16)) <= hottest:
            break
    # What runs in few of the passes is the way out, or an edge.
    body = [code[address] for address in range(start, end + 4, 4) if 2 * profile[address] > profile[hottest]]
    return Loop(
        instructions=len(body),
        loads=sum(text.startswith("ld") for text in body),
        multiply_adds=sum(map(multiply_adds, body)),
        multiply=code[hottest].split()[0].removesuffix("2"),
        spills=any("[sp" in text or "[x29" in text for text in body),
    )


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", help="libsparq.a, built for AArch64")
    archive = parser.parse_args().archive
    with tempfile.TemporaryDirectory() as work:
        theirs, ours = Path(work, "theirs"), Path(work, "ours")
        code = build(theirs, "-DORIGINAL", "-isystem", "/usr/include/gemmlowp")
        runs = {"gemmlowp": (code, run(theirs, "neon"))}
        code = build(ours, f"-I{ROOT}/include", f"-I{ROOT}/include/sparq/gemmlowp", archive)
        runs |= {level: (code, run(ours, level)) for level in TARGETS}

    totals = {
        name: {level: profiles[name].total() for level, (_, profiles) in runs.items()} for name in runs["gemmlowp"][1]
    }
    print_table(
        ["Call", *runs],
        [[name, *(f"{n:,} ({n / row['gemmlowp']:.2f})" for n in row.values())] for name, row in totals.items()],
    )
    gemm = totals["q8 gemm"]
    faults = [f"the q8 gemm misses its target at {at}" for at in TARGETS if gemm[at] > TARGETS[at] * gemm["gemmlowp"]]

    rows = []
    for name in runs["neon"][1]:
        levels: dict[Loop, list[str]] = {}
        for level, (code, profiles) in runs.items():
            if name in profiles:
                levels.setdefault(inner_loop(code, profiles[name]), []).append(level)
        for loop, at in levels.items():
            ratios = [f"{count / loop.multiply_adds:.3f}" for count in loop[:2]]
            rows.append([name, ", ".join(at), f"`{loop.multiply}`", *map(str, loop[:3]), *ratios])
            if loop.spills:
                faults.append(f"the inner loop of {name} spills at {at[0]}")
    counts = ["Instructions", "Loads", "Multiply-adds", "Instructions each", "Loads each"]
    print_table(["Loop", "Level", "Multiply", *counts], rows)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
