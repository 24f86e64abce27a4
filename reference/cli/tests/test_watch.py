"""`publish --watch` beside a stand-in for a trainer."""

import fcntl
import os
import shutil

import pytest
from cli_support import Watcher, live_steps, save_files, tree, wait_until

SHARDS = [f"model-0000{i}-of-00002.safetensors" for i in (1, 2)]
TRAINER = [*SHARDS, "trainer_state.json"]


@pytest.fixture
def watch(cli):
    watchers = []

    def start(*options, **how):
        watchers.append(Watcher(cli, *options, **how))
        return watchers[-1]

    yield start
    for watcher in watchers:
        watcher.process.kill()
        watcher.process.wait()


@pytest.fixture
def out(cli):
    return cli.cwd / "out"


def head_of(cli):
    shutil.rmtree(cli.cwd / "back", ignore_errors=True)
    cli("restore", "store", "back")
    return tree(cli.cwd / "back")


def test_it_waits_for_whole_checkpoints_and_survives_deletions(cli, run, watch, out):
    watcher = watch()
    watcher.wait_for("to be created")
    shutil.copytree(run[0], out / "checkpoint-1")
    wait_until(lambda: live_steps(cli) == [1])
    shutil.rmtree(out / "checkpoint-1")

    shutil.copytree(run[1], out / "tmp-checkpoint-2")
    os.truncate(out / "tmp-checkpoint-2" / "model.safetensors", 1000)
    (out / "tmp-checkpoint-2").rename(out / "checkpoint-2")
    watcher.wait_for("waiting for step 2")
    shutil.copy(run[1] / "model.safetensors", out / "checkpoint-2")
    wait_until(lambda: live_steps(cli) == [1, 2])
    watcher.stop()
    assert head_of(cli) == tree(run[1])


def test_it_resumes_and_follows_a_restarted_trainer(cli, run, watch, out):
    for checkpoint in run[:4]:
        (checkpoint / "done").touch()
        shutil.copytree(checkpoint, out / checkpoint.name)
    cli("publish", "store", *run[:3])
    watch("--ready-file", "done", "--rewind")
    wait_until(lambda: live_steps(cli) == [1, 2, 3, 4])
    (run[4] / "model.safetensors").replace(out / "step-3" / "model.safetensors")
    wait_until(lambda: live_steps(cli) == [1, 2, 3])
    assert head_of(cli) == tree(out / "step-3")


@pytest.mark.parametrize("options", [["--ready-file", "trainer_state.json"], []])
@pytest.mark.parametrize("is_running", [True, False])
def test_it_never_publishes_a_mixture_of_two_saves(cli, watch, out, options, is_running):
    folder = save_files(out / "checkpoint-1", *TRAINER, text="old", age=60)
    save_files(out / "checkpoint-2", *TRAINER, text="old", age=50)
    watcher = watch(*options)
    watcher.wait_for("step 2:")
    if not is_running:
        watcher.stop()
    save_files(folder, SHARDS[0], text="new")
    if not is_running:
        watcher = watch(*options)
    watcher.wait_for("mixture of two saves")
    assert live_steps(cli) == [1, 2]
    save_files(folder, *TRAINER[1:], text="new")
    wait_until(lambda: live_steps(cli) == [1])
    assert head_of(cli) == tree(folder)
    assert len(cli.json("log", "store")["steps"]) == 3


@pytest.mark.parametrize("text", ["resumed", None])
def test_a_restart_brings_no_abandoned_step_back(cli, watch, out, text):
    for step in range(1, 5):
        save_files(out / f"checkpoint-{step}", *TRAINER, age=60 - step)
    watcher = watch("--rewind")
    watcher.wait_for("step 4:")
    save_files(out / "checkpoint-2", *TRAINER, text="resumed")
    wait_until(lambda: live_steps(cli) == [1, 2])
    watcher.stop()
    watcher = watch("--rewind")
    watcher.wait_for("checkpoint-4': it is from before the run was rewound")
    assert live_steps(cli) == [1, 2]
    save_files(out / "checkpoint-3", *TRAINER, text=text)
    wait_until(lambda: live_steps(cli) == [1, 2, 3])


def test_it_outlives_bad_folders_and_says_why_once(cli, watch, out):
    save_files(out / "checkpoint-10", *TRAINER, age=60)
    save_files(out / "checkpoint-11", "results.json")
    (save_files(out / "checkpoint-12", *TRAINER) / "link").symlink_to("nowhere")
    save_files(out / "checkpoint-13", *TRAINER[1:])
    save_files(out / "checkpoint-20", *TRAINER)
    strays = ["eval_20261226", "ckpt-20", "checkpoint-99999999999999999999"]
    for name in strays:
        save_files(out / name, "model.bin")
    watcher = watch()
    wait_until(lambda: live_steps(cli) == [10, 20])
    save_files(out / "checkpoint-5", *TRAINER, age=70)
    save_files(out / "checkpoint-21", *TRAINER)
    watcher.wait_for("step 21:")
    for name in [*strays, "checkpoint-11", "checkpoint-12", "checkpoint-13"]:
        assert watcher.said().count(f"'out/{name}'") == 1, name
    watcher.stop("bad_checkpoint")
    assert live_steps(cli) == [5, 10, 20, 21]


def test_a_growing_log_holds_nothing_back(cli, watch, out):
    save_files(out / "checkpoint-100", *TRAINER)
    watcher = watch()

    def log_and_look():
        for folder in ("worker0", "step-1"):
            save_files(out / folder, "train.log")
        return "step 100:" in watcher.said()

    wait_until(log_and_look)


def test_a_stop_publishes_the_last_checkpoint_or_fails(cli, watch, out):
    save_files(out / "checkpoint-1", *TRAINER)
    watcher = watch()
    watcher.wait_for("step 1:")
    save_files(out / "checkpoint-2", *TRAINER)
    watcher.stop()
    assert live_steps(cli) == [1, 2]
    watcher = watch()
    watcher.wait_for("step 2:")
    (cli.cwd / "store").rename(cli.cwd / "unmounted")
    save_files(out / "checkpoint-3", *TRAINER)
    watcher.stop("not_found")


@pytest.mark.parametrize(
    ("name", "early", "late"),
    [
        ("global_step{}", "zero_pp_rank_0_optim_states.pt", "zero_pp_rank_1_optim_states.pt"),
        ("step-{}", "__0_0.distcp", ".metadata"),
        ("global_step{}_hf", "config.json", "model.safetensors"),
    ],
)
def test_it_waits_for_the_slowest_file(cli, watch, out, name, early, late):
    save_files(out / name.format(1), early, late)
    watcher = watch()
    watcher.wait_for("step 1:")
    folder = save_files(out / name.format(2), early)
    watcher.wait_for(f"'out/{folder.name}'")
    assert live_steps(cli) == [1]
    save_files(folder, late)
    wait_until(lambda: live_steps(cli) == [1, 2])
    assert head_of(cli) == tree(folder)


def test_a_save_that_ends_during_an_upload_is_published_once(cli, watch, out):
    save_files(out / "checkpoint-1", "model.bin", "done")
    second = save_files(out / "checkpoint-2", "config.json")
    (cli.cwd / "store").mkdir()
    # The store's lock holds the commit of step 1 back, as a slow upload would.
    with (cli.cwd / "store" / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        watcher = watch("--ready-file", "done")
        wait_until((cli.cwd / "store" / "manifests").exists)
        save_files(second, "model.bin", "done")
    watcher.wait_for("step 2:")
    save_files(out / "checkpoint-3", "model.bin", "done")
    watcher.wait_for("step 3:")
    watcher.stop()
    assert len(cli.json("log", "store")["steps"]) == 3
    cli("verify", "store", "--step", 2, "--against", second)


def test_a_ready_file_that_never_comes_is_named(watch, out):
    save_files(out / "checkpoint-1", *TRAINER)
    watcher = watch("--ready-file", "trainer-state.json")
    watcher.wait_for("has no file 'trainer-state.json'")
    watcher.stop("bad_checkpoint")


def test_it_outlives_a_full_disk(cli, watch, out, mount):
    save_files(out / "checkpoint-1", *TRAINER)
    (cli.cwd / "full").touch()
    watcher = watch(env=mount("space", until_gone=cli.cwd / "full"))
    watcher.wait_for("No space left")
    (cli.cwd / "full").unlink()
    wait_until(lambda: live_steps(cli) == [1])


def test_it_outlives_a_store_that_is_gone_for_a_while(cli, watch, out):
    save_files(out / "checkpoint-1", *TRAINER)
    watcher = watch()
    watcher.wait_for("step 1:")
    (cli.cwd / "store").rename(cli.cwd / "unmounted")
    save_files(out / "checkpoint-2", *TRAINER)
    watcher.wait_for("will keep trying")
    (cli.cwd / "unmounted").rename(cli.cwd / "store")
    wait_until(lambda: live_steps(cli) == [1, 2])
