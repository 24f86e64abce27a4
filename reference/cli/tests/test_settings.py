"""What a store remembers of how it is written."""

import os

import pytest
from cli_support import tree
from cloud_support import Bucket, Mock

DEFAULTS = {"bucket": {}, "exclude": [], "anchor_every": "auto", "containers": True, "digest": "sha256"}


def settings(cli):
    return cli.json("log", "store")["settings"]


def test_exclusions_accumulate_until_one_is_taken_back(cli, run, tmp_path):
    # Covers FEA-10.
    for checkpoint in run:
        (checkpoint / ".env").write_text("KEY=1")
        (checkpoint / "debug.log").write_text("...")
    cli("publish", "store", run[0], "--exclude", ".env")
    said = cli("publish", "store", run[1], "--exclude", "*.log").stderr
    assert "'.env' is left out" in said and "debug.log" not in said
    cli("publish", "store", run[2])
    cli("restore", "store", "third")
    assert set(tree(tmp_path / "third")) == {"config.json", "model.safetensors"}
    assert "'.env' was not compared" in cli("verify", "store", "--against", run[2]).stderr

    assert "'*.log'" in cli("publish", "store", run[3], "--include", "debug.log", fails="usage").stderr
    cli("publish", "store", run[3], "--include", "*.log")
    cli("publish", "store", run[4])
    cli("restore", "store", "fifth")
    assert set(tree(tmp_path / "fifth")) == {"config.json", "model.safetensors", "debug.log"}


def test_an_exclusion_that_excuses_an_absent_shard_is_not_remembered(cli, run):
    (run[0] / "m-001-of-002.bin").write_text("first")
    cli("publish", "store", run[0], "--exclude", "*-002-of-002.bin", "--exclude", "*.log")
    assert settings(cli)["exclude"] == ["*.log"]


def test_verify_compares_a_file_that_was_excluded_only_later(cli, run):
    cli("publish", "store", run[0])
    cli("publish", "store", run[1], "--exclude", "config.json")
    cli("verify", "store", "--step", 1, "--against", run[0])
    (run[0] / "config.json").write_text("{}")
    cli("verify", "store", "--step", 1, "--against", run[0], fails="mismatch")


def test_an_option_holds_until_another_replaces_it(cli, run, tmp_path):
    cli("publish", "store", run[0])
    assert settings(cli) == DEFAULTS and b"settings" not in (tmp_path / "store/chain").read_bytes()
    cli("publish", "store", run[0], "--anchor-every", 2, "--containers", "off")
    cli("tag", "store", "first", "--step", 1)
    cli("publish", "store", *run[1:3], "--containers", "auto")
    assert "written with --anchor-every 2 --containers off\n" in cli("log", "store").stdout
    cli("publish", "store", *run[3:], "--anchor-every", "auto", "--containers", "on")
    assert [step["step"] for step in cli.json("log", "store")["steps"] if step["anchor_size"]] == [1, 3]
    assert settings(cli) == DEFAULTS and b"settings" not in (tmp_path / "store/chain").read_bytes()


class WatchedBucket(Bucket):
    """A mock, and the environment in which the command reaches nothing else."""

    def __init__(self):
        super().__init__()
        self.mock, self.writes = Mock(self), []
        self.env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
            "AWS_ACCESS_KEY_ID": "own",
            "AWS_SECRET_ACCESS_KEY": "own-secret",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "no_proxy": "127.0.0.1",
        }

    def __call__(self, request):
        if request.command == "PUT":
            self.writes.append((request.route, request.headers))
        return super().__call__(request)

    def url(self, prefix, options=""):
        return f"s3://bucket/{prefix}?endpoint={self.mock.url}{options}"

    def take_writes(self, header="x-amz-server-side-encryption", folder=""):
        """The values that the header has had since the last call."""
        writes, self.writes = self.writes, []
        return {headers[header] for route, headers in writes if folder in route}

    def lose(self, suffix):
        del self.objects[next(key for key in self.objects if key.endswith(suffix))]


@pytest.fixture
def bucket():
    bucket = WatchedBucket()
    yield bucket
    bucket.mock.shutdown()
    bucket.mock.server_close()


def test_every_verb_writes_with_the_stores_encryption(cli, run, bucket):
    url, mirror, key = bucket.url("run"), bucket.url("mirror"), ["--key", "old.key"]
    cli("keygen", "old")
    cli("keygen", "new")

    def encryption_of(*args):
        cli(*args, env=bucket.env)
        return bucket.take_writes()

    cli("publish", f"{url}&sse=aws:kms&storage_class=STANDARD_IA", run[0], *key, env=bucket.env)
    cli("publish", url, *run[1:], *key, env=bucket.env)
    assert bucket.take_writes("x-amz-storage-class", "/deltas/") == {"STANDARD_IA"}
    for verb, *args in (["compact"], ["tag", "best", "--step", 3], ["prune", "--keep-steps", 3]):
        assert encryption_of(verb, url, *args, *key) == {"aws:kms"}
    assert encryption_of("rewind", url, "--step", 4, *key) == {"aws:kms"}
    assert encryption_of("check-store", url) == {"aws:kms"}
    assert encryption_of("copy", url, mirror) == {"aws:kms"}
    for lost in (".anchor", "run/chain"):
        bucket.lose(lost)
        assert encryption_of("repair", url, "--from", mirror) == {"aws:kms"}
    bucket.lose("run/chain")
    assert encryption_of("repair", url, "--recover-chain", *key) == {"aws:kms"}
    assert encryption_of("rotate-key", url, *key, "--new-key", "new.key") == {"aws:kms"}

    assert encryption_of("publish", f"{url}&sse=none", run[4], "--key", "new.key") == {None}
    assert cli.json("log", url, env=bucket.env)["settings"]["bucket"] == {"storage_class": "STANDARD_IA"}


def test_a_mirror_remembers_its_own_encryption(cli, run, bucket):
    cli("publish", "store", run[0])
    cli("copy", "store", bucket.url("mirror", "&sse=AES256"), env=bucket.env)
    cli("publish", "store", run[1])
    cli("copy", "store", bucket.url("mirror"), "--delete", env=bucket.env)
    bucket.lose(".delta")
    cli("repair", bucket.url("mirror"), "--from", "store", env=bucket.env)
    assert bucket.take_writes() == {"AES256"}
