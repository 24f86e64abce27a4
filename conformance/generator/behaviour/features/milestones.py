"""What pruning keeps for file milestones."""

from collections.abc import Sequence

from audit.succession import NO_POLICY
from minipack.flatbuffers import Table
from runner.cases import Json
from runner.features import IfLacking
from runner.files import Tree
from runner.trial import Trial, demand

from ...casework import under
from ...coder import Coder
from ...planning import Plans, needing
from ...samples import small
from ...store import Store
from ..pruning import audit_pruning, check_file_rules, prune_request
from ..scenarios import kept_aside, scenario, succeeds

TENS = range(0, 100, 10)
# The example of spec/features.md: keep_steps and keep_every.
EXAMPLE = [(2, 0), (2, 40), (1, 15), (0, 50)]


def rule(glob: str, keep_steps: int, keep_every: int) -> Json:
    return {"glob": glob, "keep_steps": keep_steps, "keep_every": keep_every}


SEVERAL = [rule("*.pt", 1, 20), rule("optimizer.pt", 3, 0), rule("./optimizer.pt", 0, 30), rule("*", 1, 0)]
# A name, the steps, and the policy.
POLICIES: list[tuple[str, Sequence[int], Json]] = [
    *((f"example-{i}", TENS, {"files": [rule("optimizer.pt", *row)]}) for i, row in enumerate(EXAMPLE)),
    ("each-step", TENS[:4], {"files": [rule("*", 1, 1)]}),
    ("several-rules", TENS, {"files": SEVERAL}),
    ("several-rules-reversed", TENS, {"files": SEVERAL[::-1]}),
    ("among-kept-steps", TENS, {"keep_every": 20, "files": [rule("*.pt", 1, 30)]}),
    (
        "wide-numbers",
        [0, 7, 2**32, 2**32 + 2, 2**53 + 1, 2**63 - 2, 2**63 - 1],
        {"files": [rule("optimizer.pt", 1, 3), rule("rng.pt", 1, 2**32), rule("config.json", 1, 2**63 - 2)]},
    ),
]


def pruning(trial: Trial, steps: Sequence[int], policy: Json, is_stored: bool, is_named: bool = True) -> None:
    store = Store(coder=Coder(stored_pages=True))
    for number, step in enumerate(steps, 1):
        files: Tree = {path: b"%d of %s" % (step, path.encode()) for path in ("optimizer.pt", "rng.pt")}
        store.add(step, files | small(number))
    store.fold("steps", 2)
    if is_stored:
        store.chain |= {"retention": policy, "write_features": ["file-milestones"] * is_named}
    before = store.commit()
    trial.put(under("store", before))
    succeeds(trial, prune_request(None if is_stored else policy, store), "ok")
    every = policy.get("keep_every", 1)
    new = audit_pruning(trial, before, [step for step in steps if step % every == 0], None, not is_stored)
    old = kept_aside(trial, before)
    rules = old.body.retention.files if is_stored else [Table(**each) for each in policy["files"]]
    check_file_rules(old, new, rules)
    # A writer need not store a policy that it is given.
    stored = (new.body.retention or NO_POLICY).files
    lost = [each.glob for each in rules if stored and each.keep_every and each not in stored]
    demand(not lost, f"FEA-15: the stored policy lacks the milestones of {lost}, or the feature is not named")


def cases() -> Plans:
    for name, steps, policy in POLICIES:
        for source, is_stored in ("stored", True), ("requested", False):
            about = f"The steps {list(steps)} are pruned by the {source} policy {policy}."
            planned = scenario(
                f"pruning/{name}-{source}", "FEA-16 FEA-15 PRU-13", about, pruning, steps, policy, is_stored
            )
            yield needing("file-milestones", planned, needs_describe=not is_stored)
    about = "A rule has only a keep_every, and the feature is not named. So the rule drops nothing."
    policy = {"keep_every": 20, "files": [rule("*.pt", 0, 40)]}
    planned = scenario("pruning/not-named", "FEA-1 FEA-12 PRU-13", about, pruning, TENS, policy, True, False)
    yield needing("file-milestones", planned, IfLacking.SAME)
