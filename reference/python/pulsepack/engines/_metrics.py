"""A fleet's state for Prometheus."""

import itertools
from collections.abc import Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from ._report import Report
from ._tally import PAUSE_BOUNDS, Tally

_PREFIX = "pulsepack_sync_"
_GAUGES = {
    "step": ("step", "The step that the server has."),
    "lag_steps": ("lag_steps", "The wanted step less the server's; negative until a rewind is followed."),
    "lag_seconds": ("lag_seconds", "The time since the server's step was last known to be the wanted one."),
    "ready": ("is_ready", "1 while /ready answers 200 for the server."),
    "paused": ("is_paused", "1 while the server is paused or asleep."),
}
# A counter must start at zero for Prometheus to see its first increase.
_USUAL_ERRORS = dict.fromkeys(("unavailable", "io", "denied", "unsupported"), 0)


def _errors(tally: Tally) -> list[tuple[str, int]]:
    return sorted((_USUAL_ERRORS | dict(tally.errors)).items())


class FleetCollector(Collector):
    """It reads the fleet at each scrape, so a server that has left leaves no series behind."""

    def __init__(self, report: Report) -> None:
        self._report = report

    def collect(self) -> Iterator[Metric]:
        report, members = self._report, self._report.fleet.members
        yield GaugeMetricFamily(f"{_PREFIX}servers", "The servers that are listed.", len(members))
        if (head := report.goal.head) is not None:
            yield GaugeMetricFamily(
                f"{_PREFIX}head_step", "The head, or the tag's step, as last seen.", head.step
            )
        failed = CounterMetricFamily(
            f"{_PREFIX}store_errors", "Polls of the store that failed.", labels=["class"]
        )
        for name, count in _errors(report.store_tally):
            failed.add_metric([name], count)
        yield failed

        states = [report.status_of(member) for member in members]
        for name, (attribute, meaning) in _GAUGES.items():
            gauge = GaugeMetricFamily(_PREFIX + name, meaning, labels=["server"])
            for state in states:
                if (value := getattr(state, attribute)) is not None:
                    gauge.add_metric([state.server], value)
            yield gauge

        pauses = HistogramMetricFamily(
            f"{_PREFIX}pause_seconds", "The pauses for updates.", labels=["server"]
        )
        fetched = CounterMetricFamily(
            f"{_PREFIX}fetched_bytes", "What was read of the store.", labels=["server"]
        )
        reloads = CounterMetricFamily(
            f"{_PREFIX}full_reloads", "Updates that loaded every tensor.", labels=["server"]
        )
        errors = CounterMetricFamily(
            f"{_PREFIX}errors", "Looks and updates that failed.", labels=["server", "class"]
        )
        for member in members:
            server, tally = member.name, member.tally
            buckets = zip([*map(str, PAUSE_BOUNDS), "+Inf"], itertools.accumulate(tally.pauses), strict=True)
            pauses.add_metric([server], list(buckets), tally.pause_seconds)
            fetched.add_metric([server], tally.fetched_bytes)
            reloads.add_metric([server], tally.full_reloads)
            for name, count in _errors(tally):
                errors.add_metric([server, name], count)
        yield from (pauses, fetched, reloads, errors)
