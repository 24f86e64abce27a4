"""The text, JSON and JUnit forms of a run."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from xml.etree import ElementTree

from .cases import CONFORMANCE, group_of
from .rules import rules
from .verdict import Verdict

VERSION = (CONFORMANCE / "VERSION").read_text().strip()
STALE_ENTRY = "it passes; take it off the list of known failures"


def printable(text: str) -> str:
    """An adapter's words can neither steer a terminal nor break XML."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def log_lines(verdict: Verdict) -> list[str]:
    return [printable(line) for line in verdict.log.splitlines()]


@dataclass
class Report:
    adapter: str
    seed: int | None
    rerun: Callable[[str], str]
    verdicts: list[Verdict] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # what did not run, and why

    def counts(self, profile: str | None = None) -> Counter[str]:
        return Counter(v.status for v in self.verdicts if profile in (None, group_of(v.name)))

    def profiles(self) -> list[str]:
        return list(dict.fromkeys(group_of(verdict.name) for verdict in self.verdicts))

    @property
    def passed(self) -> bool:
        return self.counts()["passed"] > 0 and not any(verdict.fails_run for verdict in self.verdicts)

    def failure_text(self, verdict: Verdict) -> str:
        lines = [printable(verdict.problem or STALE_ENTRY), *(f"| {line}" for line in log_lines(verdict))]
        lines.append(f"case: {verdict.description}")
        known = [(name, rules()[name]) for name in verdict.requirements if name in rules()]
        lines += [f"{name} ({rule.page}): {rule.text}" for name, rule in known]
        lines.append(f"rerun: {self.rerun(verdict.name)}")
        return "\n    ".join([f"FAIL {verdict.name} ({', '.join(verdict.requirements)})", *lines])

    def summary_text(self) -> str:
        lines = [f"pulsepack conformance suite {VERSION}"]
        lines += [] if self.seed is None else [f"random cases: --seed {self.seed}"]
        for profile in self.profiles():
            counts = self.counts(profile).most_common()
            lines.append(f"{profile:12}" + ", ".join(f"{status}: {count}" for status, count in counts))
        total = self.counts()
        last = f"{'PASS' if self.passed else 'FAIL'}: {total['passed']} of {len(self.verdicts)} cases passed"
        if total["known failure"]:
            last += f", with {total['known failure']} known to fail"
        if self.left_out:
            lines += [f"NOT RUN: {what}" for what in self.left_out]
            last += ", but this was not the whole suite"
        return "\n".join([*lines, last])

    def as_json(self) -> bytes:
        cases = [
            {
                "name": verdict.name,
                "requirements": verdict.requirements,
                "description": verdict.description,
                "status": verdict.status,
                "outcome": verdict.outcome,
                "problem": verdict.problem,
                "log": verdict.log,
                "seconds": round(verdict.seconds, 4),
                "rerun": self.rerun(verdict.name),
            }
            for verdict in self.verdicts
        ]
        head = {"adapter": self.adapter, "seed": self.seed, "passed": self.passed, "counts": self.counts()}
        report = {**head, "suite_version": VERSION, "not_run": self.left_out, "cases": cases}
        return json.dumps(report, indent=1).encode() + b"\n"

    def as_junit(self) -> bytes:
        root = ElementTree.Element("testsuites", name="pulsepack-conformance")
        for profile in self.profiles():
            suite = ElementTree.SubElement(root, "testsuite", name=profile)
            properties = ElementTree.SubElement(suite, "properties")
            for name, value in [("suite_version", VERSION), *(("not_run", what) for what in self.left_out)]:
                ElementTree.SubElement(properties, "property", name=name, value=value)
            for verdict in (v for v in self.verdicts if group_of(v.name) == profile):
                time = f"{verdict.seconds:.4f}"
                case = ElementTree.SubElement(
                    suite, "testcase", classname=profile, name=verdict.name, time=time
                )
                message = printable(verdict.problem or STALE_ENTRY)
                if verdict.fails_run:
                    ElementTree.SubElement(case, "failure", message=message).text = self.failure_text(verdict)
                elif verdict.known:
                    ElementTree.SubElement(case, "skipped", message=f"known failure: {message}")
            for attribute, tag in ("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped"):
                suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)) + b"\n"
