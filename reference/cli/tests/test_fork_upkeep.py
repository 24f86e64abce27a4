"""No upkeep of a parent, a fork or a mirror costs a fork its steps. The weights are simulated."""

import os
import shutil

import pytest
from cli_support import Watcher, hashes, live_steps, rot, size_of, tree, wait_until
from fork_support import FORK, PARENT, make_fork, minio_prefix, pins, restored, train, weights_of

RECOVER = ["repair", "--recover-chain", "--unsigned"]
PRUNE = ["prune", "--keep-steps", 1, "--orphans", "--idle"]
KEEP_FILES = ["prune", "--keep-files", "*.safetensors=1"]
UPKEEP = {
    "prune": [PRUNE],
    "compact": [["compact"], PRUNE],
    "keep files": [KEEP_FILES, PRUNE],
    "rewind": [["rewind", "--step", 1], PRUNE],
    "publish over": [["publish", "run/step-5", "--step", 2, "--rewind", "--same-run"], PRUNE],
    "insert": [["publish", "run/step-5", "--step", 0, "--insert", "--same-run"], PRUNE],
    "prune as it goes": [["publish", "run/step-5", "--step", 6, "--same-run", "--prune", "--keep-steps", 1]],
    "recover": [RECOVER, PRUNE],
    "prune and recover": [PRUNE, RECOVER, PRUNE],
    "rewind and recover": [["rewind", "--step", 1], RECOVER, PRUNE],
    "recover twice": [RECOVER, RECOVER, KEEP_FILES, PRUNE],
}


@pytest.fixture
def tuned(cli, run):
    return make_fork(cli, run)


def keep_up(cli, store, *commands):
    for verb, *options in commands:
        if "--recover-chain" in options:
            (cli.cwd / store / "chain").unlink()
        cli(verb, store, *options)


def stand_in_pack(cli, mirror):
    (pack,) = cli.json("inspect", f"{mirror}/origin-blocks")["packs"]
    return cli.cwd / mirror / pack["key"]


@pytest.mark.parametrize("upkeep", UPKEEP)
def test_the_upkeep_of_a_parent_never_breaks_a_fork(cli, run, tuned, tmp_path, upkeep):
    keep_up(cli, PARENT, *UPKEEP[upkeep])
    cli("publish", PARENT, *train(run[4], tmp_path / "later", [7, 8], seed=3), "--same-run")
    keep_up(cli, PARENT, PRUNE)
    assert [step["step"] for step in cli.json("log", PARENT)["steps"]] == [3, 8]
    assert restored(cli, FORK) == tree(tuned[2])
    cli("verify", FORK, "--deep")
    assert cli.json("detach", FORK)["removed_pin"]


@pytest.mark.parametrize("upkeep", UPKEEP)
def test_a_fork_stays_small_and_can_be_detached_after_its_own_upkeep(cli, run, tuned, tmp_path, upkeep):
    keep_up(cli, FORK, *UPKEEP[upkeep])
    head = run[4] if upkeep in ("publish over", "prune as it goes") else tuned[live_steps(cli, FORK)[-1] - 1]
    assert restored(cli, FORK) == tree(head)
    if upkeep not in ("keep files", "insert", "recover twice"):  # these store the weights in full
        assert size_of(tmp_path / FORK) < size_of(tmp_path / PARENT) / 4
    assert cli.json("detach", FORK)["removed_pin"]
    shutil.rmtree(tmp_path / PARENT)
    assert restored(cli, FORK) == tree(head)
    cli("verify", FORK, "--deep")


@pytest.mark.parametrize("upkeep", [*UPKEEP, "detach", "detach and recover"])
def test_the_upkeep_of_a_fork_never_breaks_its_own_fork(cli, tuned, tmp_path, upkeep):
    (child,) = train(tuned[1], tmp_path / "child", [1], seed=2)
    cli("publish", "lab/child", child, "--origin", FORK, "--origin-step", 2)
    keep_up(
        cli, FORK, *UPKEEP.get(upkeep, [["detach"], RECOVER if "recover" in upkeep else ["compact"], PRUNE])
    )
    keep_up(cli, PARENT, PRUNE)
    assert restored(cli, "lab/child") == tree(child)
    cli("verify", "lab/child", "--deep")


def test_a_fork_of_a_step_without_its_weights_is_not_pinned(cli, run):
    cli("publish", PARENT, *run)
    keep_up(cli, PARENT, KEEP_FILES)
    cli("publish", FORK, run[3], "--origin", PARENT, "--origin-step", 3)
    assert (cli.json("log", FORK)["origin"], pins(cli)) == (None, {})
    assert restored(cli, FORK) == tree(run[3])


def test_a_mirror_from_before_a_pin_gives_the_parent_no_chain(cli, run, tmp_path):
    cli("publish", PARENT, *run)
    cli("copy", PARENT, "mirror")
    tuned = make_fork(cli, run)
    (tmp_path / PARENT / "chain").unlink()
    cli("repair", PARENT, "--from", "mirror", fails="rollback")
    cli("repair", PARENT, "--recover-chain", "--unsigned")
    keep_up(cli, PARENT, PRUNE)
    assert restored(cli, FORK) == tree(tuned[2])


def test_a_mirror_of_the_parent_gets_its_pins(cli, tuned, tmp_path):
    cli("copy", PARENT, "mirror")
    keep_up(cli, PARENT, PRUNE)
    cli("copy", PARENT, "mirror", "--delete")
    shutil.rmtree(tmp_path / PARENT)
    assert restored(cli, FORK, "--origin", "mirror") == tree(tuned[2])


def test_a_fork_of_a_mirror_survives_the_next_copy(cli, run, tmp_path):
    cli("publish", "source", *run[:3])
    cli("copy", "source", PARENT)
    cli("publish", FORK, run[3], "--origin", PARENT)
    cli("publish", "source", run[4])
    keep_up(cli, "source", PRUNE)
    cli("copy", "source", PARENT, "--delete", fails="rollback")
    assert restored(cli, FORK) == tree(run[3])


def test_a_pin_cannot_move_and_goes_only_when_it_is_named(cli, tuned):
    (pin,) = pins(cli)
    cli("tag", PARENT, pin, "--step", 5, fails="usage")
    assert pins(cli) == {pin: 3}
    assert "fork" in cli("tag", PARENT, pin, "--delete").stderr.replace(pin, "")
    assert pins(cli) == {}


@pytest.mark.parametrize("fault", ["checkpoint", "origin", "store"])
def test_a_first_publish_that_fails_leaves_no_pin(cli, run, tmp_path, fault):
    cli("publish", PARENT, *run[:3])
    if fault == "checkpoint":
        (run[3] / "model.safetensors").write_bytes(tree(run[3])["model.safetensors"][:-9])
    elif fault == "origin":
        rot(next(tmp_path.glob(f"{PARENT}/anchors/*.pack")))
    else:
        (tmp_path / FORK).mkdir(parents=True)
        (tmp_path / FORK / "anchors").touch()
    error = {"checkpoint": "bad_checkpoint", "origin": "corrupt", "store": "io"}[fault]
    cli("publish", FORK, run[3], "--origin", PARENT, fails=error)
    assert (live_steps(cli, FORK), pins(cli)) == ([], {})


def test_forks_that_are_made_during_a_prune_are_whole_or_refused(cli, run):
    cli("publish", PARENT, *run)
    forks = {
        f"lab/{i}": cli.start("publish", f"lab/{i}", run[3], "--origin", PARENT, "--origin-step", 3)
        for i in range(6)
    }
    cli("prune", PARENT, "--keep-steps", 1)
    said = {fork: process.communicate()[1] for fork, process in forks.items()}
    made = [fork for fork, process in forks.items() if process.returncode == 0]
    assert all("pruned" in said[fork] for fork in forks if fork not in made)
    assert len(pins(cli)) == len(made)
    for fork in made:
        assert restored(cli, fork) == tree(run[3])


def test_detaching_frees_the_parent_and_keeps_every_step(cli, tuned, tmp_path):
    manifests = [step["manifest"] for step in cli.json("log", FORK)["steps"]]
    detached = cli.json("detach", FORK)
    assert detached["removed_pin"] and detached["written_size"] > 60_000
    log = cli.json("log", FORK)
    assert (log["origin"], [step["manifest"] for step in log["steps"]]) == (None, manifests)
    keep_up(cli, PARENT, PRUNE)
    assert live_steps(cli, PARENT) == [5]
    before = hashes(tmp_path / FORK)
    assert cli.json("detach", FORK) == {"origin": None, "written_size": 0, "removed_pin": False}
    cli("publish", FORK, *tuned, "--origin", PARENT, "--origin-step", 3)
    assert hashes(tmp_path / FORK) == before
    for number, step in enumerate(tuned, 1):
        assert restored(cli, FORK, "--step", number) == tree(step)


def test_detaching_one_fork_leaves_the_pin_of_another(cli, tuned):
    cli("publish", "lab/sweep/2", *tuned, "--origin", PARENT, "--origin-step", 3)
    cli("detach", FORK)
    keep_up(cli, PARENT, PRUNE)
    assert restored(cli, "lab/sweep/2") == tree(tuned[2])


@pytest.mark.parametrize("how", ["files", "mirror", "other lab"])
def test_detaching_a_copy_leaves_the_pin_of_the_original(cli, tuned, tmp_path, how):
    if how == "mirror":
        cli("copy", FORK, "lab/sweep/2")
    else:
        shutil.copytree(tmp_path / FORK, tmp_path / ("lab/sweep/2" if how == "files" else "other/sweep/1"))
    copy = ["other/sweep/1", "--origin", PARENT] if how == "other lab" else ["lab/sweep/2"]
    (pin,) = pins(cli)
    assert pin in cli("detach", *copy).stderr
    keep_up(cli, PARENT, PRUNE)
    assert restored(cli, FORK) == restored(cli, copy[0]) == tree(tuned[2])


def test_a_fork_whose_origin_is_lost_is_detached_with_a_local_copy(cli, run, tuned, tmp_path):
    shutil.rmtree(tmp_path / PARENT)
    before = hashes(tmp_path / FORK)
    cli("detach", FORK, "--base", run[3], fails="missing")
    assert hashes(tmp_path / FORK) == before
    cli("detach", FORK, "--base", run[2])
    assert restored(cli, FORK) == tree(tuned[2])


def test_a_pin_that_detaching_cannot_remove_is_named(cli, run):
    cli("keygen", "parent")
    cli("publish", PARENT, *run[:3], "--key", "parent.key")
    cli("publish", FORK, run[3], "--origin", PARENT, "--origin-key", "parent.key")
    (pin,) = pins(cli)
    said = cli("detach", FORK).stderr
    assert pin in said and "with --key" not in said
    assert list(pins(cli)) == [pin]


@pytest.mark.parametrize("source", ["plain", "prune", "keep files", "recover", "rewind", "detach"])
@pytest.mark.parametrize("delete", [[], ["--delete"]])
def test_a_mirror_and_its_mirror_stand_alone(cli, tuned, tmp_path, source, delete):
    for commands in [], {"plain": [], "detach": [["detach"]], **UPKEEP}[source]:
        keep_up(cli, FORK, *commands)
        cli("copy", FORK, "mirror", *delete)
        (tmp_path / "lab").rename(tmp_path / "gone")
        cli("copy", "mirror", "second", *delete)
        (tmp_path / "gone").rename(tmp_path / "lab")
    kept = live_steps(cli, FORK)
    shutil.rmtree(tmp_path / "lab")
    for mirror in "mirror", "second":
        cli("prune", mirror, "--orphans", "--idle")
        cli("verify", mirror, "--deep")
        assert restored(cli, mirror) == tree(tuned[kept[-1] - 1])
        if source == "detach" and delete:
            assert size_of(tmp_path / mirror) < 100_000
        if source == "prune" and not delete:
            assert restored(cli, mirror, "--step", 1) == tree(tuned[0])


def test_a_second_copy_stores_nothing_and_needs_no_origin(cli, tuned, tmp_path):
    cli("copy", FORK, "mirror")
    before = hashes(tmp_path / "mirror")
    shutil.rmtree(tmp_path / PARENT)
    assert cli.json("copy", FORK, "mirror", "--delete")["was_current"]
    assert hashes(tmp_path / "mirror") == before


@pytest.mark.parametrize(
    "upkeep", ["prune", "keep files", "recover", "prune and recover", "prune as it goes"]
)
def test_a_mirror_can_take_over_from_a_lost_lab(cli, run, tuned, tmp_path, upkeep):
    cli("copy", FORK, "mirror")
    shutil.rmtree(tmp_path / "lab")
    keep_up(cli, "mirror", *UPKEEP[upkeep])
    cli("verify", "mirror", "--deep")
    keep_up(cli, "mirror", ["detach"], PRUNE)
    assert restored(cli, "mirror") == tree(run[4] if upkeep == "prune as it goes" else tuned[2])
    assert size_of(tmp_path / "mirror") < 100_000


def test_a_mirror_of_a_fork_of_a_fork_stands_alone_in_a_bucket(cli, tuned, tmp_path, monkeypatch):
    mirror = minio_prefix(monkeypatch)
    (child,) = train(tuned[2], tmp_path / "child", [1], seed=2)
    cli("publish", "lab/child", child, "--origin", FORK)
    cli("copy", "lab/child", mirror)
    shutil.rmtree(tmp_path / "lab")
    cli("prune", mirror, "--orphans", "--idle")
    assert restored(cli, mirror) == tree(child)


@pytest.mark.parametrize("damage", ["rotten pack", "lost pack", "rotten list", "lost list"])
@pytest.mark.parametrize(
    "cure",
    [
        ["repair", "mirror", "--from", FORK],
        ["repair", "mirror", "--from", "run/step-3"],
        ["copy", FORK, "mirror", "--delete"],
    ],
    ids=["from the source", "from the weights", "copy"],
)
def test_a_damaged_stand_in_is_found_and_mended(cli, tuned, tmp_path, damage, cure):
    cli("copy", FORK, "mirror")
    victim = stand_in_pack(cli, "mirror") if "pack" in damage else tmp_path / "mirror/origin-blocks"
    if "lost" in damage:
        victim.unlink()
    else:
        victim.write_bytes(victim.read_bytes()[::-1])
    error = {"rotten pack": "corrupt", "rotten list": "malformed"}.get(damage, "missing")
    cli("verify", "mirror", "--deep", fails=error)
    keep_up(cli, FORK, PRUNE if "--delete" in cure else ["verify"])
    cli(*cure)
    shutil.rmtree(tmp_path / "lab")
    assert restored(cli, "mirror") == tree(tuned[2])
    cli("verify", "mirror", "--deep")


def test_a_mirror_beside_its_source_does_not_hide_a_rotten_stand_in(cli, tuned):
    cli("copy", FORK, "lab/sweep/2")
    rot(stand_in_pack(cli, "lab/sweep/2"))
    assert restored(cli, "lab/sweep/2") == tree(tuned[2])
    cli("verify", "lab/sweep/2", "--deep", fails="corrupt")


@pytest.mark.parametrize("source", ["mirror", "run/step-3", "tuned/step-1", "parent-mirror"])
def test_repair_brings_back_a_fork_whose_origin_is_lost(cli, tuned, tmp_path, source):
    cli("copy", FORK, "mirror")
    cli("copy", PARENT, "parent-mirror")
    shutil.rmtree(tmp_path / PARENT)
    cli("repair", FORK, fails="missing")
    cli("repair", FORK, "--from", source)
    assert restored(cli, FORK) == tree(tuned[2])


@pytest.mark.parametrize("source", ["mirror", "tuned/step-1"])
def test_repair_mends_an_anchor_that_borrows(cli, tuned, tmp_path, source):
    cli("copy", FORK, "mirror")
    rot(next(tmp_path.glob(f"{FORK}/anchors/*.pack")))
    cli("repair", FORK, "--from", source)
    assert restored(cli, FORK) == tree(tuned[2])
    assert cli.json("detach", FORK)["removed_pin"]


@pytest.mark.parametrize(
    ("victim", "needed"),
    [("anchors/*.pack", True), ("deltas/*step3.pack", True), ("deltas/*step4.pack", False)],
)
def test_verify_checks_as_much_of_the_origin_as_the_fork_needs(cli, tuned, tmp_path, victim, needed):
    (pack,) = (tmp_path / PARENT).glob(victim)
    rot(pack)
    cli("verify", FORK)
    assert (pack.name in cli("verify", FORK, "--deep", fails="corrupt" if needed else None).stdout) == needed
    pack.unlink()
    assert ("lost: steps 1-3" in cli("verify", FORK, fails="missing" if needed else None).stdout) == needed


def test_a_local_copy_does_not_make_a_fork_pass_as_whole(cli, tuned, tmp_path):
    shutil.rmtree(tmp_path / PARENT)
    for options in [], ["--deep"], ["--step", 3], ["--against", tuned[2]]:
        cli("verify", FORK, *options, "--origin", "run/step-3", fails="missing")


def test_no_checkpoint_is_deleted_while_the_origin_is_lost(cli, tuned, tmp_path):
    later = train(tuned[2], tmp_path / "later", [4, 5], seed=2)
    shutil.rmtree(tmp_path / PARENT)
    assert "stays on the disk" in cli("publish", FORK, *later, "--base", tuned[2], "--keep-sources", 1).stderr
    assert later[0].exists()


def test_no_checkpoint_is_deleted_because_another_one_stands_in_for_the_origin(cli, tuned, tmp_path):
    later = train(tuned[2], tmp_path / "later", [4, 5], seed=2)
    shutil.rmtree(tmp_path / PARENT)
    cli("publish", FORK, *later, "--keep-sources", 1, env=os.environ | {"PULSEPACK_ORIGIN": "run/step-3"})
    assert later[0].exists()


@pytest.mark.parametrize("side", [PARENT, FORK])
def test_dropping_optimizer_state_keeps_a_fork_small(cli, run, tmp_path, side):
    tuned = train(run[2], tmp_path / "tuned")
    for checkpoint in *run, *tuned:
        (checkpoint / "adam.state").write_bytes(weights_of(checkpoint)[0].tobytes())
    cli("publish", PARENT, *run)
    cli("publish", FORK, *tuned, "--origin", PARENT, "--origin-step", 3)
    cli("copy", FORK, "mirror")
    cli("prune", side, "--keep-files", "adam.state=1")
    cli("copy", FORK, "mirror", "--delete")
    assert size_of(tmp_path / FORK) < 45_000
    for store in FORK, "mirror":
        assert restored(cli, store) == tree(tuned[2])
        first = restored(cli, store, "--step", 1, "--skip-pruned")
        assert first["model.safetensors"] == tree(tuned[0])["model.safetensors"]
        cli("verify", store, "--deep")


def test_a_fork_of_a_mirror_survives_the_upkeep_of_that_mirror(cli, tuned, tmp_path):
    cli("copy", FORK, "other/mirror")
    shutil.rmtree(tmp_path / "lab")
    (child,) = train(tuned[0], tmp_path / "child", [1], seed=2)
    cli("publish", "other/child", child, "--origin", "other/mirror", "--origin-step", 1)
    for command in PRUNE, RECOVER, ["detach"], PRUNE:
        keep_up(cli, "other/mirror", command)
        assert restored(cli, "other/child") == tree(child)


@pytest.mark.parametrize("before", [[], [PRUNE], [["detach"]]], ids=["plain", "pruned", "detached"])
def test_a_fork_gets_its_lost_chain_back_from_a_mirror(cli, tuned, tmp_path, before):
    keep_up(cli, FORK, *before)
    cli("copy", FORK, "mirror")
    (tmp_path / FORK / "chain").unlink()
    cli("repair", FORK, "--from", "mirror")
    assert restored(cli, FORK) == tree(tuned[2])


def test_a_chain_can_be_recovered_while_the_origin_is_away(cli, tuned, tmp_path):
    (tmp_path / PARENT).rename(tmp_path / "elsewhere")
    (tmp_path / FORK / "chain").unlink()
    cli.start(RECOVER[0], FORK, *RECOVER[1:]).communicate()
    (tmp_path / "elsewhere").rename(tmp_path / PARENT)
    assert live_steps(cli, FORK) == [1, 2, 3]
    assert restored(cli, FORK) == tree(tuned[2])


def test_a_prune_that_cannot_read_the_origin_drops_nothing(cli, tuned, tmp_path):
    shutil.rmtree(tmp_path / PARENT)
    before = hashes(tmp_path / FORK)
    assert "--origin" in cli("prune", FORK, "--keep-steps", 1, fails="missing").stderr
    assert hashes(tmp_path / FORK) == before


def test_a_mirror_is_not_taken_for_damaged_where_its_path_leads_to_another_run(cli, run, tuned):
    cli("publish", "backup/sft", run[0])
    cli("copy", FORK, "backup/sweep/1")
    done = cli("verify", "backup/sweep/1", "--deep")
    assert not done.stderr
    assert not cli("restore", "backup/sweep/1", "out").stderr


def test_a_copied_lab_can_be_detached_without_touching_the_original(cli, tuned, tmp_path):
    shutil.copytree(tmp_path / "lab", tmp_path / "twin")
    before = hashes(tmp_path / "lab")
    cli("detach", "twin/sweep/1", "--origin", PARENT)
    assert hashes(tmp_path / "lab") == before


def test_no_anchor_is_pruned_because_a_local_copy_stands_in_for_the_origin(cli, run, tmp_path):
    tuned = make_fork(cli, run, "--anchor-every", 2)
    cli("publish", FORK, *train(tuned[2], tmp_path / "later", [4], seed=2))
    assert [it["anchor_size"] is not None for it in cli.json("log", FORK)["steps"]] == [
        True,
        False,
        True,
        False,
    ]
    cli("tag", FORK, "first", "--step", 1)
    shutil.rmtree(tmp_path / PARENT)
    cli.start("prune", FORK, "--keep-steps", 1, "--origin", "run/step-3").communicate()
    assert restored(cli, FORK) == tree(tmp_path / "later/step-4")


def test_a_prune_says_when_a_fork_no_longer_needs_its_pin(cli, run):
    make_fork(cli, run, "--anchor-every", 2)
    assert "borrows nothing now" in cli("prune", FORK, "--keep-steps", 1).stderr
    assert cli.json("detach", FORK)["written_size"] == 0 and not pins(cli)


def test_going_back_to_an_older_chain_names_the_pins_that_it_gives_up(cli, run, tmp_path):
    cli("publish", PARENT, *run)
    cli("copy", PARENT, "older")
    make_fork(cli, run)
    (pin,) = pins(cli)
    (tmp_path / PARENT / "chain").unlink()
    assert f"{pin} no longer keeps" in cli("repair", PARENT, "--from", "older", "--accept-older-chain").stderr


def test_nothing_is_deleted_from_a_fork_that_has_lost_its_pin(cli, run, tmp_path):
    tuned = make_fork(cli, run, "--anchor-every", 2)
    (pin,) = pins(cli)
    cli("tag", PARENT, pin, "--delete")
    assert "no pin keeps" in cli("publish", FORK, tuned[2], "--origin", PARENT).stderr
    said = cli("publish", FORK, *tuned[:2], "--keep-sources", 1).stderr
    assert "stays on the disk" in said and pin in said and tuned[0].exists()

    cli("publish", FORK, *train(tuned[2], tmp_path / "later", [4, 5], seed=2))
    cli("tag", FORK, "first", "--step", 1)
    cli("tag", FORK, "best", "--step", 4)
    prune = ["prune", FORK, "--keep-steps", 1, "--keep-anchors", 1]
    assert "no pin keeps" in cli(*prune, fails="conflict").stderr
    cli("tag", PARENT, pin, "--step", 3)
    assert cli.json(*prune)["dropped_anchors"] == 1


def test_detach_frees_the_parent_though_it_reads_a_mirror(cli, tuned):
    cli("copy", PARENT, "parent-mirror")
    assert cli.json("detach", FORK, "--origin", "parent-mirror")["removed_pin"]
    assert not pins(cli) and pins(cli, "parent-mirror")


def test_a_watcher_pins_the_origin_before_the_first_save(cli, run, tmp_path):
    cli("publish", PARENT, *run)
    (tmp_path / "out").mkdir()
    assert (
        "no store at"
        in cli("publish", "store", "out", "--watch", "--origin", "typo", fails="not_found").stderr
    )
    for saves in ([], [1]):
        watcher = Watcher(cli, "--origin", PARENT, "--origin-step", 5)
        wait_until(lambda: pins(cli))
        train(run[4], tmp_path / "out", saves)
        watcher.stop()
        assert len(pins(cli)) == len(saves)
