"""Starts the upstream and the two proxies on loopback, each as its users would, and stops them again."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

USVT = Path(sys.executable).with_name("usvt")
_START_SECONDS = 180
_SETTLE_SECONDS = 2  # for set-up that goes on behind readiness


@dataclass(frozen=True)
class Server:
    url: str
    process: psutil.Process
    ready_seconds: float

    def megabytes(self):
        return self.process.memory_info().rss / 2**20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def running(command, probe, folder):
    """The port is added to `command` as its last argument."""
    port, log = free_port(), folder / "server.log"
    environment = {**os.environ, "USVT_HOME": str(folder), "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    with log.open("ab") as output:
        started = time.monotonic()
        process = subprocess.Popen(
            [*map(str, command), str(port)], stdout=output, stderr=output, env=environment, cwd=folder
        )
    try:
        while True:
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}{probe}", timeout=5).close()
                break
            except OSError:
                if process.poll() is not None or time.monotonic() - started > _START_SECONDS:
                    sys.exit(f"{command[0]} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.02)
        server = Server(f"http://127.0.0.1:{port}", psutil.Process(process.pid), time.monotonic() - started)
        time.sleep(_SETTLE_SECONDS)
        yield server
    finally:
        process.terminate()
        process.wait(90)


def replay(replies, folder):
    (folder / "replies.json").write_text(json.dumps(replies))
    return running([sys.executable, Path(__file__).with_name("replay.py"), folder / "replies.json"], "/up", folder)


def usvt(upstream, action, folder):
    return running([USVT, "serve", "--upstream", f"{upstream.url}/v1", "--action", action, "--port"], "/readyz", folder)


def litellm(command, upstream, folder):
    """No guardrail, no database, and each format relayed to the same path of the upstream."""
    targets = {
        "replay": ("openai/replay", f"{upstream.url}/v1"),
        "replay-completions": ("text-completion-openai/replay", f"{upstream.url}/v1"),
        "replay-messages": ("anthropic/replay", upstream.url),
    }
    models = [
        {"model_name": name, "litellm_params": {"model": model, "api_base": base, "api_key": "unused"}}
        for name, (model, base) in targets.items()
    ]
    config = {"model_list": models, "general_settings": {"master_key": "sk-benchmark-on-loopback"}}
    (folder / "litellm.yaml").write_text(json.dumps(config))
    arguments = [command, "--config", folder / "litellm.yaml", "--host", "127.0.0.1", "--port"]
    return running(arguments, "/health/liveliness", folder)
