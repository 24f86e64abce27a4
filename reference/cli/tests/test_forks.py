"""Making forks, and reading them wherever their origin is. The weights are simulated."""

import os
import shutil

import pytest
from cli_support import Watcher, hashes, live_steps, rot, size_of, tree, write_run
from cloud_support import Bucket, Mock
from fork_support import (
    FORK,
    PARENT,
    make_fork,
    minio_prefix,
    pins,
    restored,
    save,
    served_folder,
    train,
    weights_of,
)
from test_operations import session

WEIGHTS = 120_000


@pytest.fixture
def tuned(cli, run):
    return make_fork(cli, run)


@pytest.fixture
def keys(cli):
    for name in "parent", "fork":
        cli("keygen", name)


@pytest.mark.parametrize(
    ("step", "number"), [([], 5), (["--origin-step", 2], 2), (["--origin-step", "best"], 4)]
)
def test_a_fork_borrows_the_step_that_it_is_given_and_pins_it(cli, run, tmp_path, step, number):
    cli("publish", PARENT, *run)
    cli("tag", PARENT, "best", "--step", 4)
    (tuned,) = train(run[number - 1], tmp_path / "tuned", [1])
    published = cli.json("publish", FORK, tuned, "--origin", PARENT, *step)
    assert published["borrowed_size"] == WEIGHTS > 30 * published["anchor_size"]
    origin = cli.json("log", FORK)["origin"]
    assert (origin["location"], origin["step"]) == ("../../sft", number)
    assert pins(cli) == {origin["pin"]: number}
    assert restored(cli, FORK) == tree(tuned)


def test_a_sweep_of_20_runs_takes_less_than_two_anchors(cli, tmp_path):
    (start,) = write_run(tmp_path / "run", [1], elements=200_000)
    anchor = cli.json("publish", PARENT, start)["anchor_size"]
    for seed in range(1, 21):
        tuned = train(start, tmp_path / f"tuned-{seed}", [1, 2], seed)
        cli("publish", f"lab/sweep/{seed}", *tuned, "--origin", PARENT)
    assert size_of(tmp_path / "lab") <= 1.7 * anchor
    assert restored(cli, "lab/sweep/20") == tree(tuned[1])


def test_reports_show_what_is_borrowed(cli, tuned, tmp_path):
    log = cli.json("log", FORK)
    parent = cli.json("log", PARENT)
    origin = log["origin"]
    assert (origin["run"], origin["manifest"]) == (parent["run"], parent["steps"][2]["manifest"])
    assert [step["borrowed_size"] for step in log["steps"]] == [WEIGHTS, 0, 0]
    text = cli("log", FORK).stdout
    assert "origin: step 3 of ../../sft\n" in text and "borrows 120.0 kB" in text
    assert "kept for 1 fork" in cli("log", PARENT).stdout
    assert "borrowed from step 3 of ../../sft" in cli("stats", FORK).stdout
    assert f'"borrowed_size":{WEIGHTS}' in cli("stats", FORK, "--json").stdout
    assert "and what it borrows" in cli("verify", FORK).stdout
    assert cli.json("verify", FORK, "--deep")["origin"] == origin
    assert cli.json("inspect", f"{FORK}/chain")["origin"] == origin
    anchor = cli.json("inspect", next(tmp_path.glob(f"{FORK}/anchors/*.anchor")))
    assert sum(block["size"] for block in anchor["borrowed"]) == WEIGHTS


def test_a_store_without_an_origin_names_no_such_feature(cli, tuned):
    chain = cli.json("inspect", f"{PARENT}/chain")
    assert "origin" not in chain["read_features"] + chain["write_features"]


@pytest.mark.parametrize("step", [[], ["--origin-step", "best"]])
def test_the_same_command_can_be_repeated_after_the_parent_went_on(cli, run, tmp_path, step):
    cli("publish", PARENT, *run[:3])
    cli("tag", PARENT, "best")
    tuned = train(run[2], tmp_path / "tuned")
    cli("publish", FORK, *tuned[:2], "--origin", PARENT, *step)
    cli("publish", PARENT, *run[3:])
    cli("tag", PARENT, "best")
    before = hashes(tmp_path / PARENT)
    cli("publish", FORK, *tuned, "--origin", PARENT, *step)
    assert hashes(tmp_path / PARENT) == before
    assert restored(cli, FORK) == tree(tuned[2])


@pytest.mark.parametrize("other", [["lab/other"], [PARENT, "--origin-step", 4]], ids=["store", "step"])
def test_an_origin_cannot_change(cli, run, tuned, tmp_path, other):
    cli("publish", "lab/other", *run)
    before = hashes(tmp_path / "lab")
    assert "step 3 of ../../sft" in cli("publish", FORK, *tuned, "--origin", *other, fails="usage").stderr
    assert hashes(tmp_path / "lab") == before


def test_a_watched_folder_makes_a_fork(cli, run, tmp_path):
    cli("publish", PARENT, *run)
    tuned = train(run[4], tmp_path / "out")
    watcher = Watcher(cli, "--origin", PARENT, "--settle", "20ms")
    watcher.wait_for("step 3:")
    assert "borrows 120.0 kB" in watcher.stop()
    assert restored(cli, "store") == tree(tuned[2])


def test_a_bad_first_checkpoint_leaves_one_pin_for_the_next(cli, run):
    cli("publish", PARENT, *run[:3])
    (run[3] / "model.safetensors").write_bytes(b"cut")
    cli("publish", FORK, *run[3:], "--origin", PARENT, fails="bad_checkpoint")
    assert pins(cli) == {cli.json("log", FORK)["origin"]["pin"]: 3}
    assert restored(cli, FORK) == tree(run[4])


def test_a_store_that_stands_alone_gets_no_origin(cli, run):
    cli("publish", PARENT, *run)
    cli("publish", FORK, run[0])
    assert "is not used" in cli("publish", FORK, run[1], "--origin", PARENT).stderr
    assert (cli.json("log", FORK)["origin"], pins(cli)) == (None, {})


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        (["--origin", "lab/none"], "not_found", "no store at"),
        (["--origin", "run/step-1"], "not_found", "an origin is a store"),
        (["--origin", PARENT, "--origin-step", 9], "not_found", "in the origin"),
        (["--origin", PARENT, "--origin-step", "best"], "not_found", "best"),
        (["--origin-step", 1], "usage", "need --origin"),
        (["--origin-unprotected"], "usage", "need --origin"),
    ],
)
def test_an_origin_that_is_not_there_makes_no_store(cli, run, tmp_path, options, error, text):
    cli("publish", PARENT, run[0])
    assert text in cli("publish", FORK, run[1], *options, fails=error).stderr
    assert (live_steps(cli, FORK), pins(cli)) == ([], {})
    assert not (tmp_path / "lab/none").exists()


def test_a_run_with_too_little_in_common_stands_alone(cli, run, tmp_path):
    cli("publish", PARENT, *run)
    (other,) = write_run(tmp_path / "other", [1], seed=9)
    assert "too little in common" in cli("publish", FORK, other, "--origin", PARENT).stderr
    assert (cli.json("log", FORK)["origin"], pins(cli)) == (None, {})
    shutil.rmtree(tmp_path / PARENT)
    assert restored(cli, FORK) == tree(other)


@pytest.mark.parametrize(
    ("shards", "borrowed"),
    [
        ({"a.safetensors": [2], "b.safetensors": [1, 0]}, WEIGHTS),
        ({"model.safetensors": [1]}, WEIGHTS // 3),
    ],
)
def test_a_fork_may_have_other_shards_than_its_origin(cli, run, tmp_path, shards, borrowed):
    cli("publish", PARENT, *run)
    tuned = save(tmp_path / "step-1", weights_of(run[3]), shards)
    assert cli.json("publish", FORK, tuned, "--origin", PARENT)["borrowed_size"] == borrowed
    assert restored(cli, FORK) == tree(tuned)
    shutil.rmtree(tmp_path / PARENT)
    assert restored(cli, FORK, "--base", run[4]) == tree(tuned)


@pytest.mark.parametrize("digests", [("xxh3", "sha256"), ("sha256", "xxh3"), ("xxh3", "xxh3")])
def test_either_side_may_hash_with_xxh3(cli, run, digests):
    cli("publish", PARENT, run[0], "--digest", digests[0])
    tuned = make_fork(cli, run, "--digest", digests[1])
    assert cli.json("log", FORK)["steps"][0]["borrowed_size"] == WEIGHTS
    assert restored(cli, FORK) == tree(tuned[2])
    cli("verify", FORK, "--deep")


def test_parts_of_a_fork_can_be_read(cli, tuned, tmp_path):
    (part,) = restored(cli, FORK, "--tensors", "layers.1.*").values()
    assert part.endswith(weights_of(tuned[2])[1].tobytes()) and len(part) < WEIGHTS / 2
    assert cli("cat", FORK, "model.safetensors", text=False).stdout == tree(tuned[2])["model.safetensors"]
    for other, old in ([FORK, 1, 3], tuned[0]), ([PARENT, 3, 3, "--with", FORK], tmp_path / "run/step-3"):
        changed = [tensor["changed_elements"] for tensor in cli.json("compare", *other)["tensors"]]
        assert changed == list((weights_of(old) != weights_of(tuned[2])).sum(axis=1))


def test_what_is_not_borrowed_needs_no_origin(cli, tuned, tmp_path):
    shutil.rmtree(tmp_path / PARENT)
    assert cli("cat", FORK, "config.json").stdout == (tuned[2] / "config.json").read_text()
    assert "model.safetensors" in cli("ls", FORK).stdout
    assert restored(cli, FORK, "--base", tuned[0]) == tree(tuned[2])


def test_a_fork_gets_another_anchor_only_when_a_restore_has_become_dear(cli, run, tmp_path):
    cli("publish", PARENT, run[0])
    tuned = train(run[0], tmp_path / "tuned", range(1, 41), share=0.1)
    cli("publish", FORK, *tuned, "--origin", PARENT)
    steps = cli.json("log", FORK)["steps"]
    anchors = [step["step"] for step in steps if step["anchor_size"]]
    assert len(anchors) > 1
    assert sum(step["deltas"][0]["size"] for step in steps[1 : anchors[1]]) > WEIGHTS / 4
    assert restored(cli, FORK) == tree(tuned[-1])


@pytest.mark.parametrize(
    ("signed", "options"),
    [
        (True, ["--key", "parent.key"]),
        (True, ["--key", "fork.key", "--origin-key", "parent.key"]),
        (True, ["--origin-key", "parent.key"]),
        (False, ["--key", "fork.key"]),
    ],
)
def test_a_reader_needs_only_the_key_of_the_fork(cli, run, keys, signed, options):
    cli("publish", PARENT, *run[:3], *(["--key", "parent.key"] if signed else []))
    cli("publish", FORK, run[3], "--origin", PARENT, *options)
    assert list(pins(cli).values()) == [3]
    assert (cli.json("verify", PARENT)["key"] is not None) == signed
    trust = ["--trust", options[1].replace(".key", ".pub")] if "--key" in options else []
    assert restored(cli, FORK, *trust) == tree(run[3])
    assert cli.json("detach", FORK, *options)["removed_pin"]


@pytest.mark.parametrize("key", [[], ["--key", "fork.key"], ["--origin-key", "fork.key"]])
def test_a_signed_parent_is_not_pinned_without_its_key(cli, run, keys, key):
    cli("publish", PARENT, *run[:3], "--key", "parent.key")
    refusal = cli("publish", FORK, run[3], "--origin", PARENT, *key, fails="untrusted").stderr
    assert "--origin-key" in refusal and "--origin-unprotected" in refusal
    assert live_steps(cli, FORK) == []


def test_an_unprotected_fork_leaves_its_parent_alone_and_says_so(cli, run, tmp_path):
    cli("publish", PARENT, *run[:3])
    before = hashes(tmp_path / PARENT)
    cli("publish", FORK, run[3], "--origin", PARENT, "--origin-unprotected")
    assert hashes(tmp_path / PARENT) == before
    assert "not protected" in cli("log", FORK).stdout
    assert restored(cli, FORK) == tree(run[3])
    cli("publish", PARENT, run[4])
    cli("prune", PARENT, "--keep-steps", 1)
    assert "step 3 of ../../sft" in cli("restore", FORK, "out", fails="missing").stderr


def test_a_parent_on_a_web_server_cannot_be_protected(cli, run):
    folder, url = served_folder()
    cli("publish", folder, *run[:3])
    assert "--origin-unprotected" in cli("publish", FORK, run[3], "--origin", url, fails="usage").stderr
    assert (
        "readers do not go there"
        in cli("publish", FORK, run[3], "--origin", url, "--origin-unprotected").stderr
    )
    assert restored(cli, FORK, "--origin", url) == tree(run[3])


@pytest.mark.parametrize(
    "command",
    [
        ["restore", "out"],
        ["pull", "out"],
        ["cat", "model.safetensors"],
        ["verify"],
        ["copy", "out"],
        ["detach"],
    ],
    ids=lambda command: command[0],
)
def test_a_lost_origin_is_named_with_the_way_out(cli, tuned, tmp_path, command):
    (tmp_path / PARENT).rename(tmp_path / "elsewhere")
    done = cli(command[0], FORK, *command[1:], fails="missing")
    assert "step 3 of ../../sft" in done.stdout + done.stderr
    assert "--origin" in done.stdout + done.stderr
    cli(command[0], FORK, *command[1:], "--origin", "elsewhere", text=False)


@pytest.mark.parametrize(
    "command",
    [["cat", "model.safetensors"], ["copy", "out"], ["compare", 1, 2]],
    ids=lambda command: command[0],
)
def test_every_reader_takes_a_local_copy_of_the_origin(cli, tuned, tmp_path, command):
    shutil.rmtree(tmp_path / PARENT)
    assert "its weights as --origin" in cli(command[0], FORK, *command[1:], fails="missing").stderr
    cli(command[0], FORK, *command[1:], "--origin", "run/step-3", text=False)


@pytest.mark.parametrize(
    ("options", "variable"),
    [
        (["--base", "run/step-3"], None),
        (["--origin", "run/step-3"], None),
        (["--origin", "run/step-3/model.safetensors"], None),
        (["--origin", "nowhere", "--origin", "run/step-1", "--origin", "elsewhere"], None),
        ([], "elsewhere"),
        ([], "run/step-3"),
    ],
)
def test_any_copy_of_a_lost_origin_will_do(cli, tuned, tmp_path, options, variable):
    (tmp_path / PARENT).rename(tmp_path / "elsewhere")
    environment = os.environ | ({"PULSEPACK_ORIGIN": variable} if variable else {})
    assert restored(cli, FORK, *options, env=environment) == tree(tuned[2])


def test_the_variable_makes_no_fork(cli, run):
    cli("publish", PARENT, *run[:3])
    cli("publish", FORK, run[3], env=os.environ | {"PULSEPACK_ORIGIN": PARENT})
    assert (cli.json("log", FORK)["origin"], pins(cli)) == (None, {})


def test_a_run_goes_on_while_its_origin_is_lost(cli, tuned, tmp_path):
    (tmp_path / PARENT).rename(tmp_path / "elsewhere")
    (later,) = train(tuned[2], tmp_path / "tuned", [4], seed=2)
    cli("publish", FORK, later, "--base", tuned[2])
    assert restored(cli, FORK, "--origin", "elsewhere") == tree(later)


@pytest.mark.parametrize("damage", ["replaced", "rotten", "other packs", "pruned"])
def test_a_wrong_origin_never_gives_another_model(cli, run, tuned, tmp_path, damage):
    (pack,) = tmp_path.glob(f"{PARENT}/anchors/*.pack")
    (pin,) = pins(cli)
    cli("publish", "other", *write_run(tmp_path / "others", range(1, 6), seed=9))
    if damage == "replaced":
        shutil.rmtree(tmp_path / PARENT)
        (tmp_path / "other").rename(tmp_path / PARENT)
    elif damage == "rotten":
        rot(pack)
    elif damage == "other packs":
        pack.write_bytes(next(tmp_path.glob("other/anchors/*.pack")).read_bytes().ljust(pack.stat().st_size))
    else:
        cli("tag", PARENT, pin, "--delete")
        cli("prune", PARENT, "--keep-steps", 1)
    error = "corrupt" if damage in ("rotten", "other packs") else "missing"
    for options in [], ["--verify", "checksum"], ["--base", run[3]], ["--origin", "others/step-3"]:
        assert "step 3 of ../../sft" in cli("restore", FORK, "out", *options, fails=error).stderr
        assert not tree(tmp_path / "out")


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_lab_that_is_moved_or_copied_needs_only_itself(cli, tuned, tmp_path, move):
    move(tmp_path / "lab", tmp_path / "deep/er/lab")
    shutil.rmtree(tmp_path / "lab", ignore_errors=True)
    (tmp_path / "link").symlink_to("deep/er/lab/sweep/1")
    assert restored(cli, "link") == tree(tuned[2])
    assert cli.json("detach", f"deep/er/{FORK}")["removed_pin"]


@pytest.mark.parametrize(("parent", "fork"), [("a", "a/forks/b"), ("a b/%41?#é", "c d/..e")])
def test_a_fork_may_lie_anywhere_in_the_tree(cli, run, tmp_path, parent, fork):
    tuned = make_fork(cli, run, parent=parent, fork=fork)
    for store in parent, fork:
        cli("prune", store, "--keep-steps", 1, "--orphans", "--idle")
    assert restored(cli, fork) == tree(tuned[2])
    assert restored(cli, parent) == tree(run[4])


def test_forks_of_forks_go_8_deep_and_never_in_a_circle(cli, run, tmp_path):
    tuned = [run[0], *train(run[0], tmp_path / "tuned", range(1, 10))]
    cli("publish", "lab/0", tuned[0])
    for depth in range(1, 9):
        cli("publish", f"lab/{depth}", tuned[depth], "--origin", f"lab/{depth - 1}")
    assert restored(cli, "lab/8") == tree(tuned[8])
    cli("verify", "lab/8", "--deep")
    assert "detach" in cli("publish", "lab/9", tuned[9], "--origin", "lab/8", fails="limit").stderr
    assert pins(cli, "lab/8") == {}
    for store, origin in (0, 0), (0, 8), (3, 5):
        assert (
            "cycle"
            in cli("publish", f"lab/{store}", tuned[9], "--origin", f"lab/{origin}", fails="usage").stderr
        )
    cli("detach", "lab/4")
    cli("publish", "lab/9", tuned[9], "--origin", "lab/8")
    shutil.rmtree(tmp_path / "lab/0")
    assert restored(cli, "lab/9") == tree(tuned[9])


def test_a_lost_grandparent_is_named_and_can_be_given(cli, tuned, tmp_path):
    (child,) = train(tuned[2], tmp_path / "child", [1], seed=2)
    cli("publish", "lab/child", child, "--origin", FORK)
    (tmp_path / PARENT).rename(tmp_path / "elsewhere")
    for verb in ["restore", "lab/child", "out"], ["verify", "lab/child"]:
        done = cli(*verb, fails="missing")
        assert "step 3 of ../../sft" in done.stdout + done.stderr
    advised = (
        "--base" if "--base" in cli("restore", "lab/child", "out", fails="missing").stderr else "--origin"
    )
    for way in ["--origin", "elsewhere"], [advised, "run/step-3"], ["--base", tuned[2]]:
        assert restored(cli, "lab/child", *way) == tree(child)


def test_an_origin_in_the_same_bucket_is_followed(cli, run, monkeypatch):
    lab = minio_prefix(monkeypatch)
    tuned = make_fork(cli, run, parent=f"{lab}/s f+t", fork=f"{lab}/sweep/1/")
    cli("prune", f"{lab}/s f+t", "--keep-steps", 1)
    assert cli.json("log", f"{lab}/sweep/1")["origin"]["location"] == "../../s f+t"
    assert restored(cli, f"{lab}/sweep/1") == tree(tuned[2])
    assert cli.json("detach", f"{lab}/sweep/1")["removed_pin"]


def test_an_origin_in_another_bucket_has_to_be_given(cli, run, monkeypatch):
    parent, fork = minio_prefix(monkeypatch), minio_prefix(monkeypatch, new_bucket=True)
    tuned = make_fork(cli, run, parent=parent, fork=fork)
    refusal = cli("restore", fork, "out", fails="missing").stderr
    assert parent in refusal and "--origin" in refusal
    assert restored(cli, fork, "--origin", parent) == tree(tuned[2])
    assert cli.json("detach", fork, "--origin", parent)["removed_pin"]


def test_credentials_that_do_not_reach_the_origin_give_an_error_that_names_it(cli, run, monkeypatch):
    lab = minio_prefix(monkeypatch)
    name = lab.rsplit("/", 1)[1]
    tuned = make_fork(cli, run, parent=f"{lab}/sft", fork=f"{lab}/1")
    _, said = cli.start("restore", f"{lab}/1", "out", env=session("Reader", f"{name}/1")).communicate()
    assert "step 3 of ../sft" in said and "denied" in said.lower()
    reader = session("Reader", name)
    assert restored(cli, f"{lab}/1", env=reader) == tree(tuned[2])
    refusal = cli("publish", "local", run[4], "--origin", f"{lab}/sft", env=reader, fails="denied")
    assert "--origin-unprotected" in refusal.stderr


def test_a_lab_can_be_read_through_a_web_server(cli, run):
    folder, url = served_folder()
    tuned = make_fork(cli, run, parent=folder / "s f%t?", fork=folder / "sweep/1")
    assert restored(cli, f"{url}/sweep/1") == tree(tuned[2])
    cli("verify", f"{url}/sweep/1", "--deep")


def test_a_path_does_not_lead_out_of_a_web_server(cli, tuned, tmp_path):
    files = Bucket()
    files.objects = tree(tmp_path / FORK)
    with Mock(files) as web:
        assert "--origin" in cli("restore", web.url, "out", fails="missing").stderr
        assert not [request.path for request in web.requests if "sft" in request.path]


def test_an_origin_on_another_server_is_contacted_only_if_it_is_given(cli, run, tmp_path):
    cli("publish", PARENT, *run[:3])
    files = Bucket()
    files.objects = tree(tmp_path / PARENT)
    with Mock(files) as witness:
        cli("publish", FORK, run[3], "--origin", witness.url, "--origin-unprotected")
        witness.requests.clear()
        for verb, *rest in ["restore", "out"], ["pull", "out"], ["verify"], ["copy", "mirror"], ["detach"]:
            done = cli(verb, FORK, *rest, fails="missing")
            assert witness.url in done.stdout + done.stderr
        cli("log", FORK)
        cli("runs", "lab")
        cli("publish", FORK, run[4], "--base", run[3])
        assert witness.requests == []
        assert restored(cli, FORK, "--origin", witness.url) == tree(run[4])


def test_a_fork_keeps_no_password_of_its_origin(cli, run, tmp_path):
    cli("publish", PARENT, *run[:3])
    files = Bucket()
    files.objects = tree(tmp_path / PARENT)
    with Mock(files) as web:
        url = web.url.replace("//", "//user:hunter2@")
        cli("publish", FORK, run[3], "--origin", url, "--origin-unprotected")
    assert not [name for name, data in tree(tmp_path / FORK).items() if b"hunter2" in data]
