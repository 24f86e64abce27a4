"""Cases for writers, which pass if a reader gets the right bytes from what they wrote."""

from collections.abc import Iterable

from runner.cases import Case, Json
from runner.files import Tree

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


def publish_request(steps: Iterable[int], key: Signer | None, rewind: bool) -> Json:
    checkpoints = [{"path": f"step-{step}", "step": str(step)} for step in steps]
    return {
        "operation": "publish",
        "store": "store",
        "checkpoints": checkpoints,
        "key": seed_of(key),
        "rewind": rewind,
    }


def publish_case(
    ids: str,
    outcome: str,
    steps: dict[int, Tree],
    store: Store | None = None,
    key: Signer | None = None,
    rewind: bool = False,
    audit_only: bool = False,
) -> Case:
    """Afterwards each step has to restore, and a follower has to take the new chain after the old one.

    `audit_only` leaves those reads out, since the audit decodes all that is new.
    """
    inputs = {path: data for step in steps for path, data in under(f"step-{step}", steps[step]).items()}
    kept: dict[int, Tree] = steps if outcome == "ok" else {}
    trust = store.key if store else key
    then = []
    if store:
        objects, head = state_of(store)
        inputs |= under("store", objects) | store.beside() | ({} if audit_only else under("before", objects))
        live = {serial: record for serial, record in store.records.items() if not record.get("abandoned")}
        older = {record["step"]: checkpoint_of(store.layouts[serial]) for serial, record in live.items()}
        abandoned = [step for step in older if rewind and step >= min(steps)]
        lowest, highest = store.chain.get("pruned", [1, 0])
        then += [
            read_back(
                restore_request(s, trust, f"gone-{s}"),
                "pruned" if lowest <= s <= highest else "not_found",
                {},
            )
            for s in abandoned
            if s not in kept
        ]
        trimmed = [record["step"] for record in live.values() if record["dropped_files"]]
        kept = {step: older[step] for step in older if step not in abandoned + trimmed} | kept
        expect = follow_answers("ok", [head, kept[max(kept)]])
        then.append({"request": follow_request(["before", "store"], trust), "expect": expect})
    then += [read_back(restore_request(step, trust, f"restored-{step}"), "ok", kept[step]) for step in kept]
    expect = [{"outcome": "ok"} if word == "ok" else answers(word, dict)[0] for word in outcome.split()]
    return Case(ids.split(), publish_request(steps, key, rewind), expect, inputs, [] if audit_only else then)
