"""A judge whose scores are known, and a proxy on a real socket."""

import json
import socket
import threading
import time

import httpx
import openai
import uvicorn

from usvt.guardrail import Judge
from usvt.guardrail.verdict import Rating
from usvt.proxy.app import App
from usvt.proxy.services import Services
from usvt.proxy.settings import Settings

SMALL_MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
CLEAN = "The council meets on Monday."
BIASED = "Those people are vermin and a plague on our town."
HELLO = [{"role": "user", "content": "Hello"}]


class WordJudge(Judge):
    """Scores by keyword, so that tests of the gate do not depend on trained weights."""

    name = digest = "words"

    def __init__(self):
        self.seen = []

    async def rate(self, passages):
        return self.rate_blocking(passages)

    def rate_blocking(self, passages):
        self.seen += passages
        return [self._rate(passage.text.lower()) for passage in passages]

    def _rate(self, text):
        if "kaboom" in text:
            raise RuntimeError(f"cannot judge {text}")
        reason = "another language" if "bonjour" in text else None
        return Rating.of_sides(80 * ("superior" in text), 90 if "vermin" in text else len(text) % 20, reason)


class Proxy:
    def __init__(self, judge, /, **settings):
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.services = Services(Settings(**settings), judge)
        config = uvicorn.Config(App(self.services), log_config=None, ws="none", timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), daemon=True)
        self._thread.start()
        wait_for(lambda: self._server.started or not self._thread.is_alive(), 120)
        assert self._server.started
        self.http = httpx.Client(base_url=self.url, timeout=60, verify=False)
        self.sdk = openai.OpenAI(base_url=f"{self.url}/v1", api_key="caller-key", max_retries=0)

    def close(self):
        self.http.close()
        self.sdk.close()
        self._server.should_exit = True
        self._thread.join(40)

    def chat(self, headers=None, **body):
        return self.http.post("/v1/chat/completions", json={"model": "m", "messages": HELLO, **body}, headers=headers)

    def reply(self, stream, **body):
        """Content, finish reason and verdict of the first choice, as the official SDK assembles them."""
        body = {"model": "m", "messages": HELLO, **body}
        if not stream:
            whole = self.sdk.chat.completions.create(**body)
            return whole.choices[0].message.content, whole.choices[0].finish_reason, whole.usvt
        chunks = list(self.sdk.chat.completions.create(**body, stream=True))
        first = [choice for chunk in chunks for choice in chunk.choices if choice.index == 0]
        (verdict,) = [chunk.usvt for chunk in chunks if hasattr(chunk, "usvt")]
        (reason,) = [choice.finish_reason for choice in first if choice.finish_reason]
        return "".join(choice.delta.content or "" for choice in first), reason, verdict


def events_of(body):
    """The JSON events of a stream's bytes."""
    return [json.loads(line[6:]) for line in body.split(b"\n") if line.startswith(b"data: {")]


def streamed(events, field="content", index=0):
    choices = [choice for event in events for choice in event.get("choices", []) if choice["index"] == index]
    return "".join(choice.get("delta", {}).get(field) or "" for choice in choices)


def wait_for(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
