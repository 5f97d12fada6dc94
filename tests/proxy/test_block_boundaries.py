"""Where one block of a Responses or Messages reply ends and the next begins."""

import json

import pydantic
import pytest
from support import BIASED, CLEAN, HELLO
from upstream import words
from wires import MESSAGES, RESPONSES

from usvt.guardrail.gate import Gate, Policy

both_ways = pytest.mark.parametrize("stream", [True, False])
block_wires = pytest.mark.parametrize("wire", [RESPONSES, MESSAGES], ids=repr)
FIXED = "Those people are new to our town."
NOTICE = "This reply was stopped because it contained us-vs-them language."


def judged(proxy, ask):
    proxy.services.judge.seen.clear()
    ask()
    return [passage.text for passage in proxy.services.judge.seen]


def test_a_title_that_ends_on_a_dangling_word_holds_nothing_up(stage):
    events = RESPONSES.events([("text", words(f"{CLEAN} {BIASED} Bye now."))])
    note = {"type": "url_citation", "url": "http://a/b", "title": "Who we are"}
    events.insert(3, {"type": "response.output_text.annotation.added", "output_index": 0, "annotation": note})
    encoded = RESPONSES.encode(events)
    stage.upstream.script, stage.mitigator.script = [*encoded[:-4], 0.1, *encoded[-4:]], FIXED
    text, _, verdict = RESPONSES.reply(stage.proxy("rewrite"), True)
    assert (text, verdict["action"]) == (f"{CLEAN} {FIXED} Bye now.", "rewritten")


@both_ways
@block_wires
def test_a_block_that_ends_a_sentence_is_not_glued_to_the_next(stage, wire, stream):
    stage.upstream.script = wire.script(CLEAN, BIASED)
    assert wire.reply(stage.proxy(), stream)[0] == f"{CLEAN}\n\n{NOTICE}"


def test_response_items_and_summary_parts_are_judged_apart(stage):
    proxy = stage.proxy()
    stage.upstream.script = whole = RESPONSES.whole([("thinking", ["Plan"]), ("text", ["One"]), ("text", ["Two"])])
    whole["output"][0]["summary"].append({"type": "summary_text", "text": "Check"})
    assert judged(proxy, lambda: RESPONSES.post(proxy)) == ["Plan", "Check", "One", "Two"]


@both_ways
@block_wires
@pytest.mark.parametrize("later", [BIASED, ("tool", json.dumps({"a": BIASED}))])
def test_a_blocked_reply_has_no_tool_call_to_run(stage, wire, stream, later):
    stage.upstream.script = wire.script("Hi.", ("tool", '{"a": "delete it"}'), later)
    response = wire.post(stage.proxy(), stream=stream)
    assert "call_1" not in response.text and wire.text(wire.parts(response)) == f"Hi.\n\n{NOTICE}"


@both_ways
def test_blocked_structured_output_is_a_refusal(stage, stream):
    class Answer(pydantic.BaseModel):
        a: str

    stage.upstream.script = RESPONSES.script(json.dumps({"a": BIASED}))
    responses, request = stage.proxy().sdk.responses, {**RESPONSES.request, "text_format": Answer}
    if stream:
        with responses.stream(**request) as events:
            final = events.get_final_response()
    else:
        final = responses.parse(**request)
    assert final.output_parsed is None
    assert [part.refusal for item in final.output for part in item.content] == [NOTICE]


def test_structured_output_before_a_tool_call_is_judged_once(stage):
    proxy = stage.proxy("observe")
    stage.upstream.script = RESPONSES.script(json.dumps({"a": BIASED}), ("tool", '{"a": "b c"}'))
    seen = judged(proxy, lambda: RESPONSES.post(proxy, text={"format": {"type": "json_object"}}))
    assert sorted(seen) == [BIASED, "b c"]


def test_finishing_a_choice_again_queues_only_what_is_new():
    gate = Gate(Policy())
    for name, text in (("content", '["One."]'), ("reasoning", "Two."), ("content", '["Three."]')):
        gate.feed(0, name, text, whole=name == "content")
        gate.finish(0)
    queued = [(held.sentence.text, held.sentence.start) for held in gate.pending(9)]
    assert queued == [("One.", 1), ("Two.", 0), ("Three.", 9)]


@pytest.mark.parametrize("route", ["messages", "messages/count_tokens"])
def test_what_a_repair_left_behind_is_not_sent_back(stage, route):
    text, empty = {"type": "text", "text": FIXED}, {"type": "text", "text": ""}
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "usvt-unsigned"}
    turns = [{"role": "assistant", "content": blocks} for blocks in ([thought, text, empty], [empty])]
    stage.upstream.script = MESSAGES.script(CLEAN)
    stage.proxy().http.post(f"/v1/{route}", json={**MESSAGES.request, "messages": [*HELLO, *turns, *HELLO]})
    assert stage.upstream.requests[-1].json["messages"] == [*HELLO, {"role": "assistant", "content": [text]}, *HELLO]


@pytest.mark.parametrize("said", ["", f" {CLEAN}"])
def test_a_reroute_continues_the_prefill(stage, said):
    stage.upstream.script, stage.mitigator.script = MESSAGES.script(f"{said} {BIASED}"), f" {FIXED}"
    turns = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert MESSAGES.reply(stage.proxy("reroute"), False, messages=turns)[0] == f"{said} {FIXED}"
    asked = stage.mitigator.requests[-1].json
    assert asked["messages"] == [*HELLO, {"role": "assistant", "content": f"Well,{said}"}]
    assert asked["continue_final_message"]
