"""The weight versions that servers put on their answers. Within a run, one never names two models."""

from .. import _core
from .._follower import Head
from .._functions import log
from .._steps import KeptStep
from .._stores import location_of
from ..errors import ConflictError, CorruptError, MalformedError, MissingError, _log_notice
from ._driver import Source

_HASH_DIGITS = 12


class Labels:
    """They come from the store, so that drivers agree without knowing of each other."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._checkpoints: dict[str, str] = {}
        """The checkpoint digest of each manifest that was seen."""
        self._first: dict[int, str] = {}
        """The checkpoint digest that each number had first."""
        self._given: dict[str, str] = {}

    def of(self, step: Head) -> str:
        """The step's number, with the start of its manifest's hash if another model may have had that."""
        if step.manifest not in self._given:
            self._given[step.manifest] = self._choose(step)
        return self._given[step.manifest]

    def given(self, step: Head) -> str | None:
        return self._given.get(step.manifest)

    def knows(self, manifest: str) -> bool:
        """Whether the store has listed it."""
        return manifest in self._given or manifest in self._checkpoints

    def _choose(self, step: Head) -> str:
        try:
            if step.manifest not in self._checkpoints:
                self._read_log(step.manifest)
            is_first = self._first[step.step] == self._checkpoints[step.manifest]
            if is_first and not self._may_have_been_pruned(step.step):
                return str(step.step)
        except (MissingError, CorruptError, MalformedError) as error:
            # Damage to an old step must not keep a server from a sound one.
            _log_notice(f"{error.args[0]}; so the number {step.step} may have been used before", "fallback")
        return f"{step.step}-{step.manifest[:_HASH_DIGITS]}"

    def _read_log(self, manifest: str) -> None:
        """Reads back as far as a step that is known, since each step costs a request."""
        last = 2 if self._checkpoints else 0
        while True:
            steps = log(self._source.store, last=last, trust=self._source.trust, options=self._source.options)
            has_manifest = any(step.manifest == manifest for step in steps)
            if last == 0 or len(steps) < last or (has_manifest and steps[0].manifest in self._checkpoints):
                break
            last *= 4
        if not has_manifest:
            raise ConflictError(f"the store no longer lists the manifest {manifest}")
        self._note(steps)

    def _note(self, steps: list[KeptStep]) -> None:
        for step in steps:
            self._checkpoints[step.manifest] = step.checkpoint_digest
            self._first.setdefault(step.step, step.checkpoint_digest)

    def _may_have_been_pruned(self, number: int) -> bool:
        """Of pruned steps the chain keeps only the range."""
        source = self._source
        return _core.is_between_pruned(location_of(source.store), number, source.trust, source.options)
