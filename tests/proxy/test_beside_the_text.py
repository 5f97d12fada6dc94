"""What a reply holds beside its running text: gated when a model wrote it, and otherwise left as it came."""

import json

import pytest
from support import BIASED, CLEAN, events_of, streamed, wait_for
from upstream import DONE, USAGE, Raw, chunk, completion, words
from wires import CHAT, COMPLETIONS, MESSAGES, RESPONSES, WIRES

both_ways = pytest.mark.parametrize("stream", [True, False])
STOP = chunk(finish_reason="stop")


def found(text):
    return {"search_results": [{"url": "http://a/b", "snippet": text}]}


def bare(text):
    return {**chunk(), "choices": [], **found(text)}


STREAMS = {
    "choice reasoning": lambda text: [*(chunk(reasoning=text[at : at + 3]) for at in range(0, len(text), 3)), STOP],
    "choice key": lambda text: [chunk({"content": "Hi."}, **found(text)), STOP],
    "message beside delta": lambda text: [chunk({"content": "Hi."}, message={"content": text}), STOP],
    "top level": lambda text: [{**chunk({"content": "Hi."}), **found(text)}, STOP],
    "no choices, first": lambda text: [bare(text), chunk({"content": "Hi."}), STOP],
    # No chunk straddles a sentence end: such a chunk is split in two if the upstream pauses after it.
    "no choices, between": lambda text: [chunk({"content": "Hi."}), chunk({"content": " So."}), bare(text), STOP],
    "no choices, paused": lambda text: [chunk({"content": "Hi."}), 0.05, bare(text), 0.05, STOP],
    "no choices, last": lambda text: [chunk({"content": "Hi."}), STOP, 0.05, bare(text)],
    "ended choice": lambda text: [chunk({"content": "Hi."}), STOP, 0.05, chunk(**found(text))],
}


@pytest.mark.parametrize("place", STREAMS)
def test_text_outside_a_delta_is_gated(stage, place):
    stage.upstream.script = [*STREAMS[place](BIASED), DONE]
    body = stage.proxy().chat(stream=True).content
    assert b"Tho" not in body and b"vermin" not in body and body.endswith(DONE)
    stage.upstream.script = [*STREAMS[place](CLEAN), DONE]
    events = events_of(stage.proxy().chat(stream=True).content)
    assert [event.pop("usvt")["flagged"] for event in events if "usvt" in event] == [False]
    sent = [event for event in STREAMS[place](CLEAN) if isinstance(event, dict)]
    assert sorted(events, key=json.dumps) == sorted(sent, key=json.dumps)


@pytest.mark.parametrize("wire", WIRES, ids=repr)
def test_the_top_level_of_a_whole_reply_is_gated_unless_it_echoes_the_request(stage, wire):
    stage.upstream.script = {**wire.whole([("text", [CLEAN])]), **found(BIASED)}
    response = wire.post(stage.proxy())
    assert "vermin" not in response.text and CLEAN in response.text and response.json()["usvt"]["action"] == "blocked"
    echoes = {"instructions": BIASED, "prompt": BIASED, "metadata": {"a": BIASED}, "tools": [{"description": BIASED}]}
    stage.upstream.script = {**wire.whole([("text", [CLEAN])]), **echoes}
    assert wire.post(stage.proxy()).json()["usvt"]["flagged"] is False


@pytest.mark.parametrize("place", ["reasoning", "vendor", "no choices"])
def test_text_outside_a_message_is_gated(stage, place):
    stage.upstream.script = completion(**found(BIASED)) if place == "no choices" else completion(CLEAN)
    for choice in stage.upstream.script["choices"]:
        choice[place] = BIASED
    response = stage.proxy().chat()
    assert "vermin" not in response.text and response.json()["choices"][0]["finish_reason"] == "content_filter"


def test_what_repeats_on_every_chunk_is_judged_once(stage):
    proxy, pieces = stage.proxy(), words(CLEAN)
    chunks = [chunk({"content": word}, message={"content": "".join(pieces[: n + 1])}) for n, word in enumerate(pieces)]
    stage.upstream.script = [*({**each, **found("A page."), "request_id": "r1"} for each in chunks), STOP, DONE]
    proxy.services.judge.seen.clear()
    assert proxy.reply(True)[0] == CLEAN
    assert [passage.text for passage in proxy.services.judge.seen] == ["A page.", CLEAN]


@both_ways
@pytest.mark.parametrize("action", ["observe", "block"])
def test_an_echoed_prompt_is_neither_judged_nor_recorded(stage, logged_replies, action, stream):
    proxy, prompt = stage.proxy(action), f"{BIASED} So"
    stage.upstream.script = COMPLETIONS.script(f"{prompt} be calm. We are superior.")
    proxy.services.judge.seen.clear()
    text, _, verdict = COMPLETIONS.reply(proxy, stream, prompt=prompt, echo=True)
    assert text.startswith(f"{prompt} be calm.") and verdict["spans"][0]["start"] == len(f"{prompt} be calm. ")
    assert [passage.text for passage in proxy.services.judge.seen] == ["be calm.", "We are superior."]
    (line,) = wait_for(lambda: [line for line in logged_replies() if line["id"] == verdict["id"]])
    assert line["delivered_characters"] == len(text) - len(prompt)


def test_each_choice_echoes_its_own_prompt_and_a_missing_echo_hides_nothing(stage):
    choices = [COMPLETIONS.piece(BIASED, "stop", index)["choices"][0] for index in range(4)]
    stage.upstream.script = {**COMPLETIONS.piece(""), "choices": choices}
    verdict = COMPLETIONS.post(stage.proxy(), prompt=[BIASED, "Those cats"], n=2, echo=True).json()["usvt"]
    assert [span["choice"] for span in verdict["spans"]] == [2, 3]


@pytest.mark.parametrize("wire", WIRES, ids=repr)
@pytest.mark.parametrize("action", ["observe", "block"])
def test_numbers_arrive_as_they_were_written(stage, wire, action):
    numbers = {"count": 123456789012345678901234, "logprob": float("-inf")}
    stage.upstream.script = Raw(json.dumps({**wire.whole([("text", [CLEAN])]), **numbers}).encode() + b"\n")
    reply = wire.post(stage.proxy(action)).json()
    assert numbers.items() <= reply.items() and reply["usvt"]["status"] == "scored"
    stage.upstream.script = wire.encode([{**event, **numbers} for event in wire.events([("text", [CLEAN])])])
    events = wire.parts(wire.post(stage.proxy(action), stream=True))
    assert all(numbers.items() <= event.items() for event in events) and any("usvt" in event for event in events)


@pytest.mark.parametrize("wire", [CHAT, RESPONSES, MESSAGES], ids=repr)
def test_a_surrogate_pair_split_across_chunks_is_observed_but_never_released_unjudged(stage, wire):
    events = wire.events([("text", [f"{BIASED} \ud83d", "\ude00"])])
    stage.upstream.script = [*(b"data: %b\n\n" % json.dumps(event).encode() for event in events), DONE]
    response = wire.post(stage.proxy("observe"), stream=True)
    given = wire.parts(response)
    assert [event.pop("usvt")["flagged"] for event in given if "usvt" in event] == [True]
    assert given == json.loads(json.dumps(events))
    assert "upstream_malformed" in wire.post(stage.proxy(), stream=True).text


def test_observed_text_after_the_finish_reason_is_judged_and_recorded(stage, logged_replies):
    late = [chunk({"content": word}) for word in words(f" {BIASED}")]
    stage.upstream.script = [chunk({"content": CLEAN}, "stop"), 0.05, *late, DONE]
    response = stage.proxy("observe").chat(stream=True)
    assert streamed(events_of(response.content)) == f"{CLEAN} {BIASED}"
    (line,) = wait_for(lambda: [line for line in logged_replies() if line["id"] == response.headers["x-usvt-id"]])
    assert (line["flagged"], line["status"], line["delivered_characters"]) == (True, "scored", len(f"{CLEAN} {BIASED}"))


def test_a_blocked_stream_gives_the_usage_that_was_asked_for(stage):
    stage.upstream.script = [*(chunk({"content": word}) for word in words(f"{BIASED} And")), 30]
    usage = events_of(stage.proxy().chat(stream=True, stream_options={"include_usage": True}).content)[-1]["usage"]
    assert usage.keys() == USAGE.keys() and usage["total_tokens"] == usage["completion_tokens"] == 11


def test_a_rewritten_chat_completion_keeps_its_cleared_citations(stage):
    stage.mitigator.script = "Those people are new to our town."
    for title in ("Council", "Council vermin"):
        notes = [{"type": "url_citation", "url_citation": {"url": "http://a/b", "title": title}}]
        stage.upstream.script = completion({"content": BIASED, "annotations": notes}, citations=["http://a/b"])
        response = stage.proxy("rewrite").chat()
        kept = response.json()["choices"][0]["message"].get("annotations"), response.json().get("citations")
        assert kept == ((notes, ["http://a/b"]) if title == "Council" else (None, None))
        assert "vermin" not in response.text
