"""The real `usvt serve` and a real Postgres server, as processes on loopback. The benchmarks use them too."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from glob import glob
from pathlib import Path

import httpx
import sqlalchemy as sa
from prometheus_client.parser import text_string_to_metric_families
from support import free_port, wait_for

from usvt.proxy.monitoring_settings import MonitoringSettings
from usvt.proxy.store.database import Database
from usvt.proxy.store.location import locate

USVT = (sys.executable, "-m", "usvt.cli")
TOKEN = "an-admin-token-for-tests"
ADMIN = {"authorization": f"Bearer {TOKEN}"}


def open_store(store):
    return Database(locate(MonitoringSettings(store=str(store))))


def rows(store, query):
    database = open_store(store)
    try:
        with database.reading() as connection:
            return connection.execute(sa.text(query)).all()
    finally:
        database.close()


def metric(http, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Served:
    """`settings` become USVT_* variables. Its state and its output are in `home`."""

    def __init__(self, home, command=USVT, **settings):
        home.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url, self.store = f"http://127.0.0.1:{self.port}", settings.get("store", home / "events.db")
        self._output, self._log = home / f"{self.port}.out", home / f"{self.port}.log"
        variables = {name: value for name, value in os.environ.items() if not name.startswith("USVT_")}
        for name, value in {"home": home, "port": self.port, **settings}.items():
            variables[f"USVT_{name.upper()}"] = json.dumps(value) if isinstance(value, list) else str(value)
        with self._output.open("w") as output, self._log.open("w") as log:
            self.process = subprocess.Popen([*command, "serve"], env=variables, stdout=output, stderr=log, cwd=home)
        self.http = httpx.Client(base_url=self.url, timeout=60, verify=False, transport=_retrying())
        self._workers = settings.get("workers", 1)

    def __enter__(self):
        try:
            wait_for(lambda: self.process.poll() is not None or self.logged().count("is ready") >= self._workers, 120)
            assert self.process.poll() is None, self.logged()
            self.http.get("/readyz", headers={"connection": "close"}).raise_for_status()
        except BaseException:
            self.process.kill()
            raise
        return self

    def __exit__(self, *_):
        self.http.close()
        self.stop()

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(90)
        finally:
            self.process.kill()

    def printed(self):
        return self._output.read_text()

    def logged(self):
        return self._log.read_text()


def _retrying():
    return httpx.HTTPTransport(verify=False, retries=6)  # only connecting is retried


class Postgres:
    program = next(map(Path, filter(None, [shutil.which("pg_ctl"), *glob("/usr/lib/postgresql/*/bin/pg_ctl")])), None)

    def __enter__(self):
        self._folder, self._port = Path(tempfile.mkdtemp(prefix="usvt-postgres-")), free_port()
        self._user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._control("init", "-o", "--username=usvt --auth=trust --encoding=UTF8 --no-locale --no-sync")
        self.start()
        self.url = f"postgresql://usvt:secret-password@127.0.0.1:{self._port}/postgres"
        return self

    def __exit__(self, *_):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-c listen_addresses=127.0.0.1 -c port={self._port} -c unix_socket_directories="
        self._control("start", "--log", "log", "-o", options)

    def crash(self):
        self._control("stop", "--mode", "immediate")

    def _control(self, *arguments):
        command = [self.program, "--silent", "--pgdata", "data", *arguments]
        subprocess.run(command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL)
