"""Sets pulsepack beside zstd, xdelta3, arc_v3 and ZipNN, on the safetensors files of a folder of checkpoints.

It needs the programs zstd and xdelta3. ZipNN comes from `pip install zipnn`, and its version 0.5.4 needs a
PyTorch that still has torch.jit.script. arc_v3 comes from `pip install fireworks-delta-compression`. Every
tool works from files to files and is timed by its CPU time, and its result is decoded and compared. The
checkpoints must have the same files, in BF16.
"""

import argparse
import filecmp
import importlib
import importlib.util
import re
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

ANCHOR_LEVELS = (1, 9)
FIREWORKS = "fireworks_delta_compression"

# From the base, if there is one, and an input, to an output.
Coder = Callable[[Path | None, Path, Path], None]


@dataclass
class Cost:
    size: int = 0
    encode_seconds: float = 0
    decode_seconds: float = 0


def run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr.strip()}")


def cpu_seconds(work: Callable[[], None]) -> float:
    def so_far() -> float:
        usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        return sum(usage.ru_utime + usage.ru_stime for usage in usages)

    start = so_far()
    work()
    return so_far() - start


def files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())


def size_of(folder: Path) -> int:
    return sum(path.stat().st_size for path in files_in(folder))


def require_same(expected: Path, found: Path) -> None:
    filecmp.clear_cache()
    if not filecmp.cmp(expected, found, shallow=False):
        raise SystemExit(f"{expected.resolve()} did not survive the round trip")


def zstd(mode: str, base: Path | None, source: Path, out: Path) -> None:
    # With --patch-from, zstd widens its window to the file, and turns on long-distance matching.
    patch = [f"--patch-from={base}", *(["--long=31"] if mode == "-d" else [])] if base else []
    run("zstd", "-qf", "--single-thread", mode, *patch, source, "-o", out)


def xdelta(mode: list[str], base: Path | None, source: Path, out: Path) -> None:
    assert base is not None
    run("xdelta3", "-f", *mode, "-B", max(base.stat().st_size, 2**20), "-s", base, source, out)


def zipnn(action: str, _base: Path | None, source: Path, out: Path) -> None:
    coder = importlib.import_module("zipnn").ZipNN(bytearray_dtype="bfloat16", threads=1)
    out.write_bytes(getattr(coder, action)(source.read_bytes()))


def arc_v3_encode(base: Path | None, source: Path, out: Path) -> None:
    importlib.import_module(FIREWORKS).delta_compress_files_to_file(
        src=str(base), dst=str(source), diff_file=str(out), compression_format="arc_v3"
    )


def arc_v3_apply(_base: Path | None, source: Path, out: Path) -> None:
    importlib.import_module(FIREWORKS).delta_decompress_inplace(
        base_path=str(out), diff_path=str(source), compression_format="arc_v3"
    )


def try_rival(encode: Coder, decode: Coder, steps: list[tuple[Path | None, Path]], scratch: Path) -> Cost:
    cost, coded, decoded = Cost(), scratch / "coded", scratch / "decoded"
    for before, after in steps:
        for file in files_in(after):
            base = before and (before / file.name).resolve()
            cost.encode_seconds += cpu_seconds(partial(encode, base, file.resolve(), coded))
            cost.size += coded.stat().st_size
            # It works in place, so the copy is not on its clock.
            if base and decode is arc_v3_apply:
                shutil.copyfile(base, decoded)
            cost.decode_seconds += cpu_seconds(partial(decode, base, coded, decoded))
            require_same(file, decoded)
            decoded.unlink()
    return cost


def try_pulsepack(program: Path, steps: list[Path], scratch: Path) -> Cost:
    """One checkpoint is an anchor. Of several, all but the first count, as deltas."""
    cost = Cost()
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        store, pulled = Path(folder, "store"), Path(folder, "pulled")
        for i, step in enumerate(steps):
            if i == 1:
                cost = Cost()
            base = ["--base", steps[i - 1]] if i else []
            publish = partial(run, program, "publish", store, step, "--anchor-every=0", "--threads=1", *base)
            cost.size -= size_of(store)
            cost.encode_seconds += cpu_seconds(publish)
            cost.size += size_of(store)
            cost.decode_seconds += cpu_seconds(partial(run, program, "pull", store, pulled, "--threads=1"))
            for file in files_in(step):
                require_same(file, pulled / file.name)
    return cost


def link_weights(checkpoint: Path, folder: Path) -> Path:
    folder.mkdir()
    if checkpoint.is_file():
        (folder / "model.safetensors").symlink_to(checkpoint.resolve())
    for file in checkpoint.glob("*.safetensors"):
        (folder / file.name).symlink_to(file.resolve())
    return folder


def find_checkpoints(folder: Path) -> list[Path]:
    found = [it for it in folder.glob("*") if it.suffix == ".safetensors" or any(it.glob("*.safetensors"))]
    return sorted(found, key=lambda path: [int(number) for number in re.findall(r"[0-9]+", path.name)])


def count_changes(before: Path, after: Path) -> int:
    sizes = [[(file.name, file.stat().st_size) for file in files_in(step)] for step in (before, after)]
    if sizes[0] != sizes[1]:
        raise SystemExit(f"the checkpoints differ in the names or sizes of their files: {sizes}")
    return sum(
        int(np.count_nonzero(np.memmap(before / file.name, "<u2", "r") != np.memmap(file, "<u2", "r")))
        for file in files_in(after)
    )


def print_heading(*columns: str) -> None:
    print("\n|", " | ".join([*columns, "Encode, CPU s", "Decode, CPU s"]), "|")
    print("|---|" + "--:|" * (len(columns) + 1))


def print_row(name: str, cost: Cost, count: int, figure: str) -> None:
    seconds = f"{cost.encode_seconds / count:.2f} | {cost.decode_seconds / count:.2f}"
    print(f"| {name} | {cost.size // count:,} | {figure} | {seconds} |", flush=True)


def is_loaded(module: str, rival: str) -> bool:
    """Imports it now, so that this is not on the rival's clock."""
    if importlib.util.find_spec(module) is None:
        print(f"\n{rival} is not installed, and is left out.")
        return False
    importlib.import_module(module)
    return True


def compare_deltas(program: Path, steps: list[Path], levels: list[int], scratch: Path) -> None:
    pairs = list(pairwise(steps))
    changes = sum(count_changes(*pair) for pair in pairs)
    if changes == 0:
        raise SystemExit("no weight changes between the checkpoints")
    share = 2 * changes / len(pairs) / size_of(steps[0])
    print(
        f"{size_of(steps[0]):,} bytes; means of {len(pairs)} deltas, which change {share:.3%} of the weights"
    )
    rivals: dict[str, tuple[Coder, Coder]] = {
        f"zstd -{level} --patch-from": (partial(zstd, f"-{level}"), partial(zstd, "-d")) for level in levels
    }
    rivals["xdelta3 -9 -S lzma"] = partial(xdelta, ["-e", "-9", "-S", "lzma"]), partial(xdelta, ["-d"])
    if is_loaded(FIREWORKS, "arc_v3"):
        rivals["arc_v3"] = arc_v3_encode, arc_v3_apply

    def report(name: str, cost: Cost) -> None:
        print_row(name, cost, len(pairs), f"{8 * cost.size / changes:.2f}")

    print_heading("Delta", "Bytes", "Bits for each change")
    report("pulsepack", try_pulsepack(program, steps, scratch))
    for name, coders in rivals.items():
        report(name, try_rival(*coders, list(pairs), scratch))


def compare_anchors(program: Path, step: Path, scratch: Path) -> None:
    rivals: dict[str, tuple[Coder, Coder]] = {}
    if is_loaded("zipnn", "ZipNN"):
        rivals["ZipNN"] = partial(zipnn, "compress"), partial(zipnn, "decompress")
    rivals |= {f"zstd -{level}": (partial(zstd, f"-{level}"), partial(zstd, "-d")) for level in ANCHOR_LEVELS}

    def report(name: str, cost: Cost) -> None:
        print_row(name, cost, 1, f"{cost.size / size_of(step):.2%}")

    print_heading("Anchor", "Bytes", "Share of the checkpoint")
    report("pulsepack", try_pulsepack(program, [step], scratch))
    for name, coders in rivals.items():
        report(name, try_rival(*coders, [(None, step)], scratch))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="of checkpoints, in the order of the numbers in their names"
    )
    parser.add_argument("--last", type=int, default=0, help="use only the last N checkpoints")
    parser.add_argument("--levels", type=int, nargs="+", default=[1, 19], help="of zstd --patch-from")
    parser.add_argument("--pulsepack", type=Path, default=Path(__file__).parents[2] / "build/bin/pulsepack")
    arguments = parser.parse_args()
    if missing := [str(name) for name in (arguments.pulsepack, "zstd", "xdelta3") if not shutil.which(name)]:
        parser.error(f"it needs {' and '.join(missing)}")
    checkpoints = find_checkpoints(arguments.folder)[-arguments.last :]
    if len(checkpoints) < 2:
        parser.error(f"there are fewer than two checkpoints to take from {arguments.folder}")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        steps = [link_weights(path, scratch / f"step-{i}") for i, path in enumerate(checkpoints)]
        compare_deltas(arguments.pulsepack, steps, arguments.levels, scratch)
        compare_anchors(arguments.pulsepack, steps[-1], scratch)


if __name__ == "__main__":
    main()
