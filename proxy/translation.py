"""Serves any format from a model that only knows chat completions. The gate sees the answer after it is translated."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager

import orjson

from ..backends import Answer, Backend, Json, ModelError
from ..backends.base import CHAT
from ..backends.sse import DONE, Event, EventParser, json_event
from ..guardrail.verdict import CONTENT
from .formats import completions
from .formats.base import MAX_REPLY_CHARACTERS, Ask, Format, count_at, cut_short, malformed, parse_object, too_long
from .formats.chat_fields import choices_of, plain_text
from .formats.transcript import REASONING, Transcript, encode, new_id, object_at, objects_at


@asynccontextmanager
async def call_as_chat(backend: Backend, wire: Format, ask: Ask, headers: Mapping[str, str]) -> AsyncIterator[Answer]:
    if ask.untranslatable:
        message = (
            f"This model is served through chat completions, which cannot take {ask.untranslatable}. "
            "Leave it out, and send the whole conversation with each request."
        )
        raise ModelError(message, 400, "unsupported")
    if key := headers.get("x-api-key"):
        headers = {"authorization": f"Bearer {key}", **headers}
    async with backend.call(CHAT, ask.as_chat, headers) as answer:
        translator = _Blocks(wire.transcript(ask.payload)) if wire.transcript else _Completions(ask)
        if answer.status >= 300:
            yield answer
        elif answer.is_stream:
            yield Answer(200, answer.headers, _translated(translator, answer.body))
        else:
            yield Answer.of_json(translator.whole(_checked(await answer.read())), 200, answer.headers)


async def chat_chunks(body: AsyncIterator[bytes]) -> AsyncIterator[Json]:
    """The chunks of a streamed chat completion. Raises `ModelError` if it reports an error or is cut short."""
    parser, finished = EventParser(), False
    async for data in body:
        for event in parser.feed(data):
            if event.data and event.data.strip() == DONE:
                return
            chunk = _checked(event.data) if event.data else {}  # a comment is empty, and shows that the model is alive
            finished = finished or any(choice.get("finish_reason") for _, choice in choices_of(chunk))
            yield chunk
    if not finished:
        raise cut_short()


def _checked(data: bytes) -> Json:
    payload = parse_object(data)
    if error := payload.get("error"):
        raise ModelError(f"The upstream reported an error: {object_at(payload, 'error').get('message') or error}")
    return payload


async def _translated(translator: "_Blocks | _Completions", body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    async for chunk in chat_chunks(body):
        yield translator.chunk(chunk)
    yield translator.end()


class _Completions:
    def __init__(self, ask: Ask) -> None:
        self._wants_usage = bool(object_at(ask.payload, "stream_options").get("include_usage"))

    def chunk(self, chunk: Json) -> bytes:
        if not chunk.get("choices") and not (self._wants_usage and chunk.get("usage")):
            return b""
        return json_event(self.whole(chunk, "delta"))

    def end(self) -> bytes:
        return Event(DONE).encode()

    def whole(self, reply: Json, key: str = "message") -> Json:
        choices = [
            {
                "index": index,
                "text": plain_text(object_at(choice, key).get(CONTENT)),
                "logprobs": None,
                "finish_reason": choice.get("finish_reason"),
            }
            for index, choice in choices_of(reply)
        ]
        head: Json = {name: reply[name] for name in ("id", "created", "model", "usage") if name in reply}
        return {**head, "object": completions.OBJECT, "choices": choices}


class _Blocks:
    """Tool calls are written whole at the end, since chat may interleave them and these formats may not."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._calls: defaultdict[str, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._call_characters = 0
        self._reason = "stop"
        self._usage: Json = {}

    def chunk(self, chunk: Json) -> bytes:
        return self._sent(self._read(chunk, "delta"))

    def end(self) -> bytes:
        return self._sent(self._finish())

    def whole(self, reply: Json) -> Json:
        if not choices_of(reply):
            raise malformed("a reply that is not a chat completion")
        self._sent(self._read(reply, "message"))
        self.end()
        return self._transcript.whole()

    def _sent(self, events: Iterable[Json]) -> bytes:
        encoded = []
        for event in events:
            self._transcript.follow(event)
            encoded.append(encode(event))
        return b"".join(encoded)

    def _read(self, chunk: Json, key: str) -> Iterator[Json]:
        self._usage = object_at(chunk, "usage") or self._usage
        for _, choice in choices_of(chunk)[:1]:
            if chunk.get("model"):
                self._transcript.head["model"] = chunk["model"]
            yield from self._transcript.begin()
            body = object_at(choice, key)
            thought = body.get("reasoning_content") or body.get(REASONING)
            for name, value in ((REASONING, thought), (CONTENT, body.get(CONTENT)), ("refusal", body.get("refusal"))):
                if value and (text := plain_text(value)):
                    yield from self._transcript.write(name, text)
            for place, call in enumerate(objects_at(body, "tool_calls")):
                self._extend(str(call.get("index", place)), {**object_at(call, "function"), "id": call.get("id")})
            self._reason = str(choice.get("finish_reason") or self._reason)

    def _extend(self, index: str, fields: Json) -> None:
        for name in ("id", "name", "arguments"):
            if value := fields.get(name):
                self._calls[index][name].append(value if isinstance(value, str) else orjson.dumps(value).decode())
                self._call_characters += len(self._calls[index][name][-1])
        if self._call_characters > MAX_REPLY_CHARACTERS:
            raise too_long()

    def _finish(self) -> Iterator[Json]:
        # A call that the token limit or a filter cut off cannot be run.
        complete = self._reason not in ("length", "content_filter")
        for call in self._calls.values() if complete else ():
            call_id, name = next(iter(call["id"]), new_id("call")), next(iter(call["name"]), "")
            yield from self._transcript.call(call_id, name, "".join(call["arguments"]) or "{}")
        usage = {
            "input_tokens": count_at(self._usage, "prompt_tokens"),
            "output_tokens": count_at(self._usage, "completion_tokens"),
        }
        yield from self._transcript.finish("tool_calls" if self._calls and complete else self._reason, usage)
