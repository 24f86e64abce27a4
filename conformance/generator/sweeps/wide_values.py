"""Valid objects with large numbers, which swap places or become equal if they are cut short."""

from itertools import product

from runner.cases import Case, Json

from ..casework import State, follow_case, patch_case, restore_case, state_of
from ..coder import Coder
from ..edits import Edits, cut, flip, pick
from ..keys import named_key
from ..loco_arithmetic import Outer
from ..loco_casework import THETA, replay_case, step_case, update_of
from ..model import MIB, OPAQUE, SAFETENSORS, layout_of, safetensors
from ..planning import Plans, plan
from ..samples import model, small
from ..store import Store

BITS = (8, 16, 32, 53, 62)


def straddling(bits: int) -> list[int]:
    return [3, 2**bits - 1, 2**bits, 2**bits + 3, 2**bits + 6]


def wide_store(bits: int, levels: int, edits: Edits | None = None) -> Store:
    """Its steps and its serials both straddle 2^bits."""
    store = Store(edits, serials=straddling(bits))
    for version, step in enumerate(straddling(bits)):
        store.add(step, small(version))
    store.chain |= {"generation": 2**bits - 1, "epoch": 2**bits, "sweep_floor": 2**bits - 1}
    for count in (1, 2, 1) if levels else ():
        store.fold("steps", count)
    if levels > 1:
        store.fold("pages", 3)
    return store


def selecting(bits: int, levels: int, position: int) -> Case:
    return restore_case(
        "RED-2 CHN-9", "ok", wide_store(bits, levels), position + 1, straddling(bits)[position]
    )


def absent(bits: int, step: int, outcome: str, pruned: list[int] | None) -> Case:
    return restore_case("RED-3", outcome, wide_store(bits, 1, {"chain.pruned": pruned}), select=step)


def out_of_order(field: str, bits: int) -> Case:
    """Cut short, 2^bits + 1 and 2 would ascend."""
    numbers = [2**bits + 1, 2]
    store = Store(serials=numbers if field == "serial" else ())
    for version, step in enumerate(numbers if field == "step" else [1, 2]):
        store.add(step, small(version), [0])
    store.records[1]["abandoned"] = False
    return restore_case("CHN-6 CHN-9", "malformed", store)


def selections(bits: int) -> Plans:
    for levels, position in product(range(3), range(5)):
        about = f"Steps and serials lie on both sides of 2^{bits}, below {levels} levels of pages."
        yield plan(f"chain/wide-select-{bits}-{levels}-{position}", about, selecting, bits, levels, position)
    top = 2**bits
    table = [
        ("cut-twin-kept", 6, "not_found", None),
        ("zero", 0, "not_found", None),
        ("below-pruned", 4, "not_found", [top + 1, top + 5]),
        ("in-pruned", top + 4, "pruned", [top + 1, top + 5]),
        ("above-pruned", top + 4, "not_found", [1, 5]),
        ("pruned-straddles", top - 2, "pruned", [9, top + 1]),
        ("pruned-to-the-end", top + 9, "pruned", [top + 8, 2**63 - 1]),
        ("pruned-past-63-bits", top + 9, "pruned", [top + 8, 2**64 - 1]),
        ("pruned-above-63-bits", top + 9, "not_found", [2**63, 2**64 - 1]),
    ]
    for name, step, outcome, pruned in table:
        about = (
            f"Step {step} is absent, and the pruned range is {pruned}. Their low {bits} bits say otherwise."
        )
        yield plan(f"chain/wide-absent-{name}-{bits}", about, absent, bits, step, outcome, pruned)
    for field in "step", "serial":
        about = f"Two {field}s descend, though their low {bits} bits ascend."
        yield plan(f"chain/wide-{field}s-descend-{bits}", about, out_of_order, field, bits)


def two_chains(
    ids: str, outcome: str, first: Edits, second: Edits, serials: tuple[int, ...] = (1, 2, 3)
) -> Case:
    """The first has two steps. The second continues it, and has a third step with an anchor."""
    store, states = Store(serials=serials), list[State]()
    for version in 1, 2, 3:
        store.add(10 * version, small(version), [0])
        if version > 1:
            states.append(state_of(store, (first if version == 2 else second) or None))
    return follow_case(ids, outcome, states)


def at(generation: int, epoch: int = 0) -> Edits:
    return {"chain.generation": generation, "chain.epoch": epoch}


FORKED: Edits = {"chain.commits.0.1": flip(0)}
# The commits do not reach back to the first chain.
LATER = at(100) | {"chain.commits": cut(1)}


def followers(bits: int) -> Plans:
    top = 2**bits
    table: list[tuple[str, str, str, Edits, Edits]] = [
        ("generation-carries", "RED-8", "ok", at(top - 1), at(top)),
        ("generation-rises", "RED-10", "ok", at(top + 5), at(top + 6)),
        ("generation-forks", "RED-10", "rollback", at(top + 5), at(top + 6) | FORKED),
        ("generation-falls", "RED-8", "rollback", at(top + 5), at(6)),
        ("generation-leaps", "RED-10", "ok", at(5), at(top + 5)),
        ("generation-leaps-past-commits", "RED-10", "ok", at(5), at(top + 6) | FORKED),
        ("epoch-carries", "RED-8", "ok", at(9, top - 1), at(5, top)),
        ("epoch-leaps", "RED-8", "ok", at(9, 5), at(5, top + 5)),
        ("epoch-leaps-and-forks", "RED-10", "ok", at(5, 5), at(6, top + 5) | FORKED),
        ("epoch-falls", "RED-8", "rollback", at(5, top + 5), at(6, 6)),
        ("epoch-stays-and-generation-falls", "RED-8", "rollback", at(9, top + 5), at(5, top + 5)),
        ("epoch-stays-and-forks", "RED-10", "rollback", at(5, top + 5), at(6, top + 5) | FORKED),
    ]
    for name, ids, outcome, first, second in table:
        about = f"A follower compares numbers near 2^{bits}: the {name.replace('-', ' ')}."
        yield plan(f"chain/wide-follow-{name}-{bits}", about, two_chains, ids, outcome, first, second)
    only_head, other_manifest = {"chain.steps": pick(2)}, {"chain.steps.1.manifest.sha256": flip(0)}
    heads: list[tuple[str, str, Edits, tuple[int, ...]]] = [
        ("carries", "ok", only_head, (1, top - 1, top)),
        ("falls", "rollback", only_head, (1, top + 3, 4)),
        ("has-a-twin", "ok", {}, (3, top + 3, top + 4)),
        ("has-a-twin-and-is-pruned", "ok", {"chain.steps": pick(0, 2)}, (3, top + 3, top + 4)),
        ("has-another-manifest", "rollback", other_manifest, (1, top + 3, top + 4)),
    ]
    for name, outcome, edits, serials in heads:
        about = f"No commit reaches back, and the known serial, near 2^{bits}, {name.replace('-', ' ')}."
        yield plan(
            f"chain/wide-follow-serial-{name}-{bits}",
            about,
            two_chains,
            "RED-10",
            outcome,
            {},
            LATER | edits,
            serials,
        )


def commits_between(distance: int, count: int, is_linked: bool) -> Edits:
    def commits(real: list[Json]) -> list[object]:
        made_up: list[object] = [[n.to_bytes(16), n.to_bytes(32)] for n in range(1, count + 1)]
        return [real[0] if is_linked and n == distance - 1 else other for n, other in enumerate(made_up)]

    return at(5 + distance) | {"chain.commits": commits}


def long_histories() -> Plans:
    for distance in 2, 31, 32, 33, 256, 257, 20000:
        table = [
            ("linked", "ok", distance + 1, True),
            ("forked", "rollback", distance, False),
            ("forgotten", "ok", distance - 1, False),
        ]
        for name, outcome, count, is_linked in table:
            about = f"The chain is {distance} generations on, and keeps {count} commits. The link is {name}."
            second = commits_between(distance, count, is_linked)
            yield plan(
                f"chain/wide-follow-{name}-after-{distance}",
                about,
                two_chains,
                "RED-10",
                outcome,
                at(5),
                second,
            )
    paths = {
        "chain.commits.0.1": (32, {}),
        "chain.steps.1.manifest.sha256": (32, LATER),
        "envelope.run": (16, {}),
    }
    for path, (size, others) in paths.items():
        for byte in sorted({0, size // 2 - 1, size // 2, size - 1}):
            edits = others | {path: flip(byte, 0x80)}
            name, about = (
                f"chain/wide-follow-{path.replace('.', '-')}-{byte}",
                f"Only byte {byte} of {path} differs.",
            )
            yield plan(name, about, two_chains, "RED-7 RED-10", "rollback", {}, edits)


def after_dropped(size: int, version: int, as_tensors: bool, offset: int | None = None) -> Json:
    """A first file of `size` bytes, which are nowhere, and then those of small(version)."""
    layout = layout_of(small(version))
    tensors = [tensor | {"file": tensor["file"] + 1} for tensor in layout["tensors"]]
    if not as_tensors:
        return {
            "files": [{"path": "0", "kind": OPAQUE, "own_size": size, "data": b""}, *layout["files"]],
            "tensors": tensors,
        }
    fields = {"dtype": "BF16", "file": 0, "data": b""}
    claimed = [
        {"name": "0", "shape": [2, size // 4], "offset": 4, "size": size, **fields},
        {"name": "1", "shape": [2], "offset": size + 4 if offset is None else offset, "size": 4, **fields},
        {"name": "2", "shape": [2], "offset": 0, "size": 4, **fields},
    ]
    header = {"path": "0", "kind": SAFETENSORS, "own_size": 300, "data": b""}
    return {"files": [header, *layout["files"]], "tensors": claimed + tensors}


def behind_dropped_file(size: int, as_tensors: bool, growth: int, edits: Edits | None = None) -> Case:
    layouts = {f"layout{n}": after_dropped(size + growth * n, n, as_tensors) for n in (1, 2, 3)}
    store = Store(layouts | (edits or {}), Coder(packs=2))
    for step in 1, 2, 3:
        store.add(step, {}, dropped=[0])
    return restore_case("MOD-14 RED-5 DIG-1", "ok", store)


def with_cut_offset(bits: int) -> Case:
    store = Store({"layout1": after_dropped(2**bits + 8, 1, True, offset=12)})
    store.add(1, {}, dropped=[0])
    return restore_case("MOD-10", "malformed", store)


def large_offsets() -> Plans:
    sizes = {f"2-to-{bits}": 2**bits + 8 for bits in (28, 31, 32, 36, 44)}
    sizes |= {"2-to-36-less": 2**36 - 8 * MIB, "2-to-46-less": 2**46 - 16 * MIB}
    for (name, size), as_tensors in product(sizes.items(), (False, True)):
        kind = "tensors" if as_tensors else "file"
        about = f"About {size} dropped bytes come first, so that sizes, offsets and block numbers are large."
        yield plan(f"chain/wide-dropped-{kind}-{name}", about, behind_dropped_file, size, as_tensors, 2 * MIB)
    for bits in 8, 16, 24:
        about = f"One span covers 2^{bits} dropped blocks and the kept ones after them."
        spans = {f"delta{n}_plan.spans": [[0, 2**bits + 8, 0]] for n in (2, 3)}
        yield plan(f"chain/wide-span-of-2-to-{bits}", about, behind_dropped_file, MIB << bits, True, 0, spans)
    for bits in 16, 32:
        about = f"A tensor's offset is the end of the one before it only in its low {bits} bits."
        yield plan(f"chain/wide-offset-wraps-{bits}", about, with_cut_offset, bits)


def wide_shapes(same_tensors: bool) -> Case:
    dimensions = [2**bits + 1 for bits in (8, 16, 31, 32, 53, 63)] + [2**64 - 1]
    tensors = {f"empty{n}": ("F32", [n, 0, n], b"") for n in dimensions}
    old, new = (model(tensors | {"packed": ("Q4", dimensions, data)}) for data in (b"old", b"new"))
    return patch_case("DIG-1 MOD-9", "ok", {"begin.same_tensors": same_tensors}, old, new)


def many_shards(count: int) -> Case:
    old, new = (
        {f"{i:03}.safetensors": safetensors({"w": ("U16", [], (i + n).to_bytes(2))}) for i in range(count)}
        for n in (0, 1)
    )
    return patch_case("MOD-6 MOD-7", "ok", {"begin.same_tensors": True}, {**old}, {**new})


def wide_grants(bits: int) -> Case:
    store = Store(key=named_key("first"))
    store.add(1, small(1))
    for generation in straddling(bits)[:4]:
        store.chain["generation"] = generation - 1
        store.rotate(named_key(str(generation)))
    return restore_case("SIG-3 SIG-4", "ok", store, trust=named_key("first"))


def wide_ranks() -> Case:
    """Values of very different sizes, so that each order of summing gives other bits."""
    ranks = [65535, 256, 1, 32768, 257, 0, 10, 9]
    sent = {rank: update_of(THETA, str(rank)) for rank in ranks}
    return step_case(
        "LOCO-7", "ok", sent={r: s._replace(values=s.values * 7 ** (r % 5)) for r, s in sent.items()}
    )


def cases() -> Plans:
    for bits in BITS:
        yield from selections(bits)
        yield from followers(bits)
        yield plan(f"signatures/wide-grants-{bits}", f"Grants ascend across 2^{bits}.", wide_grants, bits)
        edits = {"c0.round": 2**bits, "c1.round": 2**bits}
        yield plan(
            f"loco/wide-round-2-to-{bits}",
            "The round's low bits are all 0.",
            step_case,
            "LOCO-19",
            "ok",
            edits,
        )
        about = f"The only snapshot is of round 2^{bits} - 1, and two rounds follow it."
        yield plan(
            f"loco/wide-snapshot-{bits}",
            about,
            replay_case,
            "LOCO-24",
            "ok",
            rounds=[((0, 1), Outer())] * 3,
            snapshot=1,
            leap=2**bits - 2,
        )
    yield from long_histories()
    yield from large_offsets()
    for source, same_tensors in ("page", False), ("header", True):
        about = f"Dimensions up to 2^64 - 1 go from a tensor {source} into the digests."
        yield plan(f"delta-file/wide-shapes-in-{source}", about, wide_shapes, same_tensors)
    yield plan("delta-file/wide-300-shards", "One name is in 300 files.", many_shards, 300)
    yield plan(
        "loco/wide-ranks", "Ranks up to 65,535 come out of order, and are summed in order.", wide_ranks
    )
    rounds = [
        ((1, 9, 10, 256, 257, 32768, 65535), Outer(divisor=divisor)) for divisor in (255, 257, 65535, 65536)
    ]
    yield plan(
        "loco/wide-members",
        "Members' ranks and the divisor reach their limits.",
        replay_case,
        "LIM-1",
        "ok",
        rounds=rounds,
    )
    many = [(range(300), Outer())]
    yield plan("loco/wide-300-members", "A round has 300 members.", replay_case, "LOCO-28", "ok", rounds=many)
    yield plan(
        "loco/wide-300-rounds",
        "300 rounds follow each other.",
        replay_case,
        "LOCO-26",
        "ok",
        rounds=[((1,), Outer())] * 300,
    )
