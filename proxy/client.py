"""The connection to one client."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from .settings import Settings

_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",
}
_COMMENT = b": keep-alive\n\n"


class Client:
    """Sends one response: whole, or as a stream that never stays silent for long."""

    def __init__(self, send: Send, keepalive_seconds: float) -> None:
        self.streaming = False
        self.waiting_since: float | None = None  # when a write began that the client has not yet taken
        self._asgi_send = send
        self._interval = keepalive_seconds
        self._wrote = False
        self._keepalive: asyncio.Task[None] | None = None

    async def respond(self, response: Response) -> None:
        await self._start(response.status_code, response.headers)
        await self._send({"type": "http.response.body", "body": response.body})

    async def open_stream(self, headers: Mapping[str, str]) -> None:
        self.streaming = True
        await self._start(200, {**headers, **_STREAM_HEADERS})
        self._keepalive = asyncio.create_task(self._keep_alive())

    async def write(self, data: bytes) -> None:
        if data:
            self._wrote = True
            await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def close_stream(self, data: bytes) -> None:
        self.stop_keepalive()
        await self._send({"type": "http.response.body", "body": data})

    def stop_keepalive(self) -> None:
        if self._keepalive:
            self._keepalive.cancel()

    async def _send(self, message: Message) -> None:
        self.waiting_since = self.waiting_since or time.monotonic()
        await self._asgi_send(message)
        self.waiting_since = None

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        raw = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _keep_alive(self) -> None:
        while True:
            await asyncio.sleep(self._interval)
            if not self._wrote:
                await self.write(_COMMENT)
            self._wrote = False


class WhileConnected(Response):
    """A response made by `work`, which is cancelled the moment that the client leaves, or once it stops reading."""

    def __init__(self, work: Callable[[Client], Awaitable[None]], settings: Settings) -> None:
        self._work = work
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        client = Client(send, self._settings.keepalive_seconds)
        work = asyncio.ensure_future(self._work(client))
        watch = asyncio.ensure_future(receive())  # the body has been read, so the next message is the disconnect
        try:
            patience, waited = self._settings.stall_timeout, 0.0
            while waited < patience and not (work.done() or watch.done()):
                await asyncio.wait((work, watch), timeout=patience - waited, return_when=asyncio.FIRST_COMPLETED)
                waited = time.monotonic() - client.waiting_since if client.waiting_since else 0
        finally:
            watch.cancel()
            work.cancel()
            client.stop_keepalive()
        await asyncio.wait((work,))
        if not work.cancelled():
            work.result()
