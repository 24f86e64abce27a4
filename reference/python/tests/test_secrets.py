"""A private key reaches no store and no delta file, by any route."""

import numpy as np
import pulsepack
import pytest
from cli_support import write_run

WEIGHTS = {"w": np.ones(9, np.float32)}


def test_no_route_uploads_a_private_key(tmp_path, cli):
    old, new = write_run(tmp_path / "run", [1, 2])
    pulsepack.keygen(tmp_path / "trainer")
    key = (tmp_path / "trainer.key").rename(new / "notes.txt")
    for command in ["publish", "store", new], ["diff", old, new, "-o", "delta"]:
        assert (
            "notes.txt' holds a private key" in cli(*command, "--opaque", "*", fails="bad_checkpoint").stderr
        )
    with pytest.raises(pulsepack.BadCheckpointError, match="private key"):
        pulsepack.archive(tmp_path / "store", new, key=key)
    for given in {"files": new}, {"files": key}, {"files": {"a": key.read_text()}}, {"base": new}:
        with (
            pytest.raises(pulsepack.BadCheckpointError, match="private key"),
            pulsepack.Publisher(tmp_path / "store", **given) as publisher,
        ):
            publisher.publish(WEIGHTS)
    assert not (tmp_path / "store" / "chain").exists() and not (tmp_path / "delta").exists()

    cli("publish", "store", new, "--key", key, "--exclude", key.name)
    assert key.name not in pulsepack.open(tmp_path / "store").files


@pytest.mark.parametrize("route", ["base", "files"])
def test_no_folder_gets_around_the_stores_exclusions(tmp_path, cli, route):
    (folder,) = write_run(tmp_path / "run", [1], elements=9, tensors=1)
    (folder / ".env").write_text("TOKEN=secret")
    cli("publish", "store", folder, "--exclude", ".env")
    with pulsepack.Publisher(tmp_path / "store", **{route: folder}) as publisher:
        publisher.publish({"layers.0.weight": np.ones(9, np.float32)})
    assert set(pulsepack.open(tmp_path / "store").files) == {"config.json", "model.safetensors"}
