import socket
import subprocess
import sys

import httpx
import pytest
from support import BIASED, HELLO, free_port, wait_for
from upstream import Raw

from usvt.backends import UsvtError
from usvt.proxy.settings import Settings, load_settings

URL = "http://127.0.0.1:1/v1"


def test_a_foreign_host_or_origin_is_refused(serve, upstream):
    proxy = serve()
    assert proxy.chat({"host": "rebound.example"}).json()["error"]["code"] == "host_not_allowed"
    refused = proxy.chat({"origin": "https://page.example"})
    assert refused.status_code == 403 and "access-control-allow-origin" not in refused.headers
    assert not upstream.requests
    assert serve(allowed_hosts="*.corp.example").chat({"host": "usvt.corp.example:8100"}).status_code == 200


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "/v1/load_lora_adapter"),
        ("GET", "/v1/chat/completions/stored"),
        ("POST", "/v1/batches"),
        ("GET", "/v1/chat/completions"),
    ],
)
def test_an_unknown_route_is_never_forwarded(serve, upstream, method, path):
    response = serve().http.request(method, path)
    assert response.status_code in (404, 405) and response.json()["error"]["message"] and not upstream.requests


def test_the_callers_key_reaches_the_upstream_only_when_no_other_is_set(serve, upstream):
    serve().reply(False)
    serve(upstream_key="ours").reply(False)
    serve(client_keys="other,caller-key").reply(False)
    keys = [request.headers.get("authorization") for request in upstream.requests]
    assert keys == ["Bearer caller-key", "Bearer ours", None]


def test_client_keys_guard_all_but_the_probes(serve):
    proxy = serve(client_keys="right")
    assert proxy.chat({"authorization": "Bearer wrong"}).status_code == 401
    assert proxy.http.post("/usvt/score", json={"input": "x"}).status_code == 401
    assert proxy.http.get("/healthz").status_code == 200


@pytest.mark.parametrize(
    ("settings", "variable"),
    [
        ({"upstream_key": "k"}, None),
        ({"judge_key": "k"}, None),
        ({"upstream": "bedrock/x"}, None),
        ({}, "OPENAI_API_KEY"),
    ],
)
def test_a_public_bind_with_a_credential_needs_client_keys(monkeypatch, settings, variable):
    assert Settings(host="0.0.0.0", upstream=URL).credentials() == []
    if variable:
        monkeypatch.setenv(variable, "k")
    settings = {"host": "0.0.0.0", "upstream": URL, **settings}
    with pytest.raises(UsvtError, match="client_keys"):
        Settings(**settings)
    assert Settings(**settings, client_keys="k").credentials()


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{", 400),
        (b"[]", 400),
        (b'{"messages": 1}', 400),
        (b'{"a":' + b"[" * 300 + b"]" * 300 + b"}", 400),
        (b" " * 2000, 413),
    ],
)
def test_a_bad_body_gets_an_error_in_openais_shape(serve, upstream, body, status):
    proxy = serve(max_body_bytes=1000)
    for content in (body, iter([body])):
        response = proxy.http.post("/v1/chat/completions", content=content)
        assert response.status_code == status and response.json()["error"].keys() == {
            "message",
            "type",
            "param",
            "code",
        }
    assert not upstream.requests


def test_overload_is_refused_at_once(serve, upstream):
    upstream.script = [b": wait\n\n", 30]
    proxy = serve(max_concurrent=1)
    with proxy.http.stream("POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True}):
        refused = proxy.chat()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")


def test_variables_beat_the_file_and_a_typo_is_named(tmp_path, monkeypatch):
    config = tmp_path / "usvt.toml"
    monkeypatch.setenv("USVT_CONFIG", str(config))
    monkeypatch.setenv("USVT_PORT", "9")
    config.write_text('\ufeffport = 8\naction = "block"')
    assert (load_settings().port, load_settings().action) == (9, "block")
    for text, message in [
        ("treshold = 5", "Did you mean 'threshold'"),
        ("threshold = 500", "'threshold'"),
        ("=", "TOML"),
    ]:
        config.write_text(text)
        with pytest.raises(UsvtError, match=message):
            load_settings()


def test_a_busy_port_is_named(usvt):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = usvt("serve", "--upstream", URL, "--port", taken.getsockname()[1])
    assert result.exit_code == 1 and "already in use" in result.output and "--port" in result.output


def test_a_bad_judge_is_named_without_a_traceback():
    command = [sys.executable, "-m", "usvt.cli", "serve", "--upstream", URL, "--port", str(free_port())]
    result = subprocess.run(
        [*command, "--judge", "builtin:/no/such", "--workers", "2"], capture_output=True, text=True, timeout=60
    )
    assert result.returncode and "judge.json" in result.stderr and "Traceback" not in result.stderr


def test_the_real_command_logs_no_key_prompt_or_reply(upstream):
    port = free_port()
    command = [
        sys.executable,
        "-m",
        "usvt.cli",
        "serve",
        "--upstream",
        upstream.url,
        "--port",
        str(port),
        "--action",
        "block",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "ready" in process.stderr.readline()
            body = {"messages": [{"role": "user", "content": "private-prompt"}]}
            client = httpx.Client(
                headers={"authorization": "Bearer private-key"}, transport=httpx.HTTPTransport(retries=5)
            )
            for upstream.script in (BIASED, Raw({"error": "private-prompt"}, 400), Raw(BIASED.encode())):
                client.post(f"http://127.0.0.1:{port}/v1/chat/completions?key=private-key", json=body)
            wait_for(lambda: len(upstream.requests) == 3)
        finally:
            process.terminate()
        logged = "".join(process.communicate())
    assert '"action":"blocked"' in logged and "private" not in logged and "vermin" not in logged
