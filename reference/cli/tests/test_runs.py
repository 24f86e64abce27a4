"""`runs` lists the stores of a lab, whatever state they are in. The weights are simulated."""

import json
import os
import shutil

import pytest
from cli_support import rot, size_of
from fork_support import FORK, PARENT, make_fork, minio_prefix, pins, served_folder


@pytest.fixture
def tuned(cli, run):
    return make_fork(cli, run)


def listed(cli, prefix="lab", *options, fails=None):
    result = json.loads(cli("runs", prefix, "--json", *options, fails=fails).stdout.splitlines()[0])
    return {run["path"]: run for run in result["runs"]}


@pytest.mark.parametrize("place", ["directory", "bucket"])
def test_each_run_is_listed_with_its_head_size_and_origin(cli, run, tmp_path, monkeypatch, place):
    lab = minio_prefix(monkeypatch) if place == "bucket" else "lab"
    make_fork(cli, run, parent=f"{lab}/sft", fork=f"{lab}/sweep/1")
    cli("publish", f"{lab}/sft/inner", run[0])
    cli("publish", f"{lab}-next/door", run[0])
    cli("rewind", f"{lab}/sft", "--step", 4)
    runs = listed(cli, lab)
    assert [(path, it["head"], it["steps"], it["forks"], it["origin_path"]) for path, it in runs.items()] == [
        ("sft", 4, 4, 1, None),
        ("sft/inner", 1, 1, 0, None),
        ("sweep/1", 3, 3, 0, "sft"),
    ]
    assert runs["sweep/1"]["origin"] == cli.json("log", f"{lab}/sweep/1")["origin"]
    assert runs["sweep/1"]["size"] < 12_000 and 80_000 < runs["sft"]["size"] < 100_000
    if place == "directory":
        assert cli.json("runs", lab)["size"] == size_of(tmp_path / lab)
    done = cli("runs", lab + "/")
    assert " in 3 runs\n" in done.stdout and done.stdout.endswith("step 3 of sft\n") and not done.stderr


def test_a_prefix_may_be_a_store_or_leave_out_the_origin(cli, tuned):
    assert listed(cli, FORK)["."]["origin_path"] == "../../sft"
    assert listed(cli, "lab/sweep")["1"]["origin_path"] == "../sft"


def test_a_prefix_without_runs_is_empty_and_one_that_cannot_be_listed_is_an_error(cli, run, monkeypatch):
    assert cli.json("runs", "run") == cli.json("runs", minio_prefix(monkeypatch)) == {"runs": [], "size": 0}
    assert "nowhere" in cli("runs", "nowhere", fails="not_found").stderr
    assert "list" in cli("runs", served_folder()[1], fails="usage").stderr


@pytest.mark.parametrize(("damage", "error"), [(rot, "corrupt"), (os.remove, "missing")])
def test_a_damaged_run_hides_no_other(cli, tuned, tmp_path, damage, error):
    damage(tmp_path / PARENT / "chain")
    assert {path: it["error"] for path, it in listed(cli, fails=error).items()} == {
        "sft": error,
        "sweep/1": None,
    }
    done = cli("runs", "lab", fails=error)
    assert "unreadable" in done.stdout and "sweep/1" in done.stdout and "'sft'" in done.stderr


def test_a_run_that_the_key_did_not_sign_is_marked(cli, run):
    cli("keygen", "lab")
    cli("publish", "lab/signed", run[0], "--key", "lab.key")
    cli("publish", "lab/plain", run[0])
    runs = listed(cli, "lab", "--trust", "lab.pub", fails="untrusted")
    assert (runs["signed"]["error"], runs["plain"]["error"]) == (None, "untrusted")


def test_the_pin_of_a_deleted_fork_is_reported(cli, tuned, tmp_path):
    (idle,) = pins(cli)
    cli("publish", "lab/sweep/2", *tuned, "--origin", PARENT)
    shutil.rmtree(tmp_path / FORK)
    said = cli("runs", "lab").stderr
    assert [pin for pin in pins(cli) if pin in said] == [idle]


def test_the_pin_of_a_damaged_fork_is_not_called_idle(cli, tuned, tmp_path):
    rot(tmp_path / FORK / "chain")
    assert "not listed here" not in cli("runs", "lab", fails="corrupt").stderr


def test_links_list_no_run_twice(cli, tuned, tmp_path):
    (tmp_path / "lab/sweep/up").symlink_to("..")
    (tmp_path / "lab/sweep/latest").symlink_to("1")
    (tmp_path / "lab/best").symlink_to("sweep/1")
    (tmp_path / "lab/dangling").symlink_to("none")
    runs = listed(cli)
    assert len(runs) == 2
    assert [it["origin_path"] for it in runs.values() if it["origin"]] == ["sft"]


@pytest.mark.parametrize(
    "name", ["a\x1b[2Jb", "two\nlines", "a\u202eb\x9b", os.fsdecode(b"\xff"), "a b%2F?é"]
)
def test_odd_names_are_listed_and_printed_safely(cli, run, name):
    cli("publish", f"lab/{name}", run[0], errors="replace")
    cli("publish", FORK, run[1], "--origin", f"lab/{name}", errors="replace")
    done = cli("runs", "lab")
    count = 1 if min(name) < " " else 2
    assert len(listed(cli)) == count and ("is passed over" in done.stderr) == (count == 1)
    lines = (done.stdout + done.stderr + cli("log", FORK).stdout).split("\n")
    assert all(line.isprintable() for line in lines) and done.stdout.count("\n") == 2 + count


def test_a_fork_whose_origin_may_go_is_named(cli, tuned, tmp_path):
    cli("copy", FORK, "lab/sweep/mirror")
    assert "no pin keeps" not in cli("runs", "lab").stderr
    cli("tag", PARENT, *pins(cli), "--delete")
    assert "'sweep/1': no pin keeps step 3" in cli("runs", "lab").stderr
    (tmp_path / PARENT).rename(tmp_path / "lab/renamed")
    said = cli("runs", "lab").stderr
    assert "the origin of 'sweep/1' cannot be read" in said and "that run is at 'renamed'" in said
