"""Cases in which everything is drawn at random."""

from random import Random

from runner.cases import Case

from .casework import block_case, patch_case, restore_case
from .coder import RESIDUAL, Coder
from .edits import flip
from .keys import named_key
from .samples import random_run, trained, weights
from .store import Store
from .writer_casework import publish_case


def random_block(coder: Coder, damaged: bool) -> Case:
    rng = coder.rng
    width, encoding = rng.choice(coder.widths), rng.choice(coder.encodings)
    coder.widths = (width,)
    base = weights(rng, rng.choice([1, 7, 64, 65, rng.randint(100, 1200)]), width)
    result = trained(rng, base, width, rng.choice([0.01, 0.1, 0.6, 1]))
    payload = coder.payload(encoding, base, result)
    if damaged:
        return block_case(
            "BLK-17" if encoding == RESIDUAL else "BLK-3", "malformed", encoding, payload + b"\0", base
        )
    return block_case("BLK-2", "ok", encoding, payload, base, result)


def random_patch(coder: Coder, damaged: bool, signed: bool) -> Case:
    old, new = random_run(coder.rng, 2)
    key = named_key(str(coder.rng.random())) if signed else None
    ids, refusal = ("SIG-7", "untrusted") if signed else ("DLF-2", "corrupt")
    edits = {"delta": flip(-coder.rng.randint(1, 32))} if damaged else {}
    return patch_case(ids, refusal if damaged else "ok", edits, old, new, coder, key, key)


def random_restore(coder: Coder, damaged: bool, signed: bool) -> Case:
    rng = coder.rng
    run = random_run(rng, rng.randint(2, 9))
    wanted, key = rng.randint(1, len(run)), named_key(str(rng.random())) if signed else None
    edits = (
        {"signature" if signed else f"manifest{wanted}_stored": flip(rng.randrange(64))} if damaged else {}
    )
    store, step = Store(edits, coder, key, rng.randbytes(16)), 0
    for serial, checkpoint in enumerate(run, 1):
        step += rng.randint(1, 500)
        store.add(step, checkpoint, sorted({serial - 1, rng.choice([serial - 1, rng.randrange(serial)])}))
    while len(store.chain["steps"]) > 2 and rng.random() < 0.7:
        store.fold("steps", rng.randint(1, 2))
        if rng.random() < 0.3:
            store.fold("pages", rng.randint(1, 2))
    if signed and rng.random() < 0.5:
        store.rotate(named_key(str(rng.random())))
    record = store.records[wanted]
    select = rng.choice([record["step"], record["manifest"]["sha256"]])
    ids, refusal = ("SIG-5", "untrusted") if signed else ("OBJ-6", "corrupt")
    return restore_case(ids, refusal if damaged else "ok", store, wanted, select, key)


def random_publish(rng: Random) -> Case:
    key = rng.choice([None, named_key(str(rng.random()))])
    return publish_case("WRI-2 WRI-10", "ok", dict(enumerate(random_run(rng, rng.randint(1, 4)))), key=key)
