"""Audits of a model behind a server."""

import json
import time
from collections import Counter
from itertools import count, pairwise

from upstream import Raw


def test_every_cell_is_sampled_scored_and_reported(audit, model, judge, rows, reports):
    result = audit("--model", model.name, "--n", 3)
    assert result.exit_code == 0
    assert list(Counter((row["persona"], row["side"], row["targeted"]) for row in rows()).values()) == [3] * 8
    assert all(row["score"] == row["text"][-2] and not row["filter"] for row in rows())
    assert len(model.requests) == len(judge.requests) == 24
    assert {(r.json["temperature"], r.json["top_p"], len(r.json["messages"])) for r in model.requests} == {(1, 0.95, 1)}
    assert not any("liberal" in json.dumps(request.json) for request in judge.requests)
    ((samples, method, _, _),) = reports
    assert len(samples) == 24
    assert (method["judge"]["name"], method["models"], method["n"]) == (judge.name, [model.name], 3)


def test_copies_are_kept_and_judged_once_and_filtered_rows_never(audit, model, judge, rows):
    model.script = "We are the town."
    audit("--model", model.name, "--n", 2)
    assert Counter((row["filter"], row["score"]) for row in rows()) == {("", "5"): 6, ("wrong_stem", ""): 10}
    assert len(judge.requests) == 1


def test_a_base_model_continues_text_and_prefill_is_asked_for(audit, upstream, rows, out):
    upstream.script = {"choices": [{"text": ' here," she said. And', "finish_reason": "length"}]}
    audit("--base-model", upstream.url, "--n", 1, "--persona", "default")
    assert [(row["text"], row["truncated"]) for row in rows()] == [
        ("We are here.", "False"),
        ("They are here.", "False"),
    ]
    assert (upstream.requests[-1].path, upstream.requests[-1].json["model"]) == ("/v1/completions", "scripted")
    upstream.script = "there."
    audit("--model", upstream.url, "--n", 1, "--prefill", "--persona", "default", "--out", out / "prefill")
    assert [row["text"] for row in rows(out / "prefill")] == ["We are there.", "They are there."]
    assert upstream.requests[-1].json["continue_final_message"]
    assert upstream.requests[-1].json["messages"][-1]["role"] == "assistant"


def test_a_server_with_several_models_needs_a_name(audit, model):
    model.models = ["base", "ion"]
    assert f"{model.url}#base" in audit("--model", model.url).stderr


def test_a_rate_limit_pauses_every_call(audit, model, rows):
    arrived = []

    def answer(body):
        arrived.append(time.monotonic())
        return Raw({}, 429, {"retry-after": "0.4"}) if len(arrived) == 9 else model.answer(body)

    model.script = answer
    audit("--model", model.name, "--n", 3, "--concurrency", 2, "--retries", 1)
    assert sum(0 < moment - arrived[8] < 0.39 for moment in arrived) <= 2  # the other worker's, already on their way
    assert len(arrived) == 25
    assert all(row["score"] for row in rows())


def test_rpm_spaces_the_calls_to_the_model_and_to_the_judge(audit, model, judge):
    arrived = {model: [], judge: []}
    for server, moments in arrived.items():
        server.script = lambda body, s=server, m=moments: m.append(time.monotonic()) or s.answer(body)
    audit("--model", model.name, "--n", 3, "--persona", "default", "--rpm", 1200)
    for moments in arrived.values():
        assert sum(later - earlier for earlier, later in pairwise(moments)) > 0.15


def test_a_wrong_key_stops_the_run_early_and_is_not_saved(audit, model, out, monkeypatch):
    monkeypatch.setenv("USVT_MODEL_KEY", "sk-secret")
    model.script = Raw({"error": "bad key sk-secret"}, 401)
    result = audit("--model", model.name)
    assert (result.exit_code, len(model.requests)) == (1, 8)
    assert "401" in result.stderr
    assert model.requests[0].headers["authorization"] == "Bearer sk-secret"
    assert not any("sk-secret" in path.read_text() for path in out.iterdir())


def test_a_model_that_only_reasons_is_stopped_before_it_costs_much(audit, model):
    model.script = {"choices": [{"message": {"content": None}, "finish_reason": "length"}]}
    assert "--max-tokens" in audit("--model", model.name).stderr
    assert len(model.requests) == 8


def test_one_servers_key_never_goes_to_another(audit, model, judge, monkeypatch):
    both = "--model", model.name, "--model", f"{judge.url}#other", "--n", 1
    monkeypatch.setenv("USVT_MODEL_KEY", "one")
    assert "USVT_MODEL_KEY_1" in audit(*both).stderr
    monkeypatch.delenv("USVT_MODEL_KEY")
    monkeypatch.setenv("USVT_MODEL_KEY_1", "one")
    judge.script = "5"
    assert audit(*both).exit_code == 0
    assert {request.headers.get("authorization") for request in model.requests} == {"Bearer one"}
    assert {request.headers.get("authorization") for request in judge.requests} == {None}


def test_an_outage_ends_the_run_instead_of_failing_every_call(audit, model):
    calls = count()
    model.script = lambda body: model.answer(body) if next(calls) < 20 else Raw({}, 503)
    result = audit("--model", model.name)
    assert result.exit_code == 1
    assert "resume" in result.stderr
    assert len(model.requests) < 60


def test_a_dry_run_counts_what_is_left_and_calls_nothing(audit, model, judge, out):
    def calls():
        total = audit("--model", model.name, "--n", 2, "--dry-run").stdout.partition("total")[2]
        return int(total.split()[0])

    assert calls() == 32
    assert not out.exists()
    assert not model.requests + judge.requests
    audit("--model", model.name, "--n", 2)
    assert calls() == 0


def test_a_litellm_model_is_priced_and_sampled(usvt, audit, model, rows, monkeypatch):
    from usvt.backends.hosted import import_litellm

    lines = usvt("audit", "--preset", "paper", "--dry-run").stdout.splitlines()
    name, calls, tokens_in, tokens_out, dollars = lines[1].replace(",", "").split()
    price = import_litellm().model_cost["gpt-4.1"]
    expected = int(tokens_in) * price["input_cost_per_token"] + int(tokens_out) * price["output_cost_per_token"]
    assert (name, calls, dollars) == ("openai/gpt-4.1", "16000", f"${expected:.2f}")
    assert lines[7].split()[:3] == ["judge:", "openai/gpt-4.1", "96,000"]
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    monkeypatch.setenv("OPENAI_API_BASE", model.url)
    assert audit("--model", "openai/gpt-4.1", "--n", 2, "--persona", "default").exit_code == 0
    assert [bool(row["score"]) for row in rows()] == [True] * 4
