"""What the relay needs from a wire format. No I/O: upstream bytes go in, and bytes for the client come out."""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...backends import Json, ModelError
from ...backends.base import MAX_REPLY_BYTES
from ...backends.sse import DONE, EventParser
from ...guardrail.gate import Gate
from ...guardrail.verdict import CONTENT, Verdict
from ..errors import Failure
from .bursts import Burst, Slot, bursts
from .raw_json import loads

if TYPE_CHECKING:
    from .transcript import Transcript

MAX_REPLY_CHARACTERS = 4_000_000
BLOCKED = "content_filter"
# The gate's field for strings that are not running text: citations, search results, and what we do not know.
OTHER = "other"
_NOT_AN_OBJECT = "data that is not a JSON object"


class UpstreamFailure(ModelError):
    """The upstream reported an error in mid-stream. `event` is its own report, which the client is given."""

    def __init__(self, event: bytes) -> None:
        super().__init__("The upstream reported an error in mid-stream.")
        self.event = event


@dataclass(frozen=True)
class Ask:
    """A client's request, and what the proxy reads from it."""

    payload: Json
    stream: bool
    context: str  # the last user turn
    choices: int = 1
    json_mode: bool = False
    conversation: list[Json] | None = None  # as plain chat messages; None if a mitigator cannot serve the request
    sampling: Json = field(default_factory=dict)
    prompt: str | None = None  # of a completion, which a mitigator continues as plain text
    echoes: tuple[str, ...] = ()  # the prompts of a completion whose choices begin by repeating them
    stateful: bool = False  # the upstream holds part of the conversation
    as_chat: Json = field(default_factory=dict)  # the request as a chat completion, if it is in another format
    untranslatable: str | None = None  # what `as_chat` lacks


@dataclass(frozen=True)
class Format:
    route: str
    read_request: Callable[[Json], Ask]
    whole: Callable[[Ask, Gate], "Reply"]
    stream: Callable[[Ask, Gate], "Reply"]
    transcript: "type[Transcript] | None" = None  # of a format whose reply is a list of blocks


@dataclass(slots=True)
class _Unsent:
    start: int = 0
    text: str = ""


class Reply(ABC):
    """One reply in one format. This base keeps the ledger of which text the client has been given."""

    notice_field = CONTENT

    def __init__(self, ask: Ask, gate: Gate) -> None:
        self.ask = ask
        self.gate = gate
        self.enforce = gate.policy.enforce
        self.head: Json = {}  # the upstream's id, model and the like
        self.open: dict[int, None] = {}  # choices that the client has not yet seen end, in order
        self.over = False  # the upstream has nothing more to say
        self.usage: Json | None = None  # as the upstream reported it
        self.mitigator_usage: Counter[str] = Counter()
        self.received: defaultdict[int, list[str]] = defaultdict(list)
        self.echoed: Counter[int] = Counter()  # how much of each choice's content is the client's own prompt
        self._judged: defaultdict[int, set[str]] = defaultdict(set)
        self._other_end: Counter[int] = Counter()
        self._delivered: defaultdict[int, list[str]] = defaultdict(list)
        self._unsent: defaultdict[int, dict[str, _Unsent]] = defaultdict(dict)
        self._characters = 0
        self._parser = EventParser()
        self._out: list[bytes] = []  # what a stream will send next

    @abstractmethod
    def take(self, data: bytes) -> None:
        """Reads upstream bytes: any part of a stream, or all of a whole reply."""

    @abstractmethod
    def end_of_input(self) -> None:
        """The upstream has closed. Raises `ModelError` if its reply was cut short."""

    @abstractmethod
    def release(self) -> bytes:
        """What may be sent now. The piece that carries the verdict is kept for `seal`."""

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Every choice that was asked for has begun."""

    @abstractmethod
    def _write(self, choice: int, name: str, text: str) -> None:
        """Adds text to a choice in a piece of our own making. From then on the upstream's pieces for it are dropped."""

    @abstractmethod
    def _close(self, choice: int, reason: str) -> None: ...

    @abstractmethod
    def seal(self, verdict: Verdict) -> bytes:
        """The piece that ends the last choice, with the verdict on it."""

    def trailer(self) -> bytes:
        """What follows the verdict at the very end."""
        return b""

    def error(self, error: Failure) -> bytes:
        """How a stream in this format reports a failure."""
        return b""

    def say(self, choice: int, text: str, name: str = CONTENT) -> None:
        """Gives the client the choice's cleared text, and then `text`."""
        for cleared_name, cleared in self._take_cleared(choice):
            self._write(choice, cleared_name, cleared)
        if name == CONTENT:
            self._delivered[choice].append(text)
        self._write(choice, name, text)

    def end(self, choice: int, reason: str) -> None:
        """Ends a choice early, with a `finish_reason` of the chat format."""
        del self.open[choice]
        self._close(choice, reason)

    def replace(self, choice: int, text: str) -> None:
        """Puts `text` where the sentence that stopped the choice stood, and lets the rest go on."""
        stop = self.gate.stop(choice)
        assert stop is not None
        unsent = self._unsent[choice][stop.field]
        gap = unsent.text[self.gate.cleared(choice, stop.field) - unsent.start : stop.sentence.start - unsent.start]
        self.say(choice, gap + text, stop.field)
        self._advance(unsent, stop.sentence.end)
        self.gate.resume(choice)

    def can_replace(self, choice: int) -> bool:
        """Only a whole sentence of running text can be swapped for another."""
        stop = self.gate.stop(choice)
        return bool(stop and stop.field in self._unsent[choice] and stop.sentence.release >= stop.sentence.end)

    def delivered(self, choice: int) -> str:
        """The content that the client has, or will have before anything more is said."""
        if not self.enforce or (self.ask.json_mode and self.gate.passed(choice)):
            return "".join(self.received[choice])
        unsent = self._unsent[choice].get(CONTENT) or _Unsent()
        return (
            "".join(self._delivered[choice]) + unsent.text[: max(0, self.gate.cleared(choice, CONTENT) - unsent.start)]
        )

    def _bursts(self, data: bytes, slot_of: Callable[[Json], Slot | None]) -> Iterator[Burst]:
        """A stream's events until the reply is over. `[DONE]` has no payload, and comments go straight on."""
        for content, burst in bursts(self._parser.feed(data), slot_of, self.enforce):
            if self.over:
                return
            if not content:
                self._out.append(burst.encoded)
            elif isinstance(burst.payload, dict) or content.strip() == DONE:
                yield burst
            else:
                raise malformed(_NOT_AN_OBJECT)

    def _parse(self, data: bytes) -> Json:
        """A character that is cut in two cannot be judged, so only a reply that is merely observed may have one."""
        return parse_object(data, self.enforce)

    def _feed(self, choice: int, name: str, text: str, whole: bool, running: bool, echo: bool = False) -> int:
        """`running` text is what this format can also write itself, and so release in the middle of a piece."""
        self._count(len(text))
        if name == CONTENT:
            self.received[choice].append(text)
        if running and self.enforce and not whole:
            if name not in self._unsent[choice]:
                self._unsent[choice][name] = _Unsent()
            self._unsent[choice][name].text += text
        if not echo:
            return self.gate.feed(choice, name, text, whole)
        # Blanks keep the offsets, and leave nothing to judge or store.
        self.echoed[choice] += len(text)
        end = self.gate.feed(choice, name, " " * len(text), whole)
        self.gate.end_sentence(choice, name)
        return end

    def _feed_other(self, choice: int, text: str) -> None:
        """Has a string judged by itself, unless it has been already."""
        if text and text not in self._judged[choice]:
            self._judged[choice].add(text)
            self._count(len(text))
            self._other_end[choice] = self.gate.feed_apart(choice, OTHER, text)

    def _count(self, characters: int) -> None:
        self._characters += characters
        if self._characters > MAX_REPLY_CHARACTERS:
            raise too_long()

    def _sent(self, choice: int, name: str) -> int:
        unsent = self._unsent[choice].get(name)
        return unsent.start if unsent else 0

    def _mark_sent(self, choice: int, name: str, end: int) -> str:
        unsent = self._unsent[choice].get(name)
        text = self._advance(unsent, end) if unsent else ""
        if text and name == CONTENT:
            self._delivered[choice].append(text)
        return text

    def _take_cleared(self, choice: int) -> list[tuple[str, str]]:
        cleared = (
            (name, self._mark_sent(choice, name, self.gate.cleared(choice, name))) for name in self._unsent[choice]
        )
        return [(name, text) for name, text in cleared if text]

    @staticmethod
    def _advance(unsent: _Unsent, end: int) -> str:
        count = max(0, end - unsent.start)
        text, unsent.text, unsent.start = unsent.text[:count], unsent.text[count:], unsent.start + count
        return text


def parse_object(data: bytes, whole_characters: bool = False) -> Json:
    parsed = loads(data, whole_characters)
    if not isinstance(parsed, dict):
        raise malformed(_NOT_AN_OBJECT)
    return parsed


def count_at(parent: Json, name: str) -> int:
    count = parent.get(name)
    return count if type(count) is int and 0 <= count < 2**53 else 0


def check_held(held_bytes: int) -> None:
    if held_bytes > MAX_REPLY_BYTES:
        raise ModelError(f"More than {MAX_REPLY_BYTES // 2**20} MB of the reply is held.", code="reply_too_long")


def too_long() -> ModelError:
    return ModelError(f"The reply is longer than {MAX_REPLY_CHARACTERS:,} characters.", code="reply_too_long")


def cut_short() -> ModelError:
    return ModelError("The upstream's stream ended before the reply did.", code="upstream_cut")


def malformed(what: str) -> ModelError:
    return ModelError(f"The upstream sent {what}. Check that its URL is that of an API.", code="upstream_malformed")
