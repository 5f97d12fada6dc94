"""A scripted OpenAI-compatible server on loopback, in a thread of its own."""

import asyncio
import json
import re
import threading
from dataclasses import dataclass

from aiohttp import web

HEAD = {"id": "chatcmpl-up", "created": 1700000000, "model": "scripted"}
USAGE = {"prompt_tokens": 7, "completion_tokens": 11, "total_tokens": 18}
DONE = b"data: [DONE]\n\n"


def sse(payload):
    return b"data: " + json.dumps(payload, ensure_ascii=False).encode() + b"\n\n"


def chunk(delta=None, finish_reason=None, index=0, **extra):
    choice = {"index": index, "delta": delta or {}, "finish_reason": finish_reason, **extra}
    return {**HEAD, "object": "chat.completion.chunk", "choices": [choice]}


def completion(*messages, **extra):
    choices = [
        {
            "index": index,
            "message": {"role": "assistant", **({"content": message} if isinstance(message, str) else message)},
            "finish_reason": "stop",
        }
        for index, message in enumerate(messages)
    ]
    return {**HEAD, "object": "chat.completion", "choices": choices, "usage": USAGE, **extra}


def words(text):
    return re.findall(r"\s*\S+|\s+", text)


def text_stream(text, usage=False):
    chunks = [chunk({"role": "assistant", "content": ""}), *(chunk({"content": word}) for word in words(text))]
    chunks.append(chunk(finish_reason="stop"))
    if usage:
        chunks.append({**chunk(), "choices": [], "usage": USAGE})
    return [*chunks, DONE]


@dataclass
class Raw:
    body: bytes | dict
    status: int = 200
    headers: dict | None = None


@dataclass
class Seen:
    path: str
    headers: dict
    json: dict | None


class Upstream:
    """Set `script` to the answer, or to a function from the request's JSON to the answer.

    An answer is a string (a reply, streamed if the request asks), a dict (a JSON body), a `Raw`, a number (seconds of
    silence), or a list (a stream of chunks, bytes, pauses in seconds, and "reset").
    """

    def __init__(self):
        self.reset()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self.url = self._call(self._start())

    def reset(self):
        self.script = "Hello there."
        self.models = ["scripted"]
        self.requests = []
        self.hung_up = threading.Event()

    def close(self):
        self._call(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)

    def _call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _start(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"

    async def _handle(self, request):
        body = await request.json() if request.can_read_body else None
        self.requests.append(Seen(request.path, {k.lower(): v for k, v in request.headers.items()}, body))
        if request.path == "/v1/models":
            return web.json_response({"object": "list", "data": [{"id": m, "object": "model"} for m in self.models]})
        hung_up = self.hung_up
        try:
            return await self._answer(request, body, self.script(body) if callable(self.script) else self.script)
        except (asyncio.CancelledError, ConnectionError):
            hung_up.set()
            raise

    async def _answer(self, request, body, answer):
        if isinstance(answer, int | float):
            await asyncio.sleep(answer)
            answer = "Sorry for the wait."
        if isinstance(answer, str):
            usage = (body.get("stream_options") or {}).get("include_usage")
            answer = text_stream(answer, usage) if body.get("stream") else completion(answer)
        if isinstance(answer, dict):
            answer = Raw(answer)
        if isinstance(answer, Raw):
            data = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
            headers = {"content-type": "application/json", **(answer.headers or {})}
            return web.Response(body=data, status=answer.status, headers=headers)
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for item in answer:
            if item == "reset":
                request.transport.abort()
                break
            if isinstance(item, int | float):
                await asyncio.sleep(item)
            else:
                await response.write(item if isinstance(item, bytes) else sse(item))
        return response
