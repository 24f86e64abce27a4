"""The command line beside the real `transformers` Trainer and the real PyTorch checkpoint writers."""

import contextlib
import signal
import subprocess
import sys

import pytest
from cli_support import live_steps, tree, wait_until
from weights_support import need

torch = need("torch")
transformers = need("transformers")
need("accelerate")

import killable_trainer  # noqa: E402
import torch.distributed.checkpoint as dcp  # noqa: E402
from torch_support import make_llama  # noqa: E402


@contextlib.contextmanager
def running(process):
    with process:
        try:
            yield process
        finally:
            process.kill()


def start_trainer(*arguments):
    command = [sys.executable, killable_trainer.__file__, *map(str, arguments)]
    return running(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))


def saved_steps(trainer):
    return (int(line.split()[1]) for line in trainer.stdout if line.startswith("saved"))


def test_a_trainer_is_killed_and_resumed_from_an_earlier_checkpoint(cli):
    out, live, notices = cli.cwd / "out", cli.cwd / "live", cli.cwd / "notices"
    saves = []

    def watch():
        command = ["publish", "store", out, "--watch", "--rewind", "--interval", "20ms", "--settle", "500ms"]
        with notices.open("a") as log:
            return running(cli.start(*command, stdout=log, stderr=log))

    def await_step(step):
        saves.append(tree(out / f"checkpoint-{step}"))
        wait_until(lambda: live_steps(cli)[-1:] == [step])
        wait_until(lambda: (cli.cwd / "served").exists() and (cli.cwd / "served").read_text() == f"{step}\n")
        assert tree(live) == saves[-1]

    follow = [
        "pull",
        "store",
        live,
        "--follow",
        "--interval",
        "20ms",
        "--on-update",
        "echo $PULSEPACK_STEP >served",
    ]
    with running(cli.start(*follow, stdout=subprocess.DEVNULL, stderr=None)) as follower:
        with watch() as watcher:
            with start_trainer(out, 12, 1.0) as trainer:
                for step in saved_steps(trainer):
                    await_step(step)
                    print("die" if step == 8 else "go on", file=trainer.stdin, flush=True)
                assert trainer.wait() == -signal.SIGKILL
            wait_until(lambda: "waiting for step 10" in notices.read_text())

            # It clips its gradients harder now, and so saves other weights over checkpoint-6.
            with start_trainer(out, 12, 1e-6, out / "checkpoint-4") as trainer:
                steps = saved_steps(trainer)
                await_step(next(steps))
                assert live_steps(cli) == [2, 4, 6]
                watcher.kill()
                with watch():
                    wait_until(lambda: "before the run was rewound" in notices.read_text())
                    print("go on", file=trainer.stdin, flush=True)
                    for step in steps:
                        await_step(step)
                        print("go on", file=trainer.stdin, flush=True)
        assert follower.poll() is None

    kept = cli.json("log", "store")["steps"]
    assert [step["step"] for step in kept] == [2, 4, 6, 8, 6, 8, 10, 12]
    assert saves[2] != saves[4]
    for index, (step, saved) in enumerate(zip(kept, saves, strict=True)):
        cli("restore", "store", f"back-{index}", "--manifest", step["manifest"])
        assert tree(cli.cwd / f"back-{index}") == saved
    killable_trainer.train(cli.cwd / "again", 12, 1e-6, str(cli.cwd / "back-6"))
    resumed, original = (cli.cwd / run / "checkpoint-12/model.safetensors" for run in ("again", "out"))
    assert resumed.read_bytes() == original.read_bytes()


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_is_whole_only_with_its_marker(cli):
    weights = make_llama().state_dict()
    dcp.save(weights, checkpoint_id=cli.cwd / "step-7")
    assert cli.json("publish", "store", "step-7")["step"] == 7
    cli("restore", "store", "back")
    loaded = {name: torch.zeros_like(tensor) for name, tensor in weights.items()}
    dcp.load(loaded, checkpoint_id=cli.cwd / "back")
    assert all(torch.equal(loaded[name], weights[name]) for name in weights)
    (cli.cwd / "step-7/.metadata").unlink()
    cli("publish", "other", "step-7", fails="bad_checkpoint")
