"""Cases for writers, which pass if a reader gets the right bytes from what they wrote."""

from runner.cases import Case, Json, Tree

from .casework import answers, follow_answers, follow_request, patch_request, restore_request, state_of, under
from .keys import Signer
from .model import checkpoint_of
from .store import Store


def seed_of(key: Signer | None) -> str | None:
    return key.seed.hex() if key else None


def read_back(request: Json, outcome: str, content: Tree | bytes) -> Json:
    return {"request": request, "expect": answers(outcome, lambda: under(request["out"], content))}


def diff_case(ids: str, old: Tree | bytes, new: Tree | bytes, key: Signer | None = None) -> Case:
    request = {"operation": "diff", "base": "base", "target": "target", "key": seed_of(key), "out": "out"}
    then = [read_back(patch_request("out", key, "patched"), "ok", new)]
    return Case(
        ids.split(),
        request,
        [{"outcome": "ok", "files": None}],
        under("base", old) | under("target", new),
        then,
    )


def publish_case(
    ids: str,
    outcome: str,
    steps: dict[int, Tree],
    store: Store | None = None,
    key: Signer | None = None,
    rewind: bool = False,
) -> Case:
    """Afterwards each step has to restore, and a follower has to take the new chain after the old one."""
    inputs = {path: data for step in steps for path, data in under(f"step-{step}", steps[step]).items()}
    kept: dict[int, Tree] = steps if outcome == "ok" else {}
    trust = store.key if store else key
    then = []
    if store:
        objects, head = state_of(store)
        inputs |= under("store", objects) | under("before", objects)
        older = {
            record["step"]: checkpoint_of(store.layouts[serial]) for serial, record in store.records.items()
        }
        abandoned = [step for step in older if rewind and step >= min(steps)]
        then += [
            read_back(restore_request(s, trust, f"gone-{s}"), "not_found", {})
            for s in abandoned
            if s not in kept
        ]
        kept = {step: older[step] for step in older if step not in abandoned} | kept
        expect = follow_answers("ok", [head, kept[max(kept)]])
        then.append({"request": follow_request(["before", "store"], trust), "expect": expect})
    then += [read_back(restore_request(step, trust, f"restored-{step}"), "ok", kept[step]) for step in kept]
    checkpoints = [{"path": f"step-{step}", "step": str(step)} for step in steps]
    request = {
        "operation": "publish",
        "store": "store",
        "checkpoints": checkpoints,
        "key": seed_of(key),
        "rewind": rewind,
    }
    expect = [{"outcome": "ok"}] if outcome == "ok" else answers(outcome, dict)
    return Case(ids.split(), request, expect, inputs, then)
