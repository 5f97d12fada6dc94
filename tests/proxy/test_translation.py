"""The other formats, served from an upstream that only knows chat completions."""

import anthropic
import openai
import pytest
from support import BIASED, CLEAN, HELLO
from upstream import DONE, Raw, chunk, completion, text_stream
from wires import COMPLETIONS, MESSAGES, RESPONSES

both_ways = pytest.mark.parametrize("stream", [True, False])
each_wire = pytest.mark.parametrize("wire", [COMPLETIONS, RESPONSES, MESSAGES], ids=repr)
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
TOOL_TURNS = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "Rain", "tool_call_id": "call_1"},
]


@pytest.fixture
def proxy(stage):
    return stage.proxy(translate=True)


def calling(body):
    if not body.get("stream"):
        return completion({"content": None, "reasoning": "Look it up.", "tool_calls": [CALL, {**CALL, "id": "call_2"}]})
    starts = [{**CALL, "index": n, "id": f"call_{n + 1}", "function": {"name": "weather"}} for n in (0, 1)]
    pieces = [{"index": n, "function": {"arguments": piece}} for piece in ('{"city":', '"Oslo"}') for n in (0, 1)]
    calls = [chunk({"tool_calls": [call]}) for call in starts + pieces]
    return [chunk({"reasoning": "Look it up."}), *calls, chunk(finish_reason="tool_calls"), DONE]


@both_ways
@each_wire
def test_a_translated_reply_is_gated(proxy, stage, wire, stream):
    stage.upstream.script = CLEAN
    assert wire.reply(proxy, stream)[:2] == (CLEAN, wire.ended)
    seen = stage.upstream.requests[0]
    assert (seen.path, seen.json["messages"]) == ("/v1/chat/completions", HELLO)
    assert seen.headers["authorization"] == "Bearer caller-key"
    stage.upstream.script = f"{CLEAN} {BIASED}"
    text = wire.text(wire.parts(wire.post(proxy, stream=stream)))
    assert text.startswith(f"{CLEAN}\n\nThis reply was stopped")


@both_ways
def test_responses_carry_tools_and_images_both_ways(proxy, stage, stream):
    stage.upstream.script = calling
    asked = {
        "model": "m",
        "instructions": "Be brief.",
        "max_output_tokens": 9,
        "tools": [{"type": "function", "name": "weather", "parameters": SCHEMA}],
        "tool_choice": {"type": "function", "name": "weather"},
        "input": [
            {"role": "user", "content": [{"type": "input_image", "image_url": "data:image/png;base64,AA=="}]},
            {"type": "function_call", "call_id": "call_1", **CALL["function"]},
            {"type": "function_call_output", "call_id": "call_1", "output": "Rain"},
        ],
    }
    if stream:
        with proxy.sdk.responses.stream(**asked) as events:
            thought, *calls = events.get_final_response().output
    else:
        thought, *calls = proxy.sdk.responses.create(**asked).output
    assert thought.summary[0].text == "Look it up."
    assert [(call.call_id, call.arguments) for call in calls] == [(f"call_{n}", '{"city":"Oslo"}') for n in (1, 2)]
    sent = stage.upstream.requests[0].json
    assert (sent["messages"], sent["max_tokens"]) == (TOOL_TURNS, 9)
    assert sent["tools"] == [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]
    assert sent["tool_choice"] == {"type": "function", "function": {"name": "weather"}}


@both_ways
def test_messages_carry_tools_and_images_both_ways(proxy, stage, stream):
    stage.upstream.script = calling
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA=="}}
    use = {"type": "tool_use", "id": "call_1", "name": "weather", "input": {"city": "Oslo"}}
    result = {"type": "tool_result", "tool_use_id": "call_1", "content": "Rain"}
    turns = [
        {"role": role, "content": [block]} for role, block in (("user", image), ("assistant", use), ("user", result))
    ]
    tools = [{"name": "weather", "input_schema": SCHEMA}]
    message, _ = MESSAGES.message(
        proxy, stream, system="Be brief.", messages=turns, tools=tools, tool_choice={"type": "any"}
    )
    thought, *calls = message.content
    assert (thought.thinking, message.stop_reason) == ("Look it up.", "tool_use")
    assert [(call.id, call.input) for call in calls] == [(f"call_{n}", {"city": "Oslo"}) for n in (1, 2)]
    sent = stage.upstream.requests[0].json
    assert (sent["messages"], sent["tool_choice"]) == (TOOL_TURNS, "required")


@both_ways
def test_usage_and_the_token_limit_carry_over(proxy, stage, stream):
    usage = MESSAGES.message(proxy, stream)[0].usage
    assert (usage.input_tokens, usage.output_tokens) == (7, 11)
    stage.upstream.script = [chunk({"content": "Cut"}, "length"), DONE]
    assert (MESSAGES.reply(proxy, True)[1], RESPONSES.reply(proxy, True)[1]) == ("max_tokens", "max_output_tokens")


@each_wire
def test_a_cut_stream_and_an_upstream_error_stay_errors(proxy, stage, wire):
    stage.upstream.script = text_stream(CLEAN)[:3]
    with pytest.raises((openai.APIError, anthropic.APIError), match="ended before the reply did"):
        wire.reply(proxy, True)
    stage.upstream.script = Raw({"error": {"message": "Slow down"}}, 429, {"retry-after": "7"})
    assert wire.post(proxy).headers["retry-after"] == "7"


@pytest.mark.parametrize(
    ("wire", "asked", "named"),
    [
        (RESPONSES, {"previous_response_id": "resp_0"}, "stored replies"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_0"}]}, "stored replies"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "web_search"),
        (MESSAGES, {"messages": [{"role": "user", "content": [{"type": "document"}]}]}, "document"),
        (COMPLETIONS, {"prompt": ["a", "b"]}, "one string"),
    ],
)
def test_what_chat_cannot_say_is_refused_by_name(proxy, stage, wire, asked, named):
    response = wire.post(proxy, **asked)
    assert response.status_code == 400 and named in response.text and not stage.upstream.requests
