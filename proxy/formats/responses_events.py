"""The events of OpenAI's Responses."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...backends import Json
from ...guardrail.verdict import CONTENT
from ..errors import Failure, error_body
from .base import BLOCKED, OTHER, count_at, malformed
from .bursts import Slot
from .chat_fields import written
from .transcript import REASONING, Meaning, Transcript, index_at, new_id, object_at, objects_at, without


class _Kind(NamedTuple):
    """A kind of running text, and the names under which the format carries it."""

    field: str
    type: str
    events: str
    key: str = "text"
    parts: str = "content"
    part_events: str = "response.content_part"

    def part(self, text: str) -> Json:
        return {"type": self.type, self.key: text, **({"annotations": []} if self is _TEXT else {})}

    def event(self, step: str, place: Json, **fields: Any) -> Json:
        return {"type": f"{self.events}.{step}", **place, **fields, **({"logprobs": []} if self is _TEXT else {})}


_TEXT = _Kind(CONTENT, "output_text", "response.output_text")
_REFUSAL = _Kind("refusal", "refusal", "response.refusal", "refusal")
_THOUGHT = _Kind(REASONING, "reasoning_text", "response.reasoning_text")
_SUMMARY = _Kind(
    REASONING, "summary_text", "response.reasoning_summary_text", "text", "summary", "response.reasoning_summary_part"
)
_BY_TYPE = {kind.type: kind for kind in (_TEXT, _REFUSAL, _THOUGHT, _SUMMARY)}
_BY_DELTA = {f"{kind.events}.delta": kind for kind in _BY_TYPE.values()}
_OWN = {CONTENT: _TEXT, "refusal": _REFUSAL, REASONING: _SUMMARY}
_ITEM_FIELDS = {"message": CONTENT, "reasoning": REASONING}
_ADDED, _DONE = "response.output_item.added", "response.output_item.done"
_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_INCOMPLETE = {BLOCKED: "content_filter", "length": "max_output_tokens"}
_PLACE = ("item_id", "output_index", "content_index", "summary_index")
_PLAIN = frozenset({"type", "sequence_number", "logprobs", "obfuscation", "delta", *_PLACE})
_ECHOED = (
    *("instructions", "metadata", "model", "parallel_tool_calls", "temperature", "tool_choice", "tools", "top_p"),
    *("max_output_tokens", "previous_response_id", "reasoning", "service_tier", "text", "truncation", "user"),
)
# All that is kept of a response once text has been withheld, since an unknown key might repeat it.
_HEAD = frozenset(
    {"id", "object", "created_at", "completed_at", "status", "error", "incomplete_details", "store", "conversation"}
    | {"background", "max_tool_calls", "prompt", "prompt_cache_key", "safety_identifier", "top_logprobs", *_ECHOED}
)


class _Part(NamedTuple):
    kind: _Kind
    place: Json
    pieces: list[str]


def _key(event: Json) -> tuple[int | None, ...]:
    return index_at(event, "output_index"), index_at(event, "content_index"), index_at(event, "summary_index")


def _place(event: Json) -> Json:
    return {name: event[name] for name in _PLACE if name in event}


def _usage(usage: Json) -> Json:
    return {
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 0},
        **usage,
        "total_tokens": usage["input_tokens"] + usage["output_tokens"],
    }


def _head(response: Json) -> Json:
    return {name: value for name, value in response.items() if name in _HEAD}


class ResponsesTranscript(Transcript):
    json_notice_field = "refusal"

    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._response: Json = {}
        self._items: dict[int, Json] = {}
        self._open: dict[int, None] = {}
        self._parts: dict[tuple[int | None, ...], _Part] = {}
        self._own: _Part | None = None
        self._number: int | None = None

    @staticmethod
    def read(event: Json) -> Meaning:
        name, delta, key = event["type"], event.get("delta"), _key(event)
        if name in _BY_DELTA and isinstance(delta, str):
            kind = _BY_DELTA[name]
            return Meaning(key[0], (kind.type, *key), kind.field, delta, without(event, _PLAIN))
        if name == "response.audio.delta":
            return Meaning(key[0], name, rest=without(event, _PLAIN))
        if isinstance(delta, str):
            return Meaning(key[0], (name, *key), OTHER, delta, without(event, _PLAIN))
        response, item, ends = object_at(event, "response"), object_at(event, "item"), name in _ENDINGS
        # The head of a response is the client's own request, which is not ours to judge.
        rest = {**event, "response": [response.get("output"), written(response, {*_HEAD, "output"})]}
        field = _ITEM_FIELDS.get(str(item.get("type")), OTHER)
        return Meaning(key[0], None, field, "", rest, name == _ADDED, name == _DONE, ends, ends)._replace(
            for_client="call_id" in item or item.get("type") in ("function_call", "mcp_approval_request"),
            ends_text=name in (_DONE, f"{_SUMMARY.part_events}.done"),
            pauses_text=name == f"{_TEXT.part_events}.done",
        )

    @staticmethod
    def slot(event: Json) -> Slot | None:
        name, plain = str(event.get("type")), event.keys() <= _PLAIN and not event.get("logprobs")
        if plain and name in _BY_DELTA and type(event.get("delta")) is str:
            return (name, *map(event.get, _PLACE)), event, "delta"
        return None

    @staticmethod
    def events_of(reply: Json) -> Iterator[Json]:
        if "output" not in reply and not reply.get("error"):
            raise malformed("a reply that is not a response")
        yield {"type": "response.created", "response": {**_head(reply), "output": []}}
        for index, item in enumerate(objects_at(reply, "output")):
            lists = [
                name for name in ("summary", "content") if str(item.get("type")) in _ITEM_FIELDS and item.get(name)
            ]
            yield {"type": _ADDED, "output_index": index, "item": {**item, **{name: [] for name in lists}}}
            for name in lists:
                for number, part in enumerate(objects_at(item, name)):
                    if kind := _BY_TYPE.get(str(part.get("type"))):
                        place = {"output_index": index, f"{name}_index": number}
                        yield kind.event("delta", place, delta=part.get(kind.key))
                        yield {"type": f"{kind.part_events}.done", **place, "part": part}
            yield {"type": _DONE, "output_index": index, "item": item}
        yield {"type": "response.completed", "response": reply}

    @staticmethod
    def facts(event: Json) -> Json:
        return object_at(event, "response")

    @staticmethod
    def with_text(delta: Json, text: str, bare: bool) -> Json:
        return _BY_DELTA[delta["type"]].event("delta", _place(delta), delta=text) if bare else {**delta, "delta": text}

    def follow(self, event: Json, size: int = 1) -> bool:
        name, key = event["type"], _key(event)
        index = key[0]
        if name in _BY_DELTA and isinstance(event.get("delta"), str):
            if key not in self._parts:
                self._parts[key] = _Part(_BY_DELTA[name], _place(event), [])
            self._parts[key].pieces.append(event["delta"])
        elif response := object_at(event, "response"):
            self._response = response
        elif index is not None and name in (_ADDED, _DONE):
            self._items[index] = {**object_at(event, "item")}
            self._parts = {at: part for at, part in self._parts.items() if at[0] != index}
            self._open[index] = None
            if name == _DONE:
                del self._open[index]
        elif name.endswith("_part.added") and (kind := _BY_TYPE.get(str(object_at(event, "part").get("type")))):
            self._parts[key] = _Part(kind, _place(event), [])
        elif name.endswith("_part.done") and (part := self._parts.pop(key, None)) and index in self._items:
            item, parts = self._items[index], part.kind.parts
            item[parts] = [*objects_at(item, parts), object_at(event, "part")]
        return self._renumber(event, size)

    def _renumber(self, event: Json, size: int) -> bool:
        """Numbers run on from the upstream's first, with no gap where an event was left out."""
        number = event.get("sequence_number")
        if self._number is None:
            self._number = count_at(event, "sequence_number")
        if number == self._number + size - 1:
            self._number += size
            return False
        event["sequence_number"] = self._number
        self._number += 1
        return True

    def amend(self, event: Json, usage: Json, rewritten: bool) -> Json:
        if not (response := object_at(event, "response")):
            return event
        amended = {**_head(response), "output": response.get("output"), "usage": _usage(usage)}
        return {"type": event["type"], "response": amended}

    def begin(self) -> Iterator[Json]:
        if not self._response:
            response = {
                **{"id": new_id("resp"), "object": "response", "created_at": int(time.time()), "model": ""},
                **{"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "store": False},
                **{name: self.request[name] for name in _ECHOED if self.request.get(name) is not None},
                **self.head,
                **{"status": "in_progress", "error": None, "incomplete_details": None, "output": []},
            }
            yield {"type": "response.created", "response": response}
            yield {"type": "response.in_progress", "response": response}

    def write(self, name: str, text: str) -> Iterator[Json]:
        kind = _OWN[name]
        if not self._own or self._own.kind is not kind:
            item: Json = {"id": new_id("rs"), "type": "reasoning", "summary": []}
            if name != REASONING:
                item = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
            place = {**self._next_place(item), f"{kind.parts}_index": 0}
            yield from self._add(item, place)
            yield {"type": f"{kind.part_events}.added", **place, "part": kind.part("")}
            self._own = _Part(kind, place, [])
        yield kind.event("delta", self._own.place, delta=text)

    def call(self, call_id: str, name: str, arguments: str) -> Iterator[Json]:
        item = {"id": new_id("fc"), "type": "function_call", "call_id": call_id, "name": name, "arguments": ""}
        place = self._next_place(item)
        yield from self._add(item, place)
        yield {"type": "response.function_call_arguments.delta", **place, "delta": arguments}
        yield {"type": "response.function_call_arguments.done", **place, "name": name, "arguments": arguments}
        done = {**item, "arguments": arguments, "status": "completed"}
        yield {"type": _DONE, "output_index": place["output_index"], "item": done}

    def _next_place(self, item: Json) -> Json:
        return {"item_id": item["id"], "output_index": max(self._items, default=-1) + 1}

    def _add(self, item: Json, place: Json) -> Iterator[Json]:
        yield from self._close_items("completed")
        yield {"type": _ADDED, "output_index": place["output_index"], "item": {**item, "status": "in_progress"}}

    def _close_items(self, status: str) -> Iterator[Json]:
        yield from self.begin()
        self._own = None
        for kind, place, pieces in list(self._parts.values()):
            text = "".join(pieces)
            yield kind.event("done", place, **{kind.key: text})
            yield {"type": f"{kind.part_events}.done", **place, "part": kind.part(text)}
        for index in list(self._open):
            yield {"type": _DONE, "output_index": index, "item": {**self._items[index], "status": status}}

    def finish(self, reason: str, usage: Json) -> Iterator[Json]:
        status = "incomplete" if reason in _INCOMPLETE else "completed"
        yield from self._close_items(status)
        response = {
            **_head(self._response),
            "status": status,
            "incomplete_details": {"reason": _INCOMPLETE[reason]} if reason in _INCOMPLETE else None,
            "output": list(self._items.values()),
            "usage": _usage(usage),
        }
        # A block also ends in `response.completed`, without which the SDK raises instead of showing the notice.
        yield {"type": "response.incomplete" if reason == "length" else "response.completed", "response": response}

    def error(self, error: Failure) -> Json:
        # The format's own fields, and the `error` object on which the SDK raises.
        return {"type": "error", "code": error.code, "message": str(error), "param": None, **error_body(error)}

    def whole(self) -> Json:
        return self._response
