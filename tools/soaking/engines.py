"""The ranks that pulsepack-sync has a server keep, as the soak's users restart them and start them over."""

import json
import random
from pathlib import Path

import numpy as np
import pulsepack

from .observe import Kept, require
from .trainers import Files


def tensors_in(files: Files) -> list[bytes]:
    tensors = []
    for data in (data for name, data in files.items() if name.endswith(".safetensors")):
        start = 8 + int.from_bytes(data[:8], "little")
        entries = (entry for name, entry in json.loads(data[8:start]).items() if name != "__metadata__")
        tensors += [data[start:][slice(*entry["data_offsets"])] for entry in entries]
    return sorted(tensors)


class Engines:
    def __init__(self, store: Path, folder: Path, chance: random.Random) -> None:
        self._store, self._folder, self._chance = store, folder, chance
        self._ranks: dict[tuple[bool, int, str | None], tuple[pulsepack.Follower, dict[str, np.ndarray]]] = {}

    def serve(self, tag: str | None, head: Kept) -> str:
        """Brings one rank to the head or to a tag's step, and says what it did."""
        in_memory, number = self._chance.random() < 0.7, self._chance.randrange(2)
        start_over = self._chance.random() < 0.3
        if start_over or (in_memory, number, tag) not in self._ranks:
            place = self._folder / ("memory" if in_memory else "files")
            follower = pulsepack.Follower(
                self._store, tag=tag, dir=place, in_memory=in_memory, start_over=start_over
            )
            self._ranks[in_memory, number, tag] = follower, {}
        follower, tensors = self._ranks[in_memory, number, tag]
        story = f"served by rank {number}, with {tag=}, {in_memory=} and {start_over=}"
        try:
            update = follower.prepare()
        except pulsepack.PrunedError:
            require(head.pruned, "an engine gets a whole head", story)
            return f"{story}: pruned"
        except (pulsepack.RollbackError, pulsepack.UnavailableError) as error:
            # A recovered chain need not continue the one that was lost.
            require(not start_over, "starting over takes any chain", error)
            return f"{story}: {error}"
        if update is not None:
            for name in tensors.keys() - update.shapes.keys():
                del tensors[name]
            for patch in update.patches():
                if patch.indices is None:
                    tensors[patch.name] = patch.values
                else:
                    tensors[patch.name][patch.indices] = patch.values
            update.commit()
        held = sorted(tensor.tobytes() for tensor in tensors.values())
        require(held == tensors_in(head.files), "an engine has the head's tensors", story)
        return story
