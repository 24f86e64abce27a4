"""The options of pulsepack-sync."""

import argparse
import functools
from collections.abc import Callable
from typing import TypeVar

from .. import _core
from ..errors import UsageError

_T = TypeVar("_T")


def _value(parse: Callable[[str], _T], text: str) -> _T:
    try:
        return parse(text)
    except UsageError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


_seconds = functools.partial(_value, _core.parse_seconds)


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def _lag(text: str) -> tuple[str, float]:
    """As an argument of EngineSync."""
    if text.isascii() and text.isdigit():
        return "max_lag_steps", int(text)
    if not text[-1:].isalpha():
        raise argparse.ArgumentTypeError(f"{text!r} is neither a number of steps nor a time such as 30s")
    return "max_lag_seconds", _seconds(text)


def _add_control(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("steps and pauses").add_argument
    add("--tag", metavar="NAME", help="keep to this tag as it moves, and not to the head")
    add("--once", action="store_true", help="update the servers once, and exit")
    add("--step", metavar="N|TAG", help="go to this step, and exit")
    add("--max-paused", type=_positive, metavar="N", help="pause at most this many servers at one time")
    add(
        "--in-flight",
        choices=["continue", "finish"],
        default="continue",
        help="whether running requests continue with the new step (default), or finish before it",
    )
    add("--interval", type=_seconds, default=0.5, metavar="TIME", help="between polls (default: 500ms)")
    add(
        "--timeout",
        type=_seconds,
        default=1800.0,
        metavar="TIME",
        help="for a server to fetch a step, and to load it (default: 30m)",
    )
    add(
        "--start-over",
        action="store_true",
        help="forget the run, the key and the chain that the servers followed before",
    )


def _add_monitoring(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("monitoring").add_argument
    add("--listen", metavar="HOST:PORT", help="serve /metrics, /ready and /status there")
    add(
        "--max-lag",
        type=_lag,
        action="append",
        default=[],
        metavar="N|TIME",
        help="a server that is more steps behind, or for longer, is not ready; give it twice for both",
    )
    add("--json", action="store_true", help="print each step, notice and error as JSON")


def _add_network(parser: argparse.ArgumentParser) -> None:
    """Each is stored under its name in Options."""
    add = parser.add_argument_group("network options, for the store, here and in the servers").add_argument
    add("--connections", type=int, metavar="N", help="transfers at one time (default: 8)")
    add("--retries", type=int, metavar="N", help="retries of a failed request (default: 10)")
    add(
        "--stall-timeout",
        type=_seconds,
        metavar="TIME",
        help="retry a transfer that stalls for this long (default: 30s)",
    )
    add(
        "--limit-rate",
        dest="max_bytes_per_second",
        type=functools.partial(_value, _core.parse_bytes_per_second),
        metavar="RATE",
        help="each server transfers no faster than this, such as 100Mbit",
    )
    add("--proxy", metavar="URL", help="use this proxy")
    add("--ca-bundle", metavar="FILE", help="trust these certificate authorities")
    add("--origin", action="append", metavar="STORE", help="where a fork's origin is, as for pulsepack pull")
    add("--threads", type=int, metavar="N", help="for coding and hashing (default: one for each core)")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "pulsepack-sync",
        usage="%(prog)s [OPTIONS] STORE [URL ...]",
        description="Keep vLLM and SGLang servers at the head of a store, until SIGINT or SIGTERM.",
        epilog="The servers' keys are read from PULSEPACK_API_KEY and SGLANG_ADMIN_API_KEY. "
        "Example: pulsepack-sync s3://bucket/run http://127.0.0.1:8000 --trust trainer.pub",
    )
    add = parser.add_argument
    add("store", metavar="STORE", help="a directory, or an s3://, gs:// or http(s):// URL")
    add(
        "url",
        metavar="URL",
        nargs="*",
        default=[],
        type=lambda it: it.rstrip("/"),
        help="a server, or a host name with an address for each",
    )
    add("--servers", metavar="FILE", help="more servers, a URL on each line; it may change at any time")
    add("--engine", choices=["auto", "vllm", "sglang"], default="auto", help="default: ask each")
    add("--dir", help="keep a server's copy of the step here, and not in memory; SGLang then reloads from it")
    add("--trust", metavar="FILE", help="the publisher's public key")
    add("--verify", choices=["digest", "checksum"], default="digest", help="as for pulsepack pull")
    add(
        "--allow-plain-http", action="store_true", help="send the servers' keys to other machines unencrypted"
    )
    for add_group in _add_control, _add_monitoring, _add_network:
        add_group(parser)
    given = parser.parse_intermixed_args()
    if given.tag is not None and given.step is not None:
        parser.error("--tag cannot go with --step")
    if given.listen is not None and (given.once or given.step is not None):
        parser.error("--listen cannot go with --once or --step")
    if given.max_lag and given.listen is None:
        parser.error("--max-lag needs --listen")
    return given
