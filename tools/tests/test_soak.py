"""A few seeds of the soak. tools/soak runs more."""

import os
import subprocess
import sys
from pathlib import Path

from weights_support import need

need("torch")

TOOLS = Path(__file__).resolve().parents[1]


def soak(programs, *options):
    path = os.pathsep.join([str(TOOLS), os.environ["PYTHONPATH"]])
    environment = os.environ | {"PULSEPACK_BIN": str(programs), "PYTHONPATH": path}
    command = [sys.executable, "-m", "soaking", "--jobs", "1", *options]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_nothing_is_lost_in_a_few_lives(cli):
    done = soak(cli.program.parent, "--seeds", "10")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "10 of 10 seeds passed" in done.stdout


def test_it_finds_a_publish_that_prunes_unasked(cli, tmp_path):
    planted = tmp_path / "pulsepack"
    unasked = 'set -- "$@" --prune --keep-steps 1 --anchor-every 1'
    planted.write_text(
        f'#!/bin/sh\ncase "$*" in *--prune*|*--anchor-every*) ;; *publish*) {unasked} ;; esac\n'
        f'exec {cli.program} "$@"\n'
    )
    planted.chmod(0o755)
    assert "broke: only a rule deletes from the store" in soak(tmp_path, "--seeds", "4").stdout
