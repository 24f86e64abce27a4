"""The adapter's three operations for this profile."""

from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from ..flatbuffers import Table
from ..signatures import Signer
from .arithmetic import Floats, Shapes, contribute, take_back
from .objects import build_bundle, open_bundle, take_step
from .rounds import RoundReader

Json = dict[str, Any]


class StateFiles:
    """They have the tensors in the order of the request, where a state has them in order of name."""

    def __init__(self, request: Json) -> None:
        self.request = request
        listed = [Table(dtype="F32", size=4 * prod(t["shape"]), **t) for t in request["tensors"]]
        self.in_file, self.in_state = Shapes(listed), Shapes(sorted(listed, key=lambda t: t.name))

    @staticmethod
    def reorder(values: Floats, old: Shapes, new: Shapes) -> bytes:
        by_name = {tensor.name: data for tensor, data in zip(old.tensors, old.split(values), strict=True)}
        return b"".join(by_name[tensor.name] for tensor in new.tensors)

    def read(self, field: str) -> Floats:
        values = np.fromfile(self.request[field], "<f4")
        return np.frombuffer(self.reorder(values, self.in_file, self.in_state), "<f4")

    def write(self, **states: Floats) -> None:
        out = Path(self.request["out"])
        out.mkdir()
        for name, values in states.items():
            (out / name).write_bytes(self.reorder(values, self.in_state, self.in_file))


def loco_contribute(request: Json) -> None:
    files = StateFiles(request)
    theta, shapes, gate = files.read("theta"), files.in_state, request["gate"]
    entries, error = contribute(theta, files.read("local"), files.read("error"), gate)
    fields = Table(round=int(request["round"]), rank=request["rank"], theta=shapes.digest(theta), gate=gate)
    signer = Signer(bytes.fromhex(request["key"])) if request["key"] else None
    bundle = build_bundle(shapes, entries, bytes.fromhex(request["run"]), fields, signer)
    Path(request["bundle"]).write_bytes(bundle)
    files.write(kept=error, taken_back=take_back(entries, error))


def loco_step(request: Json) -> None:
    files, trusted = StateFiles(request), [bytes.fromhex(key) for key in request["trust"]]
    bundles = [open_bundle(Path(path).read_bytes(), trusted) for path in request["bundles"]]
    settings = Table(lr=request["lr"], mu=request["mu"], divisor=request["divisor"])
    theta, m = take_step(files.in_state, files.read("theta"), files.read("momentum"), bundles, settings)
    files.write(theta=theta, momentum=m)


def loco_replay(request: Json) -> None:
    files, trusted = StateFiles(request), [bytes.fromhex(key) for key in request["trust"]]
    reader = RoundReader(Path(request["store"]), files.in_state, trusted)
    if request["theta"]:
        state = reader.start(files.read("theta"))
    else:
        (snapshot,) = reader.store.glob("snapshots/*.snapshot")
        state = reader.start_at_snapshot(int(snapshot.stem))
    state = reader.catch_up(state)
    files.write(theta=state.theta, momentum=state.momentum)
