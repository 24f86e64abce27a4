"""The dumps in spec/examples.md are what they claim to be."""

import hashlib
import json
import re
import subprocess
from contextlib import closing

import pytest
import xxhash
from conformance_support import MINIMAL, PROGRAMS, REFERENCE, ROOT
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from generator.model import digests_of, item_digests, layout_of
from generator.suites.layouts import TWINS, every_dtype
from runner.adapter import Adapter
from runner.files import write_tree

FUNCTIONS = {"SHA-256": hashlib.sha256, "XXH3-64": xxhash.xxh3_64, "XXH3-128": xxhash.xxh3_128}


def read_dumps(page):
    dumps, results = {}, {}
    for name, body in re.findall(r"```text\n# (.*?)\n(.*?)```", page, re.DOTALL):
        dumps[name] = b""
        for line in body.splitlines():
            if line.partition(" ")[0] in FUNCTIONS:
                results[name] = line.split(" = ")
            else:
                assert int(line[:4], 16) == len(dumps[name]), line
                dumps[name] += bytes.fromhex(line[6:53])
    return dumps, results


DUMPS, RESULTS = read_dumps((ROOT / "spec" / "examples.md").read_text())
MODEL = DUMPS["base/model.safetensors"]


def digests_by_reference(folder, checkpoint):
    write_tree(checkpoint, folder)
    return json.loads(subprocess.check_output([PROGRAMS / "pulsepack", "digest", "--json", folder]))


def test_each_message_has_its_hash_and_they_are_the_checkpoints(tmp_path):
    assert len(RESULTS) == 6
    for name, (function, result) in RESULTS.items():
        assert FUNCTIONS[function](DUMPS[name]).hexdigest() == result
    digests = digests_by_reference(tmp_path, {"model.safetensors": MODEL})
    assert digests["weights_digest"] == RESULTS["the weights digest"][1]
    assert digests["checkpoint_digest"] == RESULTS["the checkpoint digest"][1]


# Covers MOD-11, which no reader can check: the digests tell which tensors the reference lists.
@pytest.mark.parametrize("checkpoint", [TWINS, every_dtype()[0]])
def test_the_reference_lists_the_tensors_of_each_header(tmp_path, checkpoint):
    layout = layout_of(checkpoint)
    wanted = {name: digest.hex() for name, digest in digests_of(layout, item_digests(layout)).items()}
    assert wanted.items() <= digests_by_reference(tmp_path, checkpoint).items()


@pytest.mark.parametrize("command", [REFERENCE, MINIMAL], ids=["reference", "minimal"])
def test_the_delta_file_and_the_store_decode(tmp_path, command):
    write_tree(DUMPS, tmp_path)
    key = Ed25519PrivateKey.from_private_bytes(DUMPS["seed"]).public_key().public_bytes_raw().hex()
    patch = {"operation": "patch", "base": "base", "delta": "delta", "trust": None, "out": "patched"}
    restore = {
        "operation": "restore",
        "store": "store",
        "step": "7",
        "manifest": None,
        "trust": key,
        "out": "7",
    }
    with closing(Adapter(command, 60)) as adapter:
        for request in patch, restore:
            assert adapter.ask(request | {"directory": str(tmp_path)})["outcome"] == "ok"
    assert (tmp_path / "patched" / "model.safetensors").read_bytes() == MODEL[:-4] + bytes.fromhex("803f0140")
    assert (tmp_path / "7" / "model.safetensors").read_bytes() == MODEL
