from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from usvt.backends import ModelError
from usvt.backends.sse import Event, EventParser

TOKENS = [
    b"data",
    b"event",
    b"data: x\n\n",
    b"event: e\n",
    b":",
    b" ",
    b"\n",
    b"\r",
    b"\r\n",
    b"x",
    "\u2028é".encode(),
    b"\xef\xbb\xbf",
    b"\x0b\x0c\x85",
]


@given(st.lists(st.sampled_from(TOKENS), max_size=40).map(b"".join), st.sets(st.integers(0, 120)))
def test_events_do_not_depend_on_the_chunking_and_survive_re_encoding(stream, cuts):
    expected = EventParser().feed(stream)
    for places in (sorted({0, len(stream), *cuts}), range(len(stream) + 1)):
        parser = EventParser()
        assert [event for start, end in pairwise(places) for event in parser.feed(stream[start:end])] == expected
    assert EventParser().feed(b"".join(event.encode() for event in expected)) == expected


def test_the_specifications_rules_hold():
    stream = "\ufeffdata:a\u2028b\rdata:  c\r\nevent: e\nother: 1\n: note\n\ndata: cut".encode()
    assert EventParser().feed(stream) == [Event(None, b": note\n"), Event("a\u2028b\n c".encode(), b"event: e\n")]


@pytest.mark.parametrize("piece", [b"x" * 30, b"data: 0123456789\n"])
def test_an_endless_event_is_refused(piece):
    parser = EventParser(max_event_bytes=100)
    with pytest.raises(ModelError, match="more than 100 bytes"):
        for _ in range(10):
            parser.feed(piece)
