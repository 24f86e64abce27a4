"""An adapter's process."""

import contextlib
import json
import os
import select
import shlex
import signal
import subprocess
import tempfile
import time
from ctypes import c_int

from .cases import Json, UsageError

OUTCOMES = ("ok", "rejected", "unsupported", "error")
LONGEST_REPLY = 64 << 20
SHOWN_LOG = 2000


class NoReplyError(Exception):
    def __init__(self, outcome: str, message: str) -> None:
        super().__init__(message)
        self.outcome = outcome


def parse_reply(line: bytes) -> Json:
    try:
        reply = json.loads(line)
    except (ValueError, RecursionError):
        reply = None
    if not isinstance(reply, dict) or reply.get("outcome") not in OUTCOMES:
        raise NoReplyError("bad reply", f"{line[:200]!r} is no reply; logs belong on standard error")
    return reply


def kill_group(group: c_int) -> None:
    if group.value:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group.value, signal.SIGKILL)
    group.value = 0


class Adapter:
    """Starts at the first request, and again after a request that got no reply."""

    def __init__(self, command: str, timeout: float, group: c_int | None = None) -> None:
        """`group` holds the id of the adapter's process group while there is one."""
        self.command = command
        self.timeout = timeout
        self.group = c_int() if group is None else group
        self.time_outs = 0
        self.process: subprocess.Popen[bytes] | None = None
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def ask(self, request: Json, patience: float = 1) -> Json:
        """The reply, or one of our own whose outcome is `crash`, `time-out` or `bad reply`."""
        self.log.truncate(0)
        self.process = self.process or self.start()
        self.group.value = self.process.pid
        try:
            line = json.dumps(request).encode() + b"\n"
            return parse_reply(self.exchange(self.process, line, self.timeout * patience))
        except NoReplyError as error:
            self.stop(patience=0)
            self.time_outs += error.outcome == "time-out"
            return {"outcome": error.outcome, "message": str(error)}

    def last_log(self) -> str:
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - SHOWN_LOG))
        return self.log.read(SHOWN_LOG).decode(errors="replace")

    def restart(self) -> None:
        """The next request goes to a new process."""
        self.stop(patience=2)

    def close(self) -> None:
        self.stop(patience=2)
        self.log.close()

    def start(self) -> subprocess.Popen[bytes]:
        try:
            words = shlex.split(self.command) or [""]
            pipe = subprocess.PIPE
            return subprocess.Popen(
                words, 0, stdin=pipe, stdout=pipe, stderr=self.log, start_new_session=True
            )
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot start the adapter {self.command!r}: {error}") from error

    def exchange(self, process: subprocess.Popen[bytes], request: bytes, timeout: float) -> bytes:
        assert process.stdin and process.stdout
        deadline = time.monotonic() + timeout
        os.set_blocking(process.stdin.fileno(), False)
        reply = bytearray()
        while not reply.endswith(b"\n") and len(reply) < LONGEST_REPLY:
            left = max(0, deadline - time.monotonic())
            readable, writable, _ = select.select([process.stdout], [process.stdin] * bool(request), [], left)
            if not left:
                raise NoReplyError("time-out", f"no reply in {timeout:g} s; flush it, or raise --timeout")
            if writable:
                with contextlib.suppress(BrokenPipeError):
                    request = request[process.stdin.write(request) or 0 :]
            if readable:
                piece = process.stdout.read(1 << 16)
                if not piece:
                    raise NoReplyError("crash", f"the adapter ended with status {self.stop(patience=1)}")
                reply += piece
        return bytes(reply)

    def stop(self, patience: float) -> int | None:
        """Ends the adapter with all that it started, and returns its exit status."""
        process, self.process = self.process, None
        if not process:
            return None
        assert process.stdin
        with process:
            process.stdin.close()
            try:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(patience)
            finally:
                kill_group(self.group)
        return process.returncode
