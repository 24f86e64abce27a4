"""`publish` on folders that are laid out as trainers lay them out."""

import json

import pytest
from cli_support import live_steps, safetensors_bytes, save_files, tree

TRAINER = ["model.safetensors", "training_args.bin", "optimizer.pt", "trainer_state.json"]
VERL = [f"actor/{part}_world_size_2_rank_{rank}.pt" for part in ("model", "optim") for rank in (0, 1)]


def trainer_run(cli, steps, **how):
    return [save_files(cli.cwd / "out" / f"checkpoint-{step}", *TRAINER, **how) for step in steps]


@pytest.mark.parametrize(
    ("name", "files", "last"),
    [
        ("checkpoint-20", TRAINER[:-1], "trainer_state.json"),
        ("global_step_20", VERL[:-1], VERL[-1]),
        ("step-20", ["__0_0.distcp", "__1_0.distcp"], ".metadata"),
        ("iter_0000020", ["model/__0_0.distcp"], "model/.metadata"),
    ],
)
def test_a_save_is_refused_until_its_last_file_is_there(cli, name, files, last):
    folder = save_files(cli.cwd / name, *files)
    assert last in cli("publish", "store", folder, fails="bad_checkpoint").stderr
    assert not (cli.cwd / "store").exists()
    assert cli.json("publish", "waived", folder, "--exclude", last)["step"] == 20
    assert cli.json("publish", "store", save_files(folder, last))["step"] == 20
    cli("publish", "waived", folder, "--step", 21)
    cli("cat", "waived", last)


@pytest.mark.parametrize(
    ("name", "marker", "unfinished", "finished"),
    [
        ("global_step20", "latest", "global_step10", "global_step20"),
        ("iter_0000020", "latest_checkpointed_iteration.txt", "10\n", "20\n"),
        ("global_step_20/actor", "latest_checkpointed_iteration.txt", "\ufeff10\r\n", "20\r\n"),
        (
            "20",
            "20/_CHECKPOINT_METADATA",
            '{"commit_timestamp_nsecs": null}',
            '{"commit_timestamp_nsecs": 1}',
        ),
    ],
)
def test_a_save_is_refused_until_its_marker_says_so(cli, name, marker, unfinished, finished):
    save_files(cli.cwd, marker, text=unfinished, age=10)
    folder = save_files(cli.cwd / name, "mp_rank_00_model_states.pt")
    assert "not completely saved" in cli("publish", "store", folder, fails="bad_checkpoint").stderr
    save_files(cli.cwd, marker, text=finished)
    assert cli.json("publish", "store", folder)["step"] == 20


def test_a_model_that_was_saved_without_state_is_whole(cli):
    trainer_run(cli, [10])
    cli(
        "publish", "store", save_files(cli.cwd / "out/checkpoint-0", "model.safetensors", "training_args.bin")
    )


def test_an_output_folder_becomes_a_step_for_each_checkpoint(cli):
    folders = trainer_run(cli, [100, 5, 20])
    for stray in ["eval_20261226", "runs", "tmp-checkpoint-120", "checkpoint-20-merged", "backup-9999"]:
        save_files(cli.cwd / "out" / stray, "results.json" if stray in "eval_20261226 runs" else "model.bin")
    said = cli("publish", "store", "out").stderr
    assert live_steps(cli) == [5, 20, 100]
    assert said.count("passing over") == 3
    cli("restore", "store", "back", "--step", 20)
    assert tree(cli.cwd / "back") == tree(folders[2])
    assert cli.json("publish", "whole", "out", "--step", 7)["step"] == 7


def test_the_state_of_deepspeed_inside_a_checkpoint_is_part_of_it(cli):
    for name in ["checkpoint-5", "final"]:
        folder = save_files(cli.cwd / name, "global_step5/mp_rank_00_model_states.pt", *TRAINER)
        cli("publish", f"{name}.store", folder)
        cli("restore", f"{name}.store", f"{name}.back")
        assert tree(cli.cwd / f"{name}.back") == tree(folder)


def test_a_number_that_is_no_step_is_named_and_not_used(cli):
    folders = [save_files(cli.cwd / f"epoch-{epoch}", "model.bin") for epoch in (7, 3)]
    assert "--step-pattern" in cli("publish", "store", *folders, fails="usage").stderr
    assert "nothing calls the 7" in cli("publish", "store", folders[0]).stderr
    assert cli.json("publish", "store", folders[0])["was_there"]
    assert live_steps(cli) == [0]
    cli("publish", "other", *folders, "--step-pattern", "epoch-([0-9]+)")
    assert live_steps(cli, "other") == [3, 7]
    ambiguous = save_files(cli.cwd / "step-30-2", "model.bin")
    assert "--step-pattern" in cli("publish", "store", ambiguous, fails="usage").stderr


def test_the_later_of_two_lightning_saves_counts(cli):
    save_files(cli.cwd, "epoch=0-step=5.ckpt", "epoch=1-step=10.ckpt", text="first", age=10)
    save_files(cli.cwd, "epoch=1-step=10-v1.ckpt", text="second")
    cli("publish", "store", *cli.cwd.glob("*.ckpt"))
    cli("restore", "store", "back")
    assert tree(cli.cwd / "back") == {"epoch=1-step=10-v1.ckpt": b"second"}


@pytest.mark.parametrize("flags", [[], ["--rewind"]])
def test_a_cron_job_publishes_what_is_new(cli, flags):
    folders = trainer_run(cli, [1, 2, 3, 4], age=60)
    cli("publish", "store", *folders, *flags)
    cli("prune", "store", "--keep-steps", 2)
    (folders[2] / "optimizer.pt").unlink()
    save_files(folders[3], "eval.jsonl")
    said = cli("publish", "store", *trainer_run(cli, [5]), *folders, *flags).stderr
    assert [step["step"] for step in cli.json("log", "store")["steps"]] == [3, 4, 5]
    assert "steps from 1 to 2 were pruned, and it may be one of them" in said


def test_a_step_that_was_never_stored_goes_in_before_the_later_ones(cli):
    folders = trainer_run(cli, [1, 2, 3])
    cli("publish", "store", folders[1])
    assert "step 1 is added before" in cli("publish", "store", *folders).stderr
    assert live_steps(cli) == [1, 2, 3]


@pytest.mark.parametrize("prunes", [False, True])
def test_a_cron_job_follows_a_restart_and_leaves_the_dead_steps(cli, prunes):
    for step in range(1, 6):
        trainer_run(cli, [step], age=60 - step)
    cli("publish", "store", "out")
    trainer_run(cli, [3], text="resumed")
    for _ in range(2):
        assert cli("publish", "store", "out").stderr.count("before the run was rewound") == 2
        assert live_steps(cli)[-1] == 3
        if prunes:
            cli("prune", "store", "--keep-steps", 1)
    trainer_run(cli, [4], text="resumed further")
    cli("publish", "store", "out")
    assert live_steps(cli)[-2:] == [3, 4]


def test_a_copied_run_is_not_taken_for_a_restart(cli):
    for step in range(1, 4):
        trainer_run(cli, [step], age=60 - step)
    cli("publish", "store", "out")
    for step in (3, 1, 2):
        trainer_run(cli, [step], age=-60 - step % 3)
    cli("publish", "store", "out", "--rewind")
    assert len(cli.json("log", "store")["steps"]) == 3


def test_shards_of_several_ranks_are_one_set_and_a_stray_one_is_named(cli):
    shards = [f"shard-0000{i}-model-0000{i}-of-00002.safetensors" for i in (1, 2)]
    folder = save_files(cli.cwd / "step-1", *shards)
    cli("publish", "store", folder)
    save_files(folder, "model-00003-of-00005.safetensors")
    assert "model-00003-of-00005" in cli("publish", "other", folder, fails="bad_checkpoint").stderr


def test_a_step_that_lost_a_rank_or_its_tensors_is_in_doubt(cli):
    ranks = [f"bf16_zero_pp_rank_{rank}_optim_states.pt" for rank in (0, 1)]
    assert not cli("publish", "store", save_files(cli.cwd / "step-1", "adapter.safetensors", *ranks)).stderr
    second = save_files(cli.cwd / "step-2", "adapter.safetensors", ranks[0])
    assert "1 of the 2 files" in cli("publish", "store", second).stderr
    cli("publish", "other", save_files(cli.cwd / "checkpoint-1", *TRAINER))
    emptied = save_files(cli.cwd / "checkpoint-2", *TRAINER)
    (emptied / "model.safetensors").write_bytes(safetensors_bytes({}))
    assert "it has 0 B of weights" in cli("publish", "other", emptied).stderr


def test_rewind_moves_followers_back_and_the_run_goes_on(cli, run):
    cli("keygen", "k")
    cli("publish", "store", *run, "--key", "k.key", "--meta", "run=a")
    cli("pull", "store", "live", "--trust", "k.pub")
    cli("rewind", "store", "--step", 3, fails="untrusted")
    cli("rewind", "store", "--step", 9, "--key", "k.key", fails="not_found")
    assert cli.json("rewind", "store", "--step", 3, "--key", "k.key")["abandoned"] == [4, 5]
    assert cli.json("rewind", "store", "--step", 3, "--key", "k.key")["was_head"]
    assert cli.json("log", "store")["steps"][-1]["metadata"] == {"run": "a"}
    cli("pull", "store", "live", "--trust", "k.pub")
    assert tree(cli.cwd / "live") == tree(run[2])
    assert "rewound" in cli("publish", "store", *run, "--key", "k.key").stderr
    assert live_steps(cli) == [1, 2, 3]

    cli("publish", "store", run[1], "--rewind", "--key", "k.key")
    assert live_steps(cli) == [1, 2]
    cli("publish", "store", run[4], "--key", "k.key")
    cli("prune", "store", "--keep-steps", 2, "--key", "k.key")
    cli("verify", "store", "--deep", "--trust", "k.pub")
    cli("restore", "store", "back", "--step", 2)
    assert tree(cli.cwd / "back") == tree(run[1])


def test_rewind_says_what_pruning_took(cli):
    folders = trainer_run(cli, [1, 2, 3])
    cli("publish", "store", *folders)
    cli("prune", "store", "--keep-files", "optimizer.pt=1", "--keep-files", "*.safetensors=2")
    cli("rewind", "store", "--step", 1, fails="pruned")
    assert "optimizer.pt" in cli("rewind", "store", "--step", 2).stderr
    cli("verify", "store", "--deep")
    cli("publish", "store", folders[1], "--rewind")
    cli("verify", "store", "--against", folders[1])


def test_options_without_effect_get_a_notice(cli, run):
    cli("publish", "store", *run[:2])
    assert "best=true" in cli("publish", "store", run[0], "--meta", "best=true").stderr
    for command in [
        ["publish", "store", run[2], "--exclude", "typo*"],
        ["publish", "store", *run[3:], "--opaque", "typo*"],
        ["digest", run[0], "--exclude", "typo*"],
        ["diff", *run[:2], "-o", "delta", "--exclude", "typo*"],
        ["stats", *run[:2], "--exclude", "typo*"],
        ["verify", "store", "--against", run[4], "--exclude", "typo*"],
        ["restore", "store", "back", "--exclude", "typo*"],
        ["pull", "store", "live", "--exclude", "typo*"],
        ["prune", "store", "--keep-files", "typo*=1"],
        ["publish", "other", run[0], "--prune", "--keep-files", "typo*=1"],
    ]:
        assert cli(*command).stderr.count("'typo*' matches no file") == 1, command
    assert not cli("digest", run[0], "--exclude", "config.json").stderr
    assert "rewind" in cli("rewnd", fails="usage").stderr


def test_a_folder_with_files_that_the_store_dropped_does_not_match(cli):
    folders = trainer_run(cli, [1, 2])
    cli("publish", "store", *folders)
    cli("prune", "store", "--keep-files", "optimizer.pt=1")
    done = cli("verify", "store", "--step", 1, "--against", folders[0], "--json", fails="mismatch")
    assert "optimizer.pt" in json.loads(done.stdout.splitlines()[0])["differences"][0]
    assert "optimizer.pt" in cli("publish", "store", folders[0]).stderr
    (folders[0] / "optimizer.pt").unlink()
    cli("verify", "store", "--step", 1, "--against", folders[0])
