"""Many stand-ins for vLLM on loopback. Each has the plug-in's real frontend, over a worker without weights.

They are for the driver's own logic and for scale. engine_tests/ has real servers.
"""

import asyncio
import contextlib
import dataclasses
import json
import socket
import subprocess
import threading
import urllib.error
import urllib.request
import uuid
from concurrent import futures

from pulsepack.engines._frontend import Frontend
from pulsepack.engines._messages import error_fields


class StandIn(Frontend):
    def __init__(self, fleet):
        super().__init__()
        self.fleet, self.url, self.pauses, self.requests = fleet, None, 0, 0
        self.error = None
        """What preparing a step fails with."""
        self.may_answer, self.may_prepare, self.may_load = (threading.Event() for _ in range(3))
        for gate in self.may_answer, self.may_prepare, self.may_load:
            gate.set()
        self.restart()

    def restart(self):
        self.version, self.is_paused = "default", False
        self.worker = dict.fromkeys(["order", "prepared", "held", "error"]) | {"asleep": [], "was_full": True}
        self.worker |= dict.fromkeys(["is_busy", "is_settled", "is_torn", "is_paused_by_driver"], False)
        self.worker |= {"process": uuid.uuid4().hex, "fetched_bytes": 100}

    async def answer(self, request):
        self.asked = request.get("target", getattr(self, "asked", None))
        return await super().answer(request)

    async def ask(self, order, argument=None):
        if order == "prepare":
            error = self.error and error_fields(self.error)
            self.worker |= {"order": argument["id"], "prepared": self.asked["manifest"], "error": error}
        elif order == "settle":
            self.worker |= {"is_settled": True, "is_paused_by_driver": False, "prepared": None}
        return [self.worker | {"is_busy": bool(self.worker["prepared"]) and not self.may_prepare.is_set()}]

    async def label(self):
        return self.version

    async def set_label(self, label):
        self.version = label

    async def _is_paused(self):
        return self.is_paused

    def _check_set_up(self, workers):
        pass

    async def _write(self, target, lets_finish):
        self.worker["is_paused_by_driver"], self.is_paused = not self.is_paused, True
        self.pauses += 1
        self.fleet.most_paused = max(self.fleet.most_paused, sum(it.is_paused for it in self.fleet.servers))
        await asyncio.sleep(self.fleet.load_seconds)
        await passing(self.may_load)
        self.worker |= {"was_full": not self.worker["held"], "held": dataclasses.asdict(target)}
        self.worker["is_settled"] = False
        return await self.ask("status")

    async def _resume(self):
        self.is_paused = False


async def passing(gate):
    while not gate.is_set():
        await asyncio.sleep(0.01)


class StandIns:
    def __init__(self):
        self.servers, self.most_paused, self.load_seconds, self.tls = [], 0, 0, None
        self._loop, self._listeners = asyncio.new_event_loop(), []
        self._thread = threading.Thread(target=self._loop.run_forever)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        async def close():
            for listener in self._listeners:
                listener.close()
            others = asyncio.all_tasks() - {asyncio.current_task()}
            for task in others:
                task.cancel()
            await asyncio.gather(*others, return_exceptions=True)

        asyncio.run_coroutine_threadsafe(close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def add(self, host="127.0.0.1", port=0):
        server = StandIn(self)
        server.url = self.listen(lambda: server, host, port)
        self.servers.append(server)
        return server

    def many(self, count):
        return [self.add() for _ in range(count)]

    def listen(self, choose, host="127.0.0.1", port=0):
        """`choose` gives the server for each request, as a load balancer does."""

        async def serve(reader, writer):
            with (
                contextlib.closing(writer),
                contextlib.suppress(ConnectionError, asyncio.CancelledError, EOFError),
            ):
                head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
                server, status, body = choose(), 404, b"{}"
                server.requests += 1
                server.host = head.split("host: ")[1].split()[0]
                await passing(server.may_answer)
                if head.startswith("post /collective_rpc"):
                    call = json.loads(
                        await reader.readexactly(int(head.split("content-length:")[1].split()[0]))
                    )
                    status, body = (
                        200,
                        json.dumps({"results": [await server.answer(json.loads(call["args"][1]))]}).encode(),
                    )
                await passing(server.may_answer)
                writer.write(f"HTTP/1.1 {status} OK\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
                await writer.drain()

        listener = asyncio.run_coroutine_threadsafe(
            asyncio.start_server(serve, host, port, ssl=self.tls), self._loop
        ).result()
        self._listeners.append(listener)
        return f"http://{host}:{listener.sockets[0].getsockname()[1]}"


@contextlib.contextmanager
def process_of(command, **arguments):
    with subprocess.Popen(command, **arguments) as process:
        try:
            yield process
        finally:
            process.kill()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def fetch(address, route, method="GET"):
    """The status and the text. The status is None while nothing listens."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        reply = opener.open(urllib.request.Request(f"http://{address}{route}", method=method), timeout=60)
    except urllib.error.HTTPError as refusal:
        reply = refusal
    except OSError:
        return None, ""
    with reply:
        return reply.status, reply.read().decode()


@contextlib.contextmanager
def following(engine, interval=0.02, **arguments):
    stop = threading.Event()
    with futures.ThreadPoolExecutor() as thread:
        ended = thread.submit(engine.follow, interval, stop=stop, **arguments)
        try:
            yield ended
        finally:
            stop.set()
            ended.result()
