"""Updating tensors that are held in memory, as an inference engine does."""

from collections.abc import Sequence
from random import Random

from runner.cases import Json
from runner.files import Tree
from runner.trial import Trial, demand

from ..casework import answers, patch_case, public, under
from ..coder import ENCODINGS, Coder
from ..edits import Edits, cut, extend, flip, plus
from ..features.segmenting import cut_files
from ..keys import Signer, named_key
from ..model import MIB, Tensors, safetensors
from ..planning import Plans, needing
from ..samples import model, patterned, small_tensors, trained, weights
from ..store import Store
from .dressing import new_store
from .scenarios import scenario

# An update as the request has it, its files, the outcomes that pass, and the tensors afterwards.
Update = tuple[Json, Tree, str, Tensors]
FIRST = named_key("first")


def tensors_at(version: int) -> Tensors:
    """Two blocks change in one tensor. A refusal at the end finds them already decoded."""
    rng = Random(1)
    floats = weights(rng, 500, 2)
    for _ in range(version):
        floats = trained(rng, floats, 2, 0.1)
    return small_tensors(version) | {
        "big": ("U8", [MIB + 9], patterned(MIB + 8, version) + bytes([version])),
        "w": ("BF16", [500], floats),
    }


def checkpoint_at(version: int) -> Tree:
    """With other files, and in shards, of which the holder knows nothing."""
    entries = list(tensors_at(version).items())
    shards: Tree = {f"{i}.safetensors": safetensors(dict(entries[i::2])) for i in range(2)}
    return {"config.json": b'{"version": %d}' % version, **shards}


def delta(
    old: int,
    new: int,
    words: str,
    result: int,
    edits: Edits | None = None,
    coder: Coder | None = None,
    key: Signer | None = None,
) -> Update:
    content = patch_case(
        "DLF-13", "corrupt", edits, checkpoint_at(old), checkpoint_at(new), coder, key
    ).inputs["delta"]
    assert isinstance(content, bytes)
    return {"delta": "delta", "store": None, "step": None}, {"delta": content}, words, tensors_at(result)


def from_store(store: Store, words: str, result: int, step: int | None = None) -> Update:
    update = {"delta": None, "store": "store", "step": None if step is None else str(step)}
    return update, {**under("store", store.commit()), **store.beside()}, words, tensors_at(result)


def applying(trial: Trial, start: Tensors, updates: Sequence[Update], trust: Signer | None = None) -> None:
    held = [
        {"name": name, "dtype": dtype, "shape": shape, "file": f"tensor-{i}"}
        for i, (name, (dtype, shape, _)) in enumerate(start.items())
    ]
    trial.put({f"tensor-{i}": data for i, (_, _, data) in enumerate(start.values())})
    requests, results = [], Tree()
    for number, (update, files, _, tensors) in enumerate(updates):
        trial.put(under(f"update-{number}", files))
        requests.append(
            {
                field: f"update-{number}/{value}" if value and field != "step" else value
                for field, value in update.items()
            }
        )
        results |= {f"out/{number}/{i}": tensors[name][2] for i, name in enumerate(start)}
    request = {
        "operation": "apply",
        "tensors": held,
        "updates": requests,
        "trust": public(trust),
        "out": "out",
    }
    reply = trial.send(request)
    found = reply.get("outcomes")
    if reply["outcome"] == "ok":
        wanted = [words.split() for _, _, words, _ in updates]
        is_right = (
            isinstance(found, list)
            and len(found) == len(wanted)
            and all(map(list.__contains__, wanted, found))
        )
        demand(
            is_right,
            f"the updates' outcomes are {found}, and should be {[' or '.join(each) for each in wanted]}",
        )
    trial.check(request, reply, answers("ok", lambda: results))


def in_encoding(trial: Trial, encoding: int) -> None:
    coder = Coder(encodings=(encoding,), widths=(2,), run_blocks=2)
    applying(trial, tensors_at(1), [delta(1, 2, "ok", 2, coder=coder), delta(2, 3, "ok", 3, coder=coder)])


REFUSALS: list[tuple[str, str, str, Edits]] = [
    ("cut", "ends within its last frame", "corrupt", {"delta": cut(-1)}),
    ("longer", "has a byte after its end", "corrupt", {"delta": extend(b"\0")}),
    (
        "file-frame",
        "has a damaged frame that holds only files' blocks",
        "corrupt",
        {"frames.-2.hash": bytes(32)},
    ),
    (
        "last-checksum",
        "has a wrong checksum for its last tensor",
        "mismatch",
        {"plan.blocks.4.result_checksum": plus(1)},
    ),
    ("last-base", "was made for another last tensor", "wrong_base", {"plan.blocks.4.base_checksum": plus(1)}),
    ("weights-digest", "has another weights digest", "wrong_base", {"end.weights_digest": flip(31)}),
]


def refused_then_applied(trial: Trial, words: str, edits: Edits) -> None:
    applying(trial, tensors_at(1), [delta(1, 2, words, 1, edits, Coder(run_blocks=1)), delta(1, 2, "ok", 2)])


def beside_segments(trial: Trial) -> None:
    cut = cut_files({"config.json": [(2, 5)]})
    applying(trial, tensors_at(1), [delta(1, 2, "ok", 2, {"base_layout": cut, "layout": cut})])


def applied_twice(trial: Trial) -> None:
    applying(trial, tensors_at(1), [delta(1, 2, "ok", 2), delta(1, 2, "wrong_base", 2), delta(2, 3, "ok", 3)])


def kept_tensor_differs(trial: Trial) -> None:
    start = tensors_at(1) | {"b": ("F32", [4], bytes(16))}
    applying(trial, start, [(*delta(1, 2, "wrong_base", 1)[:3], start)])


def swapped_tensors(trial: Trial) -> None:
    """Each builds on the other's old bytes, which writing in place too early would destroy."""
    old: Tensors = {name: ("U8", [4], name.encode() * 4) for name in "ab"}
    new: Tensors = {"a": old["b"], "b": old["a"]}
    edits = {"plan.spans": [[0, 1, 1], [1, 1, 0], [2, 1, 2]], "plan.blocks": []}
    content = patch_case("DLF-13", "corrupt", edits, model(old), model(new)).inputs["delta"]
    assert isinstance(content, bytes)
    applying(trial, old, [({"delta": "delta", "store": None, "step": None}, {"delta": content}, "ok", new)])


def signed(trial: Trial) -> None:
    forged = delta(1, 2, "untrusted", 1, {"frames.-1.signer": named_key("stranger")}, key=FIRST)
    applying(
        trial, tensors_at(1), [delta(1, 2, "untrusted", 1), forged, delta(1, 2, "ok", 2, key=FIRST)], FIRST
    )


def store_of(*versions: int, edits: Edits | None = None) -> Store:
    store = new_store(edits)
    for version in versions:
        store.add(10 * version, checkpoint_at(version))
    return store


def along_a_store(trial: Trial) -> None:
    store = store_of(1, 2, 3)
    updates = [from_store(store, "ok", 3), from_store(store, "ok", 3), from_store(store, "ok", 2, step=20)]
    applying(trial, tensors_at(1), [*updates, from_store(store, "not_found", 2, step=25)])


def through_a_rewind(trial: Trial) -> None:
    store = store_of(1, 2)
    first = from_store(store, "ok", 2)
    store.add(20, checkpoint_at(7), [1])
    applying(trial, tensors_at(1), [first, from_store(store, "ok", 7)])


def store_is_wrong(trial: Trial, words: str, edits: Edits) -> None:
    applying(trial, tensors_at(1), [from_store(store_of(1, 2, 3, edits=edits), words, 1)])


def cases() -> Plans:
    for name, encoding in ENCODINGS.items():
        yield scenario(
            f"held/apply-{name}",
            "DLF-13",
            f"Two deltas in the encoding {name} follow each other.",
            in_encoding,
            encoding,
        )
    for name, fault, words, edits in REFUSALS:
        about = f"A delta {fault}. The tensors stay as they were, and take the right one."
        yield scenario(f"held/apply-{name}", "DLF-13 ERR-1", about, refused_then_applied, words, edits)
    about = "A file that the holder lacks has segments, which count among the base's blocks."
    yield needing(
        "delta-segments", scenario("held/apply-beside-segments", "DLF-13 FEA-23", about, beside_segments)
    )
    yield scenario("held/apply-twice", "EDG-11 ERR-1", "A delta comes a second time.", applied_twice)
    yield scenario(
        "held/apply-other-tensor",
        "DLF-13",
        "A tensor that the delta leaves alone is not the base's.",
        kept_tensor_differs,
    )
    yield scenario(
        "held/apply-swap", "EDG-19", "Two tensors trade their contents through spans.", swapped_tensors
    )
    yield scenario(
        "held/apply-signed",
        "SIG-7 SIG-8",
        "An unsigned delta, a forged one and a signed one come in turn.",
        signed,
    )
    yield scenario(
        "held/apply-store",
        "RED-2",
        "The tensors go to the head, stay there, and go back a step.",
        along_a_store,
    )
    yield scenario(
        "held/apply-rewind", "RED-11", "A rewind gives the held step's number to another.", through_a_rewind
    )
    about = "The last delta of a path is damaged. The tensors stay at their step."
    yield scenario(
        "held/apply-damaged-store",
        "ERR-1",
        about,
        store_is_wrong,
        "corrupt",
        {"delta3_pack_stored": flip(30)},
    )
    about = "The last tensor does not have the manifest's hash. The tensors stay at their step."
    yield scenario(
        "held/apply-wrong-hash", "RED-4 ERR-1", about, store_is_wrong, "mismatch", {"items3.4.hash": flip(0)}
    )
