"""Counts the instructions that each kernel executes on AArch64, under qemu-user, where none can be timed.

It fails if a NEON kernel has fallen back to scalar code.
"""

import argparse
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

# Scalar loops have none, or a few where the compiler moves data through vector registers.
LEAST_VECTOR_SHARE = 1 / 3

DISASSEMBLY = re.compile(r"0x0*([0-9a-f]+): +([0-9a-f]{8}) ")
EXECUTION = re.compile(r"Trace \d+: \S+ \[[0-9a-f]+/0*([0-9a-f]+)/")


def is_vector(word: int) -> bool:
    """Bits 26 and 27 are set in the encodings that compute on vector registers, or load and store them."""
    return word >> 26 & 3 == 3


def count_between_marks(trace: Iterable[str]) -> Iterator[Counter[bool]]:
    """For each call, how many of its instructions are vector ones, and how many are not."""
    words: dict[str, int] = {}
    counts, marks, was_in_mark = Counter[bool](), 0, False
    for line in trace:
        if found := DISASSEMBLY.match(line):
            words[found[1]] = int(found[2], 16)
        elif found := EXECUTION.match(line):
            is_in_mark = line.endswith(" pulsepack_mark\n")
            if is_in_mark and not was_in_mark:
                marks += 1
                if marks % 2 == 0:
                    yield counts
                counts = Counter()
            counts[is_vector(words[found[1]])] += 1
            was_in_mark = is_in_mark


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sysroot", type=Path)
    parser.add_argument("program", type=Path, help="pulsepack-kernel-calls, built for AArch64")
    arguments = parser.parse_args()
    command = ["qemu-aarch64", "-L", arguments.sysroot, "-d", "in_asm,exec,nochain", arguments.program]
    # qemu 8.1 renamed the setting that traces each instruction by itself.
    environment = os.environ | {"QEMU_SINGLESTEP": "1", "QEMU_ONE_INSN_PER_TB": "1"}
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as qemu:
        assert qemu.stdout is not None and qemu.stderr is not None
        counted = list(count_between_marks(qemu.stderr))
        calls = [line.split() for line in qemu.stdout]
    if qemu.returncode != 0 or not any(name == "neon" for name, _, _ in calls):
        raise SystemExit("the NEON kernels did not run")

    results = {
        (name, kernel): (counts, int(size))
        for (name, kernel, size), counts in zip(calls, counted, strict=True)
    }
    print("| Kernel | NEON, for 64 bytes | of which vector | Portable |\n|---|--:|--:|--:|")
    scalar = []
    for (name, kernel), (counts, size) in results.items():
        if name == "neon":
            share, portable = counts[True] / counts.total(), results["portable", kernel][0].total()
            lines = size / 64
            print(f"| `{kernel}` | {counts.total() / lines:.0f} | {share:.0%} | {portable / lines:.0f} |")
            scalar += [kernel] if share < LEAST_VECTOR_SHARE else []
    if scalar:
        raise SystemExit(f"these NEON kernels run mostly scalar code: {', '.join(scalar)}")


if __name__ == "__main__":
    main()
