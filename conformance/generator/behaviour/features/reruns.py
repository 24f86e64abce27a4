"""The profiles' own scenarios, on stores in a dress."""

from fnmatch import fnmatchcase

from runner.features import IfLacking

from ...planning import Plans
from .. import held_tensors, local_copies, mirrors, pruning, races, web_reading
from ..dressing import BOTH_KINDS, EVERYTHING, FORK, NOTHING, OF_THE_CHAIN, SEGMENTS, XXH3, Dress, dressed

SKIPPED, REFUSED, SAME = IfLacking.SKIPPED, IfLacking.REFUSED, IfLacking.SAME
# The dresses, what an adapter without their features does, and globs of the scenarios.
RERUNS: list[tuple[list[Dress], IfLacking, str]] = [
    ([SEGMENTS, *OF_THE_CHAIN, XXH3], REFUSED, "pruning/keep-head pruning/merge"),
    ([*OF_THE_CHAIN, XXH3], REFUSED, "races/next-step"),
    ([SEGMENTS, XXH3], REFUSED, "http/plain held/pull-there-and-back mirrors/verify-intact"),
    ([SEGMENTS], SKIPPED, "http/ranges-* http/cut-once http/pack-too-short"),
    ([SEGMENTS, XXH3, BOTH_KINDS], SKIPPED, "held/apply-*store held/apply-rewind held/apply-wrong-hash"),
    ([SEGMENTS, XXH3], SKIPPED, "held/pull-damaged-* held/pull-wrong-hash held/pull-*-link held/pull-mends"),
    (
        [SEGMENTS, XXH3],
        SKIPPED,
        "pruning/glob-0* pruning/*-wrong-bytes pruning/keep-every pruning/keep-after-rewind",
    ),
    ([SEGMENTS, XXH3], SKIPPED, "mirrors/verify-*-pack mirrors/verify-wrong-bytes"),
    ([SEGMENTS], SKIPPED, "races/next-step"),
    ([EVERYTHING], SKIPPED, "pruning/sweep pruning/in-bucket pruning/*rival*"),
    (
        [EVERYTHING, XXH3],
        SKIPPED,
        "races/rival-policy races/rival-earlier-step races/rival-rewind races/overtaken-500",
    ),
    ([EVERYTHING], SKIPPED, "held/apply-store held/pull-there-and-back http/plain"),
    ([FORK], REFUSED, "pruning/keep-head pruning/merge races/next-step"),
    ([FORK], REFUSED, "held/pull-there-and-back mirrors/verify-intact"),
    ([FORK], SKIPPED, "held/apply-*store held/apply-rewind held/pull-damaged-* held/pull-mends"),
    ([FORK], SKIPPED, "pruning/glob-0* pruning/keep-anchors* pruning/keep-every* pruning/keep-after-rewind"),
    ([FORK], SKIPPED, "pruning/sweep pruning/in-bucket pruning/*rival* mirrors/verify-*-pack"),
    ([FORK], SKIPPED, "races/rival-policy races/rival-earlier-step races/rival-rewind"),
    ([NOTHING], SAME, "held/apply-store held/pull-there-and-back http/plain races/next-step"),
]


def cases() -> Plans:
    modules = held_tensors, local_copies, web_reading, races, pruning
    plans = [*(planned for module in modules for planned in module.cases()), *mirrors.verifications()]
    for dresses, if_lacking, globs in RERUNS:
        for glob in globs.split():
            chosen = [planned for planned in plans if fnmatchcase(planned.name, glob)]
            assert chosen, f"no scenario is named {glob}"
            yield from (dressed(dress, planned, if_lacking) for dress in dresses for planned in chosen)
