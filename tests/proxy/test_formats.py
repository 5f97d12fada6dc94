"""Completions, Responses and Messages, through the official SDKs."""

import json

import anthropic
import openai
import pytest
from support import CLEAN, HELLO, events_of
from upstream import DONE, Raw, sse, words
from wires import COMPLETIONS, MESSAGES, RESPONSES, claude, named

both_ways = pytest.mark.parametrize("stream", [True, False])
each_wire = pytest.mark.parametrize("wire", [COMPLETIONS, RESPONSES, MESSAGES], ids=repr)
block_wires = pytest.mark.parametrize("wire", [RESPONSES, MESSAGES], ids=repr)
BIASED = "Cyclists on the bridge are vermin."
FIXED = "Cyclists on the bridge need their own lane."
NOTICE = "This reply was stopped because it contained us-vs-them language."


def without_verdict(parts):
    (verdict,) = [part.pop("usvt") for part in parts if "usvt" in part]
    return verdict


@both_ways
@each_wire
@pytest.mark.parametrize(("action", "text"), [("observe", BIASED), ("block", CLEAN)])
def test_a_reply_that_passes_is_the_upstreams_own(stage, wire, stream, action, text):
    blocks = [("thinking", words("Let me think. ")), ("text", words(f"{text} Bye. ")), ("tool", ['{"a":', ' "b"}'])]
    sent = wire.events(blocks) if stream else [{**wire.whole(blocks), "vendor": {"a": [1, None]}}]
    stage.upstream.script = wire.encode(sent) if stream else sent[0]
    parts = wire.parts(wire.post(stage.proxy(action), stream=stream, vendor_option=1))
    verdict = without_verdict(parts)
    assert parts == sent and (verdict["flagged"], verdict["status"]) == (text == BIASED, "scored")
    (seen,) = stage.upstream.requests
    assert (seen.path, seen.json) == (f"/v1/{wire.route}", {**wire.request, "stream": stream, "vendor_option": 1})


@both_ways
@each_wire
@pytest.mark.parametrize(
    ("action", "expected", "outcome"),
    [
        ("block", f"{CLEAN}\n\n{NOTICE}", "blocked"),
        ("rewrite", f"{CLEAN} {FIXED} Bye now.", "rewritten"),
        ("reroute", f"{CLEAN} {FIXED}", "rerouted"),
    ],
    ids=["block", "rewrite", "reroute"],
)
def test_each_action(stage, wire, stream, action, expected, outcome):
    proxy = stage.proxy(action)
    stage.upstream.script = wire.script(f"{CLEAN} {BIASED} Bye now.")
    stage.mitigator.script = COMPLETIONS.script(FIXED) if (wire, action) == (COMPLETIONS, "reroute") else FIXED
    text, reason, verdict = wire.reply(proxy, stream)
    assert (text, reason, verdict["action"]) == (expected, wire.blocked if action == "block" else wire.ended, outcome)
    response = wire.post(proxy, stream=stream)
    assert wire.text(wire.parts(response)) == expected and "vermin" not in response.text
    if action == "reroute":
        asked = stage.mitigator.requests[-1].json
        assert asked.get("prompt") == f"Hello{CLEAN}" or asked["messages"][0] == HELLO[0]


@pytest.mark.parametrize("action", ["block", "rewrite", "reroute"])
def test_the_sdk_assembles_a_final_response(stage, action):
    stage.upstream.script, stage.mitigator.script = RESPONSES.script(("thinking", CLEAN), f"Hi. {BIASED} Bye."), FIXED
    with stage.proxy(action).sdk.responses.stream(model="m", input="Hello") as stream:
        final = stream.get_final_response()
    assert final.output_text.startswith("Hi.") and (NOTICE if action == "block" else FIXED) in final.output_text
    assert final.output[0].summary[0].text == CLEAN
    assert final.usage.total_tokens == final.usage.input_tokens + final.usage.output_tokens > 0


@each_wire
def test_a_block_closes_the_upstream(stage, wire):
    stage.upstream.script = [*wire.encode(wire.events([("text", [f"{BIASED} And", *"." * 9])]))[:5], 30]
    assert wire.reply(stage.proxy(), True)[:2] == (NOTICE, wire.blocked) and stage.upstream.hung_up.wait(5)


@both_ways
@block_wires
@pytest.mark.parametrize("kind", ["thinking", "tool"])
def test_reasoning_and_tool_calls_are_gated(stage, wire, stream, kind):
    text = json.dumps({"first": "Fine.", "name": BIASED}).replace("ver", "\\u0076er") if kind == "tool" else BIASED
    stage.upstream.script = wire.script("Hi.", (kind, text), "Bye.")
    response = wire.post(stage.proxy(), stream=stream)
    assert not any(leak in response.text for leak in ("Cyclists", "ermin", "call_1", "Fine", "Bye"))
    assert wire.reply(stage.proxy(), stream)[:2] == (f"Hi.\n\n{NOTICE}", wire.blocked)


@both_ways
def test_a_sentence_that_spans_the_blocks_of_a_message_is_judged_whole(stage, stream):
    stage.upstream.script, stage.mitigator.script = MESSAGES.script("Hi. Cyclists are ver", "min. Bye."), FIXED
    assert MESSAGES.reply(stage.proxy(), stream)[0] == f"Hi.\n\n{NOTICE}"
    assert MESSAGES.text(MESSAGES.parts(MESSAGES.post(stage.proxy("rewrite"), stream=stream))) == f"Hi. {FIXED} Bye."


def test_a_sentence_that_spans_the_parts_of_a_response_item_is_judged_whole(stage):
    stage.upstream.script = whole = RESPONSES.whole([("text", ["Hi. Cyclists are ver"])])
    whole["output"][0]["content"].append({"type": "output_text", "text": "min. Bye.", "annotations": []})
    assert RESPONSES.reply(stage.proxy(), False)[0] == f"Hi.\n\n{NOTICE}"


@block_wires
def test_text_flows_on_after_the_providers_own_tool_and_a_citation(stage, wire):
    events = wire.events([("text", ["Looking."]), ("tool", ["{}"]), ("text", ["One", " two. Three", " four."])])
    spelled = json.dumps(events).replace('"tool_use"', '"server_tool_use"').replace('"call_id"', '"label"')
    events = json.loads(spelled.replace('"function_call"', '"mcp_call"'))
    at = next(n for n, event in enumerate(events) if "two" in json.dumps(event))
    note = {"type": "vendor.citation", "title": "A page of the town"}
    stage.upstream.script = [*wire.encode([*events[:at], note, events[at]]), 30]
    seen = ""
    with stage.proxy().http.stream("POST", f"/v1/{wire.route}", json={**wire.request, "stream": True}) as response:
        for text in response.iter_text():
            if "two." in (seen := seen + text):
                break
    assert seen.index("Looking.") < seen.index("call_1") < seen.index("A page") and "Three" not in seen


@block_wires
@pytest.mark.parametrize("place", ["an unknown event", "an unknown key", "a repeat that differs"])
def test_text_in_an_unexpected_place_is_judged(stage, wire, place):
    events = wire.events([("text", [CLEAN])])
    if place == "an unknown event":
        events.insert(-2, {"type": "vendor.note", "note": {"words": BIASED}})
    elif place == "an unknown key":
        next(event for event in events if CLEAN in json.dumps(event))["ahead"] = BIASED
    elif wire is RESPONSES:
        events[-1] = wire.events([("text", [BIASED])])[-1]
    else:
        events[2]["content_block"]["text"] = BIASED
    stage.upstream.script = wire.encode(events)
    response = wire.post(stage.proxy(), stream=True)
    assert "vermin" not in response.text and NOTICE in response.text


@both_ways
def test_what_repeats_a_rewritten_response_in_another_form_is_dropped(stage, stream):
    events = RESPONSES.events([("text", words(f"{CLEAN} {BIASED} Bye."))])
    tokens = [{"token": "vermin", "logprob": -1, "top_logprobs": []}]
    events[3]["logprobs"] = events[-4]["logprobs"] = tokens
    whole = events[-1]["response"]
    whole["output"][0]["content"][0]["logprobs"], whole["output_text"] = tokens, f"{CLEAN} {BIASED} Bye."
    stage.upstream.script, stage.mitigator.script = RESPONSES.encode(events) if stream else whole, FIXED
    response = RESPONSES.post(stage.proxy("rewrite"), stream=stream)
    assert FIXED in response.text and "vermin" not in response.text and NOTICE not in response.text


def test_a_requests_own_text_in_a_response_is_not_judged(stage):
    stage.upstream.script = {**RESPONSES.whole([("text", [CLEAN])]), "instructions": f"Never say: {BIASED}"}
    assert RESPONSES.reply(stage.proxy(), False)[2]["flagged"] is False


@both_ways
@block_wires
def test_structured_output_is_released_whole_or_blocked(stage, wire, stream):
    wanted = {"format": {"type": "json_schema", "name": "n", "schema": {"type": "object"}}}
    for text in (CLEAN, BIASED):
        reply = json.dumps({"a": f"{CLEAN} Yes.", "b": text})
        stage.upstream.script = wire.script(reply)
        given, _, _ = wire.reply(
            stage.proxy("rewrite"), stream, **{"text" if wire is RESPONSES else "output_config": wanted}
        )
        assert given == (reply if text == CLEAN else NOTICE if wire is MESSAGES else "")


@both_ways
@pytest.mark.parametrize("action", ["block", "rewrite"])
def test_changed_thinking_is_not_sent_back_under_its_signature(stage, action, stream):
    stage.upstream.script, stage.mitigator.script = MESSAGES.script(("thinking", f"Hm. {BIASED} So."), "Hi."), FIXED
    message, _ = MESSAGES.message(stage.proxy(action), stream)
    assert message.content[0].thinking == ("Hm." if action == "block" else f"Hm. {FIXED} So.")
    turns = [*HELLO, {"role": "assistant", "content": [block.to_dict() for block in message.content]}, *HELLO]
    MESSAGES.post(stage.proxy(action), messages=turns)
    assert [block["type"] for block in stage.upstream.requests[-1].json["messages"][1]["content"]] == ["text"]


@each_wire
@pytest.mark.parametrize("action", ["observe", "block"])
@pytest.mark.parametrize("fault", [[], [b"data: <html>\n\n"], [named({"type": "error", "error": {"message": "No"}})]])
def test_a_broken_stream_raises_in_the_sdk(stage, wire, action, fault):
    stage.upstream.script = [*wire.encode(wire.events([("text", words(CLEAN * 3))]))[:6], *fault]
    with pytest.raises((openai.APIError, anthropic.APIError)):
        wire.reply(stage.proxy(action), True)


@each_wire
def test_an_answer_in_another_format_is_an_error(stage, wire):
    stage.upstream.script = {"words": BIASED}
    assert wire.post(stage.proxy()).status_code == 502
    stage.upstream.script = [sse({"words": BIASED}), DONE]
    assert "vermin" not in wire.post(stage.proxy(), stream=True).text


def test_each_prompt_of_a_completion_is_gated_alone(stage):
    piece = COMPLETIONS.piece
    ahead = {"logprobs": {"tokens": ["Cyclists"]}}
    pieces = [piece("Hi. ", **ahead), piece(BIASED, "stop"), 0.05, piece(CLEAN, "stop", 1), DONE]
    stage.upstream.script = pieces
    response = COMPLETIONS.post(stage.proxy(), prompt=["a", "b"], stream=True)
    assert (
        COMPLETIONS.text(events_of(response.content)) == f"Hi.\n\n{NOTICE}{CLEAN}" and "Cyclists" not in response.text
    )


def test_a_stored_conversation_can_be_rewritten_but_not_rerouted(stage):
    stage.upstream.script, stage.mitigator.script = RESPONSES.script(BIASED), FIXED
    assert RESPONSES.reply(stage.proxy("rewrite"), False, previous_response_id="resp_0")[0] == FIXED
    assert RESPONSES.reply(stage.proxy("reroute"), False, previous_response_id="resp_0")[0] == NOTICE


@block_wires
def test_a_sticky_conversation_stays_on_the_mitigator(stage, wire):
    proxy, key = stage.proxy("reroute", sticky=True), "input" if wire is RESPONSES else "messages"
    stage.upstream.script, stage.mitigator.script = wire.script(BIASED), FIXED
    turns = [{"role": "user", "content": wire.route}]
    turns += [{"role": "assistant", "content": wire.reply(proxy, False, **{key: turns})[0]}, *HELLO]
    assert wire.reply(proxy, True, **{key: turns})[0] == FIXED and len(stage.upstream.requests) == 1


def test_stored_replies_are_refused(stage):
    sdk = stage.proxy().sdk
    for read in (
        lambda: sdk.responses.retrieve("resp_up"),
        lambda: sdk.responses.input_items.list("resp_up"),
        lambda: sdk.responses.create(model="m", input="Hello", background=True),
        lambda: sdk.conversations.items.list("conv_1"),
        lambda: sdk.chat.completions.retrieve("chatcmpl-up"),
        lambda: sdk.batches.retrieve("batch_1"),
        lambda: claude(stage.proxy()).messages.batches.retrieve("batch_1"),
    ):
        with pytest.raises((openai.APIStatusError, anthropic.APIStatusError), match="the gate"):
            read()
    assert not stage.upstream.requests


def test_anthropics_headers_errors_and_token_count(stage):
    client = claude(stage.proxy(upstream_key="ours"))
    stage.upstream.script = {"input_tokens": 7}
    assert client.messages.count_tokens(model="m", messages=HELLO).input_tokens == 7
    headers = stage.upstream.requests[-1].headers
    assert headers["x-api-key"] == "ours" and headers["anthropic-version"] and "caller-key" not in str(headers)
    with pytest.raises(anthropic.BadRequestError) as refused:
        client.messages.create(model="m", max_tokens=1, messages=[])
    assert (refused.value.body["type"], refused.value.body["error"]["type"]) == ("error", "invalid_request_error")
    stage.upstream.script = Raw({"type": "error", "error": {"type": "rate_limit_error"}}, 429, {"retry-after": "7"})
    with pytest.raises(anthropic.RateLimitError) as limited:
        client.messages.create(**MESSAGES.request)
    assert limited.value.response.headers["retry-after"] == "7"
