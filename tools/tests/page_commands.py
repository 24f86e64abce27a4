"""Runs the `sh` and `python` blocks of a page, in order and in one shell, as a reader would.

A block after "as `NAME`:" is saved under that name instead. A comment on the line before a block marks it:

  <!-- test: keeps running -->    it runs in the background, and must exit with 0 when stopped at the end
  <!-- test: needs SOMETHING -->  it runs only in a test that has that
"""

import os
import re
import shlex
import signal
import subprocess
import sys
import uuid
from pathlib import Path

import pulsepack
import pytest
from cli_support import write_run
from weights_support import need

ROOT = Path(__file__).resolve().parents[2]
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCK = re.compile(
    r"(?:as `(?P<name>[\w.-]+)`:\n\n)?(?:<!-- test: (?P<mark>[^\n]*) -->\n)?"
    r"```(?P<language>sh|python)\n(?P<code>.*?)^```",
    re.DOTALL | re.MULTILINE,
)


def script_of(text, has):
    lines, stops = ["set -euxo pipefail"], []
    for number, block in enumerate(BLOCK.finditer(text)):
        mark, code = block["mark"], block["code"]
        if mark not in (None, "keeps running", *(f"needs {thing}" for thing in has)):
            assert mark.startswith("needs "), mark
        elif block["name"]:
            lines.append(f"printf %s {shlex.quote(code)} >{block['name']}")
        elif block["language"] == "python":
            lines.append(f"python -c {shlex.quote(code)}")
        elif mark == "keeps running":
            # Its first output shows that it is at work.
            lines.append(f"{code.strip()} >{number}.out &\njob{number}=$!")
            lines.append(f"until [[ -s {number}.out ]]; do kill -0 $!; sleep 0.1; done")
            stops.append(f"kill $job{number}\nwait $job{number}")
        else:
            lines.append(code)
    assert len(lines) > 1, "the page has nothing to run"
    return "\n".join([*lines, *stops])


def download_model():
    """The folder of MODEL. Its files are fetched by name, since a mirror of the hub may not list them."""
    names = ["config", "generation_config", "special_tokens_map", "tokenizer", "tokenizer_config"]
    files = [*(f"{name}.json" for name in names), "model.safetensors"]
    paths = [need("huggingface_hub").hf_hub_download(MODEL, name) for name in files]
    return str(Path(paths[-1]).parent)


def bucket_for_a_page():
    """What stands for s3://bucket, and the environment that leads there."""
    if "PULSEPACK_TEST_MINIO" not in os.environ:
        assert os.environ.get("CI") != "true", "MinIO is not running"
        pytest.skip("NOT TESTED: MinIO is not running; run the tests through tools/with-servers")
    return f"s3://pulsepack-test/{uuid.uuid4().hex}", {"AWS_ENDPOINT_URL": os.environ["PULSEPACK_TEST_MINIO"]}


def lay_out_run(folder, store):
    """What the guides take for granted: a key, an output folder of simulated weights, and its store."""
    pulsepack.keygen(folder / "trainer")
    for saved in write_run(folder / "output", range(100, 600, 100)):
        (saved / "optimizer.pt").write_text(saved.name)
        (saved / "trainer_state.json").write_text("{}")
        saved.rename(saved.with_name(saved.name.replace("step", "checkpoint")))
    pulsepack.archive(store, folder / "output", key=folder / "trainer.key")


def run_page(page, folder, environment=None, replacements=None, has=()):
    """Returns what the blocks printed."""
    text = page.read_text()
    for old, new in (replacements or {}).items():
        text = text.replace(old, new)
    # A build folder has the package, but not the commands that pip would install.
    commands = folder / ".commands"
    commands.mkdir()
    for name, arguments in {
        "pulsepack-sync": "-m pulsepack.engines",
        "torchrun": "-m torch.distributed.run --standalone --local-addr 127.0.0.1",
        "python": "",
    }.items():
        (commands / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {arguments} "$@"\n')
        (commands / name).chmod(0o755)
    programs = Path(pulsepack.__file__).parents[2] / "bin"
    settings = {
        "PATH": f"{commands}:{programs}:{os.environ['PATH']}",
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }
    with subprocess.Popen(
        ["bash", "-c", f"trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{script_of(text, has)}"],
        cwd=folder,
        env=os.environ | settings | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as shell:
        try:
            output, errors = shell.communicate(timeout=900)
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    assert shell.returncode == 0, output[-2000:] + errors[-6000:]
    return output
