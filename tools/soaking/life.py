"""One seed: the life of a trainer's folder, a store, its mirror and its forks, as random events."""

import logging
import random
import shutil
import signal
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import pulsepack
from torch.distributed.checkpoint import CheckpointException

from .engines import Engines
from .forks import Forks, hidden
from .model import Model, Permission, Rule, State, holders_of, stored_files
from .observe import EXIT_CODES, BrokenRuleError, Kept, Observer, read_tree, require, run, start
from .resumes import ResumingJob
from .trainers import TRAINERS, Lightning, Save, write


def flags_of(rule: Rule) -> list[object]:
    counts = {"--keep-steps": rule.steps, "--keep-anchors": rule.anchors, "--keep-every": rule.every}
    flags: list[object] = [word for flag, count in counts.items() if count for word in (flag, count)]
    every = f",every={rule.file_every}" if rule.file_every else ""
    return flags + (["--keep-files", f"{rule.glob}={rule.file_steps}{every}"] if rule.glob else [])


def retention_of(rule: Rule) -> pulsepack.Retention:
    files = [pulsepack.FileRetention(rule.glob, rule.file_steps, rule.file_every)] if rule.glob else []
    return pulsepack.Retention(
        keep_steps=rule.steps, keep_anchors=rule.anchors, keep_every=rule.every, files=files
    )


def outline(steps: list[Kept]) -> set[tuple[int, str, bool, tuple[str, ...]]]:
    return {(step.step, step.manifest, step.is_live, step.tags) for step in steps}


class Life:
    def __init__(self, seed: int, folder: Path) -> None:
        self.chance = random.Random(seed)
        self.folder = folder
        self.store = folder / "store"
        self.mirror = folder / "mirror"
        self.trainer = self.chance.choice(TRAINERS)(folder / "output", self.chance)
        self.model = Model(self.trainer)
        self.observer = Observer(self.store, folder / "restored")
        self.engines = Engines(self.store, folder / "engines", self.chance)
        self.diary = [type(self.trainer).__name__]
        self.kept: list[Kept] = []
        self.rules: list[Rule] = []
        self.mirrored: dict[str, Kept] = {}
        self.stalled: Save | None = None
        self.rewound_at = 0
        self.has_excluded = False
        # A generator of its own, so that these choices do not shift a seed's events.
        self.coding = random.Random(-seed)
        self.digest: Literal["sha256", "xxh3"] = self.coding.choice(["sha256", "xxh3"])
        self.forks = Forks(folder, self.coding, self.diary)
        self.job_chance = random.Random(f"job {seed}")
        self.job = ResumingJob(folder, self.job_chance, self.diary)
        # Every other store is a fork itself.
        self.origin = folder / "pretrained" if self.coding.random() < 0.5 else None
        if self.origin:
            self.pretrainer = self.trainer.twin(folder / "pretraining", self.coding)
            self.pretrain()

    def live(self, events: int) -> None:
        trainer = {self.save: 30, self.stall: 6, self.restart: 5, self.rotate: 4, self.end_run: 2}
        trainer |= {self.add_file: 3, self.link: 2}
        user = {self.publish: 20, self.publish_one: 4, self.watch: 3, self.kill_publish: 3, self.prune: 6}
        user |= {self.tag: 4, self.rewind: 2, self.compact: 1, self.recover: 3, self.copy: 4, self.pull: 1}
        user |= {self.mix_in_other_run: 1, self.prune_beside_rot: 1, self.restore_pruned: 1}
        user |= {self.undo_rewind: 1, self.bring_back_files: 2, self.publish_backup: 1, self.keep_secret: 2}
        user |= {self.serve: 3, self.fork: 4, self.work_on_fork: 6, self.prune_origin: 2, self.detach: 1}
        weights: dict[Callable[[], None], int] = trainer | user
        for event in self.chance.choices(list(weights), list(weights.values()), k=events):
            self.diary.append(f"-- {event.__name__}")
            if event in trainer or self.kept or event in (self.publish, self.publish_one, self.watch):
                event()
            if self.job_chance.random() < 0.25:
                self.job.work()

    # The trainer.

    def whole_on_disk(self) -> list[Save]:
        saves = self.trainer.saves
        return [it for it in saves if it.is_whole and it.step and it.on_disk() == set(it.files)]

    def is_linked_to(self, save: Save) -> bool:
        return (self.trainer.folder / "chosen").resolve() == self.trainer.path_of(save).resolve()

    def begin_save(self) -> Save:
        save = self.trainer.begin()
        # What was added to an earlier save of this step would otherwise belong to both.
        (save.root / "extra.bin").unlink(missing_ok=True)
        if self.trainer.best and self.trainer.best.root == save.root:
            self.trainer.best = None
        return save

    def save(self) -> None:
        save = self.stalled or self.begin_save()
        self.stalled = None
        self.trainer.finish(save)
        self.diary.append(f"saved {save}")

    def stall(self) -> None:
        if not self.stalled:
            self.stalled = self.begin_save()
            self.trainer.stall(self.stalled)
            self.diary.append(f"stalled {self.stalled} after {self.stalled.written} files")

    def restart(self) -> None:
        """A save that was under way is killed. It may resume with another interval between saves."""
        self.stalled = None
        self.trainer.step = max(self.trainer.step - self.trainer.stride * self.chance.randrange(4), 0)
        self.trainer.step += 3 * (self.trainer.stride > 1 and self.chance.random() < 0.2)
        self.diary.append(f"resumed at {self.trainer.step}")

    def rotate(self) -> None:
        old = [
            it
            for it in self.whole_on_disk()[:-1]
            if it is not self.trainer.best and not self.is_linked_to(it)
        ]
        if old:
            self.trainer.rotate(old[0])
            self.diary.append(f"rotated {old[0]}")

    def end_run(self) -> None:
        if not self.stalled and self.whole_on_disk():
            self.trainer.finish(self.trainer.final_model())

    def add_file(self) -> None:
        if (saves := self.whole_on_disk()) and not isinstance(self.trainer, Lightning):
            save = self.chance.choice(saves)
            if "extra.bin" not in save.files and stored_files(save, self.kept):
                save.files["extra.bin"] = self.chance.randbytes(200)
                write(save.root / "extra.bin", save.files["extra.bin"])
                self.diary.append(f"exported into {save}")

    def link(self) -> None:
        """As `best` or `latest` links do."""
        if (saves := self.whole_on_disk()) and not (path := self.trainer.folder / "chosen").is_symlink():
            path.symlink_to(self.trainer.path_of(self.chance.choice(saves)).name)
            self.diary.append(f"linked to {path.readlink()}")

    # The user.

    def state(self) -> State:
        return State(self.kept, {save: save.on_disk() for save in self.trainer.saves})

    @contextmanager
    def checked(self, allowed: Permission) -> Iterator[State]:
        before = self.state()
        yield before
        self.kept = self.observer.look()
        self.diary.append("store: " + " ".join(f"{it.step}{'' if it.is_live else '~'}" for it in self.kept))
        self.model.check(before, self.state(), allowed)
        self.forks.check()

    def command(self, *arguments: object, may_fail: tuple[str, ...] = ()) -> int:
        code, said = run(*arguments)
        self.diary.append(f"pulsepack {' '.join(map(str, arguments))} -> {code}\n{said}")
        require(code in (0, *map(EXIT_CODES.get, may_fail)), f"{arguments[0]} works", said)
        return code

    def draw_rule(self) -> Rule:
        pick, stride = self.chance.choice, self.trainer.stride
        steps = [{"steps": pick([1, 2, 4])}, {"steps": 2, "every": 3 * stride}, {"every": 2 * stride}]
        rule = Rule(**pick([*steps, {"steps": 2, "anchors": 1}, {}, {}]))  # type: ignore[arg-type]
        if rule == Rule() or self.chance.random() < 0.3:
            files = (self.trainer.optimizer, pick([1, 2]), pick([0, 2 * stride]))
            rule = Rule(rule.steps, rule.anchors, rule.every, *files)
        self.rules.append(rule)
        return rule

    def coding_flags(self) -> list[object]:
        """Only the command that makes the store has to give the digest and the origin."""
        first = ["--digest", self.digest, *(["--origin", self.origin] if self.origin else [])]
        return [
            *([] if self.kept and self.coding.random() < 0.5 else first),
            "--encoding",
            self.coding.choice(["auto", "fast"]),
        ]

    def draw_publish(self) -> tuple[Permission, list[object]]:
        allowed = Permission(keep_sources=self.chance.choice([None, None, None, 0, 1, 2]), publishes=True)
        flags: list[object] = [] if allowed.keep_sources is None else ["--keep-sources", allowed.keep_sources]
        if (draw := self.chance.random()) < 0.2:
            allowed.rules = [self.draw_rule()]
            flags += ["--prune", *flags_of(allowed.rules[0])]
        elif draw < 0.3:
            allowed.rules = list(self.rules)
            flags += ["--prune"]
        flags += self.coding_flags()
        return allowed, flags + self.chance.choice([[], [], [], ["--anchor-every", 3], ["--rewind"]])

    def require_progress(self, allowed: Permission) -> None:
        """After a publish of the whole folder."""
        whole = [it for it in self.trainer.saves if it.is_whole and it.on_disk() == set(it.files)]
        newest = max(whole, key=lambda it: it.saved_at, default=None)
        if newest is None or newest.saved_at < self.rewound_at or self.rules:
            return
        if newest.step is not None or newest.saved_at >= max(it.saved_at for it in self.trainer.saves):
            stored = stored_files(newest, self.kept)
            require(stored == set(newest.files), "the newest whole save gets into the store", newest)
        if allowed.keep_sources is not None and newest.step == self.trainer.step and not self.stalled:
            spare = [
                it for it in self.whole_on_disk() if holders_of(it, [it for it in self.kept if it.is_live])
            ]
            # The best, a linked one, those that are newest by number, and those that were taken in doubt.
            require(len(spare) <= 2 * allowed.keep_sources + 5, "--keep-sources frees the disk", len(spare))

    def publish(self) -> None:
        allowed, flags = self.draw_publish()
        with self.checked(allowed):
            if self.chance.random() < 0.7:
                refusals = ("bad_checkpoint", "conflict", "usage")
                code = self.command("publish", self.store, self.trainer.folder, *flags, may_fail=refusals)
                is_plain = (
                    all(it.is_whole and it.step and "extra.bin" not in it.files for it in self.trainer.saves)
                    and self.kept
                )
                require(code == 0 or not is_plain or self.rewound_at, "whole saves are not refused", code)
            else:
                self.archive(allowed, "--prune" in flags)
        self.require_progress(allowed)

    def archive(self, allowed: Permission, prunes: bool) -> None:
        prune = retention_of(allowed.rules[0]) if len(allowed.rules) == 1 else prunes
        self.diary.append(f"archive(keep_sources={allowed.keep_sources}, prune={prune})")
        try:
            pulsepack.archive(
                self.store,
                self.trainer.folder,
                keep_sources=allowed.keep_sources,
                prune=prune,
                digest=self.digest,
                origin=self.origin,
            )
        except (pulsepack.BadCheckpointError, pulsepack.ConflictError, pulsepack.UsageError) as error:
            self.diary.append(str(error))

    def publish_one(self) -> None:
        """It leaves gaps, which later commands fill by inserting."""
        if saves := [it for it in self.whole_on_disk()[-2:] if it.saved_at > self.rewound_at]:
            path = self.trainer.path_of(self.chance.choice(saves))
            with self.checked(Permission(publishes=True)):
                self.command(
                    "publish", self.store, path, *self.coding_flags(), may_fail=("conflict", "bad_checkpoint")
                )

    def watch(self) -> None:
        """The trainer saves beside a watcher, which a job script stops as soon as it has."""
        allowed, flags = self.draw_publish()
        timing = ["--watch", "--interval", "5ms", "--settle", "20ms"]
        self.stall()
        save, self.stalled = self.stalled, None
        assert save is not None
        with self.checked(allowed) as before:
            watcher = start("publish", self.store, self.trainer.folder, *timing, *flags)
            while watcher.poll() is None and not catches(watcher.pid, signal.SIGTERM):
                time.sleep(0.001)
            time.sleep(self.chance.random() * 0.1)
            self.trainer.finish(save)
            before.on_disk.update({it: set() for it in self.trainer.saves if it.step == save.step})
            before.on_disk[save] = set(save.files)
            watcher.terminate()
            said = watcher.communicate(timeout=300)[0]
            self.diary.append(f"watched {save} with {flags} -> {watcher.returncode}\n{said}")
            require(watcher.returncode >= 0, "a command does not crash", said)
        self.require_progress(allowed)

    def kill_publish(self) -> None:
        allowed, flags = self.draw_publish()
        with self.checked(allowed):
            process = start("publish", self.store, self.trainer.folder, *flags)
            time.sleep(self.chance.random() * 0.04)
            process.kill()
            self.diary.append(f"killed a publish with {flags}\n{process.communicate()[0]}")

    def prune(self) -> None:
        rule = self.draw_rule()
        draw = self.chance.random()
        drops_milestones = draw > 0.9
        with self.checked(Permission([] if draw < 0.1 else [rule], drops_final_models=drops_milestones)):
            if draw < 0.1:
                self.command("prune", self.store, "--dry-run", *flags_of(rule))
            elif draw < 0.4:
                self.diary.append(f"prune({rule})")
                pulsepack.prune(self.store, retention_of(rule))
            else:
                sweep = ["--orphans", "--idle"] if draw < 0.6 else []
                sweep += ["--drop-milestones"] * drops_milestones
                self.command("prune", self.store, *flags_of(rule), *sweep)

    def prune_beside_rot(self) -> None:
        """The newest anchor rots, while every step can still be reached from an older one."""
        steps = [it for it in pulsepack.log(self.store) if it.anchor_size and it.delta_sizes]
        packs = sorted(self.store.glob(f"anchors/*step{steps[-1].step}.*pack")) if steps else []
        if len(packs) != 1:
            return
        whole = packs[0].read_bytes()
        packs[0].write_bytes(whole[:-8] + bytes(byte ^ 1 for byte in whole[-8:]))
        self.rules.append(rule := Rule(steps=2))
        with self.checked(Permission([rule])):
            self.diary.append(
                f"pruned beside a rotten {packs[0].name}: {run('prune', self.store, *flags_of(rule))}"
            )
        if packs[0].exists():
            packs[0].write_bytes(whole)

    def tag(self) -> None:
        name, step = self.chance.choice(["best", "paper"]), self.chance.choice(self.state().live()).step
        left = pulsepack.tags(self.store).get(name)
        with self.checked(Permission()):
            if left is not None and self.chance.random() < 0.3:
                pulsepack.untag(self.store, name)
            else:
                self.command("tag", self.store, name, "--step", step)
                said = self.diary[-1].split("\n", 1)[1]
                require(left in (None, step) or str(left) in said, "tag names the step that it leaves", said)

    def rewind(self) -> None:
        target = self.chance.choice(self.state().live())
        with self.checked(Permission(rewinds_to=target.step)):
            self.command("rewind", self.store, "--step", self.chance.choice([target.step, *target.tags]))
        self.rewound_at = time.time_ns()
        head = self.kept[-1]
        # A fork's pin stays with the very step that it was set on.
        tags = [[name for name in it.tags if not name.startswith("fork.")] for it in (head, target)]
        is_there = (head.step, head.files, tags[0]) == (target.step, target.files, tags[1])
        require(is_there, "a rewind makes the step the head, with its tags", (head.step, head.tags))

    def undo_rewind(self) -> None:
        if abandoned := [it for it in self.kept if not it.is_live and self.model.is_whole(it)]:
            target = self.chance.choice(abandoned)
            with self.checked(Permission(rewinds_to=-1)):
                self.command("rewind", self.store, "--manifest", target.manifest, may_fail=("pruned",))
            self.rewound_at = time.time_ns()
            require(self.kept[-1].files == target.files, "a rewind can be undone", target.step)

    def bring_back_files(self) -> None:
        for save in self.whole_on_disk():
            if any(
                it.pruned and self.model.is_whole(it) and len(it.files) + len(it.pruned) == len(save.files)
                for it in holders_of(save, self.state().live())
            ):
                with self.checked(Permission()):
                    self.command(
                        "publish", self.store, self.trainer.path_of(save), "--step", save.step, "--insert"
                    )
                require(
                    stored_files(save, self.kept) == set(save.files), "pruned files can be put back", save
                )
                return

    def publish_backup(self) -> None:
        """Copies of the steps that the store lacks, from another folder."""
        stored = {it.step for it in self.kept}
        missed = [
            it for it in self.whole_on_disk() if it.step not in stored and (it.step or 0) < self.kept[-1].step
        ]
        backup = self.folder / "backup"
        for save in missed:
            for name in save.files:
                copy = backup / (save.root / name).relative_to(self.trainer.folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(save.root / name, copy)
        if missed:
            with self.checked(Permission()):
                self.command(
                    "publish", self.store, backup, "--same-run", may_fail=("bad_checkpoint", "usage")
                )
            shutil.rmtree(backup)

    def keep_secret(self) -> None:
        """One command excludes it. The model refuses a step with a file that is not its save's."""
        if not (saves := self.whole_on_disk()) or isinstance(self.trainer, Lightning):
            return
        flags = [] if self.has_excluded else ["--exclude", ".env", "--exclude", "*.bak"]
        flags += ["--include", "*.bak"] * self.has_excluded
        secret = saves[-1].root / ".env"
        write(secret, b"TOKEN=secret")
        with self.checked(Permission(publishes=True)):
            refusals = ("bad_checkpoint", "conflict", "usage")
            code = self.command("publish", self.store, self.trainer.folder, *flags, may_fail=refusals)
        self.has_excluded = self.has_excluded or code == 0
        secret.unlink()

    def compact(self) -> None:
        with self.checked(Permission()):
            if self.coding.random() < 0.3:
                self.diary.append("compact()")
                pulsepack.compact(self.store)
            else:
                self.command("compact", self.store)

    def recover(self) -> None:
        before = self.kept
        (self.store / "chain").unlink()
        if self.whole_on_disk() and len(before) > 1 and self.chance.random() < 0.5:
            self.diary.append(f"published without a chain: {run('publish', self.store, self.trainer.folder)}")
            require(not (self.store / "chain").exists(), "publish refuses a store that lost its chain", "")
        helped = ["--from", self.mirror] if self.mirrored and self.chance.random() < 0.5 else []
        self.observer.forget()
        with self.checked(Permission()):
            self.command("repair", self.store, "--recover-chain", "--unsigned", *helped)
            now = self.observer.look()
            changes = outline(before) ^ outline(now)
            # A publish that was killed may have uploaded all of a step, and a prune may have deleted none.
            if any("killed" in line for line in self.diary):
                changes = {it for it in outline(before) - outline(now) if it[3]}
                self.kept = now
            require(not changes, "recovery gives back the same steps and tags", changes)

    def copy(self) -> None:
        deletes = self.chance.random() < 0.2
        if (packs := sorted(self.mirror.glob("anchors/*.pack"))) and self.chance.random() < 0.3:
            lost = self.chance.choice(packs)
            if (self.store / "anchors" / lost.name).exists() and not any("killed" in it for it in self.diary):
                lost.unlink()
        if self.coding.random() < 0.3:
            self.diary.append(f"copy(delete={deletes})")
            pulsepack.copy(self.store, self.mirror, delete=deletes)
        else:
            self.command("copy", self.store, self.mirror, *(["--delete"] if deletes else []))
        self.mirrored = {it.manifest: it for it in self.kept} | ({} if deletes else self.mirrored)
        for step in self.chance.sample(list(self.mirrored.values()), min(len(self.mirrored), 4)):
            excluded = [word for name in step.pruned for word in ("--exclude", name)]
            with hidden(self.folder / "pretrained"):
                code, said = run(
                    "restore", self.mirror, self.folder / "back", "--manifest", step.manifest, *excluded
                )
            is_right = code == 0 and read_tree(self.folder / "back") == step.files
            require(is_right, "a mirror keeps every step that it had", (step.step, said))

    def pull(self) -> None:
        """Into a folder that holds a save which no store has."""
        other = type(self.trainer)(self.folder / "other", self.chance)
        other.step = self.kept[-1].step - other.stride
        other.finish(save := other.begin())
        tag, wanted = self.head_or_tag()
        pull = ["pull", self.store, save.root, *(["--tag", tag] if tag else [])]
        code, said = run(*pull)
        require(save.on_disk() == set(save.files), "pull leaves another checkpoint alone", (code, said))
        self.command(*pull, "--overwrite", "--skip-pruned")
        pulled = {name: (save.root / name).read_bytes() for name in wanted.files}
        require(pulled == wanted.files, "pull gives the head or the tag's step", list(pulled))
        shutil.rmtree(other.folder)

    def serve(self) -> None:
        with self.checked(Permission()):
            self.diary.append(self.engines.serve(*self.head_or_tag()))

    def head_or_tag(self) -> tuple[str | None, Kept]:
        tagged = [(tag, step) for step in self.kept for tag in step.tags]
        return self.chance.choice(tagged) if tagged and self.chance.random() < 0.4 else (None, self.kept[-1])

    def fork(self) -> None:
        with self.checked(Permission()):
            self.forks.fork(self.store, self.kept)

    def work_on_fork(self) -> None:
        with self.checked(Permission()):
            self.forks.work()

    def pretrain(self) -> None:
        self.pretrainer.finish(save := self.pretrainer.begin())
        self.command("publish", self.origin, self.pretrainer.path_of(save), "--prune", "--keep-steps", 1)

    def prune_origin(self) -> None:
        if self.origin:
            self.observer.forget()
            with self.checked(Permission()):
                self.pretrain()

    def detach(self) -> None:
        with self.checked(Permission()):
            self.command("detach", self.store)
        self.prune_origin()

    def mix_in_other_run(self) -> None:
        other = type(self.trainer)(self.folder / "other", self.chance)
        other.stride = max(self.kept[-1].step - self.chance.randrange(2), 1)
        for _ in range(2):
            other.finish(other.begin())
        before = outline(self.kept)
        if other.stride <= self.kept[-1].step and self.model.is_whole(self.kept[-1]):
            self.command("publish", self.store, other.folder, may_fail=("conflict",))
        require(outline(self.observer.look()) == before, "another run is not woven in", other.stride)
        shutil.rmtree(other.folder)

    def restore_pruned(self) -> None:
        for step in [it for it in self.state().live() if it.pruned][:1]:
            code, said = run("restore", self.store, self.folder / "back", "--step", step.step)
            require(code == EXIT_CODES["pruned"], "a restore that lacks a file fails", said)


def catches(pid: int, number: int) -> bool:
    status = Path(f"/proc/{pid}/status").read_text()
    return bool(int(status.split("SigCgt:")[1].split()[0], 16) >> (number - 1) & 1)


def run_seed(seed: int, events: int) -> tuple[int, str, str] | None:
    """The seed, the rule that it breaks, and its story."""
    logging.getLogger("pulsepack").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        life = Life(seed, Path(folder))
        try:
            life.live(events)
        except (BrokenRuleError, pulsepack.Error, CheckpointException) as error:
            rule = error.rule if isinstance(error, BrokenRuleError) else "the Python package works"
            return seed, rule, "\n".join([*life.diary, str(error)]).replace(folder + "/", "")
    return None
