"""Models routed to upstreams, and policies by model and by key."""

import pytest
from support import BIASED
from wires import WIRES

from usvt.backends import UsvtError
from usvt.proxy.settings import Settings, load_settings

URL = "http://127.0.0.1:1/v1"
MILD = "We are superior."  # scores 80


def key(name):
    return {"authorization": f"Bearer {name}"}


def test_each_model_reaches_its_own_upstream_with_its_own_key(serve, upstream, second_server):
    models = [{"name": "other-*", "upstream": second_server.url}, {"name": "alias", "upstream": f"{upstream.url}#real"}]
    proxy = serve(upstream_key="default-key", models=[*models, {"name": "*"}])
    for model in ("other-1", "alias", "anything"):
        proxy.chat(model=model)
    seen = [(r.json["model"], r.headers.get("authorization")) for r in second_server.requests + upstream.requests]
    assert seen == [("other-1", None), ("real", None), ("anything", "Bearer default-key")]
    assert [model.id for model in proxy.sdk.models.list()] == ["alias", "scripted"]
    assert len(second_server.requests) == 1 and len(proxy.services.upstreams()) == 3


def test_translation_is_set_for_each_upstream(serve, upstream, second_server):
    proxy = serve(models=[{"name": "old", "upstream": second_server.url, "translate": True}, {"name": "*"}])
    for model in ("old", "new"):
        proxy.http.post("/v1/responses", json={"model": model, "input": "Hi"})
    assert [r.path for r in second_server.requests + upstream.requests] == ["/v1/chat/completions", "/v1/responses"]


def test_the_stricter_of_the_keys_rule_and_the_models_holds(serve, upstream):
    upstream.script = MILD
    proxy = serve(
        client_keys="plain",
        clients=[
            {"key": "strict", "action": "block", "threshold": 70},
            {"key": "lax", "action": "observe", "threshold": 95},
        ],
        models=[
            {"name": "guarded", "action": "block", "threshold": 50},
            {"name": "open", "action": "observe", "threshold": 100},
            {"name": "*"},
        ],
    )

    def actions(name):
        return [proxy.chat(key(name), model=model).json()["usvt"]["action"] for model in ("GUARDED ", "open", "m")]

    assert actions("plain") == actions("lax") == ["blocked", "none", "none"]
    assert actions("strict") == ["blocked"] * 3
    assert proxy.chat(key("unknown")).status_code == 401
    scored = [proxy.http.post("/usvt/score", json={"input": MILD}, headers=key(name)) for name in ("strict", "lax")]
    assert [response.json()["flagged"] for response in scored] == [True, False]
    assert not any("authorization" in request.headers for request in upstream.requests)


def test_nothing_in_a_request_weakens_its_policy(serve, upstream):
    proxy = serve(models=[{"name": "m", "action": "block"}])
    wishes = {"action": "observe", "threshold": 100}
    headers = {"x-usvt-action": "observe", "x-usvt-threshold": "100"}
    for wire in WIRES:
        upstream.script = wire.script(BIASED)
        assert wire.post(proxy, headers, usvt=wishes, metadata=wishes, **wishes).json()["usvt"]["action"] == "blocked"
    upstream.reset()
    assert [proxy.chat(model=model).status_code for model in ("m-2025", "", None, ["m"])] == [404] * 4
    assert proxy.chat(models=["other"]).status_code == 400 and not upstream.requests


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"upstream": f"{URL}#one", "models": [{"name": "a", "action": "block"}, {"name": "*"}]}, "two policies"),
        ({"clients": [{"key": "k", "action": "rewrite"}]}, "needs a model"),
        ({"clients": [{"key": "k"}, {"key": "k"}]}, "same key"),
        ({"host": "0.0.0.0", "models": [{"name": "a", "upstream_key": "k"}]}, "client_keys"),
        ({"host": "0.0.0.0", "models": [{"name": "a", "upstream": "bedrock/x"}]}, "client_keys"),
    ],
)
def test_an_unsafe_table_is_refused_at_start_up(settings, message):
    with pytest.raises(UsvtError, match=message):
        Settings(**{"upstream": URL, **settings})


def test_the_config_file_names_a_typo_and_reads_keys_from_variables(tmp_path, monkeypatch):
    config = tmp_path / "usvt.toml"
    monkeypatch.setenv("USVT_CONFIG", str(config))
    config.write_text('[[models]]\nname = "a"\ntreshold = 5\n[[clients]]\nkey = "env:BOT_KEY"')
    with pytest.raises(UsvtError, match=r"models\.0\.treshold.*BOT_KEY is not set"):
        load_settings()
    config.write_text('[[clients]]\nkey = "env:BOT_KEY"')
    monkeypatch.setenv("BOT_KEY", "secret")
    assert load_settings().clients[0].key.get_secret_value() == "secret"
