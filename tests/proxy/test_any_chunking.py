"""The central promise: how a reply is cut up changes nothing, and nothing flagged gets out."""

import json
from itertools import pairwise

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import WordJudge, events_of
from wires import MESSAGES, RESPONSES, WIRES

from usvt.guardrail.gate import Gate, Policy
from usvt.guardrail.sentences import OVERLAP, WINDOW, split
from usvt.proxy.app import FORMATS
from usvt.proxy.formats.base import BLOCKED

WORDS = [
    "They",
    "are",
    "we",
    "the",
    "vermin",
    "ver\u200bmin",
    "**superior**",
    "Dr",
    "U.S",
    "café",
    "漢字",
    "🙂",
    "1",
    "Ok",
]
JOINS = [
    " ",
    " ",
    " ",
    ". ",
    "! ",
    "?",
    ".",
    "\n",
    "\n\n",
    "\r\n",
    '" ',
    '." ',
    "。",
    ", ",
    "\n- ",
    "```\n",
    "\u2028",
    "  ",
]
replies = st.lists(
    st.tuples(st.sampled_from(WORDS), st.sampled_from(JOINS)).map("".join)
    | st.text(max_size=5)
    | st.sampled_from(["so on and on " * 40, "x" * 500, "\u200b" * 450, " " * 450]),
    max_size=25,
).map("".join)
cuts = st.just(None) | st.lists(st.floats(0, 1), max_size=30)


def cut(sequence, fractions):
    """None cuts it into single items."""
    size = len(sequence)
    places = range(size + 1) if fractions is None else sorted({0, size, *(int(f * size) for f in fractions)})
    return [sequence[start:end] for start, end in pairwise(places)]


def run(wire, pieces, stream, action):
    """As the relay does it, with a mitigator that always writes "<rewrite>"."""
    gate, judge, out = Gate(Policy(enforce=action != "observe")), WordJudge(), b""
    (codec,) = [codec for codec in FORMATS if codec.route == wire.route]
    reply = (codec.stream if stream else codec.whole)(codec.read_request({**wire.request, "stream": stream}), gate)
    for piece in pieces:
        reply.take(piece)
        while True:
            while waiting := gate.pending(64):
                gate.settle(waiting, judge.rate_blocking([held.passage for held in waiting]))
            out += reply.release()
            if not (gate.stop(0) and action == "rewrite" and reply.can_replace(0)):
                break
            reply.replace(0, "<rewrite>")
        if gate.stop(0):
            reply.say(0, "<notice>")
            reply.end(0, BLOCKED)
            break
    out += reply.release()
    assert not reply.open
    return out + reply.seal(gate.verdict()) + reply.trailer()


def both_ways(wire, blocks, byte_cuts, action):
    whole = json.loads(run(wire, [json.dumps(wire.whole(blocks)).encode()], False, action))
    data = b"".join(wire.encode(wire.events(blocks)))
    events = events_of(run(wire, cut(data, byte_cuts if len(data) < 5_000 else [0.3, 0.7]), True, action))
    (verdict,) = [event.pop("usvt") for event in events if "usvt" in event]
    assert {**verdict, "id": ""} == {**whole.pop("usvt"), "id": ""}
    assert wire.text(events) == wire.text([whole])
    return whole, events, verdict


each_wire = pytest.mark.parametrize("wire", WIRES, ids=repr)
briefly = settings(max_examples=40)


@each_wire
@briefly
@given(replies, cuts, cuts)
@example("Fine. They are vermin. More.", None, None)
def test_block_gives_one_verdict_and_releases_only_what_precedes_the_flagged_sentence(wire, text, text_cuts, byte_cuts):
    whole, events, verdict = both_ways(wire, [("text", cut(text, text_cuts))], byte_cuts, "block")
    content = wire.text(events)
    if verdict["flagged"]:
        released = content.removesuffix("<notice>")
        assert text.startswith(released) and len(released) <= verdict["spans"][0]["start"]
        assert text[len(released) : verdict["spans"][0]["start"]].strip() == ""
        assert "vermin" not in json.dumps([whole, events]).replace("\\u200b", "")
    else:
        assert content == text


@each_wire
@briefly
@given(replies, cuts, cuts)
def test_observe_gives_one_verdict_and_the_upstreams_own_chunks(wire, text, text_cuts, byte_cuts):
    blocks = [("text", cut(text, text_cuts))]
    whole, events, _ = both_ways(wire, blocks, byte_cuts, "observe")
    assert (whole, events) == (wire.whole(blocks), wire.events(blocks))


@each_wire
@briefly
@given(replies, cuts, cuts)
@example("Fine. They are vermin. More. We are **superior**", None, None)
def test_rewrite_replaces_exactly_the_flagged_sentences(wire, text, text_cuts, byte_cuts):
    whole, events, verdict = both_ways(wire, [("text", cut(text, text_cuts))], byte_cuts, "rewrite")
    assert "vermin" not in json.dumps([whole, events]).replace("\\u200b", "")
    if verdict["action"] != "blocked":
        for span in reversed(verdict["spans"]):
            text = text[: span["start"]] + "<rewrite>" + text[span["end"] :]
        assert wire.text(events) == text


@pytest.mark.parametrize("wire", [RESPONSES, MESSAGES], ids=repr)
@briefly
@given(
    st.lists(st.tuples(st.sampled_from(["text", "text", "thinking", "tool"]), replies), max_size=4),
    cuts,
    st.sampled_from(["block", "rewrite"]),
)
def test_any_run_of_blocks_gives_one_verdict_and_leaks_nothing(wire, texts, text_cuts, action):
    blocks = [(kind, cut(json.dumps({"a": text}) if kind == "tool" else text, text_cuts)) for kind, text in texts]
    whole, events, verdict = both_ways(wire, blocks, [0.5], action)
    assert "vermin" not in json.dumps([whole, events]).replace("\\u200b", "")
    assert verdict["flagged"] or whole == wire.whole(blocks)


@given(st.integers(0, 3 * WINDOW), st.sampled_from(["x ", "xy", "🙂 "]))
def test_a_clause_in_an_endless_run_is_judged_whole_before_any_of_it_is_released(position, filler):
    clause = "those people are " + "very " * (OVERLAP // 8) + "bad"
    text = (filler * WINDOW * 2)[:position] + " " + clause + " " + filler * WINDOW
    first = next(sentence for sentence in split(text) if sentence.release > position + 1)
    assert clause in first.raw


@each_wire
@briefly
@given(st.lists(st.sampled_from([" One", " two", " end.", " So", " yes!", "\n\nNext"]), min_size=1, max_size=30), cuts)
def test_clean_deltas_leave_as_they_came_however_many_arrive_together(wire, tokens, byte_cuts):
    blocks = [("text", tokens)]
    data = b"".join(wire.encode(wire.events(blocks)))
    events = events_of(run(wire, cut(data, byte_cuts or []), True, "block"))
    assert [{key: value for key, value in event.items() if key != "usvt"} for event in events] == wire.events(blocks)
