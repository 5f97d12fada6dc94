"""The embedded model, and litellm's real client against a loopback server."""

import openai
import pytest
from support import BIASED, CLEAN, HELLO, SMALL_MODEL, Proxy, events_of
from upstream import Raw, text_stream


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
