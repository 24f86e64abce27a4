"""Who has said which features an implementation has: the user, and the adapter."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from .cases import UsageError
from .features import FEATURES, Declaration
from .trial import REFUSAL, Implementation, label, shortened


@dataclass(frozen=True)
class Claims:
    """A set is None where that party has said nothing."""

    by_option: frozenset[str] | None = None
    by_profile: frozenset[str] = frozenset()  # It says nothing of the other features.
    by_adapter: frozenset[str] | None = None
    described: str | None = None  # the outcome of `describe`, if an adapter was asked

    @property
    def declaration(self) -> Declaration:
        implemented = frozenset(name for name in FEATURES if self.declarers(name))
        return Declaration(implemented, self.by_option is not None or self.by_adapter is not None)

    @property
    def unknown(self) -> list[str]:
        """The adapter's private features, and those of later versions."""
        return sorted((self.by_adapter or frozenset()).difference(FEATURES))

    @property
    def predates_describe(self) -> bool:
        return self.described not in (None, "ok")

    @property
    def may_be_lost(self) -> bool:
        """Whether an adapter that meant to declare its features may have failed to."""
        return self.by_option is None and self.described not in (None, "ok", "unsupported", label(REFUSAL))

    def declarers(self, feature: str) -> list[str]:
        parties = {"--features": self.by_option, "--profile": self.by_profile, "adapter": self.by_adapter}
        return [party for party, names in parties.items() if feature in (names or ())]


def with_description(claims: Claims, adapter: Implementation) -> Claims:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        reply = adapter.ask({"operation": "describe", "directory": str(Path(scratch).resolve())})
    names = reply.get("features")
    if reply["outcome"] != "ok" or names is None:
        return replace(claims, described=label(reply))
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise UsageError(
            f"the adapter's reply to describe has the features {shortened(repr(names))}; "
            'they have to be a list of names, such as ["segments", "tags"]'
        )
    return replace(claims, described="ok", by_adapter=frozenset(names))
