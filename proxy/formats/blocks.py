"""A reply that is a list of blocks, as in Responses and Messages. Events wait in one queue, and leave as they came.

These formats repeat their text in later events. A string that equals one already judged is a repeat; any other is
judged in its turn, so an event or field that we have never heard of hides nothing.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

import orjson

from ...backends import Json
from ...guardrail.gate import Gate
from ...guardrail.verdict import CONTENT, Verdict
from ..errors import Failure
from .base import OTHER, Ask, Reply, UpstreamFailure, check_held, count_at, cut_short, malformed
from .bursts import Burst
from .chat_fields import walk
from .raw_json import spliced
from .transcript import REASONING, Meaning, Transcript, encode, object_at, swapped


@dataclass(slots=True)
class _Call:
    """A block that is released whole. `other_end` is known once it has closed."""

    arguments: defaultdict[Hashable, list[str]] = field(default_factory=lambda: defaultdict(list))
    other_end: int | None = None


@dataclass(slots=True)
class _Piece:
    burst: Burst
    meaning: Meaning
    end: int  # of its running text, in that field
    other_end: int  # how much of OTHER must be cleared first
    call: _Call | None

    @property
    def is_text(self) -> bool:
        return self.meaning.field != OTHER and self.meaning.part is not None


class StreamedBlocks(Reply):
    def __init__(self, transcript: type[Transcript], ask: Ask, gate: Gate) -> None:
        super().__init__(ask, gate)
        self.open[0] = None
        self._transcript = transcript(ask.payload)
        self.notice_field = transcript.json_notice_field if ask.json_mode else CONTENT
        self._queue: deque[_Piece] = deque()
        self._ending: list[tuple[Json, bytes]] = []  # from the event that carries the verdict on
        self._calls: dict[int | None, _Call] = {}
        self._texts: defaultdict[Hashable, list[str]] = defaultdict(list)
        self._grown: set[Hashable] = set()
        # Of each part, the upstream's text that has left the queue, and what the client was given for it.
        self._given: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        self._rewritten: dict[Hashable, int | None] = {}  # the block of each part that differs
        self._swaps: dict[str, str] = {}
        self._field = OTHER
        self._last_text = Meaning()
        self._last: Json | None = None
        self._held_bytes = self._deltas = 0
        self._ended = self._changed = False

    @property
    def complete(self) -> bool:
        return True

    def take(self, data: bytes) -> None:
        for burst in self._bursts(data, self._transcript.slot):
            if burst.payload is None:
                self.end_of_input()
            else:
                self._take_event(burst)
        check_held(self._held_bytes)

    def end_of_input(self) -> None:
        if not self._ended:
            raise cut_short()
        self.over = True

    def _take_event(self, burst: Burst) -> None:
        event, encoded = burst.payload, burst.encoded
        kind = event.get("type")
        if kind == "error" or (kind is None and event.get("error")):
            raise UpstreamFailure(encoded)
        if not isinstance(kind, str) or not kind.isprintable():
            raise malformed("an event with no type")
        meaning, end = self._transcript.read(event), 0
        if meaning.part is None:
            self._note_facts(self._transcript.facts(event))
            self._end_sentences(meaning)
        call = self._calls.get(meaning.block)
        if meaning.field == OTHER and (meaning.opens or meaning.part is not None):
            call = self._calls.setdefault(meaning.block, _Call())
            self._count(len(meaning.delta))
            call.arguments[meaning.part].append(meaning.delta)
        elif meaning.part is not None:
            end = self._feed(0, meaning.field, meaning.delta, self.ask.json_mode and meaning.field == CONTENT, True)
            self._texts[meaning.part].append(meaning.delta)
            self._grown.add(meaning.part)
            self._deltas += burst.size
            self._last_text = meaning
        if meaning.rest:
            self._judge_other(text for _, text in walk(meaning.rest, OTHER))
        self._ended = self._ended or meaning.ends
        for block in list(self._calls) if self._ended else [meaning.block] if call and meaning.closes else ():
            closed = self._calls.pop(block)
            self._judge_other(map("".join, closed.arguments.values()))
            closed.other_end = self._other_end[0]
        if self._ended:
            self.gate.finish(0)
            self.over = meaning.is_last
        if self.enforce:
            self._queue.append(_Piece(burst, meaning, end, self._other_end[0], call))
            self._held_bytes += len(encoded)
        else:
            self._last = event
            self._send(event, encoded, meaning.ends)

    def _end_sentences(self, meaning: Meaning) -> None:
        if meaning.opens and meaning.field != self._field:
            self._field = meaning.field
            for name in (REASONING, CONTENT, "refusal"):
                self.gate.end_sentence(0, name)
        elif (meaning.ends_text or meaning.pauses_text) and meaning.block == self._last_text.block:
            self.gate.end_sentence(0, self._last_text.field, if_finished=not meaning.ends_text)

    def _note_facts(self, facts: Json) -> None:
        self.head = self.head or {name: facts[name] for name in ("id", "model") if name in facts}
        if usage := object_at(facts, "usage"):
            self.usage = {**(self.usage or {}), **{name: count for name, count in usage.items() if count is not None}}

    def _judge_other(self, texts: Iterable[str]) -> None:
        for text in texts:
            while self._grown:
                self._judged[0].add("".join(self._texts[self._grown.pop()]))
            self._feed_other(0, text)

    def release(self) -> bytes:
        while self._queue and self._release_piece(self._first_piece()):
            self._held_bytes -= len(self._queue.popleft().burst.encoded)
        if self.over and not self._queue and (not self.enforce or (self._ending and self.gate.passed(0))):
            self.open.clear()
        out, self._out = self._out, []
        return b"".join(out)

    def _first_piece(self) -> _Piece:
        """A burst is cut where its cleared text ends."""
        piece = self._queue[0]
        end, start = piece.end, piece.end - len(piece.meaning.delta)
        if piece.burst.size > 1 and start < (cleared := self.gate.cleared(0, piece.meaning.field)) < end:
            for part in reversed(self._queue.popleft().burst.cut(cleared - start)):
                meaning = piece.meaning._replace(delta="".join(part.texts))
                self._queue.appendleft(replace(piece, burst=part, meaning=meaning, end=end))
                end -= len(meaning.delta)
        return self._queue[0]

    def _release_piece(self, piece: _Piece) -> bool:
        """False if some of it must wait."""
        needed = piece.call.other_end if piece.call else piece.other_end
        if needed is None or (needed and needed > self.gate.cleared(0, OTHER)):
            return False
        # A client acts on a tool call or on structured output, so it gets neither from a reply that is then blocked.
        acted_on = piece.meaning.for_client or (self.ask.json_mode and piece.meaning.field == CONTENT)
        if acted_on and not (self.over and self.gate.passed(0)):
            return False
        if piece.is_text:
            return self._release_text(piece)
        if not self._changed:
            self._emit(piece.burst.payload, piece.burst.encoded, piece.meaning.ends)
            return True
        self._swaps |= {"".join(self._given[part][0]): "".join(self._given[part][1]) for part in self._rewritten}
        rewritten = piece.meaning.block in self._rewritten.values()
        amended = self._transcript.amend(piece.burst.payload, self._total_usage(), rewritten)
        self._emit(swapped(amended, self._swaps), b"", piece.meaning.ends)
        return True

    def _release_text(self, piece: _Piece) -> bool:
        name, delta, part = piece.meaning.field, piece.meaning.delta, piece.meaning.part
        cleared = self.gate.cleared(0, name)
        text = delta if self.ask.json_mode and name == CONTENT else self._mark_sent(0, name, min(cleared, piece.end))
        done = cleared >= piece.end or self._sent(0, name) >= piece.end
        if not (done or text):
            return False
        self._given[part][1].append(text)
        if done:
            self._given[part][0].append(delta)
            if self._changed and text != delta:
                self._rewritten[part] = piece.meaning.block
        bare = self._changed or not done or _runs_ahead(piece.burst.payload, delta)
        if text == delta and not bare:
            self._emit(piece.burst.payload, piece.burst.encoded, size=piece.burst.size)
        elif text or not bare:
            self._emit(self._transcript.with_text(piece.burst.payload, text, bare))
        return done

    def _emit(self, event: Json, encoded: bytes = b"", ends: bool = False, size: int = 1) -> None:
        self._send(event, b"" if self._transcript.follow(event, size) else encoded, ends)

    def _send(self, event: Json, encoded: bytes, ends: bool) -> None:
        if ends or self._ending:
            self._ending.append((event, encoded))
        else:
            self._out.append(encoded or encode(event))

    def _waiting_text(self, name: str) -> _Piece | None:
        """The next piece, if it is running text of this field. Its block is then open at the client."""
        piece = self._queue[0] if self._queue else None
        return piece if piece and piece.is_text and piece.meaning.field == name and not piece.call else None

    def can_replace(self, choice: int) -> bool:
        stop = self.gate.stop(choice)
        return bool(stop and self._waiting_text(stop.field)) and super().can_replace(choice)

    def _write(self, choice: int, name: str, text: str) -> None:
        self._changed = True
        if not text:
            return
        if piece := self._waiting_text(name):
            self._given[piece.meaning.part][1].append(text)
            self._rewritten[piece.meaning.part] = piece.meaning.block
            self._emit(self._transcript.with_text(piece.burst.payload, text, True))
            return
        self._abandon()
        for event in self._transcript.write(name, text):
            self._emit(event)

    def _close(self, choice: int, reason: str) -> None:
        self._abandon()
        for event in self._transcript.finish(reason, self._total_usage()):
            self._emit(event, b"", self._transcript.read(event).ends)

    def _abandon(self) -> None:
        self._queue.clear()
        self._ending.clear()

    def _total_usage(self) -> Json:
        usage = self.usage or {}
        # An upstream that was closed early has not reported its output; it sends about one token a delta.
        written = count_at(usage, "output_tokens") if self._ended else self._deltas
        return {
            **usage,
            "input_tokens": count_at(usage, "input_tokens") + self.mitigator_usage["prompt_tokens"],
            "output_tokens": written + self.mitigator_usage["completion_tokens"],
        }

    def seal(self, verdict: Verdict) -> bytes:
        event, encoded = self._ending[0]
        return spliced(encoded, event, verdict) or encode({**event, "usvt": verdict.to_dict()})

    def trailer(self) -> bytes:
        return b"".join(encoded or encode(event) for event, encoded in self._ending[1:])

    def error(self, error: Failure) -> bytes:
        if isinstance(error, UpstreamFailure):
            return error.event
        if self._last:
            self._transcript.follow(self._last)
        event = self._transcript.error(error)
        self._transcript.follow(event)
        return encode(event)


class WholeBlocks(StreamedBlocks):
    """Read as the stream that would have carried it. It is relayed untouched, or else built from released events."""

    def take(self, data: bytes) -> None:
        self._body, self._payload = data, self._parse(data)
        for event in self._transcript.events_of(self._payload):
            self._take_event(Burst(event, b""))

    def _send(self, event: Json, encoded: bytes, ends: bool) -> None:
        if ends:
            self._ending.append((event, encoded))

    def seal(self, verdict: Verdict) -> bytes:
        body, payload = (b"", self._transcript.whole()) if self._changed else (self._body, self._payload)
        return spliced(body, payload, verdict) or orjson.dumps({**payload, "usvt": verdict.to_dict()})

    def trailer(self) -> bytes:
        return b""


def _runs_ahead(event: Json, delta: str) -> bool:
    """Its tokens are not those of its text. They come again with the finished block."""
    try:
        return bool(event.get("logprobs")) and "".join(item["token"] for item in event["logprobs"]) != delta
    except (LookupError, TypeError):
        return True
