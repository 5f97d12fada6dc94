"""Server-sent events, parsed from bytes as the HTML standard specifies. No I/O."""

import re
from typing import Any, NamedTuple

import orjson

from .errors import ModelError

MAX_EVENT_BYTES = 16 * 2**20
DONE = b"[DONE]"
_BOM = b"\xef\xbb\xbf"
_PLAIN = re.compile(rb"(event: .*+\n|)data: (.*+)\n\n")
_PLAIN_RUN = re.compile(rb"(?:(?:event: .*+\n)?data: .*+\n\n)++")


class Event(NamedTuple):
    """`data` is None for a comment, or for a block with no data. `fields` holds the other lines as they came."""

    data: bytes | None
    fields: bytes = b""

    def encode(self) -> bytes:
        if self.data is None:
            return self.fields + b"\n"
        return b"%bdata: %b\n\n" % (self.fields, self.data.replace(b"\n", b"\ndata: "))


def json_event(payload: Any) -> bytes:
    return Event(orjson.dumps(payload)).encode()


class EventParser:
    """Gives the same events however the bytes are cut. An event that the stream ends inside is never given."""

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._limit = max_event_bytes
        self._line = bytearray()
        self._data: list[bytes] = []
        self._fields: list[bytes] = []
        self._size = 0
        self._at_start = True
        self._after_cr = False

    def feed(self, chunk: bytes) -> list[Event]:
        events = []
        # Nearly all that a server sends is whole events of one line, which need no walk through the lines.
        if not (self._size or self._line or b"\r" in chunk) and (plain := _PLAIN_RUN.match(chunk)):
            events = [Event(data, fields) for fields, data in _PLAIN.findall(chunk, 0, plain.end())]
            chunk, self._after_cr, self._at_start = chunk[plain.end() :], False, False
        for line in self._lines(chunk):
            if not line:
                if self._size:
                    events.append(Event(b"\n".join(self._data) if self._data else None, b"".join(self._fields)))
                    self._data, self._fields, self._size = [], [], 0
            elif line.startswith(b":"):
                events.append(Event(None, line + b"\n"))
            else:
                name, _, value = line.partition(b":")
                if name == b"data":
                    self._data.append(value.removeprefix(b" "))
                elif name in (b"event", b"id", b"retry"):
                    self._fields.append(line + b"\n")
                else:
                    continue
                self._size += len(line)
        if self._size + len(self._line) > self._limit:
            raise ModelError(f"The model sent a stream event of more than {self._limit:,} bytes.")
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        split_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = chunk[split_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
            if self._at_start:
                lines[0] = lines[0].removeprefix(_BOM)
                self._at_start = False
        self._line += rest
        return lines
