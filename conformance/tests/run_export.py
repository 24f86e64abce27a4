"""Runs an export against an adapter, as export.md says. It uses no code of the runner.

Usage: run_export.py DIRECTORY ADAPTER. It prints each case's name and verdict.
"""

import hashlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path


def lay_out(export, case, directory):
    if case["directory"]:
        shutil.copytree(export / case["directory"], directory, dirs_exist_ok=True)
    for entry in case["other_inputs"]:
        path = directory / entry["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry["kind"] == "directory":
            path.mkdir(exist_ok=True)
        elif entry["kind"] == "link":
            path.symlink_to(f"{directory}{entry['target']}" if entry["target"][0] == "/" else entry["target"])
        else:
            with path.open("wb") as file:
                file.truncate(entry["size"])
                for piece in entry["pieces"]:
                    file.seek(piece["offset"])
                    file.write((export / piece["file"]).read_bytes())


def results(request, directory):
    found = {}
    for out in (directory / part["out"] for part in request.get("reads", [request]) if "out" in part):
        for path in [out, *out.rglob("*")]:
            if path.is_file():
                with path.open("rb") as file:
                    found[str(path.relative_to(directory))] = hashlib.file_digest(file, "sha256").hexdigest()
            elif path.is_dir() and not any(path.iterdir()):
                found[str(path.relative_to(directory))] = "directory"
    return found


def fits(answer, reply, files):
    digest = reply.get("checkpoint_digest")
    return (
        (answer["outcome"], answer.get("class")) == (reply["outcome"], reply.get("class"))
        and answer.get("files", {}) in (None, files)
        and answer.get("dropped_files", []) == (reply.get("dropped_files") or [])
        and digest in (None, answer.get("checkpoint_digest", digest))
    )


def is_right(adapter, step, directory):
    print(json.dumps({**step["request"], "directory": str(directory)}), file=adapter.stdin, flush=True)
    reply = json.loads(adapter.stdout.readline())
    return any(fits(answer, reply, results(step["request"], directory)) for answer in step["expect"])


def main(export, command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as adapter:
        for case in json.loads((export / "index.json").read_bytes())["cases"]:
            with tempfile.TemporaryDirectory() as scratch:
                lay_out(export, case, Path(scratch))
                passes = all(is_right(adapter, step, Path(scratch)) for step in [case, *case["then"]])
            print(case["name"], "passes" if passes else "fails")


main(Path(sys.argv[1]), sys.argv[2:])
