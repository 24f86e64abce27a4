"""What `--keep-sources` deletes from the trainer's disk, and what it leaves."""

import json

import pulsepack
import pytest
from cli_support import live_steps, save_files, tree

TRAINER = ["model.safetensors", "optimizer.pt", "trainer_state.json"]


@pytest.fixture
def out(cli):
    for step in range(1, 5):
        save_files(cli.cwd / f"out/checkpoint-{step}", *TRAINER, age=100 - step)
    return save_files(cli.cwd / "out", "train.log")


def left(out):
    return sorted(path.name.removeprefix("checkpoint-") for path in out.iterdir() if path.name != "train.log")


def test_the_folder_its_logs_and_its_final_model_stay(cli, out):
    save_files(out, "model.safetensors")
    for _ in range(2):
        cli("publish", "store", out, "--keep-sources", 0)
        assert (sorted(tree(out)), live_steps(cli)) == (["model.safetensors", "train.log"], [1, 2, 3, 4, 5])


def test_the_store_shows_that_a_save_lacks_its_marker(cli, out):
    cli("publish", "store", out, "--keep-sources", 0)
    save_files(out / "checkpoint-5", "model.safetensors")
    cli("publish", "store", out, "--keep-sources", 0, fails="bad_checkpoint")
    assert left(out) == ["5"]


def test_a_first_save_without_a_marker_stays_until_there_is_another(cli):
    out = save_files(cli.cwd / "out/step_1", "model.bin").parent
    cli("publish", "store", out, "--keep-sources", 0)
    assert left(out) == ["step_1"]
    save_files(out / "step_2", "model.bin")
    cli("publish", "store", out, "--keep-sources", 0)
    assert left(out) == []


def test_the_newest_saves_stay_when_they_have_lower_numbers(cli, out):
    save_files(out / "checkpoint-0", *TRAINER)
    cli("publish", "store", out, "--keep-sources", 1)
    assert left(out) == ["0", "4"]


def test_the_trainers_best_checkpoint_stays(cli, out):
    state = {"best_metric": float("nan"), "best_model_checkpoint": "/elsewhere/out/checkpoint-2"}
    save_files(out / "checkpoint-4", "trainer_state.json", text=json.dumps(state))
    assert "names it as its best" in cli("publish", "store", out, "--keep-sources", 1).stderr
    assert left(out) == ["2", "4"]


def test_lightnings_best_checkpoint_stays(cli):
    for step in (1, 2, 3):
        pickle = f"{step}X\x0f\0\0\0best_model_pathq\x07X\x14\0\0\0/logs/out/step=1.ckptq\x08"
        out = save_files(cli.cwd / "out", f"step={step}.ckpt", text=pickle, age=10 - step)
    cli("publish", "store", out, "--keep-sources", 1)
    assert left(out) == ["step=1.ckpt", "step=3.ckpt"]


@pytest.mark.parametrize("is_named", [False, True])
def test_what_is_linked_to_stays_through_every_hop(cli, out, is_named):
    save_files(out / "checkpoint-1", "frozen.bin", age=200)
    (out / "checkpoint-2/frozen.bin").symlink_to("../checkpoint-1/frozen.bin")
    (out / "checkpoint-4/frozen.bin").symlink_to(out / "checkpoint-2/frozen.bin")
    paths = sorted(out.glob("checkpoint-[123]")) if is_named else [out]
    cli("publish", "store", *paths, "--keep-sources", 0 if is_named else 1)
    assert left(out) == ["1", "2", "4"]


def test_a_link_that_went_with_its_checkpoint_keeps_nothing(cli, out):
    save_files(out / "checkpoint-1", "vocab.txt")
    (out / "checkpoint-2/vocab.txt").symlink_to("../checkpoint-1/vocab.txt")
    cli("publish", "store", out, "--keep-sources", 1)
    assert left(out) == ["4"]


@pytest.mark.parametrize("at_once", [True, False])
def test_it_works_together_with_rules_for_files(cli, out, at_once):
    rules = ["--prune", "--keep-files", "optimizer.pt=1"]
    if not at_once:
        cli("publish", "store", out, *rules)
    cli("publish", "store", out, *rules, "--keep-sources", 2)
    assert (left(out), live_steps(cli)) == (["3", "4"], [1, 2, 3, 4])


def test_new_rules_take_effect_although_no_step_is_new(cli, out):
    cli("publish", "store", out, "--prune", "--keep-steps", 50)
    cli("publish", "store", out, "--prune", "--keep-files", "optimizer.pt=1")
    log = cli.json("log", "store")
    assert log["retention"]["keep_steps"] == 0
    assert [step["pruned_files"] for step in log["steps"]] == [1, 1, 1, 0]


def test_what_a_checkpoint_gained_is_stored_before_it_goes(cli, out):
    cli("publish", "store", out)
    wanted = tree(save_files(out / "checkpoint-1", "eval.json", "eval.log"))
    (out / "checkpoint-2/optimizer.pt").unlink()
    cli("publish", "store", out, "--keep-sources", 1)
    cli("restore", "store", "back", "--step", 1)
    assert (left(out), tree(cli.cwd / "back")) == (["4"], wanted)


def test_it_finishes_a_removal_that_was_killed(cli, out):
    save_files(out / ".checkpoint-0.removed", "optimizer.pt")
    save_files(out / ".notes.removed", "mine.txt")
    cli("publish", "store", out, "--keep-sources", 3)
    assert left(out) == [".notes.removed", "2", "3", "4"]


@pytest.mark.parametrize("value", [True, False])
def test_a_truth_value_is_no_count(cli, out, value):
    with pytest.raises(pulsepack.UsageError, match="keep_sources"):
        pulsepack.archive(cli.cwd / "store", out, keep_sources=value)
    assert left(out) == ["1", "2", "3", "4"]
