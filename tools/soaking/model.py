"""What must be true after each command, given what the trainer saved and the rules that the user gave.

Above all: every whole save is on the disk or can be restored, unless a rule that the user gave names it.
"""

from dataclasses import dataclass, field
from fnmatch import fnmatch

from .observe import Kept, require
from .trainers import Save, Trainer


@dataclass(frozen=True)
class Rule:
    """A retention policy. Zero leaves a part unset."""

    steps: int = 0
    anchors: int = 0
    every: int = 0
    glob: str = ""
    file_steps: int = 0
    file_every: int = 0

    def keeps_step(self, step: int, newer: int) -> bool:
        if not (self.steps or self.anchors or self.every):
            return True
        return newer < max(self.steps, 1) or bool(self.every and step % self.every == 0)

    def keeps_file(self, name: str, step: int, newer: int) -> bool:
        if not self.keeps_step(step, newer):
            return False
        if not self.glob or not any(fnmatch(part, self.glob) for part in name.split("/")):
            return True
        return newer < self.file_steps or bool(self.file_every and step % self.file_every == 0)


@dataclass
class Permission:
    """What one command was asked to do."""

    rules: list[Rule] = field(default_factory=list)
    keep_sources: int | None = None
    rewinds_to: int | None = None
    publishes: bool = False
    drops_final_models: bool = False


@dataclass(frozen=True)
class State:
    kept: list[Kept]
    on_disk: dict[Save, set[str]]

    def live(self) -> list[Kept]:
        return [step for step in self.kept if step.is_live]


def holders_of(save: Save, steps: list[Kept]) -> list[Kept]:
    return [step for step in steps if step.files.get(save.weights) == save.files[save.weights]]


def stored_files(save: Save, steps: list[Kept]) -> set[str]:
    holders = holders_of(save, steps)
    return {name for name, data in save.files.items() if any(it.files.get(name) == data for it in holders)}


class Model:
    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer

    def save_of(self, step: Kept) -> Save | None:
        return next((save for save in self.trainer.saves if holders_of(save, [step])), None)

    def is_whole(self, step: Kept) -> bool:
        save = self.save_of(step)
        if save is None or save.step is None or not save.is_whole:
            return False
        return all(name in step.files or name in step.pruned for name in save.files if name != "extra.bin")

    def check(self, before: State, after: State, allowed: Permission) -> None:
        self._check_steps_are_saves(before, after)
        self._check_nothing_is_lost(before, after, allowed)
        self._check_rewinds(before, after, allowed)
        self._check_disk(before, after, allowed)

    def _check_steps_are_saves(self, before: State, after: State) -> None:
        known = {step.manifest for step in before.kept}
        for step in (step for step in after.kept if step.manifest not in known):
            save = self.save_of(step)
            if save is None and step.in_doubt and "extra.bin" in step.files:
                continue  # an export is all the weights that rotation has left
            require(save, "a step is one save, with its weights", (step.step, list(step.files)))
            assert save is not None
            require(save.step in (None, step.step), "a step has its save's number", (step.step, str(save)))
            wrong = [name for name, data in step.files.items() if save.files.get(name) != data]
            wrong = [name for name in wrong if save.step is not None or name in save.files]
            # What an earlier save left in the folder shows only if the store knows that save.
            others = [it for it in self.trainer.saves if it.root == save.root and it is not save]
            is_unknowable = bool(others) and not any(holders_of(it, before.kept) for it in others)
            if step.in_doubt or is_unknowable:
                wrong = [
                    name for name in wrong if all(it.files.get(name) != step.files[name] for it in others)
                ]
            require(not wrong, "no file is published cut short, or from another save", (str(save), wrong))
            # Until the trainer has finished one, nothing shows what a whole save has.
            has_example = any(self.is_whole(it) and it.step < step.step for it in before.live())
            was_stored = holders_of(save, before.kept)
            if (
                self.trainer.shows_unfinished
                and has_example
                and save.step == self.trainer.step
                and not was_stored
            ):
                require(
                    save.is_whole or step.in_doubt or is_unknowable,
                    "an unfinished save is not taken for whole",
                    save,
                )

    def _is_named(self, save: Save, name: str, state: State, rules: list[Rule]) -> bool:
        """Whether a rule lets the store drop this file of the save."""
        holders = [it for it in holders_of(save, state.kept) if it.files.get(name) == save.files[name]]
        live = [it for it in holders if it.is_live]
        if any(it.tags for it in holders):
            return False
        step = holders[0].step if holders else save.step or 0
        newer = sum(self.is_whole(it) and it.step > step for it in state.live())
        if not live and (holders or save.step is None):
            newer = 10**6
        return any(not rule.keeps_file(name, step, newer) for rule in rules)

    def _check_nothing_is_lost(self, before: State, after: State, allowed: Permission) -> None:
        for save in self.trainer.saves:
            if not save.is_whole:
                continue
            was_stored = stored_files(save, before.kept)
            is_stored = stored_files(save, after.kept)
            lost = (was_stored - is_stored) | (before.on_disk[save] - after.on_disk[save] - is_stored)
            pruned_earlier = {name for it in holders_of(save, before.kept) for name in it.pruned} - was_stored
            for name in sorted(lost - pruned_earlier):
                was_displaced = allowed.publishes and any(
                    it.step == save.step and self.save_of(it) is not save for it in after.kept
                )
                # Within the command, the steps that it adds and those that it drops are there together.
                known = {it.step for it in before.live()}
                both = State(before.kept + [it for it in after.live() if it.step not in known], {})
                states = (before, both, after)
                is_named = any(self._is_named(save, name, it, allowed.rules) for it in states) or (
                    # A rewind in the same command may have abandoned it first.
                    (was_displaced or self._went_back_to(before, save.step))
                    and any(not rule.keeps_file(name, save.step or 1, 10**6) for rule in allowed.rules)
                )
                is_named = is_named and (save.step is not None or allowed.drops_final_models)
                is_tagged = any(it.tags and name in it.files for it in holders_of(save, before.kept))
                where = "store" if name in after.on_disk[save] or name not in before.on_disk[save] else "disk"
                require(
                    is_named and not is_tagged, f"only a rule deletes from the {where}", f"{name} of {save}"
                )

    def _went_back_to(self, before: State, step: int | None) -> bool:
        """Whether the disk has a whole save, at or below `step`, of a live step with other weights."""
        return any(
            save.is_whole
            and save.step == it.step
            and save.weights in before.on_disk[save]
            and self.save_of(it) is not save
            for it in before.live()
            if step is None or it.step <= step
            for save in self.trainer.saves
        )

    def _check_rewinds(self, before: State, after: State, allowed: Permission) -> None:
        for step in before.live():
            save = self.save_of(step)
            if save is None or not self.is_whole(step) or holders_of(save, after.live()):
                continue
            if any(it.manifest == step.manifest for it in after.kept):
                is_asked = allowed.rewinds_to is not None and allowed.rewinds_to < step.step
                went_back = allowed.publishes and self._went_back_to(before, step.step)
                require(is_asked or went_back, "only a trainer that went back causes a rewind", save)

    def _check_disk(self, before: State, after: State, allowed: Permission) -> None:
        require(
            (self.trainer.folder / "train.log").exists(), "an output folder is never deleted", "train.log"
        )
        present = [save for save in self.trainer.saves if save.weights in before.on_disk[save]]
        whole = sorted((it for it in present if it.is_whole and it.step), key=lambda it: -it.saved_at)
        for save in present:
            if before.on_disk[save] <= after.on_disk[save]:
                continue
            require(allowed.keep_sources is not None, "only --keep-sources deletes from the disk", save)
            require(save.step is not None, "the final model stays on the disk", save)
            is_being_written = not save.is_whole and save is self.trainer.saves[-1]
            require(not is_being_written, "an unfinished save stays on the disk", save)
            require(save not in whole[: allowed.keep_sources], "the newest saves stay on the disk", save)
            require(save is not self.trainer.best, "the best checkpoint stays on the disk", save)
        links = [path for path in self.trainer.folder.rglob("*") if path.is_symlink()]
        require(all(path.exists() for path in links), "what a checkpoint links to stays", links)
