"""verify(), copy() and compact(). The weights are simulated."""

import dataclasses
import json
import pickle
import shutil

import pulsepack
import pytest
from cli_support import rot, tree, write_run
from weights_support import need


@pytest.fixture
def store(run, tmp_path):
    pulsepack.archive(tmp_path / "store", *run, anchor_every=50)
    return tmp_path / "store"


def pack_of(store, step):
    [pack] = store.glob(f"deltas/*.step{step}.pack")
    return pack


def shared_fields(result, printed):
    """The result as JSON, and the same fields of what the command printed."""
    fields = json.loads(json.dumps(dataclasses.asdict(result)))
    return fields, {name: printed[name] for name in fields}


def test_an_intact_store_gives_the_commands_report(cli, store):
    checked = pulsepack.verify(store, deep=True)
    assert (checked.steps, checked.key, checked.faults) == (5, None, ())
    ours, theirs = shared_fields(checked, cli.json("verify", store, "--deep"))
    assert ours == theirs


def test_damage_raises_and_names_what_is_bad_and_lost(cli, store):
    pack = pack_of(store, 3)
    key = str(pack.relative_to(store))
    pack.unlink()
    with pytest.raises(pulsepack.MissingError, match="lost steps: 3-5;") as raised:
        pulsepack.verify(store)
    error = pickle.loads(pickle.dumps(raised.value))
    assert key in str(error) and (error.object_key, error.origin) == (key, "store")
    [fault] = cli.json("verify", store, fails="missing")["faults"]
    assert error.report.faults == (pulsepack.Fault(key, "missing", fault["message"]),)
    assert error.report.lost_steps == tuple((it.step, it.manifest, False) for it in pulsepack.log(store)[2:])


def test_only_deep_reads_the_bytes_and_the_lowest_class_is_raised(cli, store):
    rot(pack_of(store, 4))
    assert pulsepack.verify(store).faults == ()
    pack_of(store, 2).unlink()
    cli("verify", store, "--deep", fails="corrupt")
    with pytest.raises(pulsepack.CorruptError) as raised:
        pulsepack.verify(store, deep=True)
    assert [fault.error for fault in raised.value.report.faults] == ["missing", "corrupt"]
    assert store / raised.value.object_key == pack_of(store, 4)


def test_a_long_report_is_cut_short_only_in_the_message(tmp_path):
    pulsepack.archive(tmp_path / "store", *write_run(tmp_path / "run", range(0, 90, 10)), anchor_every=500)
    for pack in (tmp_path / "store").glob("deltas/*.pack"):
        pack.unlink()
    with pytest.raises(
        pulsepack.MissingError, match="and 3 more; lost steps: 10, 20, 30, 40, 50, and 3 more"
    ) as raised:
        pulsepack.verify(tmp_path / "store")
    assert [lost.step for lost in raised.value.report.lost_steps] == list(range(10, 90, 10))


def test_one_step_is_rebuilt(store, run):
    pack_of(store, 3).unlink()
    checked = pulsepack.verify(store, step=2)
    assert (checked.step, checked.deltas, checked.same_weights) == (2, 1, None)
    assert checked.weights_digest == pulsepack.digest(run[1])
    with pytest.raises(pulsepack.MissingError) as raised:
        pulsepack.verify(store, step="latest")
    assert raised.value.report is None
    with pytest.raises(pulsepack.NotFoundError):
        pulsepack.verify(store, step=0)


def test_a_checkpoint_that_is_not_the_step_raises(cli, store, run):
    assert pulsepack.verify(store, against=run[4]).same_weights is True
    with pytest.raises(pulsepack.MismatchError, match=r"is not step 2: tensor 'layers\.0\.weight'") as raised:
        pulsepack.verify(store, step=2, against=run[0])
    printed = cli.json("verify", store, "--step", 2, "--against", run[0], fails="mismatch")
    ours, theirs = shared_fields(raised.value.report, printed)
    assert ours == theirs and len(ours["differences"]) == 3
    (run[4] / "config.json").write_text("{}")
    with pytest.raises(pulsepack.MismatchError, match=r"weights are the same: .*config\.json"):
        pulsepack.verify(store, against=run[4])


def test_a_mirror_is_made_mended_and_pruned_only_on_request(cli, store, run, tmp_path):
    mirror = tmp_path / "mirror"
    ours, theirs = shared_fields(pulsepack.copy(store, mirror), cli.json("copy", store, "second"))
    assert ours == theirs and (ours["head"], ours["was_current"]) == (5, False)
    assert pulsepack.copy(store, mirror).was_current
    pack_of(mirror, 2).unlink()
    assert pulsepack.copy(store, mirror).mended_objects == 1
    pulsepack.prune(store, pulsepack.Retention(keep_steps=2))
    with pytest.raises(pulsepack.UsageError, match="True or False"):
        pulsepack.copy(store, mirror, delete="false")
    assert pulsepack.copy(store, mirror).deleted_steps == ()
    pulsepack.restore(mirror, tmp_path / "back", step=2)
    assert tree(tmp_path / "back") == tree(run[1])
    assert pulsepack.copy(store, mirror, delete=True).deleted_steps == (1, 2, 3)
    assert [kept.step for kept in pulsepack.log(mirror)] == [4, 5]


def test_compact_adds_what_the_command_does_in_the_encoding_that_is_asked_for(cli, store, run, tmp_path):
    for name in ("second", "third"):
        shutil.copytree(store, tmp_path / name)
    added = pulsepack.compact(store)
    assert added and [it._asdict() for it in added] == cli.json("compact", "second")["merged_deltas"]
    kept = {it.step: it.delta_sizes for it in pulsepack.log(store)}
    assert all(it.base in kept[it.step] for it in added)
    assert pulsepack.compact(store) == []
    assert pulsepack.verify(store, against=run[4]).deltas < 4
    others = pulsepack.compact(tmp_path / "third", encoding="overwrite")
    assert others != added
    with pytest.raises(pulsepack.UsageError, match="'small'"):
        pulsepack.compact(store, encoding="small")


def test_keys_are_used(run, tmp_path):
    store, public = tmp_path / "store", pulsepack.keygen(tmp_path / "k")
    pulsepack.keygen(tmp_path / "other")
    pulsepack.archive(store, *run, key=tmp_path / "k.key")
    for refused in (
        lambda: pulsepack.compact(store),
        lambda: pulsepack.verify(store, trust=tmp_path / "other.pub"),
        lambda: pulsepack.verify(store, step=1, trust=tmp_path / "other.pub"),
        lambda: pulsepack.copy(store, tmp_path / "mirror", trust=tmp_path / "other.pub"),
    ):
        with pytest.raises(pulsepack.UntrustedError):
            refused()
    assert pulsepack.compact(store, key=tmp_path / "k.key")
    pulsepack.copy(store, tmp_path / "mirror", trust=tmp_path / "k.pub")
    assert pulsepack.verify(tmp_path / "mirror", trust=tmp_path / "k.pub").key == public


def test_store_objects_work_on_either_side(store, run, tmp_path):
    stores = need("obstore").store
    from pulsepack.obstore import Obstore

    # obstore cannot replace a local file on a condition.
    folder, memory = (
        Obstore(stores.LocalStore(tmp_path / "folder", mkdir=True)),
        Obstore(stores.MemoryStore()),
    )
    with pytest.raises(pulsepack.Error, match="single_writer=True"):
        pulsepack.copy(store, folder)
    pulsepack.copy(store, folder, single_writer=True)
    assert pulsepack.compact(folder, single_writer=True)
    assert pulsepack.copy(folder, memory).head == 5
    assert pulsepack.verify(memory, deep=True) == pulsepack.verify(tmp_path / "folder")
    assert pulsepack.verify(memory, against=run[4]).same_weights
    assert pulsepack.compare(folder, 5, other=memory) == ([], [])
    [anchor] = (key for key in memory.list("anchors/") if key.endswith(".pack"))
    memory.remove(anchor)
    with pytest.raises(pulsepack.MissingError, match="lost steps: 1-5"):
        pulsepack.verify(memory)
