"""Gives each request an id, which the log, the event, the upstream and the client all see."""

import asyncio
import os
import re

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from .logs import request_ids
from .metrics import Metrics

_HEADER = b"x-request-id"
_PLAIN_ID = re.compile(rb"[\w.:=/+-]{1,128}")
_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-")
_UNWIND_SECONDS = 0.25


class Traced:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._open_requests = metrics.open_requests
        self._cut_short = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(scope, receive, send)
        headers = dict(scope["headers"])
        given = _PLAIN_ID.fullmatch(headers.get(_HEADER, b""))
        request_id = given[0] if given else os.urandom(16).hex().encode()
        if _HEADER not in headers:
            scope["headers"] = [*scope["headers"], (_HEADER, request_id)]
        trace = _TRACEPARENT.match(headers.get(b"traceparent", b""))
        request_ids.set({"request_id": request_id.decode(), **({"trace_id": trace[1].decode()} if trace else {})})

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                # An upstream's own x-request-id is what its support asks for, so it is never replaced.
                sent = dict(message["headers"])
                ours = [(name, request_id) for name in (_HEADER, b"x-usvt-request-id") if name not in sent]
                message["headers"] = [*message["headers"], *ours]
            await send(message)

        self._open_requests.inc()
        try:
            return await self._app(scope, receive, send_with_id)
        except asyncio.CancelledError:
            self._cut_short = True
            raise
        finally:
            self._open_requests.dec()

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def receive_once_unwound() -> Message:
            # The server cancels the replies that outlast the drain and does not wait for them to be recorded.
            message = await receive()
            await asyncio.sleep(0)
            if self._cut_short:
                await asyncio.sleep(_UNWIND_SECONDS)
            return message

        await self._app(scope, receive_once_unwound, send)
