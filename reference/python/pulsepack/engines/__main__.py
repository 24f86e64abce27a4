"""The command pulsepack-sync."""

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
from ._arguments import parse_arguments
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


def main() -> int:
    given = parse_arguments()
    WORDS.update(_OWN_WORDS)
    # Each thread that waits for the interpreter wakes this often. A thousand would choke on the usual 5 ms.
    sys.setswitchinterval(0.5)
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonNotices() if given.json else logging.Formatter("pulsepack-sync: %(message)s"))
    logging.getLogger("pulsepack").addHandler(handler)

    def report(synced: Synced) -> None:
        how = "reloaded in full" if synced.is_full_reload else "patched"
        costs = f"fetched {synced.fetched_bytes} bytes, paused {synced.pause_seconds:.3f} s"
        label = "" if synced.label == str(synced.step) else f" as version {synced.label}"
        line = f"step {synced.step}: {how}{label}; {costs}"
        if given.url != [synced.server] or given.servers:
            line = f"{synced.server}: {line}"
        print(json.dumps(dataclasses.asdict(synced)) if given.json else line, flush=True)

    stop = threading.Event()

    def stop_after_update(number: int, _: object) -> None:
        # A reload that is cut off leaves the server paused, so only a second signal does that.
        # A terminal that closes may send two by itself.
        if number != signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)
        threading.Thread(target=stop.set).start()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop_after_update)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, stop_after_update)
    option_names = {field.name for field in dataclasses.fields(Options)}
    api_key, admin_key = keys_in_environment() if given.allow_plain_http else (None, None)
    try:
        engine = EngineSync(
            given.store,
            given.url,
            servers_file=given.servers,
            engine=given.engine,
            options=Options(
                **{name: it for name, it in vars(given).items() if name in option_names and it is not None}
            ),
            trust=given.trust,
            tag=given.tag,
            dir=given.dir,
            api_key=api_key,
            admin_key=admin_key,
            start_over=given.start_over,
            in_flight=given.in_flight,
            max_paused=given.max_paused,
            **dict(given.max_lag),
            timeout=given.timeout,
            verify=given.verify,
        )
        if not given.once and given.step is None:
            engine.follow(given.interval, on_sync=report, stop=stop, listen=given.listen)
        else:
            engine.update(given.step, on_sync=report)
    except Error as error:
        print(_as_json(error) if given.json else f"pulsepack-sync: {error}", file=sys.stderr)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main())
