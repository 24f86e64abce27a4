"""Forks of a model on the hub, against a mock of it. The weights are simulated."""

import json
import shutil

import numpy as np
import pytest
from cli_support import safetensors_bytes, size_of, tree, write_run
from cloud_support import Bucket, Mock
from hub_support import MODEL, loopback_hub  # noqa: F401

TENSOR = 200_000
SIZE = 4 * TENSOR
WEIGHTS = "model.safetensors"
TOKEN = "hf_notARealToken"
ONCE = ("--retries", 0)


@pytest.fixture
def run(tmp_path):
    """The hub's model, and two steps that follow it."""
    return write_run(tmp_path / "run", range(3), elements=TENSOR // 2, tensors=4)


@pytest.fixture
def commit(hub, run):
    return hub.push(tree(run[0]))


@pytest.fixture
def fork(cli, hub, run, commit):
    cli("publish", "store", *run[1:], "--origin", MODEL)
    hub.take_sent()
    return cli.cwd / "store"


def origin_of(cli, store="store"):
    return cli.json("log", store)["origin"]


def assert_restores(cli, checkpoint, *flags, store="store"):
    done = cli("restore", store, "out", "--step", checkpoint.name.removeprefix("step-"), *flags)
    assert tree(cli.cwd / "out") == tree(checkpoint)
    shutil.rmtree(cli.cwd / "out")
    return done


def tensors_of(checkpoint):
    rows = np.frombuffer((checkpoint / WEIGHTS).read_bytes()[-SIZE:], "<u2").reshape(4, -1)
    return {f"layers.{i}.weight": ("BF16", row) for i, row in enumerate(rows)}


def flipped(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


def test_a_fork_is_small_and_keeps_to_its_commit_when_the_branch_moves(cli, hub, run, commit, fork):
    # Covers ORG-10.
    assert size_of(fork) < SIZE / 25
    history = cli.json("log", fork)
    assert (history["origin"]["location"], history["origin"]["commit"]) == (MODEL, commit)
    assert [step["borrowed_size"] for step in history["steps"]] == [SIZE, 0]
    assert f"{MODEL}@{commit}" in cli("log", fork).stdout and MODEL in cli("stats", fork).stdout
    hub.take_sent()
    hub.push(tree(run[2]))
    assert_restores(cli, run[1])
    assert {request.route for request in hub.requests} == {f"/lab/model/resolve/{commit}/{WEIGHTS}"}
    assert hub.take_sent() == SIZE
    assert_restores(cli, run[2], "--origin", f"{MODEL}@main")
    cli("publish", fork, run[1], "--step", 3, "--origin", MODEL)
    assert origin_of(cli)["commit"] == commit
    assert (
        "another origin" in cli("publish", fork, run[2], "--origin", "hf://lab/other", fails="usage").stderr
    )


@pytest.mark.parametrize(
    ("name", "repository", "branch", "folder"),
    [
        ("hf://gpt", "gpt", "main", ""),
        ("HF://lab/model@v1.0/", "lab/model", "v1.0", ""),
        ("hf://lab/model@COMMIT", "lab/model", "old", ""),
        ("hf://lab/model@refs%2Fpr%2F7/unet", "lab/model", "refs/pr/7", "unet/"),
        ("hf://lab/model/runs/a b#ü", "lab/model", "main", "runs/a b#ü/"),
    ],
)
def test_a_name_chooses_the_revision_and_the_folder(cli, hub, run, name, repository, branch, folder):
    hub.push({"README.md": b"older"}, repository)
    others = {WEIGHTS: b"not these", f"{folder}deeper/{WEIGHTS}": b"nor these"}
    files = others | {folder + path: data for path, data in tree(run[0]).items()}
    commit = hub.push(files, repository, branch)
    cli("publish", "store", run[1], "--origin", name.replace("COMMIT", commit))
    assert (origin_of(cli)["location"], origin_of(cli)["commit"]) == (f"hf://{repository}", commit)
    assert_restores(cli, run[1])


@pytest.mark.parametrize("is_cached", [False, True])
def test_the_hub_may_shard_the_model_differently(cli, hub, run, is_cached):
    shards = {
        f"model-{4 - i}-of-4.safetensors": safetensors_bytes({name: tensor})
        for i, (name, tensor) in enumerate(tensors_of(run[0]).items())
    }
    commit = hub.push(shards | {"config.json": b"{}", "pytorch_model.bin": bytes(SIZE)})
    if is_cached:
        hub.cache(commit)
    cli("publish", "store", run[1], "--origin", MODEL)
    assert size_of(cli.cwd / "store") < SIZE / 40
    assert SIZE * (not is_cached) <= hub.take_sent() < SIZE * (not is_cached) + 1000
    assert_restores(cli, run[1])


def test_a_model_with_a_second_copy_of_its_weights_can_be_an_origin(cli, hub, run):
    # As `model.fp16.safetensors` lies beside `model.safetensors` in many repositories.
    halves = {name: ("F16", bits[::-1]) for name, (_, bits) in tensors_of(run[0]).items()}
    hub.push(tree(run[0]) | {"model.fp16.safetensors": safetensors_bytes(halves)})
    cli("publish", "store", run[1], "--origin", MODEL)
    assert size_of(cli.cwd / "store") < SIZE / 40
    assert_restores(cli, run[1])


def test_a_large_file_of_any_kind_is_borrowed(cli, hub, run):
    words = np.random.default_rng(0).bytes(3 << 19)
    for checkpoint in run:
        (checkpoint / "tokenizer.json").write_bytes(words)
    hub.push(tree(run[0]))
    cli("publish", "store", run[1], "--origin", MODEL)
    assert size_of(cli.cwd / "store") < SIZE / 40
    assert_restores(cli, run[1])


def test_a_part_of_a_step_fetches_only_its_ranges(cli, hub, run, fork):
    # Covers ORG-4.
    cli("restore", fork, "config", "--include", "config.json")
    assert not hub.requests
    cli("restore", fork, "part", "--tensors", "layers.2.*")
    assert hub.take_sent() == TENSOR
    assert (
        (cli.cwd / "part" / WEIGHTS).read_bytes().endswith(tensors_of(run[2])["layers.2.weight"][1].tobytes())
    )


@pytest.mark.parametrize("folder", ["", "sub/"])
def test_pull_turns_a_copy_of_the_hubs_files_into_the_head(cli, hub, run, folder):
    hub.push({folder + path: data for path, data in tree(run[0]).items()})
    cli("publish", "store", *run[1:], "--origin", f"{MODEL}/{folder}")
    hub.take_sent()
    copy = shutil.copytree(run[0], cli.cwd / "copy")
    cli("pull", "store", copy)
    assert tree(copy) == tree(run[2]) and hub.take_sent() == 0


def test_pull_spares_weights_that_the_hub_no_longer_has(cli, hub, run, fork):
    copy = shutil.copytree(run[0], cli.cwd / "copy")
    hub.revisions.clear()
    cli("pull", fork, copy, fails="usage")
    assert tree(copy) == tree(run[0])
    cli("pull", fork, "new", "--base", copy)
    assert tree(cli.cwd / "new") == tree(run[2])


@pytest.mark.parametrize("flags", [[], ["--deep"], ["--step", 2]])
def test_verify_asks_the_hub_and_not_its_cache(cli, hub, commit, fork, flags):
    # Covers ORG-17.
    hub.cache(commit)
    cli("verify", fork, *flags)
    assert hub.requests and (hub.take_sent() >= SIZE) == bool(flags)
    hub.revisions.clear()
    done = cli("verify", fork, *flags, fails="missing")
    assert MODEL in done.stdout + done.stderr and "--origin" in done.stdout + done.stderr


def test_a_detached_fork_and_a_mirror_need_no_hub(cli, hub, run, fork):
    cli("copy", fork, "mirror")
    cli("detach", fork)
    hub.take_sent()
    for store in ("store", "mirror"):
        cli("verify", store, "--deep")
        assert_restores(cli, run[2], store=store)
    assert origin_of(cli) is None and not hub.requests


def test_a_pruned_fork_and_a_fork_of_it_go_on_borrowing(cli, hub, run, fork):
    cli("prune", fork, "--keep-steps", 1)
    cli("publish", "second", run[1], "--origin", fork)
    assert size_of(fork) + size_of(cli.cwd / "second") < SIZE / 15
    assert_restores(cli, run[1], store="second")
    cli("verify", "second", "--deep")


@pytest.mark.parametrize("redirects", [False, True])
def test_the_token_goes_only_to_the_endpoint(cli, hub, run, commit, monkeypatch, redirects):
    hub.token, hub.redirects = TOKEN, redirects
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    said = [cli("publish", "store", run[1], "--origin", MODEL), assert_restores(cli, run[1])]
    said += [cli("verify", "store"), cli("log", "store", "--json")]
    assert {request.headers["Authorization"] for request in hub.server.requests} == {f"Bearer {TOKEN}"}
    assert [request.headers["Authorization"] for request in hub.downloads.requests[:1]] == [None] * redirects
    assert all(TOKEN not in f"{request.path}{request.headers}" for request in hub.downloads.requests)
    hub.token = "another"
    said.append(cli("publish", "second", run[1], "--origin", MODEL, fails="denied"))
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\r\nX: y")
    said.append(cli("restore", "store", "out", fails="usage"))
    assert all(TOKEN not in done.stdout + done.stderr for done in said)
    assert all(TOKEN.encode() not in data for data in tree(cli.cwd / "store").values())


def test_a_store_and_the_hub_never_get_each_others_credentials(cli, hub, run, commit, monkeypatch):
    # Covers ORG-10.
    secrets = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "PULSEPACK_TOKEN")
    for name in secrets:
        monkeypatch.setenv(name, "of-the-store")
    with Mock(Bucket()) as bucket:
        monkeypatch.setenv("PULSEPACK_TOKEN_HOSTS", f"{bucket.url},{hub.server.url}")
        cli("publish", f"s3://bucket/run?endpoint={bucket.url}", run[1], "--origin", MODEL)
        assert_restores(cli, run[1], store=f"{bucket.url}/bucket/run")
        assert bucket.requests[-1].headers["Authorization"] == "Bearer of-the-store"
        assert hub.requests and all("of-the-store" not in f"{it.path}{it.headers}" for it in hub.requests)
        monkeypatch.delenv("PULSEPACK_TOKEN")
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        assert_restores(cli, run[1], store=f"{bucket.url}/bucket/run")
        assert all(TOKEN not in str(request.headers) for request in bucket.requests)


def test_an_expired_link_is_asked_for_again(cli, hub, run, commit):
    hub.redirects = True
    hub.quirk = lambda it: (403, "expired") if len(hub.requests) == 5 and it.server is hub.downloads else None
    cli("publish", "store", run[1], "--origin", MODEL)
    assert [it.server for it in hub.requests].count(hub.server) == 4
    assert_restores(cli, run[1])


@pytest.mark.parametrize(("status", "cause"), [(401, "HF_TOKEN"), (403, "gated"), (404, WEIGHTS)])
def test_a_lost_model_is_named_and_a_local_copy_replaces_it(cli, hub, run, commit, fork, status, cause):
    hub.quirk = lambda _: (status, "no")
    for command in (["restore", fork, "out"], ["detach", fork], ["copy", fork, "mirror"]):
        said = cli(*command, fails="missing" if status == 404 else "denied").stderr
        assert all(text in said for text in (f"{MODEL}@{commit}", cause, "--base", "--origin"))
    assert not (cli.cwd / "out").exists()
    for flag in ("--base", "--origin"):
        assert_restores(cli, run[2], flag, run[0])
    cli("detach", fork, "--base", run[0])
    cli("verify", fork, "--deep")


@pytest.mark.parametrize("revision", ["", "@main"])
def test_another_repository_can_stand_for_a_lost_one(cli, hub, run, fork, revision):
    hub.revisions.clear()
    hub.push(tree(run[0]), "other/copy")
    assert_restores(cli, run[2], "--origin", f"hf://other/copy{revision}")


@pytest.mark.parametrize("damage", [flipped, lambda data: data[:-9], lambda data: b" " + data])
def test_wrong_bytes_on_the_hub_are_an_error(cli, hub, commit, fork, damage):
    # Covers ORG-3.
    files = hub.commits["lab/model", commit]
    files[WEIGHTS] = damage(files[WEIGHTS])
    for command in (["restore", fork, "out"], ["verify", fork, "--deep"], ["detach", fork]):
        done = cli(*command, *ONCE, fails="corrupt")
        assert MODEL in done.stdout + done.stderr
    assert not (cli.cwd / "out").exists() and origin_of(cli)["commit"] == commit


@pytest.mark.parametrize("variable", ["HF_HOME", "HF_HUB_CACHE", "XDG_CACHE_HOME"])
def test_a_cache_that_matches_spares_the_download(cli, hub, run, commit, monkeypatch, variable):
    hub.home = cli.cwd / "elsewhere" / "huggingface"
    hub.cache(commit)
    places = {"HF_HOME": hub.home, "HF_HUB_CACHE": hub.home / "hub", "XDG_CACHE_HOME": hub.home.parent}
    monkeypatch.delenv("HF_HOME")
    monkeypatch.setenv(variable, str(places[variable]))
    cli("publish", "store", run[1], "--origin", MODEL)
    assert hub.take_sent() < 1000
    assert_restores(cli, run[1])
    assert not hub.requests


@pytest.mark.parametrize("edit", [flipped, lambda data: data[:-9]])
def test_an_edited_cache_never_gives_wrong_bytes(cli, hub, run, commit, edit):
    cached = hub.cache(commit) / WEIGHTS
    cached.write_bytes(edit(cached.read_bytes()))
    assert "not as the hub has it" in cli("publish", "store", run[1], "--origin", MODEL).stderr
    assert_restores(cli, run[1])
    cli("verify", "store", "--deep")
    hub.revisions.clear()
    cli("restore", "store", "out", fails="corrupt" if edit is flipped else "missing")


def test_offline_only_the_cache_is_read(cli, hub, run, commit, fork, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "HF_HUB_OFFLINE" in cli("restore", fork, "out", fails="missing").stderr
    hub.cache(commit)
    assert_restores(cli, run[2])
    assert "HF_HUB_OFFLINE" in cli("publish", "second", run[1], "--origin", MODEL, fails="missing").stderr
    cli("publish", fork, run[1], "--step", 3, "--origin", MODEL)
    assert not hub.requests


def listing(**fields):
    return json.dumps([{"type": "file", "path": WEIGHTS, "size": 99} | fields])


STRANGE = {
    "html": ("/api/", (200, "<html>Sign in</html>"), "unavailable"),
    "huge": ("/revision/", (200, json.dumps({"sha": "0" * 40}).rjust(17 << 20)), "unavailable"),
    "deep": ("/api/", (200, "[" * 500_000 + "]" * 500_000), "unavailable"),
    "busy": ("/api/", (503, ""), "unavailable"),
    "no commit": ("/revision/", (200, {"sha": "../../other"}), "unavailable"),
    "no list": ("/tree/", (200, {"error": "none"}), "unavailable"),
    "no size": ("/tree/", (200, listing(size="large")), "unavailable"),
    "negative size": ("/tree/", (200, listing(size=-1)), "unavailable"),
    "path outside": ("/tree/", (200, listing(path=f"../../{WEIGHTS}")), "unavailable"),
    "endless pages": ("/tree/", (200, "[]", {"Link": '<http://127.0.0.1/?cursor=1>; rel="next"'}), "limit"),
    "endless redirects": ("/resolve/", (302, "", {"Location": "/resolve/again"}), "unavailable"),
    "html file": ("/resolve/", (200, "<html>Sign in</html>"), "unavailable"),
}


@pytest.mark.parametrize("name", STRANGE)
def test_a_strange_answer_makes_no_store(cli, hub, run, commit, name):
    route, answer, failure = STRANGE[name]
    hub.quirk = lambda request: answer if route in request.route else None
    said = cli("publish", "store", run[1], "--origin", MODEL, *ONCE, fails=failure).stderr
    assert MODEL in said or "HF_ENDPOINT" in said
    assert not (cli.cwd / "store" / "chain").exists()
    assert name != "path outside" or all(it.route.startswith("/api/") for it in hub.requests)


def test_a_server_may_ignore_ranges(cli, hub, run, commit):
    hub.quirk = lambda request: (200, tree(run[0])[WEIGHTS]) if "/resolve/" in request.route else None
    cli("publish", "store", run[1], "--origin", MODEL)
    assert origin_of(cli)["commit"] == commit
    assert_restores(cli, run[1])


@pytest.mark.parametrize(
    "name",
    ["", "/a", "a//b", "../b", "a/.b", "a b/c", "a/b?x=1", "a/b@", "a/b@..", "a/b/../c", "me:secret@a/b"],
)
def test_a_bad_name_is_refused_without_a_request(cli, hub, run, name):
    said = cli("publish", "store", run[1], "--origin", f"hf://{name}", fails="usage").stderr
    assert "hf://OWNER/NAME" in said and "secret" not in said and not hub.requests


def test_what_the_hub_lacks_is_named(cli, hub, run, commit):
    for name, lacking in (("hf://lab/none", "lab/none"), (f"{MODEL}@v9", "v9"), (f"{MODEL}/unet", "unet")):
        assert lacking in cli("publish", "store", run[1], "--origin", name, fails="not_found").stderr
    cli("publish", "store", run[1], "--origin", MODEL, "--origin-step", 3, fails="usage")
    assert not (cli.cwd / "store" / "chain").exists()


@pytest.mark.parametrize("endpoint", ["127.0.0.1", "file:///etc", "http://me:secret@ADDRESS"])
def test_a_bad_endpoint_is_refused_and_not_quoted(cli, hub, run, monkeypatch, endpoint):
    monkeypatch.setenv("HF_ENDPOINT", endpoint.replace("ADDRESS", hub.server.url.removeprefix("http://")))
    said = cli("publish", "store", run[1], "--origin", MODEL, fails="usage").stderr
    assert "HF_ENDPOINT" in said and "secret" not in said


@pytest.mark.parametrize("kind", ["dtype", "names", "values"])
def test_a_run_with_nothing_in_common_with_the_model_stands_alone(cli, hub, run, kind):
    tensors = tensors_of(run[0])
    unrelated = write_run(cli.cwd / "other", [0], elements=TENSOR // 2, tensors=4, seed=1)[0]
    others = {
        "dtype": {name: ("F32", bits.astype("<u4") << 16) for name, (_, bits) in tensors.items()},
        "names": {f"model.{name}": tensor for name, tensor in tensors_of(unrelated).items()},
        "values": tensors_of(unrelated),
    }
    hub.push({WEIGHTS: safetensors_bytes(others[kind])})
    assert "stands alone" in cli("publish", "store", run[1], "--origin", MODEL).stderr
    assert kind == "values" or hub.take_sent() < 1000
    hub.revisions.clear()
    assert origin_of(cli) is None
    cli("verify", "store", "--deep")


def test_a_folder_without_weights_is_no_origin(cli, hub, run):
    hub.push(tree(run[0]) | {"docs/README.md": b"soon"})
    said = cli("publish", "store", run[1], "--origin", f"{MODEL}/docs", fails="not_found").stderr
    assert "no weights in its folder '/docs/'" in said and not (cli.cwd / "store" / "chain").exists()


def test_another_commit_is_another_origin(cli, hub, run, fork):
    later = hub.push(tree(run[2]))
    assert (
        "another origin" in cli("publish", fork, run[2], "--origin", f"{MODEL}@{later}", fails="usage").stderr
    )


@pytest.mark.parametrize("base", [0, 2])
def test_a_base_spares_the_download_only_if_it_is_the_hubs_model(cli, hub, run, commit, base):
    cli("publish", "store", run[1], "--origin", MODEL, "--base", run[base])
    assert (hub.take_sent() < 1000) == (base == 0)
    assert_restores(cli, run[1])
