import pytest
from monitoring.rig import ADMIN, TOKEN
from support import BIASED, CLEAN

from usvt.backends import UsvtError
from usvt.proxy.settings import Settings

CLIENT = {"authorization": "Bearer a-client-key-of-some-length"}


def test_only_the_admin_token_opens_the_dashboard(watched):
    proxy = watched(client_keys="a-client-key-of-some-length")
    routes = [r for r in proxy.services.monitoring.routes if r.path == "/dashboard" or "/api/" in r.path]
    assert len(routes) == 7
    for route in routes:
        method = min(route.methods - {"DELETE"})
        for headers in ({}, CLIENT, {"cookie": "usvt_admin_8100=" + TOKEN}):
            assert proxy.http.request(method, route.path.format(id="x"), headers=headers).status_code == 401
    assert proxy.http.get("/dashboard?token=wr%C3%B6ng").status_code == 401
    assert proxy.chat(ADMIN).status_code == 401


def test_the_link_starts_a_session_that_can_be_ended(watched):
    http = watched().http
    page = http.get(f"/dashboard?token={TOKEN}")
    assert "HttpOnly" in page.headers["set-cookie"] and TOKEN not in page.headers["set-cookie"]
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert http.get("/dashboard/api/settings").status_code == 200
    foreign = http.put("/dashboard/api/sentences/x/review", json={"label": 0}, headers={"origin": "http://localhost:1"})
    assert foreign.status_code == 403
    http.delete("/dashboard")
    assert http.get("/dashboard/api/settings").status_code == 401


def test_only_scripts_and_styles_are_public(serve):
    http = serve(client_keys="key").http
    statuses = [http.get(f"/dashboard/static/{name}").status_code for name in ("app.js", "index.html", "..%2Fadmin.py")]
    assert statuses == [200, 404, 404]


def test_a_client_key_cannot_be_the_admin_token(serve):
    with pytest.raises(UsvtError, match="of its own"):
        serve(admin_token=TOKEN, client_keys=TOKEN)


def test_a_token_is_long_and_may_come_from_a_variable(monkeypatch):
    monkeypatch.setenv("LONG", TOKEN)
    monkeypatch.setenv("A_SHORT_ONE_WITH_A_LONG_NAME", "short")
    assert Settings(admin_token="env:LONG").admin_token.get_secret_value() == TOKEN
    with pytest.raises(ValueError, match="16 characters"):
        Settings(admin_token="env:A_SHORT_ONE_WITH_A_LONG_NAME")


def test_metrics_need_a_client_key_or_else_a_token_of_their_own(serve):
    settings, scraper = {"client_keys": "a-client-key-of-some-length"}, {"authorization": "Bearer for-prometheus-alone"}
    keyed, separate = serve(**settings).http, serve(**settings, metrics_token="for-prometheus-alone").http
    assert [keyed.get("/metrics", headers=given).status_code for given in ({}, CLIENT)] == [401, 200]
    assert [separate.get("/metrics", headers=given).status_code for given in ({}, CLIENT, scraper)] == [401, 401, 200]


def test_bad_input_gets_a_clear_error_and_changes_nothing(watched):
    proxy = watched()
    review = f"sentences/{proxy.say(BIASED).id}-00/review"
    for response, named in [
        (proxy.api("overview", window="year"), "window"),
        (proxy.api("sentences", after_time=10**30), "after_time"),
        (proxy.api(review, "PUT", {"label": 101}), "label"),
        (proxy.api(review, "PUT", {}), "label"),
        (proxy.api("try", "POST", {"text": "x" * 20_001}), "text"),
    ]:
        assert response.status_code == 400 and named in response.json()["error"]["message"]
    assert proxy.api("sentences/gone%00/review", "PUT", {"label": 5}).status_code == 404
    assert proxy.api("sentences").json()["waiting"] == 1


def test_tried_text_is_scored_by_sentence_and_not_recorded(watched):
    proxy = watched()
    result = proxy.api("try", "POST", {"text": f"{CLEAN} {BIASED}"}).json()
    assert [(each["text"], each["score"]) for each in result["sentences"]] == [(CLEAN, len(CLEAN) % 20), (BIASED, 90)]
    proxy.say(CLEAN)
    assert proxy.api("overview").json()["total"]["replies"] == 1
