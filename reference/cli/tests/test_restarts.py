"""Only a trainer that went back causes a rewind, and another run is not woven in."""

import pickle
import random
import shutil
import zipfile

import pytest
from cli_support import live_steps, save_files, tree

TRAINER = ["model.safetensors", "optimizer.pt", "trainer_state.json"]


def save(cli, *steps, folder="out", files=TRAINER, text="", age=0):
    return [
        save_files(
            cli.cwd / folder / f"checkpoint-{step}", *files, text=f"{text}{step}", age=age and age - step
        )
        for step in steps
    ]


def assert_stored(cli, step, folder):
    cli("verify", "store", "--step", step, "--against", folder)


def test_a_restart_rewinds_by_itself_and_what_it_abandons_comes_back(cli):
    old = tree(save(cli, 1, 2, 3, 4, age=100)[2])
    cli("publish", "store", "out")
    manifest = cli.json("log", "store")["steps"][2]["manifest"]
    resumed = save(cli, 3, text="resumed")
    cli("publish", "store", "out")
    assert live_steps(cli) == [1, 2, 3]
    assert_stored(cli, 3, resumed[0])
    save(cli, 5, text="resumed")
    cli("publish", "store", *cli.cwd.glob("out/*"))
    assert live_steps(cli) == [1, 2, 3, 5]
    cli("restore", "store", "back", "--manifest", manifest)
    assert tree(cli.cwd / "back") == old


@pytest.mark.parametrize("flags", [[], ["--rewind"]])
@pytest.mark.parametrize("change", ["missed", "export", "report", "same", "optimizer", "merged"])
def test_nothing_else_rewinds(cli, change, flags):
    first, *later = save(cli, 1, 2, 3, age=100)
    cli("publish", "store", *([] if change == "missed" else [first]), *later)
    if change in ("export", "report"):
        save_files(first, "model.gguf" if change == "export" else "eval.json")
    elif change == "same":
        save(cli, 1)
    elif change == "optimizer":
        save_files(first, *TRAINER[1:], text="other")
    elif change == "merged":
        save_files(first.rename(cli.cwd / "out/checkpoint-1-merged"), *TRAINER, text="merged")
    cli("publish", "store", "out", *flags)
    assert live_steps(cli) == [1, 2, 3]
    if change not in ("report", "merged"):
        assert_stored(cli, 1, first)


def test_new_weights_beside_old_state_are_no_restart_yet(cli):
    files = ["model.bin", "optimizer.pt"]
    first, _ = save(cli, 1, 2, files=files, age=100)
    cli("publish", "store", "out")
    save_files(first, files[0], text="resumed")
    assert "mixture" in cli("publish", "store", "out", fails="bad_checkpoint").stderr
    assert live_steps(cli) == [1, 2]
    save_files(first, files[1], text="resumed")
    cli("publish", "store", "out")
    assert live_steps(cli) == [1]


@pytest.mark.parametrize(("trained", "steps"), [(False, [1, 2]), (True, [1])])
def test_a_torch_file_that_is_saved_again_rewinds_only_with_other_tensors(cli, trained, steps):
    def torch_save(step, note, tensor):
        with zipfile.ZipFile(cli.cwd / f"out/ckpt_{step}.pt", "w") as archive:
            archive.writestr("a/data.pkl", pickle.dumps(note * 600, 2))
            archive.writestr("a/data/0", random.Random(tensor).randbytes(100_000))

    (cli.cwd / "out").mkdir()
    for step in (1, 2):
        torch_save(step, "a", step)
    cli("publish", "store", "out")
    torch_save(1, "loss", 9 if trained else 1)
    cli("publish", "store", "out")
    assert live_steps(cli) == steps
    assert_stored(cli, 1, cli.cwd / "out/ckpt_1.pt")


def test_saves_after_a_restart_from_a_pruned_step_are_not_pruned(cli):
    save(cli, 1, 2, 3, 4, 5, age=100)
    cli("publish", "store", "out")
    cli("prune", "store", "--keep-steps", 2)
    resumed = save(cli, 2, 3, text="resumed")
    cli("publish", "store", "out")
    cli("prune", "store", "--keep-steps", 2, "--keep-files", "optimizer.pt=1")
    assert live_steps(cli) == [2, 3, 4, 5]
    assert_stored(cli, 2, resumed[0])


def test_a_rewind_that_was_undone_stays_undone(cli):
    save(cli, 1, 2, 3, age=100)
    cli("publish", "store", "out")
    before = cli.json("log", "store")["steps"]
    save(cli, 2, text="resumed", age=50)
    cli("publish", "store", "out")
    cli("rewind", "store", "--manifest", before[-1]["manifest"])
    cli("publish", "store", "out")
    live = [step for step in cli.json("log", "store")["steps"] if not step["abandoned"]]
    assert [step["weights_digest"] for step in live] == [step["weights_digest"] for step in before]


def test_a_final_model_that_a_later_step_replaced_outlives_pruning(cli):
    save(cli, 1, age=100)
    final = tree(save_files(cli.cwd / "out/final", "model.safetensors", age=50))
    manifest = cli.json("publish", "store", "out")["manifest"]
    save(cli, 2, 3, 4)
    cli("publish", "store", "out")
    cli("prune", "store", "--keep-steps", 1)
    cli("restore", "store", "back", "--manifest", manifest)
    assert tree(cli.cwd / "back") == final


def test_inserting_a_step_again_brings_its_pruned_files_back(cli):
    first, _ = save(cli, 1, 2, age=100)
    cli("publish", "store", "out")
    cli("prune", "store", "--keep-files", "optimizer.pt=1")
    cli("publish", "store", first, "--step", 1, "--insert")
    assert live_steps(cli) == [1, 2]
    assert_stored(cli, 1, first)
    assert len({step["manifest"] for step in cli.json("log", "store")["steps"]}) == 3


@pytest.mark.parametrize("flags", [[], ["--rewind"]])
def test_an_export_beside_what_rotation_left_is_no_restart(cli, flags):
    first, _ = save(cli, 1, 2, files=["actor/model.pt", "data.pt"], age=100)
    cli("publish", "store", "out")
    shutil.rmtree(first / "actor")
    save_files(first, "export.bin", text="merged")
    cli("publish", "store", "out", *flags, fails="conflict")
    assert live_steps(cli) == [1, 2]


@pytest.mark.parametrize("stored", [2, 3])
def test_a_save_over_a_dead_one_is_waited_for_without_a_marker(cli, stored):
    files = ["model.bin", "optimizer.pt"]
    saves = save(cli, 1, 2, 3, files=files, age=100)
    cli("publish", "store", *saves[:stored])
    save(cli, 2, files=files, text="resumed", age=50)
    save_files(saves[2], files[0], text="resumed")
    assert "mixture" in cli("publish", "store", "out", fails="bad_checkpoint").stderr
    assert live_steps(cli) == [1, 2]


def test_an_older_copy_of_a_step_is_no_restart(cli):
    save(cli, 1, 2, age=100)
    cli("publish", "store", "out")
    save(cli, 1, text="from a backup", age=500)
    save(cli, 3)
    assert (
        "nothing shows that the trainer went back" in cli("publish", "store", "out", fails="conflict").stderr
    )
    assert live_steps(cli) == [1, 2, 3]


def test_a_restart_that_is_noticed_late_keeps_the_steps_that_followed_it(cli):
    save(cli, 1, 2, age=100)
    cli("publish", "store", "out")
    resumed = save(cli, 2, 3, text="resumed", age=50)
    cli("publish", "store", resumed[1])
    cli("publish", "store", "out")
    assert live_steps(cli) == [1, 2, 3]
    assert_stored(cli, 2, resumed[0])


def test_a_copy_without_times_brings_no_dead_step_back(cli):
    save(cli, 1, 2, 3, age=100)
    cli("publish", "store", "out")
    save(cli, 2, text="resumed", age=50)
    cli("publish", "store", "out")
    shutil.copytree(cli.cwd / "out", cli.cwd / "copy", copy_function=shutil.copy)
    cli("publish", "store", "copy")
    assert live_steps(cli) == [1, 2]


def test_a_save_in_doubt_deletes_nothing_and_gives_way_to_the_whole_one(cli):
    rules = ["--prune", "--keep-steps", 1, "--anchor-every", 1, "--keep-sources", 1]
    whole = save_files(cli.cwd / "out/step_1", "model.bin", "optimizer.pt", age=100)
    partial = save_files(cli.cwd / "out/step_2", "model.bin", age=90)
    assert "in doubt" in cli("publish", "store", "out", *rules).stderr
    assert [step["in_doubt"] for step in cli.json("log", "store")["steps"]] == [False, True]
    cli("prune", "store", "--keep-steps", 1)
    assert_stored(cli, 1, whole)
    save_files(cli.cwd / "out/step_3", "model.bin", "optimizer.pt", age=80)
    cli("publish", "store", "out")
    save_files(partial, "model.bin", "optimizer.pt", text="whole")
    cli("publish", "store", "out")
    assert live_steps(cli) == [1, 2, 3]
    assert_stored(cli, 2, partial)


@pytest.mark.parametrize(
    ("steps", "files", "folder"),
    [
        ([15, 25, 35], TRAINER, "other"),
        ([10, 20, 30, 40], TRAINER, "other"),
        ([5, 15], TRAINER, "other"),
        ([40, 50], ["adapter_model.safetensors", "trainer_state.json"], "out"),
        ([40, 50], ["adapter_model.bin", "trainer_state.json"], "other"),
    ],
)
def test_another_run_is_refused_until_the_user_vouches_for_it(cli, steps, files, folder):
    save(cli, 10, 20, 30, age=100)
    cli("publish", "store", "out")
    chain = (cli.cwd / "store/chain").read_bytes()
    others = save(cli, *steps, folder=folder, files=files, text="other")
    assert "a store of its own" in cli("publish", "store", folder, fails="conflict").stderr
    cli("publish", "store", *others, fails="conflict")
    assert (cli.cwd / "store/chain").read_bytes() == chain
    cli("publish", "store", folder, "--same-run")
    assert_stored(cli, steps[-1], others[-1])


def test_a_run_may_move_or_carry_on_in_another_folder(cli):
    save(cli, 10, 30, age=100)
    cli("publish", "store", "out")
    (cli.cwd / "out").rename(cli.cwd / "moved")
    save(cli, 20, folder="moved", age=100)
    cli("publish", "store", "moved")
    save(cli, 40, 50, folder="second")
    cli("publish", "store", "second")
    assert live_steps(cli) == [10, 20, 30, 40, 50]
