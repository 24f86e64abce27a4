"""Measures pulsepack on large models through MinIO, and checks every result against its input.

The models repeat the last two steps of a small run. Files go to TMPDIR: the full size needs 42 GB there, and
18 GB of memory.

cases:
  files  the `pulsepack` command on a model with the shapes of Qwen2.5-7B
  link   one step of that model from memory to memory over a slow link, beside the baselines
  huge   a tensor of more than 2^32 elements, on disk and in memory
  many   200,000 tensors, on disk and in memory
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from large_models import FULL_LAYERS
from scale_tables import tables

HERE = Path(__file__).resolve().parent
CASES = ["files", "link", "huge", "many"]


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "tools/bench-scale", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("run", help="a folder with two or more BF16 checkpoints of a small model")
    add("--cases", nargs="+", choices=CASES, default=CASES, help="default: all")
    add(
        "--layers",
        nargs="+",
        type=positive,
        default=[2, 7, FULL_LAYERS],
        help="sizes of the model, 0.54 GB a layer; `link` takes the last (default: 2 7 28)",
    )
    add("--mbit", type=positive, default=400, help="the link's rate each way, in Mbit/s (default: 400)")
    add("--threads", type=positive, default=os.cpu_count(), help="for every method (default: one a core)")
    add("--repeats", type=positive, default=1, help="in memory, keep the best of this many (default: 1)")
    add("--shrink", type=positive, default=1, help="divide every model's size by the square of this")
    add("--programs", default=str(HERE.parents[2] / "build" / "bin"), help="default: build/bin")
    add("--json", action="store_true", help="print a JSON object for each case, one a line")
    return parser.parse_args()


def main() -> None:
    options = parse()
    for case in options.cases:
        for layers in options.layers if case == "files" else options.layers[-1:]:
            settings = json.dumps(vars(options) | {"case": case, "layers": layers})
            start = time.monotonic()
            # A server for each case, since MinIO takes minutes to free what is deleted.
            command = [
                str(HERE.parents[1] / "with-servers"),
                sys.executable,
                str(HERE / "scale_case.py"),
                settings,
            ]
            done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
            if done.returncode != 0:
                sys.exit(done.returncode)
            results = json.loads(done.stdout)
            print(
                json.dumps(results) if options.json else "\n".join(tables(results, options.mbit)), flush=True
            )
            print(f"bench-scale: `{case}` took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
