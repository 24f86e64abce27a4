"""`compact`, `prune` and `publish --prune`, on directory stores."""

import json

import numpy as np
import pytest
from cli_support import tree, write_run


def kept_steps(cli):
    return [step["step"] for step in cli.json("log", "store")["steps"]]


def size_of(folder):
    return sum(len(data) for key, data in tree(folder).items() if not str(key).endswith(".spare"))


def test_compact_adds_a_merged_delta_once(cli, run, tmp_path):
    cli("publish", "store", *run)
    [merged] = cli.json("compact", "store")["merged_deltas"]
    assert (merged["base"], merged["step"]) == (1, 5)
    assert merged["size"] < merged["replaces"]
    assert cli("compact", "store").stdout == "nothing to merge\n"
    cli("restore", "store", "out")
    assert tree(tmp_path / "out") == tree(run[-1])


def test_a_dry_run_says_what_a_prune_then_does(cli, run, tmp_path):
    cli("publish", "store", *run)
    before = tree(tmp_path / "store")
    assert "would drop 3 steps: 1-3\n" in cli("prune", "store", "--keep-steps", 2, "--dry-run").stdout
    rehearsed = cli.json("prune", "store", "--keep-steps", 2, "--dry-run")
    assert tree(tmp_path / "store") == before

    assert cli.json("prune", "store", "--keep-steps", 2) == rehearsed | {"dry_run": False}
    assert rehearsed["dropped_steps"] == [1, 2, 3]
    assert 0 < rehearsed["freed_size"] <= sum(map(len, before.values())) - size_of(tmp_path / "store")
    assert "pruned" in cli("restore", "store", "gone", "--step", 3, fails="pruned").stderr
    cli("restore", "store", "out", "--step", 4)
    assert tree(tmp_path / "out") == tree(run[3])


def test_trainer_checkpoints_keep_their_optimizer_for_two_steps(cli, tmp_path):
    checkpoints = write_run(tmp_path / "run", range(1, 21))
    random = np.random.default_rng(1)
    for checkpoint in checkpoints:
        weights = (checkpoint / "model.safetensors").stat().st_size
        (checkpoint / "optimizer.pt").write_bytes(random.normal(0, 1e-3, weights).astype("<f4").tobytes())
    cli("publish", "store", *checkpoints, "--prune", "--keep-files", "optimizer.pt=2")

    assert size_of(tmp_path / "store") < 2 * size_of(checkpoints[-1])
    cli("verify", "store", "--deep")
    cli("restore", "store", "resumable", "--step", 19)
    assert tree(tmp_path / "resumable") == tree(checkpoints[18])
    assert "'optimizer.pt' was pruned" in cli("restore", "store", "old", "--step", 7, "--skip-pruned").stderr
    (checkpoints[6] / "optimizer.pt").unlink()
    assert tree(tmp_path / "old") == tree(checkpoints[6])


def test_the_stored_policy_serves_later_commands(cli, run):
    cli("publish", "store", *run[:2], "--prune", "--keep-steps", 1, "--keep-anchors", 0, "--anchor-every", 1)
    assert kept_steps(cli) == [2]
    cli("publish", "store", run[2], "--prune", "--anchor-every", 1)
    assert kept_steps(cli) == [3]
    cli("publish", "store", *run[3:])
    assert kept_steps(cli) == [3, 4, 5]
    cli("prune", "store")
    assert kept_steps(cli) == [5]


@pytest.mark.parametrize(
    ("rule", "kept"),
    [
        (["--keep-files", "config.json=1"], [1, 2, 3, 4, 5]),
        (["--keep-steps", 2], [4, 5]),
        (["--keep-anchors", 2], [4, 5]),
        (["--keep-every", 2], [2, 4, 5]),
    ],
)
def test_a_rule_gets_no_default_beside_it(cli, run, rule, kept):
    cli("publish", "store", *run, "--anchor-every", 1, "--prune", *rule)
    cli("prune", "store")
    assert kept_steps(cli) == kept
    assert sum(map(bool, cli.json("log", "store")["retention"].values())) == 1


def test_pruning_as_a_run_goes_names_what_it_drops(cli, run):
    rules = ["--prune", "--keep-steps", 2, "--keep-files", "config.json=1", "--anchor-every", 1]
    said = cli("publish", "store", *run[:3], *rules).stderr
    assert "dropped 1 step: 1; 1 anchor; files from 1 step: 2 ('config.json')" in said
    pruned = json.loads(cli("publish", "store", run[3], "--prune", "--json", "--quiet").stderr)["pruned"]
    assert pruned["dropped_steps"] == [2]
    assert pruned["dropped_files"] == [{"step": 3, "paths": ["config.json"]}]


def test_a_sweep_takes_leftovers_and_nothing_else(cli, run, tmp_path):
    cli("publish", "store", *run)
    leftover = tmp_path / "store/deltas/00000002-0123456789abcdef-0.step3.pack.0123456789ab.tmp"
    stranger = tmp_path / "store/deltas/2025-notes.txt"
    leftover.write_text("half")
    stranger.write_text("mine")
    assert "--idle" in cli("prune", "store", "--orphans").stdout
    assert cli.json("prune", "store", "--orphans", "--idle", "--dry-run")["orphan_size"] == 4
    assert leftover.exists()
    cli("prune", "store", "--orphans", "--idle")
    assert not leftover.exists()
    assert stranger.exists()
    assert kept_steps(cli) == [1, 2, 3, 4, 5]


def test_a_signed_store_needs_its_key_except_for_a_dry_run(cli, run):
    cli("keygen", "trainer")
    cli("publish", "store", *run, "--key", "trainer.key")
    cli("compact", "store", fails="untrusted")
    cli("prune", "store", "--keep-steps", 1, fails="untrusted")
    cli("prune", "store", "--keep-steps", 1, "--dry-run")
    cli("prune", "store", "--keep-steps", 1, "--key", "trainer.key")
    cli("verify", "store", "--deep", "--trust", "trainer.pub")
    assert kept_steps(cli) == [5]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no retention policy"),
        (["--keep-steps", 0], "--keep-steps"),
        (["--keep-files", "optimizer.pt"], "GLOB=N"),
        (["--drop-milestones"], "--keep-steps"),
        (["--keep-steps", 1, "--idle"], "--orphans"),
    ],
)
def test_an_unclear_request_deletes_nothing(cli, run, args, message):
    cli("publish", "store", *run[:2])
    assert message in cli("prune", "store", *args, fails="usage").stderr
    assert kept_steps(cli) == [1, 2]


def test_keep_options_need_prune(cli, run):
    assert "--prune" in cli("publish", "store", run[0], "--keep-steps", 1, fails="usage").stderr
