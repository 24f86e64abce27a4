"""Each writer against each reader: the `pulsepack` command, and minipack through its adapter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

MINIMAL = Path(__file__).resolve().parents[1]
PULSEPACK = (
    Path(os.environ.get("PULSEPACK_BIN", MINIMAL.parents[1] / "build" / "bin")).resolve() / "pulsepack"
)
SEED = bytes(range(32))
KEY = Ed25519PrivateKey.from_private_bytes(SEED)
PUBLIC = KEY.public_key().public_bytes_raw().hex()
STEPS = [1, 2, 3, 4]
SETTINGS = [
    pytest.param(["--encoding", encoding, "--compress", compress], id=f"{encoding}-{compress}")
    for encoding in ["auto", "residual", "overwrite", "dense"]
    for compress in ["zstd", "lz4", "none"]
]


def write_safetensors(path, tensors):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A key pair, and simulated steps with every width. Step 3 is sharded anew, and has other files."""
    root = tmp_path_factory.mktemp("inputs")
    pem = serialization.Encoding.PEM
    private = KEY.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (root / "key").write_bytes(private)
    (root / "key").chmod(0o600)
    public = KEY.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    (root / "key.pub").write_bytes(public)

    random = np.random.default_rng(1)
    weights = random.normal(0, 0.02, 600_000).astype("<f4")
    for step in STEPS:
        weights += random.normal(0, 3e-7, weights.size).astype("<f4")
        bf16 = (weights.view("<u4") >> 16).astype("<u2")
        tensors = {
            "two blocks": ("BF16", bf16.reshape(600, 1000)),
            "widened": ("F32", (bf16[:20_000].astype("<u4") << 16).view("<f4")),
            "master": ("F32", weights[:3000]),
            "half": ("F16", weights[:5001].astype("<f2")),
            "double": ("F64", weights[:300].astype("<f8")),
            "quantised": ("I8", (weights[:9001] * 2000).astype("i1")),
            "frozen é": ("I32", np.arange(500, dtype="<i4")),
            "scalar": ("I64", np.array(step, "<i8")),
            "": ("U8", np.zeros((0, 3), "u1")),
        }
        folder = root / f"step-{step}"
        (folder / "logs" / "empty").mkdir(parents=True)
        (folder / "state.json").write_text(json.dumps({"step": step, "padding": "x" * 500}))
        if step == 3:
            (folder / "nothing").touch()
            write_safetensors(folder / "extra.safetensors", {"half": tensors.pop("half")})
        write_safetensors(folder / "model.safetensors", tensors)
    return root


@pytest.fixture
def pulsepack(tmp_path):
    def run(*arguments):
        done = subprocess.run([PULSEPACK, *map(str, arguments)], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    return run


@pytest.fixture(scope="module")
def adapter():
    command = [sys.executable, MINIMAL / "adapter"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


@pytest.fixture
def minimal(adapter, tmp_path):
    def ask(operation, expect="ok", **fields):
        unset = {"step": None, "manifest": None, "trust": None, "key": None, "rewind": False}
        request = {"operation": operation, "directory": tmp_path, **unset, **fields}
        print(json.dumps(request, default=str), file=adapter.stdin, flush=True)
        reply = json.loads(adapter.stdout.readline())
        assert reply.get("class", reply["outcome"]) == expect, reply
        return reply

    return ask


def contents(root):
    if root.is_file():
        return root.read_bytes()
    found = {path.relative_to(root): path.is_dir() or path.read_bytes() for path in root.rglob("*")}
    assert found
    return found


def entries(inputs, steps):
    return [{"path": inputs / f"step-{step}", "step": str(step)} for step in steps]


@pytest.fixture
def both_restore(inputs, pulsepack, minimal, tmp_path):
    def check(step, expected, signed):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        out.mkdir()
        trust = ["--trust", inputs / "key.pub"] if signed else []
        pulsepack("restore", "store", out / "a", "--step", step, *trust)
        minimal("restore", store="store", step=str(step), trust=PUBLIC if signed else None, out=out / "b")
        assert contents(out / "a") == contents(out / "b") == contents(inputs / f"step-{expected}")

    return check


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_references_signed_stores(settings, inputs, pulsepack, both_restore):
    pulsepack("publish", "store", *inputs.glob("step-*"), "--key", inputs / "key", *settings)
    for step in [2, 4]:
        both_restore(step, step, signed=True)


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_references_signed_delta_files(settings, inputs, pulsepack, minimal, tmp_path):
    pulsepack("diff", inputs / "step-2", inputs / "step-3", "-o", "delta", "--key", inputs / "key", *settings)
    minimal("patch", base=inputs / "step-2", delta="delta", trust=PUBLIC, out="out")
    assert contents(tmp_path / "out") == contents(inputs / "step-3")


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("writer", ["reference", "minimal"])
@pytest.mark.parametrize(
    ("old", "new"),
    [("step-1", "step-2"), ("step-3", "step-4"), ("step-1/model.safetensors", "step-2/model.safetensors")],
)
def test_delta_files(old, new, writer, signed, inputs, pulsepack, minimal, tmp_path):
    old, new = inputs / old, inputs / new
    if writer == "reference":
        pulsepack("diff", old, new, "-o", "delta", *(["--key", inputs / "key"] if signed else []))
    else:
        minimal("diff", base=old, target=new, key=SEED.hex() if signed else None, out="delta")
    pulsepack("patch", old, "delta", "-o", "a", *(["--trust", inputs / "key.pub"] if signed else []))
    minimal("patch", base=old, delta="delta", trust=PUBLIC if signed else None, out="b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b") == contents(new)


@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("writers", ["mmmm", "mrmr", "rmrm"])
@pytest.mark.parametrize("digest", ["sha256", "xxh3"])
def test_writers_take_turns_in_one_store(digest, writers, signed, inputs, pulsepack, minimal, both_restore):
    key, seed = (["--key", inputs / "key"], SEED.hex()) if signed else ([], None)
    for step, writer in zip(STEPS, writers, strict=True):
        if writer == "r":
            pulsepack("publish", "store", inputs / f"step-{step}", "--digest", digest, *key)
        else:
            minimal("publish", store="store", checkpoints=entries(inputs, [step]), key=seed, digest=digest)
    for step in STEPS:
        both_restore(step, step, signed)


def test_a_rewind_by_each_writer(inputs, pulsepack, minimal, both_restore):
    pulsepack("publish", "store", *inputs.glob("step-*"))
    other_content = [{"path": inputs / "step-1", "step": "3"}]
    minimal("publish", expect="conflict", store="store", checkpoints=other_content)
    minimal("publish", store="store", checkpoints=other_content, rewind=True)
    both_restore(3, 1, signed=False)
    pulsepack("publish", "store", inputs / "step-4", "--step", 2, "--rewind")
    both_restore(2, 4, signed=False)
    minimal("restore", expect="not_found", store="store", step="3", out="gone")


def test_a_store_that_the_reference_compacts_and_prunes(inputs, pulsepack, minimal, both_restore):
    minimal("publish", store="store", checkpoints=entries(inputs, STEPS))
    pulsepack("compact", "store")
    pulsepack("prune", "store", "--keep-steps", 2, "--keep-anchors", 0, "--keep-files", "state.json=1")
    both_restore(4, 4, signed=False)
    assert minimal("restore", store="store", step="3", out="part")["dropped_files"] == ["state.json"]
    minimal("restore", expect="pruned", store="store", step="2", out="gone")


def test_a_chain_with_pages(pulsepack, minimal, tmp_path):
    for step in range(1, 81):
        (tmp_path / f"step-{step}").mkdir()
        (tmp_path / f"step-{step}" / "state").write_text(f"{step:9}")
    pulsepack("publish", "store", *tmp_path.glob("step-*"))
    assert any((tmp_path / "store" / "pages").iterdir())
    minimal("publish", store="store", checkpoints=[{"path": "step-1", "step": "81"}])
    pulsepack("restore", "store", "head")
    assert contents(tmp_path / "head") == contents(tmp_path / "step-1")
    for step in [7, 49, 80]:
        minimal("restore", store="store", step=str(step), out=f"out-{step}")
        assert contents(tmp_path / f"out-{step}") == contents(tmp_path / f"step-{step}")
