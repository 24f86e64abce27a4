"""A `transformers` Trainer that knows nothing of pulsepack.

    killable_trainer.py FOLDER STEPS CLIP [RESUME_FROM]

After each save it prints the step, and waits for a line: "go on", or "die" to be killed in the next save.
"""

import os
import signal
import sys

import torch
import transformers
from torch_support import make_llama


class Pacing(transformers.TrainerCallback):
    def on_save(self, args, state, control, **_):
        print(f"saved {state.global_step}", flush=True)
        if sys.stdin.readline().strip() == "die":
            # By then the weights and the optimizer are on disk.
            transformers.TrainerState.save_to_json = lambda *_: os.kill(os.getpid(), signal.SIGKILL)


def train(folder, steps, clip, resume=None, callbacks=()):
    model = make_llama()
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(99, (400, 6))]
    arguments = transformers.TrainingArguments(
        folder,
        max_steps=int(steps),
        save_steps=2,
        learning_rate=1e-3,
        max_grad_norm=float(clip),
        use_cpu=True,
        report_to=[],
        disable_tqdm=True,
    )
    transformers.Trainer(model, arguments, train_dataset=rows, callbacks=list(callbacks)).train(resume)


if __name__ == "__main__":
    train(*sys.argv[1:], callbacks=[Pacing()])
