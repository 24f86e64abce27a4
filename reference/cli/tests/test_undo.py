"""Accidents can be undone: a moved tag, a rewind, a prune, and a lost chain."""

import tarfile
from pathlib import Path

from cli_support import live_steps, tree, write_run

RELEASES = Path(__file__).parents[3] / "compatibility/releases"


def test_a_tag_says_which_step_it_has_left(cli, run):
    cli("publish", "store", *run)
    assert cli.json("tag", "store", "paper", "--step", 2)["previous"] is None
    assert cli.json("tag", "store", "paper", "--step", 3)["previous"]["step"] == 2
    assert cli("tag", "store", "paper").stdout == "paper names step 5, and has left step 3\n"


def test_a_rewind_says_how_to_undo_it(cli, run):
    cli("publish", "store", *run)
    cli("rewind", "store", fails="usage")
    said = cli("publish", "store", run[0], "--step", 2, "--rewind").stderr
    assert "steps 2 to 5 are abandoned" in said
    cli("rewind", "store", "--manifest", said.partition("--manifest ")[2][:64])
    assert live_steps(cli) == [1, 2, 3, 4, 5]
    cli("verify", "store", "--step", 2, "--against", run[1])


def test_a_mirror_undoes_a_prune(cli, run, tmp_path):
    cli("publish", "store", *run)
    cli("copy", "store", "mirror")
    cli("prune", "store", "--keep-steps", 2)
    cli("copy", "store", "mirror")
    assert [step["only_in_mirror"] for step in cli.json("log", "mirror")["steps"]] == [True] * 3 + [False] * 2
    cli("restore", "mirror", "back", "--step", 2)
    assert tree(tmp_path / "back") == tree(run[1])
    cli("publish", "store", "back", "--step", 2, "--insert")
    assert live_steps(cli) == [2, 4, 5]

    assert cli.json("copy", "mirror", "mirror", "--delete")["deleted_steps"] == [1, 2, 3]
    assert live_steps(cli, "mirror") == [4, 5]
    assert len(list(tmp_path.glob("mirror/manifests/*.manifest"))) == 2


def test_no_prune_deletes_what_recovery_cannot_know_of_an_old_store(cli, tmp_path):
    with tarfile.open(RELEASES / "0.2.0.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    logs = {chain.parent: cli.json("log", chain.parent) for chain in (tmp_path / "old").rglob("chain")}
    unsigned = [store for store, log in logs.items() if not log["keys"]]
    assert unsigned
    for store in unsigned:
        (store / "chain").unlink()
        assert "recovery-hold" in cli("repair", store, "--recover-chain", "--unsigned").stdout
        cli("prune", store, "--keep-steps", 1)
        found = cli.json("log", store)
        assert found["head"] == logs[store]["head"]
        assert {step["manifest"] for step in found["steps"]} == {
            step["manifest"] for step in logs[store]["steps"]
        }


def test_only_new_steps_age_what_a_rewind_abandoned(cli, run, tmp_path):
    cli("publish", "store", *run)
    cli("rewind", "store", "--step", 2)
    assert cli.json("prune", "store", "--keep-steps", 1)["dropped_steps"] == [1]
    cli("publish", "store", *write_run(tmp_path / "again", [3], seed=1))
    assert cli.json("prune", "store", "--keep-steps", 2)["dropped_steps"] == []
    assert cli.json("prune", "store", "--keep-steps", 1)["dropped_abandoned_steps"] == [2, 3, 4, 5]
