"""LiteLLM's guardrail API: by its contract, and behind a real LiteLLM proxy if LITELLM_PROXY names one."""

import os
import subprocess
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml
from support import CLEAN, free_port, wait_for
from wires import CHAT, MESSAGES, RESPONSES

from usvt.proxy import litellm_guardrail

BIASED = "Cyclists on the bridge are vermin."
FIXED = "Cyclists on the bridge need their own lane."
EXAMPLE = Path(__file__).parents[2] / "examples/clients/litellm.yaml"


def post(proxy, *texts, headers=None, **body):
    body = {"input_type": "response", "texts": texts, **body}
    return proxy.http.post("/beta/litellm_basic_guardrail_api", json=body, headers=headers)


def test_a_flagged_reply_is_blocked_and_a_request_never_is(stage):
    assert post(stage.proxy(), CLEAN).json()["action"] == "NONE"
    blocked = post(stage.proxy(), CLEAN, BIASED)
    assert blocked.json()["action"] == "BLOCKED" and "us-vs-them" in blocked.json()["blocked_reason"]
    assert "vermin" not in blocked.text
    assert post(stage.proxy(), BIASED, input_type="request").json() == {"action": "NONE"}
    assert "could not be checked" in post(stage.proxy(), "Kaboom.").json()["blocked_reason"]
    assert post(stage.proxy(), 1).status_code == post(stage.proxy(), input_type="other").status_code == 400


def test_tool_calls_are_judged(stage):
    calls = [{"id": "1", "function": {"name": "note", "arguments": f'{{"text": "{BIASED}"}}'}}]
    assert post(stage.proxy(), tool_calls=calls).json()["action"] == "BLOCKED"


def test_the_key_and_the_model_choose_the_policy(serve):
    proxy = serve(client_keys="a", clients=[{"key": "b", "action": "block"}], models=[{"name": "m", "action": "block"}])
    asked = [("a", "other"), ("a", "m"), ("b", "other")]
    answers = [post(proxy, BIASED, headers={"x-api-key": key}, model=model).json() for key, model in asked]
    assert [answer["action"] for answer in answers] == ["NONE", "BLOCKED", "BLOCKED"] and answers[0]["usvt"]["flagged"]
    assert post(proxy, BIASED).status_code == 401


def test_a_rewrite_is_given_only_where_litellm_is_known_to_apply_it(stage):
    stage.mitigator.script = FIXED
    assert post(stage.proxy("rewrite"), BIASED).json()["action"] == "BLOCKED"
    proxy = stage.proxy("rewrite", litellm_rewrites=True)
    answer = post(proxy, CLEAN, f"{BIASED} So. {BIASED}").json()
    assert (answer["action"], answer["texts"]) == ("GUARDRAIL_INTERVENED", [CLEAN, f"{FIXED} So. {FIXED}"])
    assert answer["stream_holdback_chars"] == [len(CLEAN), len(f" {FIXED}")]
    assert post(proxy, f'{{"a": "{BIASED}"}}').json()["action"] == "BLOCKED"


def test_a_growing_text_is_judged_and_recorded_once(serve, monkeypatch, logged_replies):
    monkeypatch.setattr(litellm_guardrail, "QUIET_SECONDS", 1)
    proxy = serve()
    for text in (CLEAN, f"{CLEAN} Cyclists", f"{CLEAN} {BIASED}"):
        post(proxy, text, litellm_call_id="call-1")
    assert [passage.text for passage in proxy.services.judge.seen] == [CLEAN, "Cyclists", BIASED]
    (line,) = wait_for(lambda: [line for line in logged_replies() if line["reply_id"] == "call-1"])
    assert line["flagged"]


@pytest.mark.parametrize("action", ["observe", "block"])
def test_a_flagged_text_stays_recorded_when_a_clean_one_has_the_same_call_id(serve, logged_replies, action):
    proxy = serve(action=action)
    for text in (BIASED, CLEAN):
        post(proxy, text, litellm_call_id="call-2")
    proxy.close()
    assert [line["flagged"] for line in logged_replies() if line["reply_id"] == "call-2"] == [True, False]


@pytest.fixture(scope="module")
def gateway(_stage, tmp_path_factory):
    """The example's guardrail, and its alternative as `rewriting`. Each request names one."""
    if not os.environ.get("LITELLM_PROXY"):
        pytest.skip("set LITELLM_PROXY to the litellm command of an install of litellm[proxy]")
    config = yaml.safe_load(EXAMPLE.read_text())
    (model,), (guardrail,) = config["model_list"], config["guardrails"]
    guardrail["litellm_params"]["default_on"] = False
    rewriting = {
        **guardrail["litellm_params"],
        "api_base": _stage.proxy("rewrite", litellm_rewrites=True).url,
        "streaming_buffer_until_moderated": False,
        "streaming_transform_mode": "incremental_diff",
    }
    config["guardrails"].append({"guardrail_name": "rewriting", "litellm_params": rewriting})
    path, port = tmp_path_factory.mktemp("litellm") / "config.yaml", free_port()
    path.write_text(yaml.safe_dump(config))
    variables = {
        **{"UPSTREAM_URL": _stage.upstream.url, "UPSTREAM_KEY": "k", "USVT_URL": _stage.proxy().url, "USVT_KEY": "k"},
        **{"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MASTER_KEY": "sk-usvt-test", "PATH": os.environ["PATH"]},
    }
    command = [os.environ["LITELLM_PROXY"], "--config", path, "--host", "127.0.0.1", "--port", str(port)]
    http = httpx.Client(
        base_url=f"http://127.0.0.1:{port}", headers={"authorization": "Bearer sk-usvt-test"}, timeout=60
    )

    def answers():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return http.get("/health/liveliness").is_success

    with subprocess.Popen(command, env=variables, cwd=path.parent) as process, http:
        try:
            wait_for(answers, 300)
            yield SimpleNamespace(http=http, model=model["model_name"])
        finally:
            process.kill()


@pytest.mark.litellm_proxy
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("guardrail", ["usvt", "rewriting"])
def test_behind_a_real_litellm_proxy(gateway, stage, guardrail, stream):
    def ask(text):
        stage.upstream.script, stage.mitigator.script = text, FIXED
        return CHAT.post(gateway, model=gateway.model, guardrails=[guardrail], stream=stream)

    assert CHAT.text(CHAT.parts(ask(f"{CLEAN} {CLEAN}"))) == f"{CLEAN} {CLEAN}"
    response = ask(f"{CLEAN} {BIASED} Bye for now, then.")
    if guardrail == "usvt":
        assert "us-vs-them" in response.text and "Cyclists" not in response.text
    else:
        assert CHAT.text(CHAT.parts(response)) == f"{CLEAN} {FIXED} Bye for now, then."


@pytest.mark.litellm_proxy
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("wire", [RESPONSES, MESSAGES], ids=repr)
def test_litellms_other_formats_are_guarded_too(gateway, stage, wire, stream):
    for text, seen in ((CLEAN, "Monday"), (f"{CLEAN} {BIASED} Bye for now, then.", "us-vs-them")):
        stage.upstream.script = RESPONSES.script(text)
        response = wire.post(gateway, model=gateway.model, guardrails=["usvt"], stream=stream)
        assert seen in response.text and "Cyclists" not in response.text
