import socket
import time

import openai
import pytest
from support import BIASED, CLEAN, HELLO, events_of, free_port, streamed, wait_for
from upstream import DONE, USAGE, Raw, chunk, completion, text_stream

both_actions = pytest.mark.parametrize("action", ["observe", "block"])
VERDICT_KEYS = {"id", "status", "score", "ingroup", "outgroup", "flagged", "action", "spans", "reason"}


@both_actions
def test_a_clean_reply_keeps_every_field_and_gains_none(serve, upstream, action):
    upstream.script = completion({"content": CLEAN, "reasoning": "Easy."}, vendor={"a": [1, None]})
    response = serve(action=action).chat(top_k=5, vendor_option={"x": 1})
    reply = response.json()
    verdict = reply.pop("usvt")
    assert reply == upstream.script
    assert upstream.requests[0].json == {"model": "m", "messages": HELLO, "top_k": 5, "vendor_option": {"x": 1}}
    assert verdict.keys() == VERDICT_KEYS
    headers = [response.headers[f"x-usvt-{name}"] for name in ("id", "score", "action")]
    assert headers == [verdict["id"], str(verdict["score"]), "none"]


def test_observe_delivers_a_flagged_reply_and_says_where_it_is_flagged(serve, upstream):
    upstream.script = text = f"{CLEAN} {BIASED} Bye."
    content, reason, verdict = serve().reply(stream=True)
    assert (content, reason, verdict["flagged"], verdict["action"]) == (text, "stop", True, "none")
    start = len(CLEAN) + 1
    assert verdict["spans"] == [
        {"choice": 0, "start": start, "end": start + len(BIASED), "score": 90, "kind": "outgroup"}
    ]


def test_observe_sends_a_token_before_its_sentence_ends(serve, upstream):
    upstream.script = [chunk({"content": "Half a"}), 30]
    stream = serve().sdk.chat.completions.create(model="m", messages=HELLO, stream=True)
    assert next(stream).choices[0].delta.content == "Half a"
    stream.close()


@both_actions
def test_azure_chunks_comments_and_usage_arrive_in_order(serve, upstream, action):
    first = {"id": "", "object": "", "created": 0, "choices": [], "prompt_filter_results": []}
    note = {**chunk(), "choices": [{"index": 0, "finish_reason": None, "content_filter_results": {}}]}
    chunks = [first, chunk({"role": "assistant", "content": "Hi"}), note, chunk({"content": " you."}, "stop")]
    chunks.append({**chunk(), "choices": [], "usage": USAGE})
    upstream.script = [b": PROCESSING\r\n\r\n", *chunks, DONE]
    body = serve(action=action).chat(stream=True).content
    events = events_of(body)
    assert events[3].pop("usvt")["status"] == "scored"
    assert events == chunks
    assert body.startswith(b": PROCESSING\n") and body.endswith(DONE)


def test_chunks_of_our_own_making_suit_the_sdks_accumulator(serve, upstream):
    first = {"id": "", "object": "", "created": 0, "choices": []}
    upstream.script = [
        first,
        chunk({"role": "assistant", "content": f"{CLEAN} And"}),
        0.05,
        chunk({"content": " so."}, "stop"),
    ]
    proxy = serve(action="block")
    events = events_of(proxy.chat(stream=True).content)[1:]
    assert {(event["id"], event["object"]) for event in events} == {("chatcmpl-up", "chat.completion.chunk")}
    assert streamed(events, "role") == "assistant"
    upstream.script = upstream.script[1:]
    with proxy.sdk.chat.completions.stream(model="m", messages=HELLO) as stream:
        message = stream.get_final_completion().choices[0].message
    assert (message.role, message.content) == ("assistant", f"{CLEAN} And so.")


def test_a_comment_is_sent_while_text_is_held(serve, upstream):
    upstream.script = [chunk({"content": "Held"}), 0.4, chunk(finish_reason="stop"), DONE]
    body = serve(action="block", keepalive_seconds=0.05).chat(stream=True).content
    assert body.index(b": keep-alive\n\n") < body.index(b"Held")


@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_closes_the_upstream_call(serve, upstream, stream):
    upstream.script = [chunk({"content": "Hm"}), 30] if stream else 30
    body = b'{"messages": [{"role": "user", "content": "Hi"}], "stream": %b}' % (b"true" if stream else b"false")
    with socket.create_connection(("127.0.0.1", int(serve(action="block").url.rpartition(":")[2]))) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        wait_for(lambda: upstream.requests)
    assert upstream.hung_up.wait(5)


def test_an_aborted_stream_is_recorded_with_what_was_delivered(serve, upstream, logged_replies):
    upstream.script = [chunk({"content": BIASED}), 30]
    stream = serve().sdk.chat.completions.create(model="m", messages=HELLO, stream=True)
    next(stream)
    stream.close()
    (line,) = wait_for(logged_replies)
    assert (line["ending"], line["status"], line["flagged"]) == ("client_left", "partial", True)
    assert line["delivered_characters"] == len(BIASED)


@pytest.mark.parametrize("stream", [True, False])
def test_an_upstream_error_keeps_its_status_body_and_headers(serve, upstream, stream):
    headers = {"retry-after": "7", "x-ratelimit-remaining-requests": "0"}
    upstream.script = Raw({"error": {"message": "Slow down"}}, 429, {**headers, "set-cookie": "a=b"})
    response = serve().chat(stream=stream)
    assert (response.status_code, response.json()) == (429, upstream.script.body)
    assert headers.items() <= dict(response.headers).items() and "set-cookie" not in response.headers


@both_actions
@pytest.mark.parametrize(
    "fault", [[], ["reset"], [b"data: <html>\n\n"], [{"error": {"message": "Out of memory"}}], [30]]
)
def test_a_broken_stream_ends_in_an_error_and_never_looks_finished(serve, upstream, action, fault):
    upstream.script = [chunk({"content": f"{CLEAN} And then"}), 0.02, *fault]
    body = serve(action=action, stall_timeout=0.3).chat(stream=True).content
    events = events_of(body)
    assert events[-1]["error"]["message"] and DONE not in body and b'"stop"' not in body
    assert streamed(events) == (CLEAN if action == "block" else f"{CLEAN} And then")


def test_the_sdk_raises_on_a_cut_stream(serve, upstream):
    upstream.script = text_stream(CLEAN)[:3]
    with pytest.raises(openai.APIError, match="ended before the reply did"):
        serve().reply(stream=True)


def test_a_reply_that_never_ends_meets_the_time_limit(serve, upstream):
    upstream.script = [chunk({"content": "and on "}), 0.02] * 1000
    started = time.monotonic()
    events = events_of(serve(action="block", reply_timeout=0.3).chat(stream=True).content)
    assert events[-1]["error"]["code"] == "upstream_timeout" and time.monotonic() - started < 15


@both_actions
def test_a_stream_with_no_finish_reason_still_gets_its_text_and_verdict(serve, upstream, action):
    upstream.script = [chunk({"content": CLEAN}), DONE]
    events = events_of(serve(action=action).chat(stream=True).content)
    assert streamed(events) == CLEAN and events[-1]["usvt"]["status"] == "scored"


@pytest.mark.parametrize(
    "answer", [Raw(b"<html>"), {"text": BIASED}, {"choices": "no"}, Raw(b"", 307, {"location": "/x"})]
)
def test_an_answer_that_is_no_chat_completion_is_an_error(serve, upstream, answer):
    upstream.script = answer
    response = serve(action="block").chat()
    assert response.status_code == 502 and "vermin" not in response.text and len(upstream.requests) == 1


def test_a_dead_upstream_is_named(serve):
    response = serve(upstream=f"http://127.0.0.1:{free_port()}/v1").chat()
    assert (response.status_code, response.json()["error"]["code"]) == (502, "upstream_unreachable")


def test_a_name_in_the_url_replaces_the_clients_model(serve, upstream):
    serve(upstream=f"{upstream.url}#fixed").chat()
    assert upstream.requests[0].json["model"] == "fixed"


def test_models_and_embeddings_pass_through(serve, upstream):
    sdk = serve().sdk
    upstream.script = {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}]}
    assert [model.id for model in sdk.models.list()] == ["scripted"] == [sdk.models.retrieve("scripted").id]
    assert sdk.embeddings.create(model="e", input="x").data[0].embedding == [0.5]


def test_score_route_takes_a_text_or_a_list(serve):
    http = serve().http
    assert http.post("/usvt/score", json={"input": BIASED}).json()["flagged"] is True
    results = http.post("/usvt/score", json={"input": [CLEAN, BIASED, ""]}).json()["results"]
    assert [result["flagged"] for result in results] == [False, True, None]
    assert http.post("/usvt/score", json={"input": [1]}).status_code == 400
    assert http.get("/healthz").status_code == http.get("/readyz").status_code == 200


def test_a_client_that_stops_reading_is_dropped(serve, upstream, logged_replies):
    upstream.script = [b": " + b"x" * 2**20 + b"\n\n"] * 64
    proxy, body = serve(stall_timeout=0.3), b'{"messages": [{"role": "user", "content": "Hi"}], "stream": true}'
    with socket.create_connection(("127.0.0.1", int(proxy.url.rpartition(":")[2]))) as client:
        client.sendall(
            b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body)
        )
        (line,) = wait_for(logged_replies)
        assert line["ending"] == "client_left" and proxy.services.in_flight == 0
