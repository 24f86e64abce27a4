"""Which cases run, and why each of the others does not."""

from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from .cases import CASES, PROFILES, Catalog, Json, UsageError, is_large
from .declaring import Claims
from .features import FEATURES, Demand
from .options import Options
from .suite import Suite


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Omission:
    cause: str  # one word, for programs
    text: str
    names: list[str] | None  # None if they cannot be known
    is_selected: bool = True  # It belongs to the selected profiles and features, so the run is not whole.

    def as_json(self) -> Json:
        count = None if self.names is None else len(self.names)
        head = {"cause": self.cause, "selected": self.is_selected, "text": self.text}
        return {**head, "count": count, "cases": self.names}


@dataclass
class Selection:
    """Each case of the catalog is in `names`, or in one omission."""

    catalog: Catalog
    claims: Claims
    names: list[str]  # in the order of the reports
    omissions: list[Omission] = field(default_factory=list)

    def demand(self, name: str) -> Demand | None:
        listing = self.catalog[name]
        return self.claims.declaration.demand(listing.features, listing.if_lacking)

    def lacking(self, name: str) -> list[str]:
        """The case's features that are not declared."""
        needed = self.catalog[name].features
        return [feature for feature in FEATURES if feature in needed and not self.claims.declarers(feature)]

    def leave_out(
        self, test: Callable[[str], bool], cause: str, why: str, noun: str = "case", is_selected: bool = True
    ) -> None:
        if names := list(filter(test, self.names)):
            self.omissions.append(Omission(cause, f"{counted(len(names), noun)}{why}", names, is_selected))
            gone = set(names)
            self.names = [name for name in self.names if name not in gone]

    def leave_out_profile(self, profile: str) -> None:
        why = f" of the profile {profile}"
        self.leave_out(lambda name: self.catalog[name].profile == profile, "profile", why, is_selected=False)

    def leave_out_feature(self, feature: str) -> None:
        def needs_it(name: str) -> bool:
            return feature in self.catalog[name].features and not self.demand(name)

        if not self.claims.declarers(feature):
            why = f" of the feature {feature}, which is not declared"
            self.leave_out(needs_it, "feature", why, is_selected=False)

    def require_cases(self) -> None:
        if not self.names:
            causes = "; ".join(it.text for it in self.omissions if it.is_selected and it.cause != "filter")
            raise UsageError(f"no case is left, after leaving out {causes}")


def check_pattern(pattern: str, selection: Selection, lack: str | None) -> None:
    if any(fnmatchcase(name, pattern) for name in selection.names):
        return
    advice = f"the generated cases need {lack}" if lack else "--list shows the names"
    if other := next((name for name in selection.catalog if fnmatchcase(name, pattern)), None):
        advice = f"{other} needs --profile {selection.catalog[other].profile}"
        advice += "" if selection.demand(other) else f" --features {','.join(selection.lacking(other))}"
    raise UsageError(f"no case of the selected profiles and features matches {pattern!r}; {advice}")


def note_absent_cases(suite: Suite, options: Options, selection: Selection) -> None:
    present = {listing.profile for listing in suite.catalog.values()}
    for profile in (profile for profile in options.profiles if profile not in present):
        text = f"the profile {profile}, " + (
            f"whose cases need {suite.lack}" if suite.lack else f"which has no cases in {CASES}"
        )
        if profile in options.profile:
            raise UsageError(f"cannot run {text}")
        selection.omissions.append(Omission("absent", text, None))
    if suite.lack:
        text = f"the generated cases and the inspection of writers, which need {suite.lack}"
        selection.omissions.append(Omission("packages", text, None))


def select(suite: Suite, options: Options, claims: Claims) -> Selection:
    catalog, ranks = suite.catalog, list(PROFILES)
    # The large cases come last, so that most failures show early.
    names = sorted(catalog, key=lambda name: (is_large(name), ranks.index(catalog[name].profile)))
    selection = Selection(catalog, claims, names)
    note_absent_cases(suite, options, selection)
    for profile in (profile for profile in PROFILES if profile not in options.profiles):
        selection.leave_out_profile(profile)
    for feature in FEATURES:
        selection.leave_out_feature(feature)
    if claims.may_be_lost:
        text = f"the cases of the adapter's features, since describe got the reply {claims.described}; "
        selection.omissions.append(Omission("describe", f"{text}mend that, or give --features", None))
    for pattern in options.filter:
        check_pattern(pattern, selection, suite.lack)
    selection.leave_out(
        lambda name: not any(fnmatchcase(name, pattern) for pattern in options.filter or ["*"]),
        "filter",
        ", because of --filter",
    )
    if options.quick:
        selection.leave_out(is_large, "quick", ", because of --quick", "large case")
    if claims.predates_describe:
        selection.leave_out(
            lambda name: catalog[name].needs_describe,
            "describe",
            " of fields and rules that an adapter without describe may not know; "
            'reply "ok" to describe once yours does (see protocol.md)',
        )
    return selection
