import logging
import os

import pytest
from click.testing import CliRunner
from hypothesis import settings
from support import Proxy, WordJudge
from upstream import Upstream

from usvt.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def without_the_developers_settings(tmp_path_factory):
    for name in list(os.environ):
        if name.startswith("USVT_") or name.endswith(("_API_KEY", "_API_BASE", "_BASE_URL", "_ACCESS_KEY", "HF_TOKEN")):
            del os.environ[name]
    os.environ["USVT_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def own_environment(monkeypatch, tmp_path):
    """Each test has a home of its own, and leaves no variable behind."""
    before = dict(os.environ)
    os.environ["USVT_HOME"] = str(tmp_path / "home")
    yield
    monkeypatch.undo()
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def upstream():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture
def second_server():
    server = Upstream()
    yield server
    server.close()


@pytest.fixture
def serve(upstream):
    """Starts a proxy before `upstream`. It has the keyword judge unless `judge` names a real one."""
    proxies = []

    def start(**settings):
        judge = None if "judge" in settings else WordJudge()
        proxies.append(Proxy(judge, **{"upstream": upstream.url, **settings}))
        return proxies[-1]

    yield start
    for proxy in proxies:
        proxy.close()


@pytest.fixture
def logged_replies(caplog):
    caplog.set_level(logging.INFO, "usvt")
    return lambda: [record.fields for record in caplog.records if record.getMessage() == "reply"]


@pytest.fixture
def usvt():
    """Runs the command in this process."""
    return lambda *arguments, **options: CliRunner().invoke(
        main, map(str, arguments), catch_exceptions=False, **options
    )
