"""A URL is a usage error wherever a local path is meant, and nothing is written in its place."""

import os
import pathlib

import numpy as np
import pulsepack
import pytest
from pulsepack.engines import EngineSync

WEIGHTS = {"w": np.ones(9, np.float32)}
URL = "s3://bucket/place"


@pytest.fixture(autouse=True)
def nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pulsepack.keygen("k")
    with pulsepack.Publisher("store") as publisher:
        publisher.publish(WEIGHTS)
    pulsepack.restore("store", "model")
    yield
    assert not [name for name in os.listdir() if ":" in name]


CALLS = {
    "restore": lambda url: pulsepack.restore("store", url),
    "restore base": lambda url: pulsepack.restore("store", "out", base=url),
    "trust": lambda url: pulsepack.log("store", trust=url),
    "key": lambda url: pulsepack.Publisher("new", key=url),
    "keygen": pulsepack.keygen,
    "digest": pulsepack.digest,
    "archive": lambda url: pulsepack.archive("new", url, step=1),
    "publisher base": lambda url: pulsepack.Publisher("new", base=url).publish(WEIGHTS),
    "publisher files": lambda url: pulsepack.Publisher("new", files=url).publish(WEIGHTS),
    "follower dir": lambda url: pulsepack.Follower("store", dir=url).prepare(),
    "follower base": lambda url: pulsepack.Follower("store", dir="mirror", base=url).prepare(),
    "scratch": lambda url: pulsepack.log("store", options=pulsepack.Options(scratch_dir=url)),
    "engine dir": lambda url: EngineSync("store", "http://engine.invalid", dir=url),
}


@pytest.mark.parametrize("url", [URL, pathlib.Path(URL)], ids=["text", "path"])
@pytest.mark.parametrize("call", CALLS)
def test_in_python(call, url):
    with pytest.raises(pulsepack.UsageError, match="local path"):
        CALLS[call](url)


def test_on_the_command_line(cli):
    for line in [
        "restore store URL",
        "restore store out --base URL",
        "pull store URL",
        "pull store out --follow --metrics URL",
        "publish new URL",
        "publish new URL --watch",
        "publish new model --key URL",
        "diff model model -o URL",
        "diff URL model -o out",
        "patch model URL -o out",
        "patch model delta -o URL",
        "digest URL",
        "inspect URL",
        "keygen URL",
        "stats store --html URL",
        "stats URL model",
        "verify store --against URL",
    ]:
        said = cli(*line.replace("URL", "any://me:hush@host/place").split(), fails="usage").stderr
        assert "local path" in said and "hush" not in said, line


def test_a_colon_in_a_name_is_no_url(cli, tmp_path):
    cli("restore", "store", "out/s3:/run:/a")
    assert pulsepack.digest("out/s3:/run:/a") == pulsepack.digest(WEIGHTS)
