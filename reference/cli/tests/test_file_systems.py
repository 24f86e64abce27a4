"""The commands on file systems that lack something, and in odd processes. The file systems are mocks."""

import os
import signal
import subprocess

import pytest
from cli_support import live_steps, tree

LACKS = ["flock", "ftruncate", "folder-sync", "folder-rename", "quick-replace"]


@pytest.mark.parametrize("lacks", [*LACKS, " ".join(LACKS)])
def test_a_run_goes_all_the_way(cli, run, mount, lacks):
    on_mount = {"env": mount(lacks)}
    (run[1] / "extra").mkdir()
    (run[1] / "extra" / "notes.txt").write_text("only in step 2")
    for checkpoint in run[:3]:
        cli("publish", "store", checkpoint, "--single-writer", **on_mount)
        cli("pull", "store", "live", **on_mount)
        assert tree(cli.cwd / "live") == tree(checkpoint)
    cli("restore", "store", "back", "--step", 2, **on_mount)
    assert tree(cli.cwd / "back") == tree(run[1])
    cli("diff", *run[:2], "-o", "delta", **on_mount)
    cli("patch", run[0], "delta", "-o", "patched", **on_mount)
    assert tree(cli.cwd / "patched") == tree(run[1])
    cli("prune", "store", "--keep-steps", 1, "--single-writer", **on_mount)
    cli("copy", "store", "mirror", "--single-writer", **on_mount)
    cli("verify", "mirror", "--deep")
    assert not [path for path in cli.cwd.rglob("*") if path.name.endswith(("-tmp", "UNFINISHED.pulsepack"))]


def test_without_flock_a_writer_is_refused_before_it_uploads(cli, run, mount):
    assert (
        "--single-writer" in cli("publish", "store", run[0], env=mount("flock"), fails="unsupported").stderr
    )
    assert not list(cli.cwd.glob("store/anchors/*"))


def test_what_is_replaced_keeps_its_mode(cli, run):
    cli("publish", "store", run[0])
    (cli.cwd / "back").mkdir()
    cli("pull", "store", "live")
    modes = {"back": 0o2770, "store/chain": 0o664, "live/model.safetensors": 0o600, "live/config.json": 0o640}
    for path, mode in modes.items():
        (cli.cwd / path).chmod(mode)
    (run[1] / "config.json").write_text("{}")
    cli("publish", "store", run[1])
    cli("pull", "store", "live")
    cli("restore", "store", "back")
    assert {path: (cli.cwd / path).stat().st_mode & 0o7777 for path in modes} == modes


@pytest.mark.parametrize("verb", ["restore", "pull"])
def test_a_notice_never_lands_in_the_weights(cli, run, verb):
    cli("publish", "store", *run[:2], "--anchor-every", 1)
    for damaged in ["anchors/*step2.pack", "deltas/*step2.pack"]:
        packs = {pack: pack.read_bytes() for pack in (cli.cwd / "store").glob(damaged)}
        assert packs
        for pack in packs:
            pack.unlink()
        cli(verb, "store", damaged[:5], preexec_fn=lambda: os.closerange(0, 3))
        assert tree(cli.cwd / damaged[:5]) == tree(run[1])
        for pack, content in packs.items():
            pack.write_bytes(content)


def test_commands_work_with_sigchld_ignored(cli, run):
    cli("publish", "store", run[0])
    ignoring = {"preexec_fn": lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)}
    assert not cli("pull", "store", "live", "--on-update", "touch ran", **ignoring).stderr
    assert (cli.cwd / "ran").exists()


@pytest.mark.parametrize("anchor_every", [1, 2])
def test_prune_frees_a_full_disk(cli, run, anchor_every):
    if subprocess.run(["unshare", "-rm", "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("NOT TESTED: this user cannot mount a small disk")
    script = f"""
        mkdir disk && mount -t tmpfs -o size=4m tmpfs disk || exit
        "$0" publish disk/store "$@" --anchor-every {anchor_every} || exit
        cat /dev/zero >disk/other
        "$0" prune disk/store --keep-steps 1 && cp -r disk/store store
    """
    subprocess.run(["unshare", "-rm", "sh", "-c", script, cli.program, *run[:4]], cwd=cli.cwd, check=True)
    assert live_steps(cli) == [4]
    cli("verify", "store", "--against", run[3])
