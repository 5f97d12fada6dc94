import pytest
from monitoring.rig import TOKEN, open_store
from support import free_port
from upstream import Raw


@pytest.fixture
def doctor(usvt, upstream):
    def run(*arguments):
        result = usvt("doctor", "--upstream", upstream.url, "--port", free_port(), *arguments)
        findings = {
            part: (level, text) for level, part, text in (line.split(None, 2) for line in result.stdout.splitlines())
        }
        assert result.exit_code == any(level == "FAIL" for level, _ in findings.values())
        return findings

    return run


def test_a_sound_configuration_passes_and_the_store_is_left_as_it_was(doctor, second_server, store, monkeypatch):
    monkeypatch.setenv("USVT_STORE", store)
    monkeypatch.setenv("USVT_ADMIN_TOKEN", TOKEN)
    second_server.script = "They are \x1b[2Jnew here."
    findings = doctor("--action", "rewrite", "--mitigator", f"{second_server.url}#scripted")
    assert {part: level for part, (level, _) in findings.items() if part != "listen"} == dict.fromkeys(
        ["judge", "upstream", "mitigator", "store"], "ok"
    )
    assert "new here" in findings["mitigator"][1] and "\x1b" not in findings["mitigator"][1]
    database = open_store(store)
    with database._connected() as connection:
        assert database._format(connection) == 0
    database.close()


def test_every_broken_part_is_named_with_its_fix(doctor, upstream, second_server, monkeypatch):
    pytest.importorskip("psycopg")
    monkeypatch.setenv("USVT_STORE", f"postgresql://usvt:secret@127.0.0.1:{free_port()}/usvt")
    upstream.script = "100"
    findings = doctor(
        *("--upstream", f"http://127.0.0.1:{free_port()}/v1"),
        *("--judge", f"{upstream.url}#scripted", "--mitigator", f"{second_server.url}#typo"),
    )
    fixes = {
        "judge": "--judge builtin",
        "upstream": "Check the URL",
        "mitigator": "one of: scripted",
        "store": "running",
    }
    for part, fix in fixes.items():
        assert findings[part][0] == "FAIL" and fix in findings[part][1]
    assert "secret" not in str(findings)


def test_a_refused_key_fails_only_if_the_proxy_supplies_it(doctor, upstream, monkeypatch):
    upstream.script = Raw({"error": "the key wrong-key is not valid"}, 401)
    arguments = ("--upstream", f"{upstream.url}#scripted")
    assert doctor(*arguments)["upstream"][0] == "warn"
    monkeypatch.setenv("USVT_UPSTREAM_KEY", "wrong-key")
    level, message = doctor(*arguments)["upstream"]
    assert level == "FAIL" and "upstream_key" in message and "wrong-key" not in message


def test_the_store_is_checked_although_the_judge_is_missing(doctor, store_file):
    store_file.parent.mkdir()
    store_file.touch()
    store_file.chmod(0o644)
    findings = doctor("--judge", "builtin:/no/such")
    assert "judge.json" in findings["start"][1] and "chmod 600" in findings["store"][1]
