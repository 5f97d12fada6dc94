"""What sets apart the formats whose reply is a list of blocks: how to read their events, and how to write them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson

from ...backends import Json
from ...backends.sse import Event
from ...guardrail.verdict import CONTENT
from ..errors import Failure
from .base import OTHER, malformed
from .bursts import Slot

REASONING = "reasoning"


class Meaning(NamedTuple):
    """What the gate needs to know about one event."""

    block: int | None = None
    part: Hashable = None  # which of the reply's texts `delta` extends
    field: str = OTHER
    delta: str = ""
    rest: Any = None  # everything else in the event that could hold text
    opens: bool = False
    closes: bool = False
    ends: bool = False  # the reply has ended
    is_last: bool = False  # and so has the stream
    for_client: bool = False  # a tool call that the client would run
    ends_text: bool = False  # the block's text so far is complete, so no sentence runs on from it
    pauses_text: bool = False  # its last sentence runs on, unless it looks finished


class Transcript(ABC):
    """The reply as the client has it. Every event that is sent, the upstream's or ours, goes through `follow` once.

    The methods that write are generators, and each event must be followed before the next is asked for.
    """

    json_notice_field = CONTENT  # where the notice goes when the client will parse the content

    def __init__(self, request: Json) -> None:
        self.request = request
        self.head: Json = {}

    @staticmethod
    @abstractmethod
    def read(event: Json) -> Meaning: ...

    @staticmethod
    @abstractmethod
    def slot(event: Json) -> Slot | None:
        """Where the text is, in a delta of running text that holds nothing else."""

    @staticmethod
    @abstractmethod
    def events_of(reply: Json) -> Iterator[Json]:
        """A whole reply as the stream that would have carried it."""

    @staticmethod
    @abstractmethod
    def facts(event: Json) -> Json:
        """The object that holds the reply's `id`, `model` or `usage`, if the event has one."""

    @staticmethod
    @abstractmethod
    def with_text(delta: Json, text: str, bare: bool) -> Json:
        """A text delta with other text. A `bare` one has nothing else that could repeat the first."""

    @abstractmethod
    def follow(self, event: Json, size: int = 1) -> bool:
        """True if the event had to be changed to fit those before it. Unchanged, it is sent as `size` events."""

    @abstractmethod
    def amend(self, event: Json, usage: Json, rewritten: bool) -> Json:
        """An event of a reply from which text was withheld. `rewritten` says that it was from this event's block."""

    @abstractmethod
    def write(self, name: str, text: str) -> Iterator[Json]:
        """Running text, in a block of our own."""

    @abstractmethod
    def call(self, call_id: str, name: str, arguments: str) -> Iterator[Json]: ...

    @abstractmethod
    def finish(self, reason: str, usage: Json) -> Iterator[Json]:
        """`reason` is a `finish_reason` of the chat format."""

    @abstractmethod
    def begin(self) -> Iterator[Json]:
        """The opening events, unless they were sent."""

    @abstractmethod
    def error(self, error: Failure) -> Json: ...

    @abstractmethod
    def whole(self) -> Json: ...


def encode(event: Json) -> bytes:
    return Event(orjson.dumps(event), b"event: %b\n" % event["type"].encode()).encode()


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(16).hex()}"


def object_at(parent: Json, key: str) -> Json:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def objects_at(parent: Json, key: str) -> list[Json]:
    value = parent.get(key) or []
    if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
        raise malformed(f"'{key}' that is not a list of objects")
    return value


def index_at(event: Json, key: str) -> int | None:
    index = event.get(key)
    if index is not None and type(index) is not int:
        raise malformed(f"an '{key}' that is not a whole number")
    return index


def without(value: Json, keys: frozenset[str]) -> Json | None:
    return None if value.keys() <= keys else {key: item for key, item in value.items() if key not in keys}


def swapped(value: Any, swaps: Mapping[str, str]) -> Any:
    """A copy in which each repeat of a rewritten text is its rewrite, and no tokens spell the original."""
    if isinstance(value, dict):
        return {key: [] if key == "logprobs" and item else swapped(item, swaps) for key, item in value.items()}
    if isinstance(value, list):
        return [swapped(item, swaps) for item in value]
    return swaps.get(value, value) if isinstance(value, str) else value
