"""Which servers a fleet has now: its URLs, those in a file, and the addresses that their names have."""

import contextlib
import ipaddress
import socket
import time
import urllib.parse
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent import futures
from dataclasses import dataclass

from ..errors import UsageError, _log_notice
from ._background import in_background
from ._server import check_address, is_on_this_machine

MOST_SERVERS = 2048
_LARGEST_FILE = 1 << 20
_LOOKUP_SECONDS = 2.0
_FAMILIES = socket.AF_INET, socket.AF_INET6


@dataclass(frozen=True)
class Entry:
    name: str
    """The URL, with the address in place of a host that has several."""
    url: str
    addresses: tuple[str, ...]
    """Those of one machine. Without any, the URL is used as it is."""
    is_alone: bool
    """Whether it is the only server that the list can have."""


class _Lookup:
    """It runs on a thread, so that a slow name server holds up no other name."""

    def __init__(self, host: str) -> None:
        self._host, self._due = host, 0.0
        self._answer: futures.Future[None] | None = None
        self.machines: list[tuple[str, ...]] = []
        self.has_had_many = False

    def refresh(self) -> futures.Future[None]:
        if self._answer is None or (self._answer.done() and time.monotonic() >= self._due):
            self._answer = in_background(self._look_up)
        return self._answer

    def _look_up(self) -> None:
        try:
            found = {
                (it[0], str(it[4][0])) for it in socket.getaddrinfo(self._host, 0, type=socket.SOCK_STREAM)
            }
        except OSError as error:
            # Only a name server that answers has said that the machines are gone.
            if error.errno in (socket.EAI_NONAME, socket.EAI_NODATA):
                self.machines = []
        else:
            four, six = (sorted(it for family, it in found if family == kind) for kind in _FAMILIES)
            # A machine may have an address of each family.
            self.has_had_many |= len(four or six) > 1
            self.machines = [(it,) for it in four or six] if self.has_had_many else [(*four, *six)]
        self._due = time.monotonic() + _LOOKUP_SECONDS


def _name_to_look_up(url: str) -> str | None:
    parts = urllib.parse.urlsplit(url)
    host = parts.hostname or ""
    with contextlib.suppress(ValueError):
        ipaddress.ip_address(host)
        return None
    is_proxied = parts.scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(parts.netloc)
    return None if is_proxied or is_on_this_machine(url) else host


def _at_address(url: str, address: str) -> str:
    parts = urllib.parse.urlsplit(url)
    host = f"[{address}]" if ":" in address else address
    return parts._replace(netloc=host if parts.port is None else f"{host}:{parts.port}").geturl()


def _names_to_look_up(urls: Sequence[str]) -> dict[str, str | None]:
    if len(urls) > MOST_SERVERS:
        raise UsageError(f"a fleet has at most {MOST_SERVERS} servers, not {len(urls)}")
    return {url.rstrip("/"): _name_to_look_up(url) for url in urls}


def _urls_in(text: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n"), 1):
        if url := line.partition("#")[0].strip():
            try:
                check_address(url)
            except UsageError as error:
                raise UsageError(f"line {number}: {error}") from None
            yield url


class ServerList:
    """For one thread at a time."""

    def __init__(self, urls: Sequence[str], file: str | None) -> None:
        if not urls and file is None:
            raise UsageError("give the URL of a server, or a file of them")
        for url in urls:
            check_address(url)
        self._given, self._file = _names_to_look_up(urls), file
        self._text = self._trouble = ""
        self._listed: dict[str, str | None] = {}
        self._lookups: dict[str, _Lookup] = {}
        self._read_file()

    @property
    def is_fixed(self) -> bool:
        return self._file is None and not any(it.has_had_many for it in self._lookups.values())

    def entries(self, patience: float) -> list[Entry]:
        """Waits that many seconds for the names. One that has no answer yet is used as it is."""
        try:
            self._read_file()
            self._trouble = ""
        except UsageError as error:
            if self._trouble != str(error):
                _log_notice(f"{error}; going on with the servers that it had", "fallback")
            self._trouble = str(error)
        hosts = self._given | self._listed
        self._lookups = {it: self._lookups.get(it) or _Lookup(it) for it in hosts.values() if it}
        futures.wait([lookup.refresh() for lookup in self._lookups.values()], patience)
        found = {}
        for url, host in hosts.items():
            machines: list[tuple[str, ...]] = [()]
            is_one = True
            if host is not None:
                machines = self._lookups[host].machines or machines
                is_one = not self._lookups[host].has_had_many
            for addresses in machines:
                name = url if is_one or not addresses else _at_address(url, addresses[0])
                found[name] = Entry(name, url, addresses, is_one and len(hosts) == 1 and self._file is None)
        return list(found.values())

    def _read_file(self) -> None:
        if self._file is None:
            return
        try:
            with open(self._file, encoding="utf-8-sig") as file:
                if len(text := file.read(_LARGEST_FILE + 1)) > _LARGEST_FILE:
                    raise UsageError("it is larger than 1 MiB")
            if text != self._text:
                self._listed, self._text = _names_to_look_up(list(_urls_in(text))), text
        except (OSError, ValueError) as error:
            cause = "it is not UTF-8 text" if isinstance(error, UnicodeError) else error
            raise UsageError(f"the file of servers {self._file!r} cannot be used: {cause}") from None
