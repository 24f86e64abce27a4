"""A mirror never costs a step, and says truly what it has. The weights are simulated."""

import shutil

import pytest
from cli_support import hashes, live_steps, rot, tree, write_run


def recover(cli, store, *how, **options):
    (cli.cwd / store / "chain").unlink(missing_ok=True)
    return cli("repair", store, "--recover-chain", *(how or ["--unsigned"]), **options)


@pytest.fixture
def pruned(cli, run):
    """The store has step 4, and the mirror steps 1 to 4."""
    cli("publish", "store", *run[:4])
    cli("copy", "store", "mirror")
    cli("prune", "store", "--keep-steps", 1)
    cli("copy", "store", "mirror")


@pytest.mark.parametrize(
    "later",
    [
        ["publish", "store", "run/step-5"],
        ["publish", "store", "run/step-2", "--insert"],
        ["tag", "store", "best"],
    ],
)
def test_a_recovered_mirror_never_rolls_its_source_back(cli, run, tmp_path, later):
    cli("publish", "store", run[0], run[2], run[3])
    cli("copy", "store", "mirror")
    recover(cli, "mirror")
    cli(*later)
    before = hashes(tmp_path / "store")
    assert "order" not in cli("copy", "store", "mirror", fails="rollback").stderr
    for flags in [], ["--delete"]:
        assert "recovered chain lacks" in cli("copy", "mirror", "store", *flags, fails="rollback").stderr
    assert hashes(tmp_path / "store") == before


def test_a_recovered_mirror_gives_no_chain_to_a_store_that_went_on(cli, run, tmp_path):
    cli("publish", "store", *run[:4])
    cli("copy", "store", "mirror")
    recover(cli, "mirror")
    cli("publish", "store", run[4])
    (tmp_path / "store/chain").unlink()
    cli("repair", "store", "--from", "mirror", fails="rollback")


def test_a_mirror_follows_a_source_that_was_recovered_and_pruned(cli, run):
    cli("publish", "store", *run[:3])
    cli("copy", "store", "mirror")
    recover(cli, "store")
    cli("publish", "store", *run[3:])
    cli("prune", "store", "--keep-steps", 1)
    assert cli.json("copy", "store", "mirror", "--delete")["deleted_steps"] == [1, 2, 3]


def test_nothing_is_deleted_while_what_stays_is_rotten(cli, run, pruned, tmp_path):
    rot(next(tmp_path.glob("mirror/anchors/*step4.pack")))
    before = hashes(tmp_path / "mirror")
    assert "nothing was deleted" in cli("copy", "mirror", "mirror", "--delete", fails="corrupt").stderr
    assert hashes(tmp_path / "mirror") == before
    copied = cli.json("copy", "store", "mirror", "--delete")
    assert (copied["mended_objects"], copied["deleted_steps"]) == (1, [1, 2, 3])
    cli("verify", "mirror", "--deep")


def test_a_mirror_that_has_lost_a_step_of_its_own_is_not_current(cli, run, pruned, tmp_path):
    next(tmp_path.glob("mirror/anchors/*step1.pack")).unlink()
    cli("publish", "store", run[4])
    assert "step1.pack" in cli("copy", "store", "mirror", fails="missing").stderr
    cli("verify", "mirror", "--step", 5, "--against", run[4])
    cli("copy", "store", "mirror", "--delete")
    assert cli.json("copy", "store", "mirror")["was_current"]


def test_a_sweep_that_frees_nothing_leaves_a_mirror_as_it_is(cli, pruned, tmp_path):
    before = hashes(tmp_path / "mirror")
    cli("prune", "mirror", "--orphans", "--idle")
    assert hashes(tmp_path / "mirror") == before


def test_a_mirror_does_not_vouch_for_a_step_that_may_be_abandoned(cli, run, tmp_path):
    cli("publish", "store", *run)
    cli("copy", "store", "mirror")
    cli("rewind", "store", "--step", 2)
    cli("publish", "store", *write_run(tmp_path / "again", [3, 4], seed=1))
    cli("prune", "store", "--keep-steps", 1)
    cli("copy", "store", "mirror")
    assert live_steps(cli, "mirror") == [1, 2, 3, 4]
    assert "may be abandoned" in cli("log", "mirror").stdout
    assert "may have abandoned it" in cli("restore", "mirror", "three", "--step", 3).stderr
    assert "continued from an earlier step" in cli("restore", "mirror", "five", "--step", 5).stderr
    assert "mirror" not in cli("restore", "mirror", "four", "--step", 4).stderr


def test_repair_takes_a_step_that_a_mirror_has_by_another_path(cli, run, tmp_path):
    cli("publish", "store", *run)
    cli("copy", "store", "mirror")
    cli("prune", "store", "--keep-steps", 2)
    next(tmp_path.glob("store/anchors/*.pack")).unlink()
    cli("repair", "store", "--from", "mirror")
    cli("restore", "store", "back")
    assert tree(tmp_path / "back") == tree(run[4])


def test_repair_signs_an_xxh3_step_only_from_a_mirror_that_has_the_stores_key(cli, run, tmp_path):
    for name in "old", "new":
        cli("keygen", name)
    cli("publish", "store", *run, "--digest", "xxh3", "--key", "old.key")
    cli("copy", "store", "before-rotation")
    cli("rotate-key", "store", "--key", "old.key", "--new-key", "new.key")
    cli("copy", "store", "mirror")
    cli("prune", "store", "--keep-steps", 2, "--key", "new.key")
    next(tmp_path.glob("store/anchors/*.pack")).unlink()
    refusal = cli("repair", "store", "--from", "before-rotation", "--key", "new.key", fails="missing")
    assert "is not taken from a mirror" in refusal.stderr
    cli("repair", "store", "--from", "mirror", "--key", "new.key")
    cli("restore", "store", "back", "--trust", "new.pub")
    assert tree(tmp_path / "back") == tree(run[4])


def test_recovery_needs_the_key_that_the_spare_shows(cli, run, tmp_path):
    for name in "old", "new", "third":
        cli("keygen", name)
    cli("publish", "store", *run, "--key", "old.key")
    cli("rotate-key", "store", "--key", "old.key", "--new-key", "new.key")
    for how in ["--key", "old.key"], ["--key", "third.key"], ["--unsigned"]:
        assert "pages/*.spare" in recover(cli, "store", *how, fails="untrusted").stderr
    shutil.copytree(tmp_path / "store", tmp_path / "keyless")
    recover(cli, "store", "--key", "new.key")
    cli("verify", "store", "--trust", "old.pub")
    next(tmp_path.glob("keyless/pages/*.spare")).unlink()
    assert "there is no spare" in recover(cli, "keyless", "--key", "third.key").stdout
    cli("verify", "keyless", "--trust", "third.pub")
