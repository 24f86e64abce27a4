"""Tags, browsing, older checkpoints, milestones and freeing the disk."""

import json
import os
import shutil

import pytest
from cli_support import live_steps, tree, write_run


def json_of(cli, *args):
    return json.loads(cli(*args, "--json").stdout.splitlines()[-1])


def with_optimizer(run):
    for folder in run:
        (folder / "optimizer.pt").write_bytes(os.urandom(50_000))
    return run


def test_tags_are_signed_follow_their_steps_and_survive_pruning(cli, run, tmp_path):
    # Covers FEA-7, FEA-8.
    cli("keygen", "k")
    key = ["--key", "k.key"]
    cli("publish", "store", *run[1:], *key)
    cli("tag", "store", "best", "--step", 3, fails="untrusted")
    for name in ("latest", "7", "a b", "x" * 129):
        cli("tag", "store", name, *key, fails="usage")
    for name, step in (("best", 2), ("best", 3), ("late", "latest"), ("v1.0", "best")):
        cli("tag", "store", name, "--step", step, *key)
    cli("publish", "store", run[0], *key)
    cli("rewind", "store", "--step", 4, *key)
    cli("prune", "store", "--keep-steps", 1, *key)
    tags = json_of(cli, "tag", "store")["tags"]
    assert [(it["name"], it["step"], it["abandoned"]) for it in tags] == [
        ("best", 3, False),
        ("late", 5, True),
        ("v1.0", 3, False),
    ]
    for name, folder in (("best", run[2]), ("late", run[4])):
        cli("restore", "store", name, "--step", name, "--trust", "k.pub")
        assert tree(tmp_path / name) == tree(folder)
        cli("tag", "store", name, "--delete", *key)
    assert "no such step tagged 'best'" in cli("ls", "store", "--step", "best", fails="not_found").stderr
    cli("tag", "store", "v1.0", "--delete", *key)
    assert b"tags" not in (tmp_path / "store" / "chain").read_bytes()


def test_older_checkpoints_go_in_without_abandoning_newer_ones(cli, tmp_path):
    run = write_run(tmp_path / "run", range(1, 401), elements=100, tensors=1)
    for folder in run:
        (folder / "name").write_text(folder.name)
    cli("publish", "store", *run[1:100], *run[101:-1])
    cli("pull", "store", "copy")
    assert "--insert" in cli("publish", "store", run[0], "--step", 1, fails="conflict").stderr
    assert "the head is still step 399" in cli("publish", "store", run[0], "--step", 1, "--insert").stderr
    cli("publish", "store", run[100], run[-1])
    cli("publish", "store", run[300], "--step", 7, "--insert", fails="conflict")
    assert live_steps(cli) == list(range(1, 401))
    pulled = json_of(cli, "pull", "store", "copy")
    assert (pulled["from_anchor"], pulled["deltas"]) == (False, 1)
    cli("prune", "store", "--keep-every", 1)
    cli("verify", "store", "--deep")
    for step in (1, 101, 102):
        cli("verify", "store", "--step", step, "--against", run[step - 1])


def test_optimizer_state_stays_at_milestones(cli, tmp_path):
    run = with_optimizer(write_run(tmp_path / "run", range(1, 10)))
    cli("publish", "store", run[0], "--prune", "--keep-files", "optimizer.pt=2,every=4")
    cli("tag", "store", "first")
    cli("publish", "store", *run[1:], "--prune")
    cli("prune", "store")
    files = {step: json_of(cli, "ls", "store", "--step", step)["files"] for step in range(1, 10)}
    assert [step for step in files if not any(file["pruned"] for file in files[step])] == [1, 4, 8, 9]
    cli("cat", "store", "optimizer.pt", "--step", 2, fails="pruned")
    cli("verify", "store", "--step", 4, "--against", run[3])


def test_ls_cat_and_compare(cli, run):
    (run[0] / "notes.txt").write_text("first\n")
    cli("publish", "store", *run[:2])
    assert cli("cat", "store", "./notes.txt", "--step", 1).stdout == "first\n"
    assert "step 2 has no file 'notes.txt'" in cli("cat", "store", "notes.txt", fails="not_found").stderr
    listed = json_of(cli, "ls", "store", "--tensors")
    assert {it["path"]: it["size"] for it in listed["files"]} == {
        it.name: it.stat().st_size for it in run[1].iterdir()
    }
    found = json_of(cli, "compare", "store", 1, "latest")
    assert {"name": "notes.txt", "kind": "removed"} in found["files"]
    assert [it["name"] for it in found["tensors"]] == [it["name"] for it in listed["tensors"]]
    assert (
        sum(it["changed_elements"] for it in found["tensors"])
        == json_of(cli, "stats", "store")["steps"][0]["changed"]
    )


@pytest.mark.parametrize("obstacle", [None, "excluded", "damaged"])
def test_a_source_is_removed_only_once_all_of_it_is_read_back(cli, run, tmp_path, obstacle):
    with_optimizer(run)
    flags = ["--exclude", "optimizer.pt"] if obstacle == "excluded" else []
    cli("publish", "store", *run, *flags)
    if obstacle == "damaged":
        shutil.rmtree(tmp_path / "store" / "deltas")
    said = cli("publish", "store", tmp_path / "run", "--keep-sources", 2, *flags).stderr
    left = {None: run[3:], "excluded": run, "damaged": run[1:]}[obstacle]
    assert sorted((tmp_path / "run").iterdir()) == left
    assert said.count("stays on the disk") == len(left) - 2


def test_stats_gives_the_saving_and_a_cold_start_without_replaced_state(cli, run, tmp_path):
    cli("publish", "store", *with_optimizer(run))
    stats = json_of(cli, "stats", "store", "--price", 1e6)
    usage, stored = (
        stats["usage"],
        sum(it.stat().st_size for it in (tmp_path / "store").rglob("*") if it.is_file()),
    )
    assert (usage["stored_size"], usage["stored_monthly_cost"]) == (stored, pytest.approx(stored / 1000))
    parts = {part["kind"]: part for part in usage["parts"]}
    assert parts["optimizer state"]["raw_size"] == 250_000 < parts["optimizer state"]["stored_size"]
    assert parts["weights"]["stored_size"] < parts["weights"]["raw_size"] / 3
    every, _, tenth, *_ = stats["estimates"]["anchor_intervals"]
    assert tenth["mean_cold_start_size"] < every["mean_cold_start_size"] + 50_000
