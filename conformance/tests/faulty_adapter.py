"""Adapters that the runner has to catch."""

import importlib
import json
import os
import runpy
import subprocess
import sys
import time
from pathlib import Path

MINIMAL = Path(__file__).parents[1] / "minimal"
fault, *arguments = sys.argv[1:]


def serve(reply_to):
    for line in sys.stdin:
        request = json.loads(line)
        os.chdir(request["directory"])
        print(json.dumps(reply_to(request)), flush=True)


def once(misbehave):
    """Only the first process misbehaves, so later cases pass if the runner starts another."""
    marker = Path(arguments[0])
    if not marker.exists():
        if "describe" in sys.stdin.readline():
            return print('{"outcome": "ok"}', flush=True)
        marker.touch()
        misbehave()
    serve(lambda _: {"outcome": "rejected", "class": "unsupported"})


def crash():
    print("last words \x1b[2J\x00", file=sys.stderr, flush=True)
    os.kill(os.getpid(), 9)


def hang():
    child = subprocess.Popen(["sleep", "100"])
    Path(arguments[0]).write_text(str(child.pid))
    time.sleep(100)


def spy(request):
    with open(arguments[0], "a") as log:
        print(request, *Path(request["directory"]).parent.rglob("*"), file=log)
    return {"outcome": "error"}


def write_and_reply(request):
    Path(request[arguments[0]]).write_bytes(b"wrong")
    return json.loads(arguments[1])


def skip_signatures():
    """The second implementation, with every signature taken for valid."""
    sys.path.insert(0, str(MINIMAL))
    importlib.import_module("minipack.signatures").verify = lambda *_: None
    runpy.run_path(str(MINIMAL / "adapter"), run_name="__main__")


def diff_base_with_itself(request):
    """A valid delta file, of the wrong checkpoint."""
    line = json.dumps(request | {"target": request["base"]})
    return json.loads(subprocess.run(arguments, input=line, capture_output=True, text=True).stdout)


{
    "reply": lambda: serve(lambda _: json.loads(arguments[0])),
    "spy": lambda: serve(spy),
    "write": lambda: serve(write_and_reply),
    "crash": lambda: once(crash),
    "hang": lambda: once(hang),
    "babble": lambda: once(lambda: print("Starting up", flush=True)),
    "skip-signatures": skip_signatures,
    "wrong-target": lambda: serve(diff_base_with_itself),
}[fault]()
