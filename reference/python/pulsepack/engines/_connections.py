"""Connections to one server, also where its name has many addresses."""

import functools
import http.client
import socket
import ssl
import urllib.request
from collections.abc import Sequence
from typing import Any

_KEEP_ALIVE = {socket.TCP_KEEPIDLE: 10, socket.TCP_KEEPINTVL: 5, socket.TCP_KEEPCNT: 3}


@functools.cache
def _tls() -> ssl.SSLContext:
    """Reading the certificate authorities costs more than all of a step's requests."""
    return ssl.create_default_context()


class _Handler(urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
    """The name in the URL is still what the request and the certificate must have."""

    def __init__(self, addresses: Sequence[str]) -> None:
        urllib.request.AbstractHTTPHandler.__init__(self)
        self._addresses = addresses

    def http_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(http.client.HTTPConnection, request)

    def https_open(self, request: urllib.request.Request) -> http.client.HTTPResponse:
        return self._open(http.client.HTTPSConnection, request, context=_tls())

    def _open(self, kind: Any, request: urllib.request.Request, **settings: Any) -> http.client.HTTPResponse:
        def connection(*arguments: Any, **keywords: Any) -> Any:
            made = kind(*arguments, **keywords)
            made._create_connection = self._connect
            return made

        return self.do_open(connection, request, **settings)

    def _connect(self, place: tuple[str, int], timeout: float, _: object) -> socket.socket:
        *others, last = self._addresses or [place[0]]
        for address in others:
            try:
                return _watched(socket.create_connection((address, place[1]), timeout))
            except OSError:
                continue
        return _watched(socket.create_connection((last, place[1]), timeout))


def _watched(connection: socket.socket) -> socket.socket:
    """A load may take many minutes, and a machine that dies meanwhile closes nothing."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEP_ALIVE.items():
        connection.setsockopt(socket.IPPROTO_TCP, option, value)
    return connection


def opener_for(addresses: Sequence[str], may_use_proxy: bool) -> urllib.request.OpenerDirector:
    """`addresses` are tried in order. Without any, the URL's host is looked up."""
    proxies = urllib.request.ProxyHandler(None if may_use_proxy else {})
    return urllib.request.build_opener(proxies, _Handler(addresses))
