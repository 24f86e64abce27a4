"""Simulated trainers, which lay their folders out as the real ones do. The weights are random bytes."""

import io
import json
import os
import random
import shutil
import struct
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

Files = dict[str, bytes]


@dataclass(eq=False)
class Save:
    step: int | None
    """None for a final model."""
    root: Path
    files: Files
    """By their paths below `root`, in the order of writing."""
    weights: str
    is_whole: bool = False
    saved_at: int = 0
    written: int = 0
    """How many of the files are complete."""

    def __str__(self) -> str:
        return f"{self.root.name}/{self.weights}" + ("" if self.is_whole else " (unfinished)")

    def holds(self, name: str) -> bool:
        path = self.root / name
        return path.is_file() and path.read_bytes() == self.files[name]

    def on_disk(self) -> set[str]:
        return {name for name in self.files if self.holds(name)} if self.holds(self.weights) else set()


def write(path: Path, data: bytes) -> int:
    """Returns the file's time, which is exact so that two quick saves never share one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        path.unlink()
    path.write_bytes(data)
    now = time.time_ns()
    os.utime(path, ns=(now, now))
    return now


def torch_file(data: bytes) -> bytes:
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr(zipfile.ZipInfo("archive/data.pkl"), b"state")
        archive.writestr(zipfile.ZipInfo("archive/data/0"), data)
    return out.getvalue()


def safetensors_file(data: bytes) -> bytes:
    header = json.dumps({"w": {"dtype": "U8", "shape": [len(data)], "data_offsets": [0, len(data)]}}).encode()
    return struct.pack("<Q", len(header)) + header + data


class Trainer:
    """Saves model.pt and optimizer.pt in step_N/, and marks nothing."""

    optimizer = "optimizer.pt"
    shows_unfinished = False
    """Whether every unfinished save can be told from a whole one."""

    def __init__(self, folder: Path, chance: random.Random) -> None:
        self.folder = folder
        self.chance = chance
        self.step = 0
        self.saves: list[Save] = []
        self.best: Save | None = None
        self.stride = chance.choice([1, 10, 10])
        self._weights = bytearray(chance.randbytes(3000))
        write(folder / "train.log", b"started\n")

    def twin(self, folder: Path, chance: random.Random) -> "Trainer":
        """One of the same kind, with the same weights."""
        other = type(self)(folder, chance)
        other._weights = self._weights.copy()
        return other

    def train(self) -> bytes:
        for _ in range(30):
            self._weights[self.chance.randrange(len(self._weights))] = self.chance.randrange(256)
        return bytes(self._weights)

    def state(self) -> bytes:
        return torch_file(self.chance.randbytes(1500))

    def plan(self, step: int) -> Save:
        files = {"model.pt": torch_file(self.train()), self.optimizer: self.state()}
        return Save(step, self.folder / f"step_{step}", files, "model.pt")

    def begin(self) -> Save:
        self.step += self.stride
        self.saves.append(self.plan(self.step))
        return self.saves[-1]

    def write_until(self, save: Save, count: int, *, cuts_next: bool = False) -> None:
        names = list(save.files)
        for name in names[save.written : count]:
            now = write(save.root / name, save.files[name])
            save.saved_at = now if name == save.weights else save.saved_at
        save.written = count
        if cuts_next:
            data = save.files[names[count]]
            write(save.root / names[count], data[: self.chance.choice([0, len(data) // 2, len(data) - 1])])

    def stall(self, save: Save) -> None:
        # A marker is too small to be cut.
        count = self.chance.randrange(len(save.files))
        can_cut = list(save.files)[count].endswith((".pt", ".ckpt", ".safetensors"))
        self.write_until(save, count, cuts_next=can_cut and (count == 0 or self.chance.random() < 0.5))

    def finish(self, save: Save) -> None:
        self.write_until(save, len(save.files))
        save.is_whole = True
        with (self.folder / "train.log").open("a") as log:
            log.write(f"saved step {save.step}\n")

    def path_of(self, save: Save) -> Path:
        return save.root

    def rotate(self, save: Save) -> None:
        shutil.rmtree(save.root)

    def final_model(self) -> Save:
        files = {"config.json": b"{}", "model.safetensors": safetensors_file(self.train())}
        self.saves.append(Save(None, self.folder, files, "model.safetensors"))
        return self.saves[-1]


class HuggingFace(Trainer):
    shows_unfinished = True

    def plan(self, step: int) -> Save:
        files = {"model.safetensors": safetensors_file(self.train()), "training_args.bin": b"arguments"}
        save = Save(step, self.folder / f"checkpoint-{step}", files, "model.safetensors")
        best = save if self.chance.random() < 0.3 else self.best
        state = {"best_model_checkpoint": best and str(best.root), "global_step": step}
        files |= {self.optimizer: self.state(), "trainer_state.json": json.dumps(state).encode()}
        return save

    def finish(self, save: Save) -> None:
        super().finish(save)
        if json.loads(save.files.get("trainer_state.json", "{}")).get("best_model_checkpoint") == str(
            save.root
        ):
            self.best = save


class Verl(Trainer):
    optimizer = "optim_world_size_2_rank_*.pt"
    shows_unfinished = True

    def plan(self, step: int) -> Save:
        files = {f"actor/model_world_size_2_rank_{rank}.pt": torch_file(self.train()) for rank in (0, 1)}
        files |= {f"actor/optim_world_size_2_rank_{rank}.pt": self.state() for rank in (0, 1)}
        files["data.pt"] = self.state()
        return Save(step, self.folder / f"global_step_{step}", files, "actor/model_world_size_2_rank_0.pt")

    def finish(self, save: Save) -> None:
        super().finish(save)
        if save.step is not None:
            write(self.folder / "latest_checkpointed_iteration.txt", str(save.step).encode())

    def rotate(self, save: Save) -> None:
        shutil.rmtree(save.root / "actor")


class Lightning(Trainer):
    shows_unfinished = True

    def plan(self, step: int) -> Save:
        name = f"epoch=0-step={step}.ckpt"
        return Save(step, self.folder, {name: torch_file(self.train())}, name)

    def path_of(self, save: Save) -> Path:
        return save.root / save.weights

    def rotate(self, save: Save) -> None:
        self.path_of(save).unlink()


class Orbax(Trainer):
    """Writes under a temporary name, and renames the folder."""

    optimizer = "opt_state"
    shows_unfinished = True

    def plan(self, step: int) -> Save:
        files = {"params/manifest.ocdbt": self.train(), "opt_state/d/0": self.state()}
        files["_CHECKPOINT_METADATA"] = b'{"commit_timestamp_nsecs": 1}'
        return Save(step, self.folder / str(step), files, "params/manifest.ocdbt")

    def stall(self, save: Save) -> None:
        write(self.folder / f"{save.step}.orbax-checkpoint-tmp" / save.weights, save.files[save.weights])

    def finish(self, save: Save) -> None:
        shutil.rmtree(self.folder / f"{save.step}.orbax-checkpoint-tmp", ignore_errors=True)
        super().finish(save)


TRAINERS = [Trainer, HuggingFace, HuggingFace, Verl, Lightning, Orbax]
