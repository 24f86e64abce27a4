"""An output folder is never a step, all that it holds is accounted for, and both modes agree."""

import pickle
import shutil

import pytest
from cli_support import Watcher, live_steps, save_files, tree

TRAINER = ["model.safetensors", "optimizer.pt", "trainer_state.json"]
ORBAX = ["default/manifest.ocdbt", "_CHECKPOINT_METADATA"]


def lay_out(folder, *names):
    """Each file has other bytes, and is newer than the one before it."""
    for age, name in enumerate(names):
        save_files(folder, name, text=name, age=1000 - age)
    return folder


def inside(folder, names):
    return [f"{folder}/{name}" for name in names]


def publish(cli, watching, fails=None):
    """Publishes `out`, at once or with a watcher that is stopped as soon as it runs."""
    if not watching:
        return cli("publish", "store", "out", fails=fails).stderr
    return Watcher(cli, "--settle", "10ms").stop(fails)


def restored(cli, step="latest"):
    shutil.rmtree(cli.cwd / "back", ignore_errors=True)
    cli("restore", "store", "back", "--step", step)
    return tree(cli.cwd / "back")


@pytest.mark.parametrize("watching", [False, True])
@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ([*inside("2", ORBAX), *inside("4", ORBAX)], {2: ORBAX, 4: ORBAX}),
        (inside("0", ORBAX), {0: ORBAX}),
        (["checkpoint_2", "checkpoint_4"], {2: ["checkpoint_2"], 4: ["checkpoint_4"]}),
        (["iter_0000100/model_optim_rng.pt", "latest_train_state.pt"], {100: ["model_optim_rng.pt"]}),
        (
            ["global_step_1/data.pt", "global_step_2/data.pt", "global_step_2/a/m.pt"],
            {2: ["a/m.pt", "data.pt"]},
        ),
        (["worker0/train.log", "step_9/eval.json", "step_5/model.bin"], {5: ["model.bin"]}),
        (
            ["model_300.pt", "optim_300.pt", "meta_300.json"],
            {300: ["model_300.pt", "optim_300.pt", "meta_300.json"]},
        ),
        (["ckpt-7.data-00000-of-00001", "ckpt-7.index"], {7: ["ckpt-7.data-00000-of-00001", "ckpt-7.index"]}),
        (
            [*inside("checkpoint-5", TRAINER), "config.json", "model.safetensors", "train.log", ".env"],
            {5: TRAINER, 6: ["config.json", "model.safetensors"]},
        ),
        (["step_5/model.bin", "final_model/model.bin"], {5: ["model.bin"], 6: ["model.bin"]}),
        (["ckpt_5.pkl", "final.pkl"], {5: ["ckpt_5.pkl"], 6: ["final.pkl"]}),
        (["step=5.ckpt", "last.ckpt"], {5: ["step=5.ckpt"], 6: ["last.ckpt"]}),
        (["model.safetensors", *inside("checkpoint-5", TRAINER)], {4: ["model.safetensors"], 5: TRAINER}),
        (
            ["checkpoint-5/unet/model.bin", "unet/config.json", "unet/model.bin", "model_index.json"],
            {5: ["unet/model.bin"], 6: ["model_index.json", "unet/config.json", "unet/model.bin"]},
        ),
    ],
)
def test_each_save_becomes_one_step(cli, names, steps, watching):
    lay_out(cli.cwd / "out", *names)
    for _ in range(2):
        publish(cli, watching)
        assert [step["step"] for step in cli.json("log", "store")["steps"]] == list(steps)
    for step, files in steps.items():
        assert sorted(restored(cli, step)) == sorted(files)


@pytest.mark.parametrize(
    ("names", "fails", "advice"),
    [
        (["epoch-1/model.bin"], "usage", "--step-pattern"),
        (["weights.01-0.52.h5"], "usage", "--step-pattern"),
        (["run_100.pt", "run_200.pt"], "usage", "--step-pattern"),
        (["best.pt", "last.pt"], "usage", "--step N"),
        (["run_a/model.bin", "run_b/model.bin"], "usage", "--step N"),
        (inside("baseline", TRAINER), "usage", "--step N"),
        (["0/model.bin", "1/model.bin"], "usage", "--step N"),
        (["version_0/checkpoints/epoch=0-step=5.ckpt"], "usage", "version_0/checkpoints"),
        (["model.safetensors", "checkpoints/step_5/model.bin"], "usage", "out/checkpoints"),
        (["train.log", "runs/events.out.tfevents.1", "args.json"], "bad_checkpoint", "no weights"),
        (["global_step_1/data.pt"], "bad_checkpoint", "no checkpoint with weights"),
        (["tmp-checkpoint-5/model.bin"], "bad_checkpoint", "no checkpoint with weights"),
    ],
)
def test_what_is_no_checkpoint_or_unclear_is_refused(cli, names, fails, advice):
    lay_out(cli.cwd / "out", *names)
    assert advice in cli("publish", "store", "out", "--keep-sources", 0, fails=fails).stderr
    assert not (cli.cwd / "store" / "chain").exists()
    assert sorted(tree(cli.cwd / "out")) == sorted(names)
    cli("publish", "store", "out", "--step", 3)
    assert sorted(restored(cli, 3)) == sorted(names)


@pytest.mark.parametrize(
    "names",
    [
        ["model.safetensors", "1_Pooling/config.json", "2_Dense/model.safetensors", "modules.json"],
        ["text_encoder/model.bin", "text_encoder_2/model.bin", "model_index.json"],
        ["consolidated.00.pth", "consolidated.01.pth"],
        ["mp_rank_00/model_optim_rng.pt", "mp_rank_01/model_optim_rng.pt"],
        ["model.fp16.safetensors", "model.fp32.safetensors", "samples/step_100/a.png"],
        ["unet/model.bin", "vae/model.bin"],
        ["parameters.unknown"],
    ],
)
def test_the_parts_of_one_model_are_one_step(cli, names):
    cli("publish", "store", lay_out(cli.cwd / "model", *names))
    assert sorted(restored(cli, 0)) == sorted(names)


@pytest.mark.parametrize("watching", [False, True])
def test_weights_without_a_step_fail_the_command_until_the_store_has_them(cli, watching):
    out = lay_out(cli.cwd / "out", "step_5/model.bin", "best/model.bin", "step_9/model.bin")
    assert "'out/best' has weights that the store lacks" in publish(cli, watching, "usage")
    assert live_steps(cli) == [5, 9]
    shutil.copy(out / "step_5/model.bin", out / "best")
    assert "it has the weights of step 5" in publish(cli, watching)


@pytest.mark.parametrize("watching", [False, True])
def test_a_killed_save_holds_no_later_one_back(cli, watching):
    names = [
        *inside("checkpoint-1", TRAINER),
        "checkpoint-2/model.safetensors",
        *inside("checkpoint-3", TRAINER),
    ]
    for name in names:
        save_files(cli.cwd / "out" / name.split("/")[0], name.split("/")[1])
    assert "checkpoint-2' is not completely saved" in publish(cli, watching, "bad_checkpoint")
    assert live_steps(cli) == [1, 3]


@pytest.mark.parametrize(
    "names", [["actor_step_5/m.bin", "critic_step_5/m.bin"], ["seed0_step5.pt", "seed1_step5.pt"]]
)
def test_two_saves_with_one_step_are_not_settled_by_a_guess(cli, names):
    lay_out(cli.cwd / "out", *names)
    assert "is step 5 too" in cli("publish", "store", "out", fails="usage").stderr
    assert len(cli.json("log", "store")["steps"]) == 1


def test_the_watcher_takes_no_last_checkpoint_from_among_others_without_steps(cli):
    lay_out(cli.cwd / "out", "epoch=1.ckpt", "last.ckpt")
    publish(cli, True, "usage")
    assert live_steps(cli) == []


def test_a_copy_of_a_finished_run_ends_in_its_final_model(cli):
    out = save_files(cli.cwd / "out", "model.safetensors", text="last", age=10)
    save_files(out / "checkpoint-8", *TRAINER, text="last")
    cli("publish", "store", out)
    assert live_steps(cli) == [8, 9]


ARRAY = b"\xc7\x40\x01" + bytes(64)
TREE = b"\x82\xa4step\xcd\x01\x00\xa6params\x92\xcb" + bytes(8) + ARRAY


@pytest.mark.parametrize(
    ("name", "whole"),
    [
        ("checkpoint_2", TREE),
        ("ckpt_2.pkl", pickle.dumps([bytes(99)], 2)),
        ("step_2.ckpt", pickle.dumps([bytes(99)], 5)),
        ("checkpoint-2/trainer_state.json", b'{"best_metric": NaN, "log_history": [{"note": "}"}, {}]}'),
    ],
)
def test_a_file_that_is_cut_off_is_refused(cli, name, whole):
    out = save_files(cli.cwd / "out", *(["checkpoint-2/model.bin"] if "/" in name else []), age=9)
    out.mkdir(exist_ok=True)
    for lost in (1, 2, len(whole) // 2):
        (out / name).write_bytes(whole[:-lost])
        cli("publish", "store", out, fails="bad_checkpoint")
    (out / name).write_bytes(whole)
    assert cli.json("publish", "store", out)["step"] == 2


def test_a_rank_whose_folder_is_empty_is_waited_for(cli):
    out = lay_out(cli.cwd / "out", "iter_0000005/mp_rank_00/model_optim_rng.pt")
    (out / "iter_0000005/mp_rank_01").mkdir()
    assert "'mp_rank_01' is empty" in cli("publish", "store", out, fails="bad_checkpoint").stderr


def test_a_marker_does_not_vouch_for_a_save_that_has_lost_its_arrays(cli):
    out = lay_out(cli.cwd / "out", *inside("1", ORBAX), *inside("2", ORBAX))
    save_files(out / "1", "default/d/7c4e", text="x" * 9000, age=2000)
    cli("publish", "store", out, "--keep-sources", 1)
    assert [step["in_doubt"] for step in cli.json("log", "store")["steps"]] == [False, True]
    assert (out / "1").exists()


def test_lightnings_second_callback_casts_no_doubt(cli):
    out = lay_out(cli.cwd / "out", "best-step=1.ckpt", "epoch=0-step=1.ckpt")
    save_files(out, "epoch=0-step=2.ckpt")
    assert "doubt" not in cli("publish", "store", out).stderr


def test_a_run_that_goes_on_after_its_final_model_keeps_both(cli):
    out = lay_out(cli.cwd / "out", "step_5/model.bin", "model.safetensors")
    cli("publish", "store", out)
    save_files(out, "config.json")
    cli("publish", "store", out)
    assert sorted(restored(cli, 6)) == ["config.json", "model.safetensors"]
    save_files(out / "step_9", "model.bin")
    cli("publish", "store", out)
    assert live_steps(cli) == [5, 6, 9]


def test_a_file_that_is_open_for_writing_is_not_whole(cli):
    out = lay_out(cli.cwd / "out", "checkpoint_1")
    with (out / "checkpoint_2").open("wb", buffering=0) as file:
        file.write(b"the first half")
        said = cli("publish", "store", out, "--keep-sources", 0, fails="bad_checkpoint").stderr
        assert "open for writing" in said
        file.write(b" and the second")
    cli("publish", "store", out)
    assert restored(cli, 2) == {"checkpoint_2": b"the first half and the second"}
