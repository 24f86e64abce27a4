"""What a run found, and its text."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from .cases import VERSION, Json
from .features import FEATURES
from .options import Options
from .rules import rules
from .selection import Selection, counted
from .verdict import Verdict

STALE_ENTRY = "it passes; take it off the list of known failures"
ONLY_A_TOPIC = "The input is valid. The rules below are the case's topic, and the fault may lie elsewhere."


def printable(text: str) -> str:
    """An adapter's words can neither steer a terminal nor break XML."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counts_of(verdicts: Iterable[Verdict]) -> Counter[str]:
    return Counter(verdict.status for verdict in verdicts)


def scope_of(options: Options, selection: Selection) -> Json:
    """What was asked for, as reports and exports state it."""
    claims = selection.claims
    return {
        "suite_version": VERSION,
        "profiles": options.profiles,
        "features": [name for name in FEATURES if claims.declarers(name)],
        "features_declared_by": {name: claims.declarers(name) for name in FEATURES if claims.declarers(name)},
        "other_features_lacking": claims.declaration.is_complete,
        "unknown_features": claims.unknown,
        "filters": options.filter,
        "quick": options.quick,
        "random": options.random,
        "seed": options.seed,
    }


@dataclass
class Report:
    options: Options
    selection: Selection
    verdicts: list[Verdict] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def by_profile(self) -> dict[str, list[Verdict]]:
        catalog = self.selection.catalog
        groups = {
            p: [v for v in self.verdicts if catalog[v.name].profile == p] for p in self.options.profiles
        }
        return {profile: verdicts for profile, verdicts in groups.items() if verdicts}

    def by_feature(self) -> dict[str, list[Verdict]]:
        catalog = self.selection.catalog
        groups = {f: [v for v in self.verdicts if f in catalog[v.name].features] for f in FEATURES}
        return {feature: verdicts for feature, verdicts in groups.items() if verdicts}

    @property
    def is_whole(self) -> bool:
        return not any(omission.is_selected for omission in self.selection.omissions)

    @property
    def succeeded(self) -> bool:
        """What the exit status says."""
        return counts_of(self.verdicts)["passed"] > 0 and not any(v.fails_run for v in self.verdicts)

    @property
    def result(self) -> str:
        if not self.succeeded:
            return "failed"
        if any(verdict.known for verdict in self.verdicts):
            return "known failures"
        return "passed" if self.is_whole else "partial"

    def rerun(self, verdict: Verdict) -> str:
        profile = self.selection.catalog[verdict.name].profile
        return self.options.rerun_command(verdict.name, profile, verdict.status == "unexpected pass")

    def failure_text(self, verdict: Verdict) -> str:
        lines = [verdict.problem or STALE_ENTRY, *(f"| {line}" for line in verdict.log.splitlines())]
        lines.append(f"case: {verdict.description}")
        lines += [ONLY_A_TOPIC] if verdict.refused_valid else []
        known = [(name, rules()[name]) for name in verdict.requirements if name in rules()]
        lines += [f"{name} ({rule.page}): {rule.text}" for name, rule in known]
        lines.append(f"rerun: {self.rerun(verdict)}")
        head = f"FAIL {verdict.name} ({', '.join(verdict.requirements)})"
        return "\n    ".join(map(printable, [head, *lines]))

    def features_text(self) -> str:
        claims = self.selection.claims
        named = [f"{it} ({', '.join(claims.declarers(it))})" for it in FEATURES if claims.declarers(it)]
        if claims.declaration.is_complete:
            parties = {"--features": claims.by_option, "adapter": claims.by_adapter}
            who = ", ".join(party for party, names in parties.items() if names is not None)
            text = ", ".join(named) or f"none ({who})"
        else:
            text = f"{', '.join(named)}; nobody declared any other" if named else "nobody declared any"
        if claims.predates_describe:
            text += f"; describe got the reply {claims.described}"
        if claims.unknown:
            text += f"; this suite does not know the adapter's {', '.join(map(repr, claims.unknown))}"
        return text

    def settings(self) -> dict[str, str]:
        options, known = self.options, sum(verdict.known for verdict in self.verdicts)
        listed = f"{counted(known, 'case')} of this run, in {options.known_failures}"
        return {
            "adapter": options.adapter or "",
            "profiles": ", ".join(options.profiles),
            "features": self.features_text(),
            "filters": " ".join(options.filter) or "none",
            "quick": "yes" if options.quick else "no",
            "random": f"--random {options.random} --seed {options.seed}" if options.random else "none",
            "known_failures": listed if options.known_failures else "none",
        }

    def last_line(self) -> str:
        """Only a whole run without any failure is said to have passed."""
        counts, cases = counts_of(self.verdicts), counted(len(self.verdicts), "case")
        known = f"{counts['known failure']} known to fail"
        failed = f"{counts['failed'] + counts['unexpected pass']} of {cases} failed"
        line = {
            "passed": f"PASS: {counts['passed']} of {cases} passed",
            "partial": f"PARTIAL: no failure in {cases}",
            "known failures": f"NOT CONFORMING: no new failure in {cases}, with {known}",
            "failed": f"FAIL: {failed}" + (f", with {known}" if counts["known failure"] else ""),
        }[self.result]
        if not self.succeeded and not any(verdict.fails_run for verdict in self.verdicts):
            line = f"FAIL: at least one case has to pass, and all {len(self.verdicts)} are known to fail"
        return line if self.is_whole else f"{line}; this was not the whole suite"

    def summary_text(self) -> str:
        lines = [f"pulsepack conformance suite {VERSION}"]
        lines += [f"{name.replace('_', ' ') + ':':16}{value}" for name, value in self.settings().items()]
        rows = {f"profile {name}": verdicts for name, verdicts in self.by_profile().items()}
        for name, verdicts in self.by_feature().items():
            is_declared = self.selection.claims.declarers(name)
            rows[f"  {'with' if is_declared else 'undeclared'} {name}"] = verdicts
        for title, verdicts in rows.items():
            counts = counts_of(verdicts)
            others = "".join(f", {status}: {n}" for status, n in sorted(counts.items()) if status != "passed")
            lines.append(f"{title:30}{counts['passed']:5} ok{others}")
        lines += [f"note: {remark}" for remark in self.remarks]
        lines += [f"not selected: {it.text}" for it in self.selection.omissions if not it.is_selected]
        lines += [f"NOT RUN: {it.text}" for it in self.selection.omissions if it.is_selected]
        return "\n".join(map(printable, [*lines, self.last_line()]))
