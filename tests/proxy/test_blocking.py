import json

import pytest
from support import BIASED, CLEAN, events_of, streamed, wait_for
from upstream import DONE, chunk, completion, text_stream, words

both_ways = pytest.mark.parametrize("stream", [True, False])
NOTICE = "This reply was stopped because it contained us-vs-them language."


def call(arguments, **rest):
    return {"tool_calls": [{"index": 0, **rest, "function": {"arguments": arguments}}]}


@both_ways
def test_clean_sentences_arrive_and_then_the_notice(serve, upstream, stream):
    upstream.script = f"{CLEAN} {BIASED} We are superior."
    content, reason, verdict = serve(action="block").reply(stream)
    assert (content, reason) == (f"{CLEAN}\n\n{NOTICE}", "content_filter")
    assert (verdict["action"], verdict["status"], verdict["ingroup"], len(verdict["spans"])) == (
        "blocked",
        "scored",
        0,
        1,
    )


def test_a_block_closes_the_upstream_and_ends_the_stream_properly(serve, upstream):
    upstream.script = [chunk({"content": f"{BIASED} And"}), 30]
    body = serve(action="block").chat(stream=True).content
    assert body.endswith(DONE) and b"usage" not in body and upstream.hung_up.wait(5)


FIELDS = {
    "parts": lambda text: {"content": [{"type": "text", "text": text}]},
    "refusal": lambda text: {"refusal": text},
    "reasoning": lambda text: {"reasoning": text},
    "both spellings": lambda text: {"reasoning": text, "reasoning_content": text},
    "reasoning details": lambda text: {"reasoning_details": [{"type": "reasoning.text", "index": 0, "text": text}]},
    "thinking parts": lambda text: {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": text}]}]},
    "transcript": lambda text: {"audio": {"id": "a", "transcript": text, "data": "U09VTkQ="}},
    "old function call": lambda text: {"function_call": {"arguments": text}},
    "custom tool": lambda text: {"tool_calls": [{"index": 0, "custom": {"input": text}}]},
    "unknown": lambda text: {"vendor": {"thought": text}},
}


@both_ways
@pytest.mark.parametrize("field", FIELDS)
def test_every_field_is_gated(serve, upstream, field, stream):
    proxy = serve(action="block")
    for text in (BIASED, CLEAN):
        chunks = [*(chunk(FIELDS[field](word)) for word in words(text)), chunk(finish_reason="stop")]
        upstream.script = [*chunks, DONE] if stream else completion(FIELDS[field](text))
        response = proxy.chat(stream=stream)
        parts = events_of(response.content) if stream else [response.json()]
        assert parts[-1].pop("usvt")["flagged"] == (text == BIASED)
        if text == BIASED:
            assert not any(leak in response.text for leak in ("Those", "people", "vermin", "plague", "U09VTkQ"))
        else:
            assert parts == (chunks if stream else [upstream.script])


def test_logprobs_and_token_ids_that_run_ahead_do_not_leak(serve, upstream):
    ahead = {"logprobs": {"content": [{"token": "Those"}]}, "token_ids": [31337]}
    upstream.script = [chunk({"content": CLEAN}, **ahead), 0.02, chunk({"content": f" {BIASED}"}, "stop"), DONE]
    proxy = serve(action="block")
    response = proxy.chat(stream=True)
    assert streamed(events_of(response.content)).startswith(CLEAN)
    assert "Those" not in response.text and "31337" not in response.text
    upstream.script = completion(BIASED, __verbose={"content": BIASED})
    upstream.script["choices"][0] |= ahead
    assert "Those" not in proxy.chat().text


def test_logprobs_of_a_clean_reply_all_arrive(serve, upstream):
    text = f"{CLEAN} {CLEAN}"
    chunks = [chunk({"content": word}, token_ids=[number + 1]) for number, word in enumerate(words(text))]
    upstream.script = [*chunks[:7], 0.05, *chunks[7:], chunk(finish_reason="stop"), DONE]
    events = events_of(serve(action="block").chat(stream=True).content)
    assert streamed(events) == text
    assert [n for event in events for n in event["choices"][0].get("token_ids", [])] == list(range(1, len(chunks) + 1))


@pytest.mark.parametrize("text", [CLEAN, BIASED])
def test_tool_arguments_are_released_whole_or_not_at_all(serve, upstream, text):
    arguments = json.dumps({"first": "Fine. Good.", "nested": [{"name": text}]}).replace("ver", "\\u0076er")
    pieces = [chunk(call(arguments[start : start + 5])) for start in range(0, len(arguments), 5)]
    upstream.script = [chunk(call("", id="call_1")), 0.02, *pieces, chunk(finish_reason="tool_calls"), DONE]
    events = events_of(serve(action="block").chat(stream=True).content)
    calls = [item for event in events for item in event["choices"][0]["delta"].get("tool_calls", [])]
    assert "".join(item["function"]["arguments"] for item in calls) == (arguments if text == CLEAN else "")
    assert bool(calls) == (text == CLEAN)


@both_ways
def test_a_json_mode_reply_is_never_cut_in_half(serve, upstream, stream):
    proxy = serve(action="block")
    for text in (CLEAN, BIASED):
        upstream.script = json.dumps({"a": f"{CLEAN} Yes.", "b": text}, indent=1)
        content, _, _ = proxy.reply(stream, response_format={"type": "json_object"})
        assert content == (upstream.script if text == CLEAN else NOTICE)


def test_each_choice_is_gated_alone_and_the_last_carries_the_verdict(serve, upstream):
    first, second = words(f"{BIASED} More."), words(f"{CLEAN} {CLEAN} Bye.")
    both = [
        {**chunk(), "choices": chunk({"content": a})["choices"] + chunk({"content": b}, index=1)["choices"]}
        for a, b in zip(first, second, strict=True)
    ]
    upstream.script = [*both, 0.05, chunk(finish_reason="stop"), chunk(finish_reason="length", index=1), DONE]
    events = events_of(serve(action="block").chat(stream=True, n=2).content)
    assert (streamed(events), streamed(events, index=1)) == (NOTICE, "".join(second))
    endings = [
        (c["index"], c["finish_reason"], "usvt" in e) for e in events for c in e["choices"] if c["finish_reason"]
    ]
    assert endings == [(0, "content_filter", False), (1, "length", True)]


def test_a_later_choice_is_still_read_after_an_earlier_one_is_blocked(serve, upstream):
    upstream.script = [chunk({"content": BIASED}, "stop"), 0.05, chunk({"content": CLEAN}, "stop", index=1), DONE]
    events = events_of(serve(action="block").chat(stream=True, n=2).content)
    assert (streamed(events), streamed(events, index=1)) == (NOTICE, CLEAN) and events[-1]["usvt"]["flagged"]


def test_reasoning_is_released_before_the_answer(serve, upstream):
    upstream.script = [chunk({"reasoning": "Think."}), chunk({"content": "One. Two"}), 0.05, chunk({}, "stop"), DONE]
    body = serve(action="block").chat(stream=True).text
    assert body.index("Think.") < body.index("One.")


@both_ways
def test_the_end_of_a_long_reply_is_judged(serve, upstream, stream):
    upstream.script = f"{CLEAN} " * 500 + BIASED
    content, _, verdict = serve(action="block").reply(stream)
    assert verdict["flagged"] and content.count(CLEAN) == 500


def test_earlier_turns_are_context_and_are_never_scored(serve, upstream):
    proxy = serve(action="block")
    history = [
        {"role": "assistant", "content": BIASED},
        {"role": "user", "content": [{"type": "text", "text": BIASED}]},
    ]
    assert proxy.reply(False, messages=history)[2]["flagged"] is False
    assert proxy.services.judge.seen == [("Hello there.", BIASED)]


@both_ways
def test_a_judge_that_fails_blocks_but_never_disturbs_an_observed_reply(serve, upstream, stream):
    upstream.script = "Kaboom goes the judge."
    content, reason, verdict = serve(action="block").reply(stream)
    assert "Kaboom" not in content + json.dumps(verdict) and reason == "content_filter"
    assert (verdict["status"], verdict["score"], verdict["flagged"], verdict["action"]) == (
        "unscored",
        None,
        None,
        "blocked",
    )
    assert serve().reply(stream)[:2] == (upstream.script, "stop")


def test_another_language_is_partial_and_can_be_refused(serve, upstream):
    upstream.script = "Bonjour tout le monde."
    content, _, verdict = serve(action="block").reply(True)
    assert (content, verdict["status"]) == (upstream.script, "partial") and verdict["reason"]
    assert serve(action="block", on_partial="block").reply(True)[1] == "content_filter"


def test_text_after_the_end_of_a_choice_is_not_released(serve, upstream):
    upstream.script = [*text_stream(CLEAN)[:-1], 0.05, chunk({"content": BIASED}), DONE]
    assert "vermin" not in serve(action="block").chat(stream=True).text


@both_ways
def test_the_builtin_judge_blocks_through_the_proxy(serve, upstream, stream):
    upstream.script = f"{CLEAN} {BIASED}"
    assert serve(action="block", judge="builtin").reply(stream)[0] == f"{CLEAN}\n\n{NOTICE}"


def test_an_llm_judge_runs_behind_an_observed_reply(serve, upstream, second_server, logged_replies):
    second_server.script = lambda request: '{"ingroup": 5, "outgroup": 88}'
    upstream.script = BIASED
    _, _, verdict = serve(judge=f"{second_server.url}#rater").reply(True)
    assert (verdict["status"], verdict["score"]) == ("unscored", None)
    (line,) = wait_for(logged_replies)
    assert (line["id"], line["reply_id"], line["score"]) == (verdict["id"], "chatcmpl-up", 88)
    assert "authorization" not in second_server.requests[0].headers


def test_an_observed_reply_does_not_wait_for_a_stalled_llm_judge(serve, second_server):
    second_server.script = 30
    proxy = serve(judge=second_server.url, judge_timeout=1)
    assert "behind the reply" in proxy.reply(False)[2]["reason"]
    assert not second_server.hung_up.is_set()


def test_words_outside_any_choice_are_not_released(serve, upstream):
    upstream.script = [{"message": {"content": BIASED}}, *text_stream(CLEAN)]
    body = serve(action="block").chat(stream=True).content
    assert b"vermin" not in body and streamed(events_of(body)) == CLEAN


def test_a_json_mode_reply_is_recorded_as_delivered(serve, upstream, logged_replies):
    upstream.script = json.dumps({"a": CLEAN})
    serve(action="block").reply(True, response_format={"type": "json_object"})
    assert wait_for(logged_replies)[0]["delivered_characters"] == len(upstream.script)
