"""Errors and notices are typed, and each front end words their hints with names that it has."""

import inspect
import json
import pickle
import re
from pathlib import Path

import numpy as np
import pulsepack
import pytest
from pulsepack._hints import WORDS
from pulsepack.engines import EngineSync

REFERENCE = Path(__file__).resolve().parents[2]
ADVICE = re.findall(r"(?m)^  (\w+),", (REFERENCE / "include/pulsepack/advice.h").read_text())
ZEROS, ONES = ({"w": np.full(9, value, np.float32)} for value in (0, 1))


@pytest.mark.parametrize("header", ["advice.h", "notice.h"])
def test_the_names_are_in_the_order_of_their_enum(header):
    enum = re.findall(r"(?m)^  (\w+),", (REFERENCE / "include/pulsepack" / header).read_text())
    names = re.findall(r"\w+", (REFERENCE / "src/base/enum_names.cc").read_text())
    assert " ".join(enum) in " ".join(names)


def test_every_advice_is_given_somewhere():
    sources = "".join(path.read_text() for path in (REFERENCE / "src").rglob("*.cc"))
    assert set(re.findall(r"Advice::(\w+)", sources)) == set(ADVICE)


def test_python_words_every_advice_with_its_own_names():
    assert set(ADVICE) <= WORDS.keys()
    calls = {name: getattr(pulsepack, name) for name in pulsepack.__all__}
    calls |= {"publish": pulsepack.Publisher.publish, "EngineSync": EngineSync}
    takes = {
        name: set(inspect.signature(call).parameters)
        for name, call in calls.items()
        if callable(call) and not name.endswith("Error")
    }
    for words in WORDS.values():
        assert "--" not in words
        for call, argument in re.findall(r"(\w+)\((?:(\w+)=)?", words):
            assert not argument or argument in takes[call], words
            assert call in takes, words
        assert set(re.findall(r"(\w+)=", words)) <= set().union(*takes.values()), words


def test_the_command_line_words_every_advice_with_its_own_flags(cli):
    table = re.sub(r'"\s+"', "", (REFERENCE / "cli/hints.cc").read_text())
    words = dict(re.findall(r'\{Advice::(\w+),\s+"(.*)"\}', table))
    assert list(words) == ADVICE
    for text in words.values():
        verbs = re.findall(r"`pulsepack ([a-z-]+)", text) or ["publish", "pull", "prune", "repair"]
        helps = "".join(cli(verb, "--help").stdout for verb in verbs)
        assert set(re.findall(r"--[a-z-]+", text)) <= set(re.findall(r"--[a-z-]+", helps)), text


def test_one_error_reaches_both_front_ends_with_the_same_type(cli, tmp_path):
    pulsepack.keygen(tmp_path / "k")
    pulsepack.Publisher(tmp_path / "store", key=tmp_path / "k.key").publish(ZEROS)
    with pytest.raises(pulsepack.UntrustedError, match=r"; pass the current key as key=$") as raised:
        pulsepack.tag(tmp_path / "store", "best")
    error = pickle.loads(pickle.dumps(raised.value))
    assert (error.hints, error.origin, error.retry_later) == ((pulsepack.Hint("give_key"),), "other", False)
    assert str(error) == str(raised.value)
    done = cli("tag", "store", "best", "--json", fails="untrusted")
    said = json.loads(done.stderr)
    assert (said["hints"], said["origin"], said["retry_later"]) == (["give_key"], "other", False)
    assert said["message"] == f"{error.args[0]}; pass the current key with --key"


def test_a_users_text_is_never_reworded(tmp_path):
    with pytest.raises(pulsepack.NotFoundError, match=re.escape("x --step {} pass --rewind")):
        pulsepack.log(tmp_path / "x --step {} pass --rewind")


def test_a_missing_object_names_its_origin_and_may_pass(tmp_path):
    pulsepack.Publisher(tmp_path).publish(ZEROS)
    [pack] = tmp_path.glob("anchors/*.pack")
    pack.unlink()
    with pytest.raises(pulsepack.MissingError) as raised:
        pulsepack.Follower(tmp_path).load()
    error = raised.value
    assert (error.origin, error.object_key, error.retry_later) == ("store", f"anchors/{pack.name}", True)


def test_notices_can_be_counted_by_kind(cli, tmp_path, caplog):
    pulsepack.keygen(tmp_path / "k")
    with pulsepack.Publisher(tmp_path / "store", key=tmp_path / "k.key") as publisher:
        publisher.publish(ZEROS)
        publisher.publish(ONES, 0, rewind=True)
    pulsepack.Follower(tmp_path / "store").load()
    assert [record.kind for record in caplog.records] == ["changed", "key_pinned"]
    assert caplog.records[-1].hints == (pulsepack.Hint("give_trust"),)
    notice = json.loads(cli("pull", "store", "copy", "--json").stderr)
    assert (notice["kind"], notice["hints"]) == ("key_pinned", ["give_trust"])


def test_only_archive_is_advised_to_use_its_own_arguments(tmp_path):
    (tmp_path / "checkpoint-1").mkdir()
    (tmp_path / "checkpoint-1/model.safetensors").write_text("cut")
    with pytest.raises(pulsepack.BadCheckpointError, match=r"archive\(opaque="):
        pulsepack.archive(tmp_path / "store", tmp_path / "checkpoint-1")
    with pytest.raises(pulsepack.BadCheckpointError) as raised:
        pulsepack.digest(tmp_path / "checkpoint-1")
    assert raised.value.hints == () and "archive(" not in str(raised.value)
