"""Text deltas that arrive together are handled as one, so the busier a stream is, the less each token costs."""

from bisect import bisect_right
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

from ...backends import Json
from ...backends.sse import Event
from .raw_json import loads

# Of an event that holds a piece of text and nothing else: what it adds to, and the object and key that hold the piece.
Slot = tuple[Hashable, Json, str]
_Member = tuple[Slot, Event, Json]


class Burst(NamedTuple):
    """`payload` is that of the last event, with all their `texts` in it. `encoded` is each of them as it came."""

    payload: Any
    encoded: bytes
    members: Sequence[_Member] = ()
    texts: Sequence[str] = ()

    @property
    def size(self) -> int:
        return len(self.members) or 1

    def cut(self, characters: int) -> list["Burst"]:
        """The events before the one that holds this place in the text, that one, and those after it."""
        middle = bisect_right(list(accumulate(map(len, self.texts))), characters)
        edges = pairwise((0, middle, middle + 1, self.size))
        return [_joined(self.members[start:end], self.texts[start:end]) for start, end in edges if start < end]


def bursts(
    events: list[Event], slot_of: Callable[[Json], Slot | None], whole_characters: bool
) -> Iterator[tuple[bytes | None, Burst]]:
    """Each burst, after the data of its last event. An event that joins no other is a burst by itself."""
    parsed: list[Any] = []
    for event in events:
        payload = loads(event.data, whole_characters) if event.data else None
        parsed.append((slot_of(payload) if len(events) > 1 and type(payload) is dict else None, event, payload))
    for target, group in groupby(parsed, lambda member: member[0] and member[0][0]):
        members = list(group)
        if target is None:
            yield from ((event.data, Burst(payload, event.encode())) for _, event, payload in members)
        else:
            yield members[-1][1].data, _joined(members, [holder[key] for (_, holder, key), _, _ in members])


def _joined(members: Sequence[_Member], texts: Sequence[str]) -> Burst:
    (_, holder, key), _, payload = members[-1]
    holder[key] = "".join(texts)
    return Burst(payload, b"".join(map(Event.encode, map(itemgetter(1), members))), members, texts)
