"""A follower's memory: rollbacks, forks and epochs."""

from ..casework import Named, State, follow_case, history, state_of
from ..edits import Edits, cut, pick
from ..samples import small
from ..store import Store

# The commits no longer reach back to the generation before the last.
FORGETFUL: Edits = {"chain.commits": cut(1)}


def ending(edits: Edits, *versions: int) -> State:
    """The last state of a history whose last step has an anchor, and whose last chain is edited."""
    store = history(*versions[:-1])[0]
    store.add(10 * len(versions), small(versions[-1]), bases=[0])
    return state_of(store, edits)


def rewound() -> State:
    store = history(1, 2, 3)[0]
    store.add(20, small(9), bases=[1])
    return state_of(store)


def paged(*versions: int) -> State:
    store = history(*versions)[0]
    store.fold("steps", 2)
    return state_of(store, FORGETFUL)


def foreign() -> State:
    """A higher epoch, so that only the run id tells."""
    store = Store(run=bytes(16))
    store.add(20, small(2))
    return state_of(store, {"chain.epoch": 1})


def cases() -> Named:
    first, second, third, fourth = history(1, 2, 3, 4)[1]
    forked = history(1, 7, 8, 9)[1]
    recovered = ending({"chain.epoch": 1}, 5)
    table = [
        ("other-run", "RED-7", "rollback", [first, foreign()]),
        ("older", "RED-8", "rollback", [second, first]),
        ("older-than-the-newest", "RED-8", "rollback", [first, third, second]),
        ("new-epoch", "RED-8", "ok", [third, recovered]),
        ("old-epoch", "RED-8", "rollback", [recovered, third]),
        ("unchanged", "RED-10", "ok", [first, first]),
        ("each-commit", "RED-10", "ok", [first, second, third]),
        ("skips-commits", "RED-10", "ok", [first, fourth]),
        ("rewind", "RED-10", "ok", [second, third, rewound()]),
        ("one-number-for-two-steps", "RED-10", "ok", [second, rewound()]),
        ("same-generation", "RED-10", "rollback", [second, forked[1]]),
        ("same-steps-other-bytes", "RED-10", "rollback", [first, ending({"chain.sweep_floor": 1}, 1)]),
        ("fork", "RED-10", "rollback", [second, forked[2]]),
        ("older-fork", "RED-10", "rollback", [second, forked[3]]),
        (
            "fork-in-last-commit",
            "RED-10",
            "rollback",
            [first, ending({"chain.commits": [[bytes(16), bytes(32)]]}, 1, 2)],
        ),
        ("head-vouches", "RED-10", "ok", [second, ending(FORGETFUL, 1, 2, 3, 4)]),
        ("head-differs", "RED-10", "rollback", [second, ending(FORGETFUL, 1, 7, 3, 4)]),
        ("head-in-page-vouches", "RED-10", "ok", [second, paged(1, 2, 3)]),
        ("head-in-page-differs", "RED-10", "rollback", [second, paged(1, 7, 3)]),
        ("head-pruned", "RED-10", "ok", [second, ending(FORGETFUL | {"chain.steps": pick(3)}, 1, 2, 3, 4)]),
        ("head-unchanged", "RED-10", "ok", [first, ending({"chain.generation": 9}, 1)]),
        ("head-went-back", "RED-10", "rollback", [second, ending({"chain.generation": 9}, 1)]),
    ]
    return ((name, follow_case(ids, outcome, states)) for name, ids, outcome, states in table)
