import pickle

import ml_dtypes
import numpy as np
import pulsepack
import pytest
from cli_support import EXIT_CODES, safetensors_bytes
from weights_support import copied, make_weights, same, stepped


def save(folder, weights, shards=1):
    folder.mkdir()
    for shard in range(shards):
        part = {name: ("BF16", weights[name]) for name in list(weights)[shard::shards]}
        (folder / f"part{shard}.safetensors").write_bytes(safetensors_bytes(part))
    (folder / "config.json").write_text(f'{{"name": "{folder.name}"}}')
    return folder


@pytest.mark.parametrize("encoding", ["auto", "residual", "overwrite", "dense"])
@pytest.mark.parametrize("share", [0, 0.01, 1])
def test_patch_turns_old_into_new(encoding, share):
    old = make_weights()
    new = stepped(old, share=share)
    assert pulsepack.patch(old, pulsepack.diff(old, new, encoding=encoding)) == pulsepack.digest(new)
    assert same(old, new)


@pytest.mark.parametrize(
    "dtype",
    [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, "f2", "f4", "f8", "i1", "u2", "i8", "c8"],
)
def test_every_dtype_in_every_memory_order(dtype):
    random = np.random.default_rng(0)
    bits = random.integers(0, 256, (6, 50, 70 * np.dtype(dtype).itemsize), np.uint8).view(dtype)
    views = {"strided": lambda a: a[::2, 1:, ::-3], "turned": lambda a: a.transpose(2, 0, 1)}
    old = {name: view(bits.copy()) for name, view in views.items()}
    old |= {"plain": bits, "scalar": np.ones((), dtype), "empty": np.ones((0, 3), dtype)}
    new = stepped(old)
    assert pulsepack.digest(old) == pulsepack.digest(copied(old))
    pulsepack.patch(old, pulsepack.diff(old, new))
    assert same(old, new)


@pytest.mark.parametrize("share", [0.01, 1])
def test_a_strided_tensor_of_several_blocks(share):
    old = {"w": np.arange(7 * 301 * 299, dtype="f4").reshape(7, 301, 299).transpose(1, 0, 2)}
    new = stepped(old, share=share)
    pulsepack.patch(old, pulsepack.diff(copied(old), new))
    assert same(old, new)


def test_digest_is_that_of_the_command_line(cli, tmp_path):
    weights = make_weights()
    folder = save(tmp_path / "sharded", weights, shards=2)
    assert (
        pulsepack.digest(weights) == cli.json("digest", folder)["weights_digest"] == pulsepack.digest(folder)
    )
    assert pulsepack.digest(weights) != pulsepack.digest(stepped(weights))


@pytest.mark.parametrize("new_shards", [2, 3])
def test_a_delta_of_files_applies_in_memory(cli, tmp_path, new_shards):
    old = make_weights()
    new = stepped(old)
    cli("diff", save(tmp_path / "old", old, 2), save(tmp_path / "newer", new, new_shards), "-o", "delta")
    pulsepack.patch(old, (tmp_path / "delta").read_bytes())
    assert same(old, new)


def test_a_delta_of_tensors_applies_to_files(cli, tmp_path):
    old = make_weights()
    new = stepped(old)
    (tmp_path / "like").write_bytes(pulsepack.diff(old, new, base=save(tmp_path / "old", old, 2)))
    cli("patch", "old", "like", "-o", "new")
    assert pulsepack.digest(tmp_path / "new") == pulsepack.digest(new)

    pulsepack.Publisher(tmp_path / "store").publish(old)
    pulsepack.restore(tmp_path / "store", tmp_path / "restored")
    (tmp_path / "plain").write_bytes(pulsepack.diff(old, new))
    cli("patch", "restored/model.safetensors", "plain", "-o", "new.safetensors")
    assert pulsepack.digest(tmp_path / "new.safetensors") == pulsepack.digest(new)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    ("name", "spoil", "error"),
    [
        ("layer.weight", lambda a: a.reshape(96, 64), pulsepack.WrongBaseError),
        ("layer.weight", lambda a: a.view(np.float16), pulsepack.WrongBaseError),
        ("layer.weight", lambda a: a[1:], pulsepack.WrongBaseError),
        ("layer.weight", lambda a: -a, pulsepack.WrongBaseError),
        ("norm", lambda a: -a, pulsepack.WrongBaseError),
        ("layer.weight", read_only, pulsepack.UsageError),
    ],
)
def test_nothing_is_written_unless_all_fits(name, spoil, error):
    old = make_weights()
    delta = pulsepack.diff(old, stepped(old) | {"norm": old["norm"]})
    old[name] = spoil(old[name])
    before = copied(old)
    with pytest.raises(error):
        pulsepack.patch(old, delta)
    assert same(old, before)


def test_a_damaged_or_foreign_delta_writes_nothing(tmp_path):
    old = make_weights()
    for name in ("ours", "theirs"):
        pulsepack.keygen(tmp_path / name)
    delta = pulsepack.diff(old, stepped(old), key=tmp_path / "ours.key")
    with pytest.raises(pulsepack.CorruptError):
        pulsepack.patch(old, delta[:-1])
    with pytest.raises(pulsepack.UntrustedError):
        pulsepack.patch(old, delta, trust=tmp_path / "theirs.pub")
    assert same(old, make_weights())
    assert pulsepack.patch(old, delta, trust=tmp_path / "ours.pub") == pulsepack.digest(
        stepped(make_weights())
    )


def test_tied_and_overlapping_tensors():
    old = {"w": make_weights()["embed"]}
    new = stepped(old)["w"]
    tied = {"a": old["w"], "b": old["w"]}
    with pytest.raises(pulsepack.UsageError, match="'a' and 'b' share memory"):
        pulsepack.patch(tied, pulsepack.diff(tied, {"a": new, "b": old["w"]}))
    nested = {"a": old["w"], "b": old["w"][5:]}
    with pytest.raises(pulsepack.UsageError, match="overlap"):
        pulsepack.patch(nested, pulsepack.diff(nested, {"a": new, "b": new[5:]}))
    pulsepack.patch(tied, pulsepack.diff(tied, {"a": new, "b": new}))
    assert same(old, {"w": new})


@pytest.mark.parametrize(
    "weights",
    [{}, [], {"w": [1.0]}, {1: np.ones(1)}, {"w": np.ones(1, ">f4")}, {"w": np.array(["a"])}],
)
def test_what_is_no_tensor_is_refused(weights):
    with pytest.raises(pulsepack.UsageError):
        pulsepack.digest(weights)


def test_each_error_class_has_an_exception():
    for name, code in EXIT_CODES.items():
        kind = getattr(pulsepack, name.title().replace("_", "") + "Error")
        assert kind.exit_code == code
        assert isinstance(pickle.loads(pickle.dumps(kind("why"))), pulsepack.Error)
