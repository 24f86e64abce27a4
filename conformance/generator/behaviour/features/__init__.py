"""The named features, crossed with the optional profiles."""

from ...planning import Plans
from . import carrying, checking, milestones, recovery, reruns, tagging


def cases() -> Plans:
    for module in reruns, carrying, tagging, milestones, checking, recovery:
        yield from module.cases()
