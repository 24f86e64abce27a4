"""The command pulsepack-sync."""

import argparse
import dataclasses
import json
import logging
import signal
import sys
import threading
from typing import Any

from .. import _core
from .._hints import WORDS
from .._settings import Options
from ..errors import Error
from . import EngineSync, Synced
from ._server import keys_in_environment

# The hints that this command has flags for.
_OWN_WORDS = {
    "give_trust": "pass --trust to be sure of it",
    "give_dir": "give one that it can read as --dir",
    "allow_plain_http": "pass --allow-plain-http to send it unencrypted",
    "exclude_from_pull": "name another --dir",
    "other_directory": "name another --dir",
    "start_server_over": "to take the server to this run all the same, run once with --start-over",
    "give_origin": "say where the origin is with --origin",
    "give_origin_copy": "give a local copy of its weights in that way",
    "verify_and_repair": "see `pulsepack verify --deep` and `pulsepack repair`",
    "list_steps": "`pulsepack log` lists the steps",
    "list_tags": "`pulsepack tag STORE` lists the tags",
    "make_key": "make a pair with `pulsepack keygen NAME`",
}


class _JsonNotices(logging.Formatter):
    def format(self, record: Any) -> str:
        hints = [hint.advice for hint in record.hints]
        return json.dumps({"notice": record.getMessage(), "kind": record.kind, "hints": hints})


def _as_json(error: Error) -> str:
    fields = {
        "error": _core.error_class_name(error.exit_code),
        "code": error.exit_code,
        "message": str(error),
        "origin": error.origin,
        "retry_later": error.retry_later,
        "hints": [hint.advice for hint in error.hints],
    }
    return json.dumps(fields | ({"object": error.object_key} if error.object_key else {}))


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "pulsepack-sync",
        description="Keep a vLLM or SGLang server at the head of a store, until SIGINT or SIGTERM.",
        epilog="The server's keys are read from PULSEPACK_API_KEY and SGLANG_ADMIN_API_KEY. "
        "Example: pulsepack-sync s3://bucket/run http://127.0.0.1:8000 --trust trainer.pub",
    )
    parser.add_argument("store", metavar="STORE", help="a directory, or an s3://, gs:// or http(s):// URL")
    parser.add_argument("url", metavar="URL", help="the server")
    parser.add_argument(
        "--engine", choices=["auto", "vllm", "sglang"], default="auto", help="default: ask it"
    )
    parser.add_argument(
        "--dir", help="keep the server's copy of the step here, and not in memory; SGLang needs it"
    )
    parser.add_argument("--trust", metavar="FILE", help="the publisher's public key")
    parser.add_argument(
        "--origin",
        action="append",
        default=[],
        metavar="STORE",
        help="where a fork's origin is, as for pulsepack pull",
    )
    parser.add_argument(
        "--verify", choices=["digest", "checksum"], default="digest", help="as for pulsepack pull"
    )
    parser.add_argument(
        "--interval", type=float, default=0.5, metavar="SECONDS", help="between polls (default: 0.5)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=1800.0,
        metavar="SECONDS",
        help="for one request to the server (default: 1800)",
    )
    parser.add_argument(
        "--start-over",
        action="store_true",
        help="forget the run, the key and the chain that the server followed before",
    )
    parser.add_argument(
        "--allow-plain-http", action="store_true", help="send the server's key to another machine unencrypted"
    )
    parser.add_argument("--once", action="store_true", help="update the server once, and exit")
    parser.add_argument("--step", metavar="N|TAG", help="go to this step, and exit")
    parser.add_argument("--json", action="store_true", help="print each step, notice and error as JSON")
    return parser.parse_args()


def main() -> int:
    given = _parse()
    WORDS.update(_OWN_WORDS)
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonNotices() if given.json else logging.Formatter("pulsepack-sync: %(message)s"))
    logging.getLogger("pulsepack").addHandler(handler)

    def report(synced: Synced) -> None:
        how = "reloaded in full" if synced.is_full_reload else "patched"
        costs = f"fetched {synced.fetched_bytes} bytes, paused {synced.pause_seconds:.3f} s"
        label = "" if synced.label == str(synced.step) else f" as version {synced.label}"
        line = f"step {synced.step}: {how}{label}; {costs}"
        print(json.dumps(dataclasses.asdict(synced)) if given.json else line, flush=True)

    stop = threading.Event()

    def stop_after_update(number: int, _: object) -> None:
        # An update that is cut off leaves the server paused, so only a second signal does that.
        # A terminal that closes may send two by itself.
        if number != signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop_after_update)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop_after_update)
    api_key, admin_key = keys_in_environment() if given.allow_plain_http else (None, None)
    try:
        engine = EngineSync(
            given.store,
            given.url,
            engine=given.engine,
            options=Options(origin=given.origin),
            trust=given.trust,
            dir=given.dir,
            api_key=api_key,
            admin_key=admin_key,
            start_over=given.start_over,
            timeout=given.timeout,
            verify=given.verify,
        )
        if not given.once and given.step is None:
            engine.follow(given.interval, on_sync=report, stop=stop)
        elif (synced := engine.update(given.step)) is not None:
            report(synced)
    except Error as error:
        print(_as_json(error) if given.json else f"pulsepack-sync: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
