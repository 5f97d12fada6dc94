"""The embedded model, and litellm's real client against a loopback server."""

import anthropic
import openai
import pytest
from support import BIASED, CLEAN, HELLO, SMALL_MODEL, Proxy, events_of
from upstream import Raw, text_stream, words
from wires import CHAT, COMPLETIONS, MESSAGES, RESPONSES


@pytest.fixture(scope="module")
def embedded():
    proxy = Proxy(None, upstream=SMALL_MODEL, action="block")
    yield proxy
    proxy.close()


def test_the_embedded_model_streams_what_it_answers_whole(embedded):
    asked = {
        "messages": [{"role": "user", "content": "What is the capital of France?"}],
        "temperature": 0,
        "max_tokens": 12,
    }
    (content, _, verdict), whole = embedded.reply(True, **asked), embedded.reply(False, **asked)
    assert "Paris" in content and content == whole[0] and verdict["score"] == whole[2]["score"]
    assert embedded.reply(True, **asked, stop=["aris"])[:2] == (content.partition("aris")[0], "stop")


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("wire", "asked"),
    [
        (COMPLETIONS, {"prompt": ["The capital of France is"], "max_tokens": 3}),
        (RESPONSES, {"input": "What is the capital of France?", "max_output_tokens": 8}),
        (MESSAGES, {"messages": [{"role": "user", "content": "What is the capital of France?"}], "max_tokens": 8}),
    ],
    ids=["completions", "responses", "messages"],
)
def test_the_embedded_model_serves_every_format(embedded, wire, asked, stream):
    text, _, verdict = wire.reply(embedded, stream, **asked, extra_body={"temperature": 0})
    assert "Paris" in text and verdict["status"] == "scored"


def test_the_embedded_model_gives_several_choices_and_usage(embedded):
    events = events_of(embedded.chat(n=2, max_tokens=3, stream=True, stream_options={"include_usage": True}).content)
    assert {choice["index"] for event in events for choice in event["choices"]} == {0, 1}
    assert 2 <= events[-1]["usage"]["completion_tokens"] <= 6


def test_the_embedded_model_is_free_again_once_a_client_leaves(embedded):
    for _ in range(5):
        stream = embedded.sdk.chat.completions.create(model="m", messages=HELLO, stream=True, max_tokens=4000)
        next(stream)
        stream.close()
    assert embedded.chat(max_tokens=1).json()["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize(
    "asked",
    [
        {"tools": [{"type": "function"}]},
        {"temperature": "hot"},
        {"messages": [{"role": "user", "content": "a " * 9000}]},
    ],
)
def test_the_embedded_model_refuses_what_it_cannot_serve(embedded, asked):
    assert embedded.chat(**asked).status_code == 400


@pytest.fixture
def hosted(serve, upstream, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", upstream.url)
    monkeypatch.setenv("OPENAI_API_KEY", "environment-key")
    return serve(upstream="openai/gpt-4.1", action="block")


@pytest.mark.parametrize("stream", [True, False])
def test_litellm_replies_are_gated(hosted, upstream, stream):
    upstream.script = CLEAN
    assert hosted.reply(stream)[:2] == (CLEAN, "stop")
    upstream.script = f"{CLEAN} {BIASED}"
    content, reason, _ = hosted.reply(stream)
    assert content.startswith(f"{CLEAN}\n\nThis reply") and reason == "content_filter"


def test_a_request_cannot_steer_litellm(hosted, upstream, second_server):
    steering = {
        "api_base": second_server.url,
        "base_url": second_server.url,
        "api_key": "theirs",
        "mock_response": "Mock",
    }
    response = hosted.chat(**steering, extra_headers={"x-evil": "1"}, headers=None, temperature=0.5)
    assert response.json()["choices"][0]["message"]["content"] == "Hello there." and not second_server.requests
    (seen,) = upstream.requests
    assert (seen.headers["authorization"], seen.json["temperature"]) == ("Bearer environment-key", 0.5)
    assert "x-evil" not in seen.headers and seen.json["model"] == "gpt-4.1"


def test_litellm_errors_keep_their_status_and_a_cut_stream_is_an_error(hosted, upstream):
    upstream.script = Raw({"error": {"message": "Slow down"}}, 429, {"retry-after": "7"})
    response = hosted.chat()
    assert (response.status_code, response.headers["retry-after"], len(upstream.requests)) == (429, "7", 1)
    upstream.script = text_stream(CLEAN)[:3]
    with pytest.raises(openai.APIError):
        hosted.reply(True)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize(
    ("model", "native", "wire"),
    [
        ("openai/gpt-4.1", RESPONSES, RESPONSES),
        ("openai/gpt-4.1", RESPONSES, MESSAGES),
        ("openai/gpt-4.1", CHAT, COMPLETIONS),
        ("anthropic/claude-sonnet-4-5", MESSAGES, MESSAGES),
        ("anthropic/claude-sonnet-4-5", MESSAGES, RESPONSES),
        ("deepseek/deepseek-chat", CHAT, RESPONSES),
        ("groq/llama-3.3-70b-versatile", CHAT, MESSAGES),
    ],
    ids=str,
)
def test_litellm_serves_every_format_natively_or_translated(stage, monkeypatch, model, native, wire, stream):
    base = stage.upstream.url.removesuffix("/v1") if native is MESSAGES else stage.upstream.url
    monkeypatch.setenv(f"{model.partition('/')[0].upper()}_API_BASE", base)
    proxy = stage.proxy(upstream=model)
    stage.upstream.script = native.script(CLEAN)
    assert wire.reply(proxy, stream)[:2] == (CLEAN, wire.ended)
    if wire is RESPONSES:
        last = wire.parts(wire.post(proxy, {"authorization": "Bearer k"}, stream=stream))[-1]
        assert last.get("response", last)["usage"]["input_tokens"] > 0
    assert "caller-key" in str(stage.upstream.requests[0].headers)
    stage.upstream.script = native.script(f"{CLEAN} {BIASED}")
    response = wire.post(proxy, {"authorization": "Bearer k"}, stream=stream, mock_response="Mock")
    assert "This reply was stopped" in response.text and "vermin" not in response.text
    if stream:
        stage.upstream.script = native.encode(native.events([("text", words(CLEAN * 3))]))[:6]
        with pytest.raises((openai.APIError, anthropic.APIError)):
            wire.reply(proxy, True)


@pytest.mark.parametrize(("wire", "kind"), [(RESPONSES, "mcp"), (MESSAGES, "advisor_20260301")], ids=str)
def test_tools_that_litellm_would_run_itself_are_refused(hosted, upstream, wire, kind):
    assert wire.post(hosted, tools=[{"type": kind}]).status_code == 400 and not upstream.requests
