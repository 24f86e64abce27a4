"""A simulated trainer, and stand-ins for the ranks of an inference engine that share a directory."""

import ml_dtypes
import numpy as np
import pulsepack
from weights_support import same, stepped

ROWS = {"q_proj": 64, "k_proj": 16, "v_proj": 16}


def make_model():
    random = np.random.default_rng(0)
    shapes = {name: (rows, 256) for name, rows in ROWS.items()} | {"o_proj": (256, 64), "idle": (8, 2)}
    return {name: random.normal(0, 1, shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()}


def shard_of(model, rank):
    """Q, K and V are split by rows and fused; the others are split by columns."""
    shard = {name: np.split(model[name], 2, axis=1)[rank] for name in model.keys() - ROWS.keys()}
    return shard | {"qkv": np.concatenate([np.split(model[name], 2)[rank] for name in ROWS])}


class Engine:
    """One of two tensor-parallel ranks. Like vLLM, it takes NaN in a sparse patch to mean `unchanged`."""

    def __init__(self, folder, rank, **settings):
        self.rank = rank
        self.follower = pulsepack.Follower(folder / "store", dir=folder / "mirror", **settings)
        self.tensors = {name: np.zeros_like(array) for name, array in shard_of(make_model(), rank).items()}

    def load(self, patches):
        """Returns the forms of the patches."""
        forms = set()
        for name, shape, dtype, values, indices in patches:
            forms.add("dense" if indices is None else "sparse")
            full = np.full(shape, np.nan, dtype)
            full.reshape(-1)[slice(None) if indices is None else indices] = values
            part = np.split(full, 2, axis=int(name not in ROWS))[self.rank]
            if name in ROWS:
                start = sum(list(ROWS.values())[: list(ROWS).index(name)]) // 2
                destination = self.tensors["qkv"][start : start + len(part)]
            else:
                destination = self.tensors[name]
            np.copyto(destination, part, where=indices is None or ~np.isnan(part))
        return forms

    def advance(self, step=None):
        update = self.follower.prepare(step=step)
        forms = self.load(update.patches())
        update.commit()
        return forms

    def holds(self, model):
        return same(self.tensors, shard_of(model, self.rank))


class Trainer:
    def __init__(self, folder):
        self.publisher = pulsepack.Publisher(folder / "store", files={"config.json": "{}"})
        self.steps = [make_model()]
        self.publisher.publish(self.steps[0])

    def publish(self, model=None):
        model = model or stepped(self.steps[-1], seed=len(self.steps)) | {"idle": self.steps[-1]["idle"]}
        self.steps.append(model)
        self.publisher.publish(model)
        return model
