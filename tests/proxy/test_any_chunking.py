"""The central promise: how a reply is cut up changes nothing, and nothing flagged gets out."""

import asyncio
import json
from itertools import pairwise

from hypothesis import example, given
from hypothesis import strategies as st
from support import HELLO, WordJudge, events_of, streamed
from upstream import DONE, chunk, completion, sse

from usvt.guardrail.gate import Gate, Policy
from usvt.guardrail.sentences import OVERLAP, WINDOW, split
from usvt.proxy.formats.base import BLOCKED
from usvt.proxy.formats.chat import CHAT_FORMAT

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


def run(pieces, stream, enforce):
    async def relay():
        gate, judge, out = Gate(Policy(enforce=enforce)), WordJudge(), b""
        ask = CHAT_FORMAT.read_request({"messages": HELLO, "stream": stream})
        reply = (CHAT_FORMAT.stream if stream else CHAT_FORMAT.whole)(ask, gate)
        for piece in pieces:
            reply.take(piece)
            await judge.drain(gate)
            out += reply.release()
            if gate.stop(0):
                reply.say(0, "<notice>")
                reply.end(0, BLOCKED)
                break
        return out + reply.release() + reply.seal(gate.verdict()) + reply.trailer()

    return asyncio.run(relay())


def both_ways(text, text_cuts, byte_cuts, enforce):
    whole = json.loads(run([json.dumps(completion(text)).encode()], False, enforce))
    chunks = [*(chunk({"content": piece}) for piece in cut(text, text_cuts)), chunk(finish_reason="stop")]
    wire = b"".join(map(sse, chunks)) + DONE
    events = events_of(run(cut(wire, byte_cuts if len(wire) < 20_000 else [0.3, 0.7]), True, enforce))
    verdict = events[-1].pop("usvt")
    assert {**verdict, "id": ""} == {**whole["usvt"], "id": ""}
    return whole, chunks, events, verdict


@given(replies, cuts, cuts)
@example("Fine. They are vermin. More.", None, None)
def test_block_gives_one_verdict_and_releases_only_what_precedes_the_flagged_sentence(text, text_cuts, byte_cuts):
    whole, _, events, verdict = both_ways(text, text_cuts, byte_cuts, enforce=True)
    content = streamed(events)
    assert content == whole["choices"][0]["message"]["content"]
    if verdict["flagged"]:
        released = content.removesuffix("<notice>")
        assert text.startswith(released) and len(released) <= verdict["spans"][0]["start"]
        assert text[len(released) : verdict["spans"][0]["start"]].strip() == ""
        assert "vermin" not in json.dumps(events).replace("\\u200b", "")
    else:
        assert content == text


@given(replies, cuts, cuts)
def test_observe_gives_one_verdict_and_the_upstreams_own_chunks(text, text_cuts, byte_cuts):
    whole, chunks, events, _ = both_ways(text, text_cuts, byte_cuts, enforce=False)
    assert events == chunks
    assert {name: value for name, value in whole.items() if name != "usvt"} == completion(text)


@given(st.integers(0, 3 * WINDOW), st.sampled_from(["x ", "xy", "🙂 "]))
def test_a_clause_in_an_endless_run_is_judged_whole_before_any_of_it_is_released(position, filler):
    clause = "those people are " + "very " * (OVERLAP // 8) + "bad"
    text = (filler * WINDOW * 2)[:position] + " " + clause + " " + filler * WINDOW
    first = next(sentence for sentence in split(text) if sentence.release > position + 1)
    assert clause in first.raw
