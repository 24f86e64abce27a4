"""A follower with the origin or a sibling downloads only the differences. The weights are simulated."""

import shutil

import pytest
from cli_support import rot, tree
from cloud_support import Bucket, Mock
from fork_support import FORK, PARENT, make_fork, restored, train

SIBLING = "lab/sweep/2"
LITTLE, ANCHOR = 25_000, 75_000


@pytest.fixture
def heads(cli, run, tmp_path):
    """The last checkpoint of each fork."""
    heads = {FORK: make_fork(cli, run)[2]}
    *_, heads[SIBLING] = steps = train(run[2], tmp_path / "sibling", seed=2)
    cli("publish", SIBLING, *steps, "--origin", PARENT, "--origin-step", 3)
    return heads


@pytest.fixture
def fetch(cli, tmp_path):
    """Runs a verb from a web server into the directory `held`, and returns how many bytes were sent."""
    files, sizes = Bucket(), []

    def answer(request):
        reply = files(request)
        sizes.append(len(reply[1]))
        return reply

    with Mock(answer) as web:

        def fetch(store, *options, verb="pull"):
            files.objects = {f"lab/{name}": data for name, data in tree(tmp_path / "lab").items()}
            sizes.clear()
            cli(verb, f"{web.url}/{store}", "held", *options)
            return sum(sizes)

        yield fetch


def test_a_new_follower_downloads_the_origin_once(fetch, heads, tmp_path):
    assert ANCHOR < fetch(FORK, "--step", 1) < ANCHOR + LITTLE
    assert fetch(FORK) < LITTLE
    assert tree(tmp_path / "held") == tree(heads[FORK])


@pytest.mark.parametrize("how", ["copied", "pulled", "base", "restore"])
def test_a_follower_that_holds_the_origin_downloads_only_differences(fetch, run, heads, tmp_path, how):
    if how == "copied":
        shutil.copytree(run[2], tmp_path / "held")
    elif how == "pulled":
        fetch(PARENT, "--step", 3)
    options = {"copied": [], "pulled": ["--start-over"]}.get(how, ["--base", run[2]])
    assert fetch(FORK, *options, verb="restore" if how == "restore" else "pull") < LITTLE
    assert tree(tmp_path / "held") == tree(heads[FORK])


@pytest.mark.parametrize("first", [[[]], [["--step", 1], ["--step", 2], []], [[], ["--step", 1]]])
def test_a_follower_moves_between_siblings_by_their_differences(fetch, heads, tmp_path, first):
    for options in first:
        fetch(FORK, *options)
    for store in SIBLING, FORK, SIBLING:
        assert fetch(store, "--start-over") < LITTLE
        assert tree(tmp_path / "held") == tree(heads[store])


@pytest.mark.parametrize("verb", ["pull", "restore"])
def test_a_siblings_directory_serves_as_a_base(fetch, heads, tmp_path, verb):
    fetch(FORK)
    (tmp_path / "held").rename(tmp_path / "first")
    assert fetch(SIBLING, "--base", "first", verb=verb) < LITTLE
    assert (tree(tmp_path / "held"), tree(tmp_path / "first")) == (tree(heads[SIBLING]), tree(heads[FORK]))


def test_a_follower_goes_back_to_the_parent_by_differences(fetch, run, heads, tmp_path):
    fetch(FORK)
    assert fetch(PARENT, "--start-over") < LITTLE
    assert tree(tmp_path / "held") == tree(run[4])


def test_a_follower_does_not_change_runs_unless_it_is_told_to(cli, heads, tmp_path):
    cli("pull", FORK, "held")
    assert "--start-over" in cli("pull", SIBLING, "held", fails="rollback").stderr
    assert tree(tmp_path / "held") == tree(heads[FORK])


@pytest.mark.parametrize("damage", ["rotten", "cut", "empty", "lost", "a file", "a folder", "weights"])
def test_a_damaged_way_back_costs_only_bandwidth(fetch, heads, tmp_path, damage):
    fetch(FORK)
    way = tmp_path / "held/.pulsepack/to-origin/0"
    if damage in ("rotten", "weights"):
        rot(way if damage == "rotten" else tmp_path / "held/model.safetensors")
    elif damage in ("cut", "empty"):
        way.write_bytes(way.read_bytes()[: 900 if damage == "cut" else 0])
    else:
        shutil.rmtree(way.parent)
        if damage != "lost":
            way.parent.touch() if damage == "a file" else way.mkdir(parents=True)
    assert fetch(SIBLING, "--start-over", *(["--overwrite"] if damage == "weights" else [])) > LITTLE
    assert tree(tmp_path / "held") == tree(heads[SIBLING])


@pytest.mark.parametrize("upkeep", [["detach"], ["prune", "--keep-steps", 1]])
def test_a_follower_goes_on_after_upkeep_without_the_origin(cli, fetch, heads, tmp_path, upkeep):
    fetch(FORK)
    (later,) = train(heads[FORK], tmp_path / "later", [4], seed=3)
    cli("publish", FORK, later)
    cli(upkeep[0], FORK, *upkeep[1:])
    shutil.rmtree(tmp_path / PARENT)
    assert fetch(FORK) < LITTLE
    assert tree(tmp_path / "held") == tree(later)


def test_a_follower_brings_back_a_sibling_whose_origin_is_lost(cli, heads, tmp_path):
    cli("pull", FORK, "held")
    shutil.rmtree(tmp_path / PARENT)
    assert restored(cli, SIBLING, "--base", "held") == tree(heads[SIBLING])
