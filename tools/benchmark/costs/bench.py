"""Runs jobs on one simulated run: in a directory for time and memory, and in a bucket for requests."""

import contextlib
import gc
import json
import os
import shutil
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Self

from .bucket import Bucket
from .gate import Gate
from .inputs import write_rounds, write_run
from .job import Job, Scene
from .meter import meter
from .plain import Plain, plain_job
from .report import Result
from .shapes import Shape

LONGEST_JOB = 600  # seconds


class JobError(Exception):
    pass


class Bench:
    def __init__(self, root: Path, shape: Shape, program: Path, server: str) -> None:
        self._root, self._shape, self._program, self._server = root, shape, program, server
        self._stores, self._work = root / "stores", root / "work"
        self._bucket = Bucket(server, self._stores)
        self._uploaded: dict[str, list[str]] = {}
        self._plain: dict[Plain, dict[str, float]] = {}

    def __enter__(self) -> Self:
        self._in_fork(lambda: write_run(self._root, self._shape, self._program))
        return self

    def __exit__(self, *_: object) -> None:
        for keys in self._uploaded.values():
            self._bucket.remove(keys)

    def measure(self, job: Job) -> Result:
        try:
            if ".loco.Trainer" in job.name and not (self._stores / "loco").exists():
                self._in_fork(lambda: write_rounds(self._root, self._shape))
            costs, stores = self._in_fork(lambda: self._in_directory(job))
            rounds = self._in_bucket(job, stores) if stores else []
            costs |= {"requests": sum(map(len, rounds)), "series": len(rounds)}
            return Result(costs=costs, plain=self._plain_costs(job.plain), error=None)
        except JobError as error:
            return Result(costs={}, plain={}, error=str(error))

    def _plain_costs(self, plain: Plain) -> dict[str, float]:
        def run() -> dict[str, float]:
            work, files = plain_job(plain, self._root, self._shape)
            return meter(work) | {"requests": files}

        if plain not in self._plain:
            self._plain[plain] = self._in_fork(run)
        return self._plain[plain]

    def _in_directory(self, job: Job) -> tuple[dict[str, float], list[str]]:
        stores = self._work / "stores"

        def locate(name: str) -> str:
            # No object is ever changed in place, so links make a copy.
            if (self._stores / name).exists() and not (stores / name).exists():
                shutil.copytree(self._stores / name, stores / name, copy_function=os.link)
            return str(stores / name)

        def remove(path: str) -> None:
            name, key = path.split("/", 1)
            Path(locate(name), key).unlink()

        scene = Scene(self._root, self._shape, self._program, locate, remove)
        return meter(job.prepare(scene)), sorted(scene.opened)

    def _in_bucket(self, job: Job, stores: list[str]) -> list[list[str]]:
        for name in set(stores) - set(self._uploaded):
            files = filter(Path.is_file, (self._stores / name).rglob("*"))
            self._uploaded[name] = [str(file.relative_to(self._stores)) for file in files]
            self._bucket.reset(self._uploaded[name])
        gate = Gate(self._server)
        ours, theirs = socket.socketpair()

        def run() -> None:
            scene = Scene(
                self._root,
                self._shape,
                self._program,
                lambda name: self._bucket.url_of(name, gate.url),
                lambda path: self._bucket.remove([path], gate.url),
            )
            work = job.prepare(scene)
            theirs.send(b"!")
            theirs.recv(1)
            if not callable(work):
                theirs.set_inheritable(True)
                os.execv(work[0], work)
            work()

        try:
            with contextlib.closing(gate), ours, self._forked(run) as pid:
                theirs.close()
                gate.serve(ours.fileno())
                if ours.recv(1):
                    ours.send(b"!")
                return gate.serve(ours.fileno(), pid)
        finally:
            self._bucket.reset(self._bucket.keys_of(gate.written))

    def _in_fork(self, function: Callable[[], object]) -> Any:
        result = self._root / "result"
        with self._forked(lambda: result.write_text(json.dumps(function()))):
            pass
        return json.loads(result.read_text())

    @contextlib.contextmanager
    def _forked(self, function: Callable[[], object]) -> Iterator[int]:
        """A fresh process has no caches from other jobs."""
        self._work.mkdir()
        errors = self._root / "errors"
        sys.stdout.flush()
        gc.freeze()
        if (pid := os.fork()) == 0:
            try:
                os.chdir(self._work)
                os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
                os.dup2(os.open(errors, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
                signal.alarm(LONGEST_JOB)
                function()
                os._exit(0)
            except BaseException:
                os.write(2, traceback.format_exc(limit=0).encode())
            finally:
                os._exit(1)
        try:
            yield pid
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        finally:
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            shutil.rmtree(self._work)
        if status != 0:
            raise JobError(errors.read_text().strip()[-1000:] or f"its status was {status}")
