"""Runs clang-tidy on C and C++ files: tidy.py BUILD_DIR FILE...

Most of clang-tidy's time goes into headers, so the files of one folder that are compiled alike are joined
into one translation unit. A header is checked through the files that include it. CUDA files are left to nvcc.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CONFIG = Path(__file__).resolve().parents[2] / ".clang-tidy"


@dataclass(frozen=True)
class Recipe:
    """How a file is compiled. Files with equal recipes are joined."""

    name: Path  # the folder, or the file if it must go alone
    target: str
    directory: str
    flags: tuple[str, ...]


def recipe_of(source: Path, entry: dict[str, str]) -> Recipe:
    words = shlex.split(entry["command"])[1:]
    at = words.index("-o")
    target = words[at + 1].partition(".dir/")[0]
    flags = tuple(word for word in words[:at] + words[at + 2 :] if word not in ("-c", entry["file"]))
    # Highway's foreach_target.h includes the file again for each instruction set.
    alone = source.suffix != ".cc" or b"foreach_target.h" in source.read_bytes()
    return Recipe(source if alone else source.parent, target, entry["directory"], flags)


def plan_units(build: Path, sources: list[Path]) -> dict[Recipe, list[Path]]:
    database = json.loads((build / "compile_commands.json").read_bytes())
    entries = {Path(entry["file"]).resolve(): entry for entry in database}
    units: dict[Recipe, list[Path]] = {}
    for source in sources:
        if source not in entries:
            sys.exit(f"error: no CMake target compiles {source}, so clang-tidy has no flags for it")
        units.setdefault(recipe_of(source, entries[source]), []).append(source)
    return units


def is_clean(recipe: Recipe, sources: list[Path]) -> bool:
    started = time.monotonic()
    with tempfile.NamedTemporaryFile("w", suffix=".cc", encoding="utf-8") as joined:
        joined.writelines(f'#include "{source}"  // NOLINT\n' for source in sources)
        joined.flush()
        unit = joined.name if len(sources) > 1 else str(sources[0])
        # Warnings are the compiler's job, and joining would invent some.
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", unit, "--", *recipe.flags, "-w"]
        result = subprocess.run(command, cwd=recipe.directory, capture_output=True, text=True, check=False)
    report = result.stdout + result.stderr if result.returncode != 0 else ""
    print(f"{report}{time.monotonic() - started:5.1f} s  {os.path.relpath(recipe.name)}", flush=True)
    return result.returncode == 0


def main(build: str, *files: str) -> int:
    sources = [Path(file).resolve() for file in files if file.endswith((".cc", ".c"))]
    units = plan_units(Path(build), sources)
    largest_first = sorted(units.items(), key=lambda unit: -sum(file.stat().st_size for file in unit[1]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: is_clean(*unit), largest_first))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
