"""One case of tools/bench-scale, under tools/with-servers. Its settings and its results are JSON."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import large_models
from slow_link import open_link

Row = dict[str, Any]
STORE = "s3://pulsepack-test/"
SAMPLE_SECONDS = 5


class Case:
    def __init__(self, settings: Row, folder: Path) -> None:
        self.settings, self.folder = settings, folder
        steps = large_models.last_two_steps(Path(settings["run"]))
        self.before, self.after = map(large_models.elements_of, steps)
        if len(self.before) != len(self.after):
            raise ValueError(f"{steps[0]} and {steps[1]} differ in size; give two steps of one model")
        if settings["case"] == "huge":
            self.shapes = large_models.one_huge_tensor(settings["shrink"])
        elif settings["case"] == "many":
            self.shapes = large_models.many_tensors(settings["shrink"])
        else:
            self.shapes = large_models.transformer(settings["layers"], settings["shrink"])

    def program(self, name: str) -> str:
        return str(Path(self.settings["programs"], name))

    def command(self, label: str, verb: str, *arguments: str | Path) -> Row:
        """Times `pulsepack`, which starts with none of its files in the page cache, whatever their size."""
        for path in self.folder.rglob("*.safetensors"):
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        usage = self.folder / "usage"
        timed = ["time", "--format=%e %U %S %M", f"--output={usage}", self.program("pulsepack"), verb]
        options = [f"--threads={self.settings['threads']}", "--json"]
        printed = json.loads(subprocess.check_output([*timed, STORE + "files", *arguments, *options]))
        seconds, user, system, kibibytes = map(float, usage.read_text().split())
        return {
            "command": label,
            "seconds": seconds,
            "cpu_seconds": user + system,
            "peak_memory": int(kibibytes) * 1024,
            "stored_bytes": printed.get("delta_size") or printed.get("anchor_size"),
        }

    def on_disk(self) -> list[Row]:
        checkpoint = large_models.ShardedCheckpoint(self.shapes, 4 * 10**9 // self.settings["shrink"] ** 2)
        saved, pulled = self.folder / "saved", self.folder / "pulled"
        checkpoint.write(saved, self.before)
        rows = [self.command("`publish`, an anchor", "publish", saved, "--step=1")]
        rows.append(self.command("`pull`, a cold start", "pull", pulled))
        checkpoint.check(pulled, self.before)
        checkpoint.write(saved, self.after)
        # The rewind makes both of these a delta from step 1.
        if self.settings["case"] == "files":
            rows.append(self.command("`publish`, a delta, no `--base`", "publish", saved, "--step=3"))
        rows.append(
            self.command("`publish`, a delta", "publish", saved, "--step=2", "--rewind", "--base", pulled)
        )
        shutil.rmtree(saved)
        rows.append(self.command("`pull`, one step", "pull", pulled))
        checkpoint.check(pulled, self.after)
        shutil.rmtree(pulled)
        if self.settings["case"] != "files":
            rows.append(self.command("`restore`, an anchor and a delta", "restore", saved))
            checkpoint.check(saved, self.after)
        return rows

    def in_memory(self, sample_size: int) -> list[Row]:
        streams = self.folder / "before", self.folder / "after"
        streams[0].write_bytes(self.before)
        streams[1].write_bytes(self.after)
        numbers = map(str, (self.settings["threads"], self.settings["repeats"], sample_size))
        listing = "".join(f"{name} {' '.join(map(str, shape))}\n" for name, shape in self.shapes.items())
        printed = subprocess.check_output(
            [self.program("pulsepack-scale"), *streams, STORE + "memory", *numbers], input=listing, text=True
        )
        return [json.loads(line) for line in printed.splitlines()]

    def run(self, minio: str) -> Row:
        case = self.settings["case"]
        results: Row = {"case": case, "tensors": len(self.shapes), "size": large_models.size_of(self.shapes)}
        if case == "link":
            rate = self.settings["mbit"] * 1e6 / 8
            os.environ["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{open_link(int(minio.split(':')[-1]), rate)}"
            return results | {"in_memory": self.in_memory(int(rate * SAMPLE_SECONDS))}
        os.environ["AWS_ENDPOINT_URL"] = minio
        results["on_disk"] = self.on_disk()
        return results if case == "files" else results | {"in_memory": self.in_memory(0)}


def main() -> None:
    minio = os.environ.get("PULSEPACK_TEST_MINIO") or sys.exit("bench-scale: it needs MinIO")
    try:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(Case(json.loads(sys.argv[1]), Path(folder)).run(minio)))
    except (ValueError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench-scale: {error}")


if __name__ == "__main__":
    main()
