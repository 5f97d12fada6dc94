"""A streamed chat completion. The upstream's chunks are held as they came, and let go once their text is cleared."""

import time
from collections import deque
from dataclasses import dataclass, field

from ...backends import Json
from ...backends.sse import DONE, Event, json_event
from ...guardrail.gate import Gate
from ...guardrail.verdict import Verdict
from ..errors import Failure, error_body
from .base import OTHER, Ask, UpstreamFailure, check_held, cut_short, malformed
from .bursts import Burst, Slot
from .chat_fields import (
    HEAD,
    RUNNING,
    beside,
    choices_of,
    drop_start,
    plain_choice,
    top_level,
    waits_for_end,
    walk,
    written,
)
from .chat_reply import ChatReply
from .raw_json import spliced

_MAX_CHOICES = 256


@dataclass(slots=True)
class _Chunk:
    burst: Burst  # with one choice
    ranges: dict[str, tuple[int, int]]
    waits_for_end: bool


@dataclass(slots=True)
class _Later:
    """A chunk for no open choice. Any text in it is judged with that of `choice`."""

    encoded: bytes
    choice: int
    other_end: int


@dataclass(slots=True)
class _Lane:
    held: deque[_Chunk] = field(default_factory=deque)
    finish_reason: str | None = None
    has_role: bool = False
    role_is_ours: bool = False
    rebuilt: bool = False  # it has had text that is not the upstream's, so only chunks of our own making follow


class StreamedChat(ChatReply):
    def __init__(self, ask: Ask, gate: Gate) -> None:
        super().__init__(ask, gate)
        self._lanes: dict[int, _Lane] = {}
        self._ending: tuple[Json, bytes] | None = (
            None  # the chunk that ended the last open choice, kept for the verdict
        )
        self._later: deque[_Later] = deque()  # these must not overtake what is held
        self._held_bytes = 0
        self._text_chunks = 0
        self._sealed = self._saw_done = False

    @property
    def complete(self) -> bool:
        return self.over or len(self._lanes) >= self.ask.choices

    def take(self, data: bytes) -> None:
        for burst in self._bursts(data, self._slot):
            if burst.payload is None:
                self._saw_done = self.over = True
                self._finish_lanes()
            else:
                self._take_chunk(burst)
                self._text_chunks += burst.size - 1
        check_held(self._held_bytes)

    @staticmethod
    def _slot(payload: Json) -> Slot | None:
        choice = plain_choice(payload)
        if choice and type(delta := choice.get("delta")) is dict and len(delta) == 1:
            ((name, text),) = delta.items()
            if name in RUNNING and text and type(text) is str:
                return (payload.get("id"), choice["index"], name), delta, name
        return None

    def end_of_input(self) -> None:
        finished = self._lanes and all(self._lanes[index].finish_reason for index in self.open)
        if not self.over and not finished:
            raise cut_short()
        self.over = True
        self._finish_lanes()

    def _finish_lanes(self) -> None:
        for index in self._lanes:
            self.gate.finish(index)

    def _take_chunk(self, burst: Burst) -> None:
        payload, encoded = burst.payload, burst.encoded
        if payload.get("error"):
            raise UpstreamFailure(json_event({"error": payload["error"]}) if self.enforce else encoded)
        self._note_head(payload)
        choices = choices_of(payload)
        if self.enforce and len(choices) > 1:
            for index, choice in choices:
                alone = {**payload, "choices": [{**choice, "index": index}]}
                self._take_chunk(Burst(alone, json_event(alone)))
        elif not (live := [(index, choice) for index, choice in choices if self._is_live(index, choice)]):
            self._pass_on(payload, encoded, choices)
        elif self.enforce:
            self._hold(*live[0], burst)
        else:
            self._observe(payload, choices)
            self._emit(payload, encoded)

    def _is_live(self, index: int, choice: Json) -> bool:
        """False once the choice has ended: annotations and usage may still name it."""
        if index not in self._lanes:
            if len(self._lanes) == _MAX_CHOICES or (self._sealed and self.enforce):
                raise malformed("more choices than were asked for")
            self._lanes[index], self.open[index] = _Lane(), None
            if self._ending:
                self._out.append(self._ending[1] or json_event(self._ending[0]))
                self._ending = None
        ended = self._lanes[index].finish_reason
        if ended and self.enforce and (self._texts(choice, "delta") or beside(choice, "delta")[0]):
            raise malformed("text after the end of a choice")
        return index in self.open and not ended

    def _pass_on(self, payload: Json, encoded: bytes, choices: list[tuple[int, Json]]) -> None:
        """A chunk for no open choice."""
        if self.enforce and "choices" not in payload and any(" " in text for _, text in walk(payload, "event")):
            return  # words outside any choice, as from a server that speaks another format
        if self._rebuilt:
            return
        index, other_end = next(iter(self.open or self._lanes), 0), 0
        extras = [top_level(payload), *(beside(choice, "delta")[1] for _, choice in choices)]
        if choices and not self.enforce:
            self._observe(payload, choices)
        elif any(map(written, extras)):
            if not self._lanes:
                self._is_live(index, {})
            other_end = self._feed_extras(index, *extras)
        waits = other_end if self.enforce else 0
        if waits or self._later or self._ending or any(lane.held for lane in self._lanes.values()):
            self._later.append(_Later(encoded, index, waits))
            self._held_bytes += len(encoded)
        else:
            self._out.append(encoded)

    @property
    def _rebuilt(self) -> bool:
        return any(lane.rebuilt for lane in self._lanes.values())

    def _read(self, index: int, choice: Json, payload: Json) -> dict[str, tuple[int, int]]:
        ranges = self._feed_choice(index, choice, "delta", top_level(payload))
        self._text_chunks += len(ranges) > (OTHER in ranges)
        if reason := choice.get("finish_reason"):
            self._lanes[index].finish_reason = reason
        return ranges

    def _observe(self, payload: Json, choices: list[tuple[int, Json]]) -> None:
        """Text after the end of a choice is delivered, so it is judged too."""
        for index, choice in choices:
            self._read(index, choice, payload)
            if self._lanes[index].finish_reason:
                self.open.pop(index, None)

    def _hold(self, index: int, choice: Json, burst: Burst) -> None:
        ranges = self._read(index, choice, burst.payload)
        if not self._lanes[index].rebuilt:
            self._lanes[index].held.append(_Chunk(burst, ranges, self._waits_for_end(choice)))
            self._held_bytes += len(burst.encoded)

    def _waits_for_end(self, choice: Json) -> bool:
        return waits_for_end(choice)

    def _drop_start(self, choice: Json, name: str, count: int) -> None:
        choice["delta"][name] = drop_start(choice["delta"][name], count)

    def _emit(self, payload: Json, encoded: bytes | None = None) -> None:
        if self.open or self._sealed:
            self._out.append(encoded or json_event(payload))
        else:
            self._ending = payload, encoded or b""

    def release(self) -> bytes:
        for index in list(self.open):
            lane, passed = self._lanes[index], self.gate.passed(index)
            if self.enforce:
                self._release_chunks(index, lane, passed)
                for name, text in self._take_cleared(index):
                    self._send_delta(index, {name: text})
            if index in self.open and (passed or (self.over and not self.enforce)):
                self.end(index, lane.finish_reason or "")
        if self._later and not self._ending and not any(lane.held or lane.rebuilt for lane in self._lanes.values()):
            self._release_later()
        out, self._out = self._out, []
        return b"".join(out)

    def _release_chunks(self, index: int, lane: _Lane, passed: bool) -> None:
        reached: dict[str, int] = {}
        while lane.held:
            if lane.held[0].burst.size > 1:
                self._cut_first(index, lane.held)
            chunk = lane.held[0]
            choice = chunk.burst.payload["choices"][0]
            if not passed and (
                chunk.waits_for_end
                or choice.get("finish_reason")
                or any(end > self.gate.cleared(index, name) for name, (_, end) in chunk.ranges.items())
            ):
                break
            self._held_bytes -= len(lane.held.popleft().burst.encoded)
            delta, changed = choice.get("delta") or {}, False
            for name, (start, end) in chunk.ranges.items():
                reached[name] = end
                if (already := self._sent(index, name) - start) > 0:
                    self._drop_start(choice, name, already)
                    changed = True
            if isinstance(delta, dict) and delta.get("role"):
                lane.has_role = True
                if lane.role_is_ours:
                    del delta["role"]
                    changed = True
            if choice.get("finish_reason"):
                del self.open[index]
            self._emit(chunk.burst.payload, None if changed else chunk.burst.encoded)
        for name, end in reached.items():
            self._mark_sent(index, name, end)

    def _cut_first(self, index: int, held: deque[_Chunk]) -> None:
        ((name, (start, end)),) = held[0].ranges.items()
        if start < (cleared := self.gate.cleared(index, name)) < end:
            for part in reversed(held.popleft().burst.cut(cleared - start)):
                start = end - sum(map(len, part.texts))
                held.appendleft(_Chunk(part, {name: (start, end)}, False))
                end = start

    def _release_later(self) -> None:
        while self._later and self._later[0].other_end <= self._cleared_other(self._later[0]):
            encoded = self._later.popleft().encoded
            self._held_bytes -= len(encoded)
            self._out.append(encoded)

    def _cleared_other(self, chunk: _Later) -> int:
        return self.gate.cleared(chunk.choice, OTHER) if chunk.other_end else 0

    def _own_chunk(self, *choices: Json) -> Json:
        head = {"id": self.gate.id, "created": int(time.time()), "model": self.ask.payload.get("model") or ""}
        self.head = {**head, **{name: self.head[name] for name in HEAD if self.head.get(name)}}
        return {**self.head, "object": self.chunk_object, "choices": choices}

    def _send_delta(self, index: int, delta: Json, reason: str | None = None) -> None:
        lane = self._lanes[index]
        if not lane.has_role and self.enforce:
            lane.has_role = lane.role_is_ours = True
            delta = {"role": "assistant", **delta}
        self._emit(self._own_chunk(self._own_choice(index, "delta", delta, reason)))

    def _write(self, choice: int, name: str, text: str) -> None:
        lane = self._lanes[choice]
        lane.rebuilt = True
        self._held_bytes -= sum(len(chunk.burst.encoded) for chunk in lane.held)
        lane.held.clear()
        if text:
            self._send_delta(choice, {name: text})

    def _close(self, choice: int, reason: str) -> None:
        self._send_delta(choice, {}, reason or None)

    def seal(self, verdict: Verdict) -> bytes:
        (ending, encoded), self._ending, self._sealed = self._ending or (self._own_chunk(), b""), None, True
        return spliced(encoded, ending, verdict) or json_event({**ending, "usvt": verdict.to_dict()})

    def trailer(self) -> bytes:
        if not self._rebuilt:
            self._release_later()
        withheld = self._rebuilt or bool(self._later)
        options = self.ask.payload.get("stream_options")
        if withheld and isinstance(options, dict) and options.get("include_usage"):
            # An upstream that was closed early reports no usage; it sends about one token a chunk.
            usage = self._total_usage(self.usage or {"completion_tokens": self._text_chunks})
            self._out.append(json_event({**self._own_chunk(), "usage": usage}))
        if self._saw_done or withheld:
            self._out.append(Event(DONE).encode())
        return b"".join(self._out)

    def error(self, error: Failure) -> bytes:
        return error.event if isinstance(error, UpstreamFailure) else json_event(error_body(error))
