import hashlib
import json
import os
import resource
import shutil
import subprocess

import numpy as np
import pytest
from cli_support import EXIT_CODES, safetensors_bytes, save_files, tree, write_run


def test_publishes_in_numeric_order_and_restores_each_step(cli, tmp_path):
    run = write_run(tmp_path / "run", [9, 10, 100])
    cli("publish", "store", *sorted(run), "--meta", "note=[a,b]=c")
    log = cli.json("log", "store")
    assert [step["step"] for step in log["steps"]] == [9, 10, 100]
    for checkpoint, step in zip(run, log["steps"], strict=True):
        restored = cli.json("restore", "store", f"out{step['step']}", "--step", f"0{step['step']}")
        assert tree(tmp_path / restored["path"]) == tree(checkpoint)
        assert restored["weights_digest"] == cli.json("digest", checkpoint)["weights_digest"]
        assert step["metadata"] == {"note": "[a,b]=c"}
    assert cli.json("publish", "store", run[1])["was_there"]


def test_a_name_without_a_number_is_the_next_step(cli, run):
    shutil.copytree(run[0], cli.cwd / "latest")
    assert [cli.json("publish", "store", "latest")["step"] for _ in range(2)] == [0, 1]
    assert "latest" in cli("publish", "store", "latest", run[4], fails="usage").stderr


def test_diff_and_patch_through_a_pipe(cli, run):
    delta = cli("diff", run[0], run[1], "-o", "-", "--json", text=False)
    assert json.loads(delta.stderr)["delta_size"] == len(delta.stdout)
    cli("patch", run[0], "-", "-o", "new", input=delta.stdout, text=False)
    assert tree(cli.cwd / "new") == tree(run[1])


def test_diff_and_patch_give_a_file_for_a_file(cli, run):
    old, new = (shutil.copy(run[i] / "model.safetensors", cli.cwd / f"{i}.safetensors") for i in (0, 1))
    assert cli.json("diff", old, new, "-o", "delta")["delta_size"] < new.stat().st_size / 20
    os.link(old, cli.cwd / "twin")
    cli("patch", "twin", "delta", "-o", "twin")
    assert (cli.cwd / "twin").read_bytes() == new.read_bytes()
    assert old.read_bytes() == (run[0] / "model.safetensors").read_bytes()
    cli("diff", old, new, "-o", old, fails="usage")


def test_a_bad_delta_or_base_leaves_no_output(cli, run):
    cli("diff", run[0], run[1], "-o", "delta")
    good = (cli.cwd / "delta").read_bytes()
    before = set(cli.cwd.iterdir())
    assert "layers.0.weight" in cli("patch", run[2], "delta", "-o", "new", fails="wrong_base").stderr
    for bad in (good[:-1], good[:-200] + bytes([good[-200] ^ 1]) + good[-199:], good + b"\0", b""):
        (cli.cwd / "delta").write_bytes(bad)
        cli("patch", run[0], "delta", "-o", "new", fails="corrupt")
    assert set(cli.cwd.iterdir()) == before


def test_a_full_disk_harms_neither_the_store_nor_the_output(cli, run):
    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300))

    cli("publish", "store", run[0])
    store, entries = tree(cli.cwd / "store"), set(cli.cwd.iterdir())
    for command in (("publish", "store", run[1]), ("restore", "store", "out"), ("diff", *run[:2], "-o", "d")):
        assert "File too large" in cli(*command, fails="io", preexec_fn=small_files).stderr
    assert (tree(cli.cwd / "store"), set(cli.cwd.iterdir())) == (store, entries)


def test_a_half_written_shard_is_refused_unless_opaque(cli, run):
    shard = run[0] / "model.safetensors"
    shard.write_bytes(shard.read_bytes()[:-10])
    assert "model.safetensors" in cli("publish", "store", run[0], fails="bad_checkpoint").stderr
    assert not (cli.cwd / "store").exists()
    cli("publish", "store", run[0], "--opaque", "*.safetensors")
    cli("restore", "store", "out")
    assert tree(cli.cwd / "out") == tree(run[0])


def test_restores_into_the_working_directory(cli, run):
    cli("publish", "store", run[0])
    here = cli.cwd / "here"
    here.mkdir()
    inode = here.stat().st_ino
    cli("restore", "../store", ".", cwd=here)
    assert (tree(here), here.stat().st_ino, len(list(here.iterdir()))) == (tree(run[0]), inode, 2)


def test_flat_digest_is_sha256_of_the_tensors_by_name(cli):
    tensors = {name: ("U8", np.frombuffer(name.encode() * 9, "u1")) for name in ("l.2", "l.10", "a")}
    (cli.cwd / "m.safetensors").write_bytes(safetensors_bytes(tensors))
    expected = hashlib.sha256(b"a" * 9 + b"l.10" * 9 + b"l.2" * 9).hexdigest()
    assert cli("digest", "m.safetensors", "--flat").stdout == expected + "\n"


def test_inspects_every_object_and_escapes_names(cli, tmp_path):
    evil = "\x1b[2J\n"
    checkpoint = tmp_path / "step-1"
    checkpoint.mkdir()
    tensors = {f"{evil}{i}": ("U8", np.zeros(4, "u1")) for i in range(40)}
    (checkpoint / f"{evil}.safetensors").write_bytes(safetensors_bytes(tensors))
    cli("publish", "store", checkpoint, "--meta", f"{evil}={evil}")
    cli("diff", checkpoint, checkpoint, "-o", "store/delta")
    files = [path for path in (tmp_path / "store").rglob("[!.]*") if path.is_file()] + list(
        checkpoint.iterdir()
    )
    kinds = {cli.json("inspect", path)["kind"] for path in files}
    assert kinds == {"chain", "manifest", "tensor_page", "anchor", "pack", "delta_file", "safetensors"}
    text = "".join(cli("inspect", path).stdout for path in files) + cli("log", "store").stdout
    assert "\\x1b[2J" in text
    assert "\x1b" not in text


@pytest.mark.parametrize(
    "command",
    [
        *(f"{verb} @" for verb in ("log", "ls", "verify", "stats", "compact", "digest", "inspect", "tag")),
        *(f"{verb} @ out" for verb in ("restore", "pull", "copy", "cat")),
        "repair store --from @",
        *(f"{verb} store @/out" for verb in ("restore", "pull", "copy")),
        "publish store @/in",
        "publish @/store step-1",
        "prune @ --keep-steps 1",
        "rewind @ --step 1",
        "restore store out --trust @",
        "patch step-1 @ -o out",
        "keygen @/key",
    ],
)
def test_a_path_in_an_error_is_escaped(cli, command):
    cli("publish", "store", save_files(cli.cwd / "step-1", "model.bin"))
    path = "in\x1b[31m"
    (cli.cwd / path).write_text("neither a folder nor a file of any known kind")
    words = command.replace("@", f"{path}/the-way").split()
    process = cli.start(*words, stderr=subprocess.STDOUT)
    said = process.communicate()[0]
    assert process.returncode != 0 and "in\\x1b[31m" in said and "\x1b" not in said, said


def test_no_store_is_started_among_other_files(cli, run):
    cli("publish", "store", run[0])
    before = tree(run[1])
    assert "'config.json'" in cli("publish", run[1], "store", fails="usage").stderr
    cli("copy", "store", run[1], fails="usage")
    assert tree(run[1]) == before


@pytest.mark.parametrize(
    "names",
    [
        ("lost+found/x", ".gitkeep"),
        (".lock", "chain.tmp", "anchors/killed.pack", "manifests/killed.tmp"),
        ("rounds/0000000000.round", "state-0/x"),
    ],
)
def test_a_store_is_started_beside_what_belongs_there(cli, run, tmp_path, names):
    for name in names:
        (tmp_path / "store" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "store" / name).touch()
    assert cli.json("publish", "store", run[0])["step"] == 1


def test_a_store_is_not_published_into_itself(cli, run):
    store = run[0] / "store"
    cli("publish", store, run[0])
    assert "holds the store" in cli("publish", store, run[0], "--step", 2, fails="usage").stderr
    cli("publish", store, store, "--step", 2, fails="usage")
    assert cli.json("publish", store, run[0], "--step", 2, "--exclude", "store/")["delta_size"]


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("frobnicate",),
        ("restore", "store"),
        ("restore", "store", "out", "--step", "-1"),
        ("restore", "store", "out", "--manifest", "abc"),
        ("publish", "store", "x", "--compress", "gzip"),
        ("publish", "store", "x", "--bandwidth", "400"),
        ("publish", "store", "x", "--bandwidth", "1Gbit", "--encoding", "dense"),
        ("publish", "store", "x", "--ready-file", "done"),
        ("verify", "store", "--exclude", "x"),
        ("log", "store", "--threads", "0"),
    ],
)
def test_usage_errors(cli, arguments):
    done = cli(*arguments, fails="usage")
    assert done.stderr
    assert not done.stdout


def test_errors_are_json_on_request(cli):
    error = json.loads(cli("log", "nowhere", "--json", fails="not_found").stderr)
    assert (error["error"], error["code"]) == ("not_found", EXIT_CODES["not_found"])
