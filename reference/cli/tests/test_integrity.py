"""verify, repair and copy."""

import random
import resource
import shutil
import time
from pathlib import Path

import pytest
from cli_support import tree, write_run


@pytest.fixture
def store(cli, run, tmp_path):
    cli("keygen", "trainer")
    cli("publish", "store", *run, "--key", "trainer.key", "--anchor-every", "3")
    return tmp_path / "store"


def objects(store):
    return {key: content for key, content in tree(store).items() if key != ".lock"}


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 4
    path.write_bytes(content)


def test_verify_takes_a_step_by_its_tag(cli, store):
    cli("tag", store, "best", "--step", 2, "--key", "trainer.key")
    assert cli.json("verify", store, "--step", "best")["step"] == 2
    cli("verify", store, "--step", "worst", fails="not_found")


def test_latest_names_one_step_as_its_number_does(cli, store):
    head = cli.json("log", store)["head"]
    assert cli.json("verify", store, "--step", "latest") == cli.json("verify", store, "--step", head)
    assert cli.json("rewind", store, "--step", "latest", "--key", "trainer.key")["was_head"]
    assert "give the tag's name" in cli("tag", store, "--step", "latest", fails="usage").stderr


def test_verify_names_bad_objects_and_lost_steps_and_exits_with_their_class(cli, store):
    verified = cli.json("verify", store, "--deep", "--trust", "trainer.pub")
    named = [key for key in objects(store) if not key.endswith(".spare")]
    assert (verified["steps"], verified["objects"], verified["faults"]) == (5, len(named), [])
    assert cli("verify", store, "--quiet").stdout == ""

    (pack,) = store.glob("deltas/*step2.pack")
    flip_a_bit(pack)
    cli("verify", store)
    report = cli("verify", store, "--deep", "--quiet", fails="corrupt").stdout
    assert pack.name in report
    assert "lost: steps 2-3" in report

    pack.unlink()
    verified = cli.json("verify", store, fails="missing")
    assert [(fault["object"], fault["error"]) for fault in verified["faults"]] == [
        (f"deltas/{pack.name}", "missing")
    ]
    assert [lost["step"] for lost in verified["lost_steps"]] == [2, 3]
    assert pack.name in cli("verify", store, "--step", 3, fails="missing").stderr
    cli("verify", store, "--step", 5)


def test_verify_compares_a_step_with_a_checkpoint(cli, store, run):
    assert cli.json("verify", store, "--step", 2, "--against", run[1])["differences"] == []
    assert (
        "layers.0.weight" in cli("verify", store, "--step", 2, "--against", run[2], fails="mismatch").stdout
    )
    (run[4] / "config.json").write_text("{}")
    compared = cli.json("verify", store, "--against", run[4], fails="mismatch")
    assert compared["same_weights"]
    assert ["config.json" in line for line in compared["differences"]] == [True]
    cli("verify", store, "--step", 9, fails="not_found")


def test_repair_tells_mirrors_from_checkpoints_and_reports_what_is_left(cli, store, run, tmp_path):
    intact = objects(store)
    cli("copy", store, "mirror")
    (pack,) = store.glob("deltas/*step2.pack")
    (manifest,) = store.glob("manifests/*step5.manifest")
    flip_a_bit(pack)
    manifest.unlink()

    repaired = cli.json("repair", store, "--from", run[1], fails="missing")
    assert repaired["mended"] == [{"object": f"deltas/{pack.name}", "remedy": "recoded"}]
    assert [lost["step"] for lost in repaired["lost_steps"]] == [5]

    flip_a_bit(store / "chain")
    cli("repair", store, "--from", "typo", fails="not_found")
    repaired = cli.json("repair", store, "--from", "mirror", "--trust", "trainer.pub")
    assert [mended["object"] for mended in repaired["mended"]] == ["chain", f"manifests/{manifest.name}"]
    assert objects(store) == intact

    assert "pulsepack copy" in cli("repair", "nowhere", "--from", "mirror", fails="not_found").stderr
    assert not (tmp_path / "nowhere").exists()


def test_a_lost_chain_is_recovered_only_on_request_and_with_a_key(cli, store, run, tmp_path):
    cli("copy", store, "mirror")
    cli("pull", store, "pulled", "--step", 2, "--trust", "trainer.pub")
    (store / "chain").unlink()
    assert "--recover-chain" in cli("repair", store, "--key", "trainer.key", fails="not_found").stderr
    cli("repair", store, "--recover-chain", fails="usage")
    report = cli("repair", store, "--recover-chain", "--key", "trainer.key").stdout
    assert "recovered 5 steps" in report
    assert "beware" in report
    cli("copy", store, "mirror", "--trust", "trainer.pub")
    cli("restore", "mirror", "out", "--step", 3)
    assert tree(tmp_path / "out") == tree(run[2])
    cli("pull", store, "pulled", "--trust", "trainer.pub")
    assert tree(tmp_path / "pulled") == tree(run[4])


def test_files_that_were_pruned_are_no_damage_and_recovery_finds_them(cli, run, tmp_path):
    for checkpoint in run:
        (checkpoint / "optimizer.pt").write_bytes(random.Random(checkpoint.name).randbytes(50_000))
    cli("publish", "store", *run, "--anchor-every", 3)
    cli("compact", "store")
    cli(
        "prune", "store", "--keep-steps", 4, "--keep-files", "optimizer.pt=2", "--keep-files", "config.json=1"
    )
    cli("verify", "store", "--deep")
    steps = cli.json("log", "store")["steps"]
    (tmp_path / "store/chain").unlink()
    cli("repair", "store", "--recover-chain", "--unsigned")
    recovered = cli.json("log", "store")["steps"]
    assert (
        [step["pruned_files"] for step in recovered]
        == [step["pruned_files"] for step in steps]
        == [2, 2, 1, 0]
    )


def test_an_anchor_of_several_packs_is_mended_from_a_pulled_directory(cli, tmp_path):
    cli("publish", "store", *write_run(tmp_path / "run", [1], elements=6_000_000), "--compress", "none")
    cli("pull", "store", "pulled")
    intact = objects(tmp_path / "store")
    _, last = sorted((tmp_path / "store").glob("anchors/*.pack"))
    flip_a_bit(last)
    assert last.name in cli("verify", "store", "--deep", fails="corrupt").stdout
    last.with_suffix(".index").unlink()
    cli("repair", "store", "--from", "pulled", "--compress", "none")
    assert objects(tmp_path / "store") == intact


def test_verify_and_copy_keep_up_with_a_writer_that_prunes(cli, tmp_path):
    first, *rest = write_run(tmp_path / "run", range(60))
    cli("publish", "store", first)
    policy = ["--prune", "--keep-steps", 3, "--keep-anchors", 1, "--anchor-every", 2]
    with cli.start("publish", "store", *rest, *policy, "--quiet") as writer:
        is_running = True
        while is_running:
            is_running = writer.poll() is None
            cli("verify", "store", "--deep")
            cli("copy", "store", "mirror", "--delete")
            cli("verify", "mirror", "--deep")
    assert writer.returncode == 0
    assert objects(tmp_path / "mirror") == objects(tmp_path / "store")


def test_a_killed_copy_leaves_no_broken_mirror_and_the_next_finishes(cli, tmp_path):
    cli("publish", "store", *write_run(tmp_path / "run", range(20)))
    started = time.monotonic()
    cli("copy", "store", "mirror")
    duration = time.monotonic() - started
    for seed in range(8):
        shutil.rmtree(tmp_path / "mirror")
        with cli.start("copy", "store", "mirror") as process:
            time.sleep(random.Random(seed).uniform(0, duration))
            process.kill()
        cli("verify", "mirror", "--deep", fails=None if (tmp_path / "mirror/chain").exists() else "not_found")
        cli("copy", "store", "mirror", "--delete")
        assert objects(tmp_path / "mirror") == objects(tmp_path / "store")


@pytest.mark.parametrize(
    "command", ["verify store --deep", "repair store", "pull store out --skip-pruned", "stats store"]
)
def test_memory_does_not_follow_the_size_that_a_manifest_claims(cli, tmp_path, command):
    """The store has 1.3 kB, and a pruned file of 64 TiB."""
    case = Path(__file__).parents[3] / "conformance/cases/chain/lim-1-checkpoint-size"
    shutil.copytree(case / "store", tmp_path / "store")
    limit = (512 << 20, 512 << 20)
    cli(*command.split(), "--threads", 2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, limit))
