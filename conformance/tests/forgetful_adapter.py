"""The adapter in the second argument, with the fault in the first. Each fault concerns a feature."""

import json
import os
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "minimal"))
from minipack.chain import Chain
from minipack.envelope import build_envelope
from minipack.flatbuffers import Table
from minipack.objects import CHAIN
from minipack.signatures import CHAIN_LABEL, Signer

fault, adapter = sys.argv[1:]


def real(request):
    line = json.dumps(request)
    return json.loads(subprocess.run(adapter, input=line, capture_output=True, text=True).stdout)


def writing_wrongly(change):
    """`change` gives fields for the new chain, from the bodies of the old and the new one."""

    def serve(request):
        old = Chain(Path("store"), None)
        reply = real(request)
        new, seed = Chain(Path("store"), None), request.get("new_key", request["key"])
        if new.hash != old.hash:
            body = Table(**vars(new.body) | change(old.body, new.body))
            signer = seed and Signer(bytes.fromhex(seed))
            Path("store/chain").write_bytes(
                build_envelope(CHAIN, CHAIN_LABEL, new.run, new.grants, body, signer)
            )
        return reply

    return serve


def without_milestones(request):
    for rule in (request["retention"] or {}).get("files", []):
        rule.pop("keep_every", None)
    return real(request)


def without_spares(request):
    for path in [*Path("store").glob("pages/*.spare"), *Path("store").glob("pages/*.draft")]:
        path.unlink()
    return real(request)


def with_narrow_milestones(_, new):
    rules = [Table(**vars(rule) | {"keep_every": rule.keep_every % 2**32}) for rule in new.retention.files]
    return {"retention": Table(**vars(new.retention) | {"files": rules})}


def storing_the_policy_unnamed(request):
    rules = [
        Table(glob=rule["glob"], keep_steps=int(rule["keep_steps"]), keep_every=int(rule["keep_every"]))
        for rule in request["retention"]["files"]
    ]
    return writing_wrongly(lambda *_: {"retention": Table(files=rules)})(request)


def without_borrowed_sizes(_, new):
    for edge in (edge for record in new.steps for edge in record.edges):
        edge.borrowed_size = 0
    return {}


def without_stand_in(request):
    reply = real(request)
    Path("store/origin-blocks").unlink(missing_ok=True)
    return reply


def restoring_the_head(request):
    return real(request | {"operation": "restore", "step": None, "manifest": None, "out": "head"})


FAULTS = {
    "loses-tags": writing_wrongly(lambda *_: {"tags": []}),
    "loses-settings": writing_wrongly(lambda *_: {"settings": None}),
    "loses-xxh3": writing_wrongly(lambda *_: {"write_features": []}),
    "loses-origin": writing_wrongly(lambda *_: {"origin": None}),
    "loses-borrowed-sizes": writing_wrongly(without_borrowed_sizes),
    "loses-stand-in": without_stand_in,
    "leaves-milestones-unnamed": storing_the_policy_unnamed,
    "keeps-old-tags": writing_wrongly(
        lambda old, _: {"tags": old.tags, "write_features": old.write_features}
    ),
    "narrows-milestones": writing_wrongly(with_narrow_milestones),
    "ignores-milestones": without_milestones,
    "ignores-spares": without_spares,
    "checks-only-the-head": restoring_the_head,
}

for line in sys.stdin:
    request = json.loads(line)
    os.chdir(request["directory"])
    print(json.dumps((real if request["operation"] == "describe" else FAULTS[fault])(request)), flush=True)
