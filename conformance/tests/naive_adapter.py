"""What one might write first for the optional profiles. The adapter in its argument does the format."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

sys.path.insert(0, str(Path(__file__).parents[1] / "minimal"))
from minipack import chain, edges, files, objects, reading
from minipack.errors import Refusal

OK = {"outcome": "ok"}


def real(request):
    line = json.dumps(request)
    return json.loads(subprocess.run(sys.argv[1], input=line, capture_output=True, text=True).stdout)


def fetch(url, **options):
    return build_opener(ProxyHandler({})).open(Request(url, **options)).read()


def restore(request):
    """Trusts its ranges and caches, and takes any failure for absence."""

    def read_range(_, key, offset, size):
        try:
            return fetch(
                f"{request['store']}/{key}", headers={"Range": f"bytes={offset}-{offset + size - 1}"}
            )[:size]
        except HTTPError as error:
            raise Refusal("missing", key) from error

    objects.read_range = edges.read_range = read_range
    Path("chain").write_bytes(fetch(f"{request['store']}/chain"))
    store = chain.Chain(Path(), None)
    files.save(reading.read_step(store, store.head), Path(request["out"]))
    return OK


def pull(request):
    """Replaces the whole directory."""
    shutil.rmtree("copy", ignore_errors=True)
    reply = real(request | {"operation": "restore", "manifest": None, "out": "copy"})
    Path("copy/.pulsepack").mkdir()
    return reply


def publish(request):
    """Works on a copy of the store, and writes it back without a condition or a lock."""
    shutil.copytree("store", "mine")
    reply = real(request | {"store": "mine"})
    if "endpoint" in request:
        fetch(f"{request['endpoint']}/bucket/run/chain", data=Path("mine/chain").read_bytes(), method="PUT")
    shutil.copytree("mine", "store", dirs_exist_ok=True)
    return reply


def prune(request):
    """Keeps a step too few, takes each glob for a prefix, and sweeps whatever it does not know."""
    if policy := request["retention"]:
        policy["keep_steps"] = str(max(int(policy["keep_steps"]) - 1, 0))
        policy["files"] = [rule | {"glob": rule["glob"] + "*"} for rule in policy["files"]]
    if request["sweep"]:
        Path("store/notes.txt").unlink()
    return real(request)


def copy(_):
    """Copies what is absent, and the chain."""

    def copy_if_absent(source, target):
        if source.endswith("chain") or not os.path.exists(target):
            shutil.copy(source, target)

    shutil.copytree("source", "store", copy_function=copy_if_absent, dirs_exist_ok=True)
    return OK


def verify(request):
    """Restores the head."""
    return real(request | {"operation": "restore", "step": None, "manifest": None, "out": "head"})


for line in sys.stdin:
    request = json.loads(line)
    os.chdir(request["directory"])
    try:
        reply = globals()[request["operation"]](request)
    except Refusal as refusal:
        reply = {"outcome": "rejected", "class": refusal.error_class}
    print(json.dumps(reply), flush=True)
