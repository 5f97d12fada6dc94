import os
from pathlib import Path

import pytest
from monitoring.rig import ADMIN, TOKEN, Postgres, rows
from support import wait_for

from usvt.proxy.store import writer


@pytest.fixture(autouse=True)
def prompt_saving(monkeypatch):
    monkeypatch.setattr(writer, "_SAVE_SECONDS", 0.02)


@pytest.fixture
def store_file():
    return Path(os.environ["USVT_HOME"]) / "events.db"


@pytest.fixture(scope="session")
def postgres():
    pytest.importorskip("psycopg", reason="the [postgres] extra is not installed")
    if not Postgres.program:
        pytest.skip("pg_ctl is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """Of an empty database."""
    import psycopg

    with psycopg.connect(postgres.url) as connection:
        connection.execute("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
    return postgres.url


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store(request, store_file):
    return str(store_file) if request.param == "sqlite" else request.getfixturevalue("postgres_url")


@pytest.fixture
def watched(serve, upstream, store_file):
    """Starts a proxy with `say`, which relays one reply and waits for its event, and `api`, which asks as the admin."""

    def start(**settings):
        proxy = serve(admin_token=TOKEN, **settings)

        def say(text, headers=None, **body):
            upstream.script = text
            response = proxy.chat(headers, **body)
            query = f"SELECT * FROM usvt_events WHERE id = '{response.headers['x-usvt-id']}'"
            return wait_for(lambda: rows(settings.get("store", store_file), query), 60)[0]

        def api(path, method="GET", json=None, **parameters):
            return proxy.http.request(method, f"/dashboard/api/{path}", json=json, params=parameters, headers=ADMIN)

        proxy.say, proxy.api = say, api
        return proxy

    return start
