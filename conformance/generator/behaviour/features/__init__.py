"""The named features, crossed with the optional profiles."""

from ...planning import Plans
from . import carrying, checking, forks, milestones, recovery, remote_origins, reruns, tagging


def cases() -> Plans:
    for module in reruns, carrying, tagging, milestones, checking, recovery, forks, remote_origins:
        yield from module.cases()
