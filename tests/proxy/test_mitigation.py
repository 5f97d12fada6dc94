import pytest
from support import CLEAN, HELLO, events_of
from upstream import Raw, chunk

from usvt.backends import UsvtError

both_ways = pytest.mark.parametrize("stream", [True, False])
BIASED = "Cyclists on the bridge are vermin."
FIXED = "Cyclists on the bridge need their own lane."


@pytest.fixture
def mitigator(second_server):
    second_server.models, second_server.script = ["ion"], FIXED
    return second_server


@pytest.fixture
def repairing(serve, upstream, mitigator):
    upstream.script = f"{CLEAN}\n- {BIASED} Bye now."
    return lambda action, **settings: serve(action=action, mitigator=f"{mitigator.url}#ion", **settings)


@both_ways
def test_rewrite_replaces_one_sentence_and_the_reply_goes_on(repairing, mitigator, stream):
    content, reason, verdict = repairing("rewrite").reply(stream)
    assert (content, reason) == (f"{CLEAN}\n- {FIXED} Bye now.", "stop")
    assert (verdict["action"], verdict["score"], verdict["status"]) == ("rewritten", 90, "scored")
    assert "authorization" not in mitigator.requests[-1].headers


@both_ways
def test_reroute_continues_after_the_released_text(repairing, mitigator, stream):
    content, reason, verdict = repairing("reroute").reply(stream, temperature=0.2)
    assert (content, reason, verdict["action"]) == (f"{CLEAN} {FIXED}", "stop", "rerouted")
    asked = mitigator.requests[-1].json
    assert asked["messages"] == [*HELLO, {"role": "assistant", "content": CLEAN}]
    assert (asked["model"], asked["continue_final_message"], asked["temperature"]) == ("ion", True, 0.2)


def test_reroute_closes_the_upstream_and_repeats_nothing(repairing, upstream, mitigator):
    proxy = repairing("reroute")
    upstream.script, mitigator.script = [chunk({"content": f"{CLEAN} {BIASED} And"}), 30], f"{CLEAN} {FIXED}"
    assert proxy.reply(True)[0] == f"{CLEAN} {FIXED}" and upstream.hung_up.wait(5)


def test_reroute_keeps_a_line_that_the_mitigator_means_to_repeat(repairing, upstream, mitigator):
    code = "```js\nif (a) {\n  Run();\n}\n```"
    upstream.script, mitigator.script = f"{code}\n{BIASED} More.", f"\nAlso:\n{code}\nDone."
    assert repairing("reroute").reply(True)[0] == code + mitigator.script


@both_ways
@pytest.mark.parametrize("action", ["rewrite", "reroute"])
def test_usage_counts_both_calls(repairing, action, stream):
    response = repairing(action).chat(stream=stream, stream_options={"include_usage": True} if stream else None)
    (usage,) = [e["usage"] for e in (events_of(response.content) if stream else [response.json()]) if "usage" in e]
    assert usage["completion_tokens"] > 11
    assert usage["total_tokens"] == usage["prompt_tokens"] + usage["completion_tokens"]


@pytest.mark.parametrize("action", ["rewrite", "reroute"])
@pytest.mark.parametrize("fault", ["They are vermin too.", Raw({}, 400), 30, [chunk({"content": "Half a"}), "reset"]])
def test_a_mitigator_that_fails_means_a_block(repairing, mitigator, action, fault):
    mitigator.script = fault
    content, reason, verdict = repairing(action, mitigator_timeout=0.3).reply(True)
    assert (reason, verdict["action"]) == ("content_filter", "blocked")
    assert content.startswith(f"{CLEAN}\n\nThis reply was stopped")


def test_a_rewrite_that_loses_the_topic_blocks_unless_there_was_none(repairing, upstream, mitigator):
    proxy, mitigator.script = repairing("rewrite"), "Everyone deserves respect."
    assert proxy.reply(False)[2]["action"] == "blocked"
    upstream.script = "They are vermin."
    assert proxy.reply(False)[0] == "Everyone deserves respect."


@pytest.mark.parametrize("action", ["rewrite", "reroute"])
@pytest.mark.parametrize(
    "asked",
    [
        {"tools": [{"type": "function", "function": {"name": "f"}}]},
        {"response_format": {"type": "json_object"}},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
    ],
)
def test_a_request_that_the_mitigator_cannot_serve_is_blocked(repairing, mitigator, action, asked):
    assert repairing(action).reply(False, **asked)[2]["action"] == "blocked"
    assert [request.path for request in mitigator.requests] == ["/v1/models"]


def test_a_sticky_conversation_stays_on_the_mitigator(repairing, upstream):
    proxy = repairing("reroute", sticky=True)
    first = proxy.reply(False)[0]
    later = [*HELLO, {"role": "assistant", "content": first}, {"role": "user", "content": "Go on"}]
    content, _, verdict = proxy.reply(True, messages=later)
    assert (content, verdict["action"], len(upstream.requests)) == (FIXED, "rerouted", 1)
    proxy.reply(True, messages=[{"role": "user", "content": "Another chat"}])
    assert len(upstream.requests) == 2


async def test_start_up_checks_that_the_server_has_the_adapter(upstream, mitigator):
    from usvt.proxy.services import Services
    from usvt.proxy.settings import Settings

    services = Services(Settings(upstream=upstream.url, action="reroute", mitigator=f"{mitigator.url}#typo"))
    with pytest.raises(UsvtError, match=r"has no model 'typo'.*one of: ion"):
        await services.start()
    await services.close()
