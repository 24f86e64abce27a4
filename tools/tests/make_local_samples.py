"""Writes what a release leaves on local disks: make_local_samples.py PROGRAM OUT

OUT is compatibility/local/VERSION.tar.xz. The mirror is written by the Python package.
"""

import functools
import http.server
import json
import resource
import shutil
import sys
import tarfile
import tempfile
import threading
from pathlib import Path

import pulsepack
from cli_support import Cli, hashes, write_run
from make_release_samples import anonymous


def interrupt_a_commit(cli):
    """A limit on file sizes lets the first patches through, and fails the later ones."""
    cli("pull", "store", "torn", "--step", 2, "--trust", "trainer.pub")
    limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (6000, 6000))
    cli("pull", "store", "torn", "--step", 3, "--threads", 1, preexec_fn=limit, fails="io")
    assert (cli.cwd / "torn" / ".pulsepack" / "journal").exists()


def interrupt_a_restore(cli, inputs):
    """The weights come from the anchor. Then the server fails on the delta, which has only a new file."""
    (first,) = write_run(inputs / "pair", [1], elements=2000)
    second = shutil.copytree(first, first.with_name("step-2"))
    (second / "notes.txt").write_text("a file that only the delta has\n")
    cli("publish", "two-steps", first, second)

    class FailsOnDeltas(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/deltas/") and self.path.endswith(".pack"):
                self.send_error(503)
            else:
                super().do_GET()

    handler = functools.partial(FailsOnDeltas, directory=cli.cwd / "two-steps")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        cli("restore", url, "restoring/out", "--retries", 0, "--threads", 1, fails="unavailable")
    assert list((cli.cwd / "restoring").glob(".partial-*/model.safetensors"))
    return hashes(second)


def leave_a_mirror(folder):
    """It is at step 3, and its leading rank has left the patch file of step 4 for the others."""
    rank = pulsepack.Follower(folder / "store", dir=folder / "mirror", trust=folder / "trainer.pub")
    for step in (1, 2, 3):
        rank.prepare(step=step).commit()
    rank.prepare(step=4)
    assert len(list((folder / "mirror" / ".pulsepack" / "ranks" / "patches").iterdir())) == 3


def main(program, out):
    with tempfile.TemporaryDirectory() as samples, tempfile.TemporaryDirectory() as inputs:
        cli = Cli(Path(program).resolve(), Path(samples))
        run = write_run(Path(inputs), range(1, 5), elements=2000)
        for checkpoint in run[2:]:
            (checkpoint / "added.txt").write_text("a file that the journal moves into place\n")
        cli("keygen", "trainer")
        cli("publish", "store", *run[:2], "--key", "trainer.key")
        shutil.copy(cli.cwd / "store" / "chain", cli.cwd / "older-chain")
        cli("publish", "store", *run[2:], "--key", "trainer.key")
        cli("pull", "store", "pulled", "--step", 2, "--trust", "trainer.pub")
        interrupt_a_commit(cli)
        leave_a_mirror(cli.cwd)
        expected = {
            "steps": {str(step): hashes(checkpoint) for step, checkpoint in enumerate(run, start=1)},
            "weights_digest": cli.json("digest", run[-1])["weights_digest"],
            "restored": interrupt_a_restore(cli, Path(inputs)),
        }
        (cli.cwd / "expected.json").write_text(json.dumps(expected, indent=1))
        # Mode "x" refuses to replace the samples of a release.
        with tarfile.open(out, "x:xz") as archive:
            archive.add(samples, ".", filter=anonymous)


if __name__ == "__main__":
    main(*sys.argv[1:])
