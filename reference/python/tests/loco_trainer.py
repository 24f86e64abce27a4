"""One of three simulated trainers: STORE FOLDER RANK, and the rounds that wait for a file go-ROUND."""

import json
import sys
import time
from pathlib import Path

import numpy as np
import pulsepack
from pulsepack import loco

store, folder, rank = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
theta = {"w": np.random.default_rng(0).normal(0, 0.02, 5000).astype(np.float32)}
settings = {"trainers": 3, "key": folder / "trainer.key", "state_dir": folder / str(rank)}
# Only rank 0 gives up on others, and so the test decides when a round ends.
settings["deadline"] = 4 if rank == 0 else 600


def report(trainer, members):
    error = int(np.count_nonzero(trainer.error["w"]))
    line = {"round": trainer.round, "digest": pulsepack.digest(theta), "members": members, "error": error}
    print(json.dumps(line), flush=True)


with loco.Trainer(store, theta, rank=rank, **settings) as trainer:
    report(trainer, [])
    while (number := trainer.round + 1) <= 8:
        while str(number) in sys.argv[4:] and not (folder / f"go-{number}").exists():
            time.sleep(0.01)
        noise = np.random.default_rng([rank, number]).normal(0, 1e-5, 5000).astype(np.float32)
        report(trainer, trainer.sync({"w": theta["w"] + noise}).members)
