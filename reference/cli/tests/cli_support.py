"""Running the command line, and making checkpoints for it."""

import hashlib
import json
import os
import signal
import struct
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

ERROR_CLASSES = (
    "usage io corrupt malformed unsupported limit mismatch wrong_base conflict not_found missing pruned "
    "untrusted rollback bad_checkpoint unavailable denied busy torn cancelled"
)
EXIT_CODES = {name: code for code, name in enumerate(ERROR_CLASSES.split(), start=2)}


def without_preload(options):
    """tools/test-sanitized preloads a runtime for Python, which clashes with the one in the program."""
    environment = options.get("env", os.environ)
    inherited = ("LD_PRELOAD", os.environ.get("LD_PRELOAD"))
    return options | {"env": dict(variable for variable in environment.items() if variable != inherited)}


class Cli:
    def __init__(self, program, cwd):
        self.program = program
        self.cwd = cwd

    def __call__(self, *args, fails=None, **options):
        """Runs to the end, and checks for success or for the error class `fails`."""
        options = {"cwd": self.cwd, "capture_output": True, "text": True, "timeout": 120} | options
        done = subprocess.run([self.program, *map(str, args)], check=False, **without_preload(options))
        assert done.returncode == (EXIT_CODES[fails] if fails else 0), done.stderr
        return done

    def json(self, *args, **options):
        """The last line of the JSON output."""
        return json.loads(self(*args, "--json", **options).stdout.splitlines()[-1])

    def start(self, *args, **options):
        options = {
            "cwd": self.cwd,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
        } | options
        return subprocess.Popen([self.program, *map(str, args)], **without_preload(options))


class Watcher:
    """`publish store out --watch`, which has begun to handle signals."""

    def __init__(self, cli, *options, **how):
        self._log = cli.cwd / f"said-{time.monotonic_ns()}"
        settle = [] if "--settle" in options else ["--settle", "300ms"]
        with self._log.open("w") as log:
            command = ["publish", "store", "out", "--watch", "--interval", "10ms", *settle]
            self.process = cli.start(*command, *options, stdout=log, stderr=log, **how)
        wait_until(lambda: self.process.poll() is not None or self._handles_signals())

    def _handles_signals(self):
        caught = Path(f"/proc/{self.process.pid}/status").read_text().split("SigCgt:")[1].split()[0]
        return int(caught, 16) >> (signal.SIGTERM - 1) & 1

    def said(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.said() or self.process.poll() is not None)
        assert text in self.said()

    def stop(self, fails=None):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait() == (EXIT_CODES[fails] if fails else 0), self.said()
        return self.said()


def safetensors_bytes(tensors):
    """`tensors` maps a name to a dtype and an array that holds its bits."""
    header, data = {}, b""
    for name, (dtype, array) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": array.shape,
            "data_offsets": [len(data), len(data) + array.nbytes],
        }
        data += array.tobytes()
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def write_run(folder, steps, elements=20_000, tensors=3, seed=0):
    """Simulated BF16 weights, of which about 1% move to a neighbouring value at each step."""
    random = np.random.default_rng(seed)
    weights = (random.normal(0, 0.02, (tensors, elements)).astype("<f4").view("<u4") >> 16).astype("<u2")
    checkpoints = []
    for step in steps:
        weights += random.random(weights.shape) < 0.01
        checkpoint = folder / f"step-{step}"
        checkpoint.mkdir(parents=True)
        layers = {f"layers.{i}.weight": ("BF16", row) for i, row in enumerate(weights)}
        (checkpoint / "model.safetensors").write_bytes(safetensors_bytes(layers))
        (checkpoint / "config.json").write_text('{"torch_dtype": "bfloat16"}\n')
        checkpoints.append(checkpoint)
    return checkpoints


def tree(folder):
    """Each file's bytes by its relative path, without the state of `pull`."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {str(name): path.read_bytes() for name, path in files.items() if ".pulsepack" not in name.parts}


def size_of(folder):
    return sum(map(len, tree(folder).values()))


def rot(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def server(variable):
    if variable not in os.environ:
        assert os.environ.get("CI") != "true", f"{variable} is not set"
        pytest.skip(f"{variable} is not set: run this through tools/with-servers")
    return os.environ[variable]


def hashes(checkpoint):
    """The SHA-256 of each file, and None for each directory, by relative path. One file is named "."."""
    paths = [checkpoint] if checkpoint.is_file() else sorted(checkpoint.rglob("*"))
    return {
        str(path.relative_to(checkpoint)): hashlib.sha256(path.read_bytes()).hexdigest()
        if path.is_file()
        else None
        for path in paths
    }


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def live_steps(cli, store="store"):
    """Empty while there is no store."""
    process = cli.start("log", store, "--json")
    output, _ = process.communicate()
    steps = json.loads(output)["steps"] if process.returncode == 0 else []
    return [step["step"] for step in steps if not step["abandoned"]]


def save_files(folder, *names, text=None, age=0):
    """Writes stand-ins for a trainer's files in this order, `age` seconds ago."""
    for name in names:
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = (text or folder.name).encode()
        if name.endswith(".safetensors"):
            content = safetensors_bytes({name: ("U8", np.frombuffer(content, np.uint8))})
        path.write_bytes(content)
        if age:
            os.utime(path, (time.time() - age,) * 2)
    return folder


def rewrite_chain(path, **fields):
    """Sets fields of an unsigned chain with flatc."""
    chain, body = path.read_bytes(), path.with_name("body.bin")
    body.write_bytes(chain[40:-32])
    flatc = ["flatc", "--strict-json", "-o", path.parent, Path(__file__).parents[3] / "schema/chain.fbs"]
    subprocess.run([*flatc, "--json", "--raw-binary", "--", body], check=True)
    text = body.with_suffix(".json")
    text.write_text(json.dumps(json.loads(text.read_text()) | fields))
    subprocess.run([*flatc, "--binary", text], check=True)
    chain = chain[:36] + struct.pack("<I", body.stat().st_size) + body.read_bytes()
    path.write_bytes(chain + hashlib.sha256(chain).digest())
