"""Adapters that the runner has to catch."""

import fcntl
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


def passed_on(request, command):
    return json.loads(
        subprocess.run(command, input=json.dumps(request), capture_output=True, text=True).stdout
    )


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


def describing(request):
    """Its first argument is its reply to `describe`, or `crash`. The reference has the other requests."""
    if request["operation"] == "describe":
        return sys.exit(1) if arguments[0] == "crash" else json.loads(arguments[0])
    return passed_on(request, arguments[1:])


def without(request):
    return (
        {"outcome": "unsupported"}
        if request["operation"] == arguments[0]
        else passed_on(request, arguments[1:])
    )


def solitary():
    """Is right only while no copy of it runs. The first copy that gets a case waits for a second."""
    folder, described, mishap = Path(arguments[0]), json.loads(arguments[1]), arguments[2]
    with (folder / "lock").open("w") as lock:

        def reply_to(request):
            if request["operation"] == "describe":
                return described
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                (folder / "met").touch()
                return time.sleep(1000) if mishap == "hang" else {"outcome": "error", "message": "in use"}
            while not (folder / "met").exists():
                time.sleep(0.01)
            return {"outcome": "rejected", "class": "unsupported"}

        serve(reply_to)


def stall(request):
    """Notes its worker, itself and a child of its own, and never replies."""
    if request["operation"] != "describe":
        child = subprocess.Popen(["sleep", "1000"])
        with open(arguments[0], "a") as log:
            print(os.getppid(), os.getpid(), child.pid, file=log)
        child.wait()
    return {"outcome": "ok"}


def spy(request):
    if request["operation"] != "describe":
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
    return passed_on(request | {"target": request.get("base")}, arguments)


{
    "reply": lambda: serve(lambda _: json.loads(arguments[0])),
    "describe": lambda: serve(describing),
    "without": lambda: serve(without),
    "solitary": solitary,
    "stall": lambda: serve(stall),
    "spy": lambda: serve(spy),
    "write": lambda: serve(write_and_reply),
    "crash": lambda: once(crash),
    "hang": lambda: once(hang),
    "babble": lambda: once(lambda: print("Starting up", flush=True)),
    "skip-signatures": skip_signatures,
    "wrong-target": lambda: serve(diff_base_with_itself),
}[fault]()
