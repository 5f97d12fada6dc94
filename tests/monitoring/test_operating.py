"""The real command, in processes of its own."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from monitoring.rig import ADMIN, TOKEN, Served, metric, rows
from support import BIASED, CLEAN, HELLO, events_of, streamed, wait_for
from upstream import chunk, text_stream

from usvt.proxy.metrics import SHARED_FOLDER

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def chat(proxy, stream=False, **headers):
    """On a new connection, which any worker may take."""
    body = {"model": "m", "messages": HELLO, "stream": stream}
    headers = {"connection": "close", **{name.replace("_", "-"): value for name, value in headers.items()}}
    return proxy.http.post("/v1/chat/completions", json=body, headers=headers)


def test_the_database_libraries_are_not_on_the_path_to_readiness():
    program = "import sys, usvt.proxy.server; print({'sqlalchemy', 'alembic'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "set()\n"


def test_requests_are_traced_and_sigterm_drains_and_records_open_streams(upstream, tmp_path):
    with Served(tmp_path, upstream=upstream.url, drain_seconds=3, admin_token=TOKEN) as proxy:
        traced = chat(proxy, x_request_id="mine-1", traceparent=f"00-{TRACE}-00f067aa0ba902b7-01")
        made = chat(proxy).headers["x-request-id"]
        assert [seen.headers["x-request-id"] for seen in upstream.requests] == ["mine-1", made]
        assert traced.headers["x-request-id"] == "mine-1" and TRACE in upstream.requests[0].headers["traceparent"]
        refused = proxy.http.get("/v1/nothing", headers={"x-request-id": "not a plain id"}).headers["x-request-id"]

        scripts = [[chunk({"content": "Wait. "}), 1, *text_stream(CLEAN)], [chunk({"content": f"{BIASED} "}), 600]]
        upstream.script = lambda _: scripts.pop()
        with ThreadPoolExecutor() as pool:
            endless = pool.submit(chat, proxy, True)
            wait_for(lambda: len(scripts) == 1, 60)
            short = pool.submit(chat, proxy, True)
            wait_for(lambda: not scripts, 60)
            proxy.stop()
        assert streamed(events_of(short.result().content)) == f"Wait. {CLEAN}"
        assert isinstance(endless.exception(), httpx.RemoteProtocolError)
    saved = rows(proxy.store, "SELECT request_id, ending, flagged FROM usvt_events ORDER BY time")
    assert [row.request_id for row in saved[:2]] == ["mine-1", made]
    assert [(row.ending == "complete", row.flagged) for row in saved[2:]] == [(True, False), (False, True)]
    lines = {line.get("request_id"): line for line in map(json.loads, proxy.logged().splitlines())}
    assert (lines["mine-1"]["trace_id"], lines["mine-1"]["id"]) == (TRACE, traced.headers["x-usvt-id"])
    assert lines[refused]["code"] == "unknown_route" and len(refused) == 32
    assert "/dashboard" in proxy.printed() and TOKEN not in proxy.printed() + proxy.logged()


def test_workers_share_the_token_the_metrics_and_the_store(upstream, tmp_path):
    with Served(tmp_path, upstream=upstream.url, workers=2) as proxy:
        (link,) = [word for word in proxy.printed().split() if word.startswith("http")]
        proxy.http.headers["connection"] = "close"
        workers = [
            child for child in psutil.Process(proxy.process.pid).children() if "spawn_main" in str(child.cmdline())
        ]
        assert len(workers) == 2
        for count, resting in enumerate(workers, 1):
            resting.suspend()  # so that the other one answers
            try:
                assert chat(proxy).is_success and proxy.http.get(link).is_success
                wait_for(lambda count=count: metric(proxy.http, "usvt_replies_total") == count, 60)
            finally:
                resting.resume()
        left_behind = workers[0].environ()[SHARED_FOLDER]
        proxy.process.send_signal(signal.SIGKILL)
        wait_for(lambda: not any(w.is_running() and w.status() != psutil.STATUS_ZOMBIE for w in workers), 60)
        shutil.rmtree(left_behind)
    assert rows(proxy.store, "SELECT count(*) FROM usvt_events") == [(2,)]


@pytest.mark.postgres
def test_two_replicas_share_postgres_and_outlast_its_crash(upstream, tmp_path, postgres, postgres_url):
    upstream.script = BIASED
    settings = {"upstream": upstream.url, "store": postgres_url, "admin_token": TOKEN}
    first, second = Served(tmp_path / "first", **settings), Served(tmp_path / "second", **settings)
    with first, second:

        def through_both():
            with ThreadPoolExecutor() as pool:
                return [reply.json()["usvt"]["id"] for reply in pool.map(chat, [first, second] * 5)]

        def counted():
            answer = second.http.get("/dashboard/api/overview", headers=ADMIN)
            return answer.is_success and answer.json()["total"]["flagged"]

        ids = through_both()
        wait_for(lambda: counted() == 10, 60)
        postgres.crash()
        try:
            through_both()
            wait_for(lambda: not metric(first.http, "usvt_store_up"), 60)
        finally:
            postgres.start()
        wait_for(lambda: counted() == 20, 60)
        first.http.put(f"/dashboard/api/sentences/{ids[1]}-00/review", json={"label": 80}, headers=ADMIN)
        assert second.http.get("/dashboard/api/sentences", headers=ADMIN).json()["waiting"] == 19
    assert "Cannot use the event store" in first.logged() and "secret-password" not in first.logged()
    assert not list(tmp_path.rglob("*.db"))
