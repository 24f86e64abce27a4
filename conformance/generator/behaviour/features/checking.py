"""Checking, copying, mending and pulling a store that uses features."""

from collections.abc import Callable

from audit.stored_run import StoredRun
from runner.features import IfLacking
from runner.trial import Trial, demand

from ...casework import under
from ...edits import Edits, flip, plus
from ...features.xxh3 import FORGED_BLOCK, NAMED, TRUE_BLOCK
from ...keys import Signer, named_key
from ...planning import Plans, needing
from ...store import Store
from ...writer_casework import seed_of
from ..dressing import BOTH_KINDS, DRESSES, EVERYTHING, NOTHING, SEGMENTS, TAGS, XXH3, dressed
from ..eventful_run import KEY, OPTIMIZER, RETIRED_KEY, WIDE, checkpoint, eventful_run
from ..local_copies import pull
from ..mirrors import REPAIR, VERIFY, copying, repairing, without_chain
from ..scenarios import outcomes, scenario, succeeds

# Records of the eventful run.
PLACES = {"head": 10, "in-page": 4, "abandoned": 6, "inserted": 8}
# A name, where the tag points, which tag that is, and what becomes of its serial.
DANGLING: list[tuple[str, str, int, Callable[[int], int]]] = [
    ("zero", "the serial 0", 0, lambda _: 0),
    ("gap", "a serial that an insert has freed, within a page's bounds", 1, plus(-1)),
    ("above-head", "the serial after the head's", 4, plus(1)),
    ("wide", "a record's serial plus 2^32", -1, plus(2**32)),
]


def checking(trial: Trial, request: dict[str, object], words: str, edits: Edits) -> None:
    """The mirror of a repair has the same faults."""
    objects = eventful_run(edits)[0].commit()
    trial.put(under("store", objects) | (under("mirror", objects) if "mirror" in request else {}))
    succeeds(trial, request, words)
    trial.check_inputs()


def copying_onward(trial: Trial, has_older_chain: bool) -> None:
    store, older = eventful_run()
    copying(trial, "ok", store.commit(), older if has_older_chain else {}, trust=RETIRED_KEY.public.hex())


def mending_from_mirror(trial: Trial) -> None:
    whole = eventful_run()[0].commit()
    damaged = without_chain(eventful_run({"delta3to8_pack_stored": flip(-1)})[0].commit())
    repairing(trial, "ok", damaged, whole, whole, "MIR-10, MIR-11")


def mending_from_forged_mirror(trial: Trial, forger: Signer | None) -> None:
    """The mirror has the store's very manifest."""
    damaged = Store({"layout1.xxh3": True, "anchor1_pack_stored": None} | NAMED, key=KEY)
    forged = Store({"layout1.xxh3": True} | NAMED, key=forger)
    damaged.add(10, {"weights": TRUE_BLOCK})
    forged.add(10, {"weights": FORGED_BLOCK})
    assert damaged.records[1]["manifest"] == forged.records[1]["manifest"]
    trial.put(under("store", damaged.commit()) | under("mirror", forged.commit()))
    reply = trial.send(request := REPAIR | {"key": seed_of(KEY)})
    is_kept = StoredRun(trial.directory / "store").chain.hash == damaged.chain_hash
    demand(is_kept, "FEA-22: the repairer signed a new chain, and had only forged bytes for it")
    trial.check(request, reply, outcomes("missing corrupt untrusted"))


def pulling_each_step(trial: Trial) -> None:
    trial.put(under("store", eventful_run()[0].commit()))
    for step, number in (20, 3), (30, 8), (40, 4), (50, 7), (70, 9), (WIDE, 10), (30, 8), (70, 9):
        pull(trial, "store", "ok", checkpoint(number), str(step))


def cases() -> Plans:
    about = "Nothing is wrong with an eventful run."
    intact = scenario("mirrors/eventful-verify", "MIR-1", about, checking, VERIFY, "ok", {})
    copy = scenario(
        "mirrors/eventful-copy", "MIR-3 MIR-5", "An eventful run is copied.", copying_onward, False
    )
    for dress in DRESSES:
        yield dressed(dress, intact)
        yield dressed(dress, copy, IfLacking.SKIPPED if len(dress.named) > 1 else IfLacking.REFUSED)
    about = "An eventful run is copied over an older state of it."
    yield dressed(
        EVERYTHING, scenario("mirrors/eventful-copy-onward", "MIR-3 MIR-6", about, copying_onward, True)
    )
    about = "The chain is lost and a pack is damaged, and a mirror has both."
    mending = scenario("mirrors/eventful-repair-from-mirror", "MIR-10 MIR-11", about, mending_from_mirror)
    yield from (dressed(dress, mending) for dress in (SEGMENTS, XXH3, EVERYTHING))
    for name, forger in ("unsigned", None), ("foreign", named_key("stranger")):
        about = f"A step is lost. A mirror, whose chain is {name}, has other bytes for it with the same XXH3."
        yield needing(
            "xxh3",
            scenario(
                f"mirrors/repair-from-{name}-forgery", "FEA-22", about, mending_from_forged_mirror, forger
            ),
        )
    about = "A copy goes through all the whole steps of an eventful run, and back."
    pulling = scenario("held/pull-each-step", "LOC-4 LOC-12", about, pulling_each_step)
    yield from (dressed(dress, pulling) for dress in (SEGMENTS, XXH3, BOTH_KINDS, NOTHING))
    for place, number in PLACES.items():
        about = f"A plain_hash is false ({place}), and the checkpoint digest agrees with it."
        edits = {f"layout{number}.files.{OPTIMIZER}.plain_hash": flip(31)}
        for request in [VERIFY, REPAIR] if place == "in-page" else [VERIFY]:
            name = f"mirrors/{request['operation']}-false-plain-hash-{place}"
            yield dressed(
                SEGMENTS, scenario(name, "FEA-6 MIR-1", about, checking, request, "mismatch", edits)
            )
    for name, target, tag, change in DANGLING:
        dangling = {f"chain.tags.{tag}.serial": change}
        name, about = f"mirrors/verify-dangling-{name}", f"A tag has {target}."
        yield dressed(TAGS, scenario(name, "FEA-14 MIR-1", about, checking, VERIFY, "malformed", dangling))
