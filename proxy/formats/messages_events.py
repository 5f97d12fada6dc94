"""The events of Anthropic's Messages."""

from collections.abc import Iterator

import orjson

from ...backends import Json
from ...guardrail.verdict import CONTENT
from ..errors import Failure, anthropic_error
from .base import BLOCKED, OTHER, malformed
from .bursts import Slot
from .chat_fields import written
from .transcript import REASONING, Meaning, Transcript, index_at, new_id, object_at, objects_at, without

# The signature of thinking that we wrote, cut or changed. An upstream would refuse it, so it is never sent back.
UNSIGNED = "usvt-unsigned"
_FIELDS = {"text": CONTENT, "thinking": REASONING}
_DELTA_KEYS = {"text_delta": "text", "thinking_delta": "thinking", "input_json_delta": "partial_json"}
_START, _DELTA, _STOP = "content_block_start", "content_block_delta", "content_block_stop"
_PLAIN = frozenset({"type", "index", "delta"})
_HEAD = ("id", "type", "role", "model", "usage")
_STOP_REASONS = {BLOCKED: "refusal", "length": "max_tokens", "tool_calls": "tool_use"}


def _delta(index: int | None, kind: str, text: str) -> Json:
    return {"type": _DELTA, "index": index, "delta": {"type": f"{kind}_delta", kind: text}}


def _delta_key(event: Json) -> str | None:
    """The key under which a delta extends one of its block's strings."""
    delta = object_at(event, "delta")
    key = _DELTA_KEYS.get(str(delta.get("type")))
    return key if event["type"] == _DELTA and key and isinstance(delta.get(key), str) else None


class MessagesTranscript(Transcript):
    def __init__(self, request: Json) -> None:
        super().__init__(request)
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._open: dict[int, list[str]] = {}
        self._own: str | None = None

    @staticmethod
    def read(event: Json) -> Meaning:
        name, index, delta = event["type"], index_at(event, "index"), object_at(event, "delta")
        if key := _delta_key(event):
            rest = None if len(delta) == 2 and event.keys() <= _PLAIN else {**event, "delta": {**delta, key: None}}
            return Meaning(index, (key, index), _FIELDS.get(key, OTHER), delta[key], rest)
        kind = str(object_at(event, "content_block").get("type"))
        is_last = name == "message_stop"
        ends = is_last or (name == "message_delta" and bool(delta.get("stop_reason")))
        # A stop sequence is the client's own text.
        rest = {**event, "delta": without(delta, frozenset({"stop_sequence"})) if delta else event.get("delta")}
        meaning = Meaning(index, None, _FIELDS.get(kind, OTHER), "", rest, name == _START, name == _STOP, ends, is_last)
        # A citation splits a sentence into blocks.
        return meaning._replace(for_client=kind == "tool_use", pauses_text=name == _STOP)

    @staticmethod
    def slot(event: Json) -> Slot | None:
        if event.get("type") == _DELTA and event.keys() <= _PLAIN and len(delta := object_at(event, "delta")) == 2:
            key = _DELTA_KEYS.get(str(delta.get("type")))
            if key in _FIELDS and type(delta.get(key)) is str:
                return (event.get("index"), key), delta, key
        return None

    @staticmethod
    def events_of(reply: Json) -> Iterator[Json]:
        if "content" not in reply and not reply.get("error"):
            raise malformed("a reply that is not a message")
        yield {"type": "message_start", "message": {name: reply[name] for name in _HEAD if name in reply}}
        for index, block in enumerate(objects_at(reply, "content")):
            kind = str(block.get("type"))
            running = kind in _FIELDS and isinstance(block.get(kind), str)
            yield {"type": _START, "index": index, "content_block": {**block, kind: ""} if running else block}
            if running:
                yield _delta(index, kind, block[kind])
            if running and "signature" in block:
                yield _delta(index, "signature", block["signature"])
            yield {"type": _STOP, "index": index}
        ending = {name: reply[name] for name in ("stop_reason", "stop_sequence", "stop_details") if name in reply}
        extras = written(reply, {*_HEAD, *ending, "content"})
        yield {"type": "message_delta", "delta": ending, "usage": reply.get("usage"), "beside": extras}
        yield {"type": "message_stop"}

    @staticmethod
    def facts(event: Json) -> Json:
        return object_at(event, "message") or event

    @staticmethod
    def with_text(delta: Json, text: str, bare: bool) -> Json:
        key = _DELTA_KEYS[delta["delta"]["type"]]
        return _delta(delta.get("index"), key, text) if bare else {**delta, "delta": {**delta["delta"], key: text}}

    def follow(self, event: Json, size: int = 1) -> bool:
        name, index, delta = event["type"], event.get("index"), object_at(event, "delta")
        if name == "message_start":
            self._message = {**object_at(event, "message")}
        elif name == "message_delta":
            self._message |= {**delta, "usage": {**object_at(self._message, "usage"), **object_at(event, "usage")}}
        elif name == _START and index is not None:
            self._blocks[index], self._open[index] = {**object_at(event, "content_block")}, []
        elif index in self._open:
            block = self._blocks[index]
            if key := _delta_key(event):
                self._open[index].append(delta[key])
            elif "signature" in delta:
                block["signature"] = delta["signature"]
            elif name == _STOP and (text := "".join(self._open.pop(index))) and str(block.get("type")) in _FIELDS:
                block[block["type"]] = text
        return False

    def amend(self, event: Json, usage: Json, rewritten: bool) -> Json:
        if event["type"] == "message_delta":
            return {**event, "usage": usage}
        if rewritten and "signature" in object_at(event, "delta"):
            return _delta(event.get("index"), "signature", UNSIGNED)
        return event

    def begin(self) -> Iterator[Json]:
        if not self._message:
            message = {
                **{"id": new_id("msg"), "type": "message", "role": "assistant", "model": self.request.get("model")},
                **self.head,
                **{"content": [], "stop_reason": None, "stop_sequence": None},
                "usage": {"input_tokens": 0, "output_tokens": 0},
            }
            yield {"type": "message_start", "message": message}

    def write(self, name: str, text: str) -> Iterator[Json]:
        kind = "thinking" if name == REASONING else "text"
        if self._own != kind:
            yield from self._add({"type": kind, kind: "", **({"signature": ""} if name == REASONING else {})})
            self._own = kind
        yield _delta(max(self._blocks), kind, text)

    def call(self, call_id: str, name: str, arguments: str) -> Iterator[Json]:
        try:
            parsed = orjson.loads(arguments)
        except orjson.JSONDecodeError:
            raise malformed("tool arguments that are not JSON") from None
        yield from self._add({"type": "tool_use", "id": call_id, "name": name, "input": {}})
        index = max(self._blocks)
        yield {"type": _DELTA, "index": index, "delta": {"type": "input_json_delta", "partial_json": arguments}}
        self._blocks[index]["input"] = parsed

    def _add(self, block: Json) -> Iterator[Json]:
        yield from self._close_blocks()
        yield {"type": _START, "index": max(self._blocks, default=-1) + 1, "content_block": block}

    def _close_blocks(self) -> Iterator[Json]:
        yield from self.begin()
        self._own = None
        for index in list(self._open):
            if self._blocks[index].get("type") == "thinking":
                yield _delta(index, "signature", UNSIGNED)
            yield {"type": _STOP, "index": index}

    def finish(self, reason: str, usage: Json) -> Iterator[Json]:
        yield from self._close_blocks()
        ending = {"stop_reason": _STOP_REASONS.get(reason, "end_turn"), "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}

    def error(self, error: Failure) -> Json:
        return anthropic_error(error)

    def whole(self) -> Json:
        return {**self._message, "content": list(self._blocks.values())}
