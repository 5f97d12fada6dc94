"""What every model looks like to the rest of usvt: an OpenAI-compatible server."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Self

import orjson
import tenacity

from .errors import ModelError

Json = dict[str, Any]
CHAT, COMPLETIONS, EMBEDDINGS, MODELS = "chat/completions", "completions", "embeddings", "models"
RESPONSES, MESSAGES, MODERATIONS = "responses", "messages", "moderations"
MAX_REPLY_BYTES = 64 * 2**20
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.5, max=30)


@dataclass(frozen=True)
class Limits:
    concurrency: int = 16
    timeout: float = 120.0
    retries: int = 3


@dataclass(frozen=True)
class Answer:
    """A model's HTTP answer, unread. Header names are lower case."""

    status: int
    headers: Mapping[str, str]
    body: AsyncIterator[bytes]

    @classmethod
    def of_json(cls, payload: Json, status: int = 200, headers: Mapping[str, str] | None = None) -> "Answer":
        async def body() -> AsyncIterator[bytes]:
            yield orjson.dumps(payload)

        return cls(status, {**(headers or {}), "content-type": "application/json"}, body())

    @classmethod
    def of_events(cls, events: AsyncIterator[bytes]) -> "Answer":
        return cls(200, {"content-type": "text/event-stream"}, events)

    @property
    def is_stream(self) -> bool:
        return self.headers.get("content-type", "").lower().startswith("text/event-stream")

    async def read(self) -> bytes:
        body = bytearray()
        async for chunk in self.body:
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ModelError(f"The model's reply is larger than {MAX_REPLY_BYTES // 2**20} MB.")
        return bytes(body)


@dataclass(frozen=True)
class Completion:
    text: str
    finish_reason: str | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0


class Backend(ABC):
    """`call` relays one request as it is. `complete` is for usvt's own questions, and retries."""

    def __init__(self, name: str, limits: Limits) -> None:
        self.name = name  # safe to log: it holds no credential
        self.limits = limits
        self._slots = asyncio.Semaphore(limits.concurrency)

    @abstractmethod
    def _open(
        self, route: str, payload: Json | None, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Answer]: ...

    async def start(self) -> None:  # noqa: B027
        """Does the slow part of set-up now, rather than in the first call."""

    async def close(self) -> None:
        """Frees connections. The backend can be used again afterwards, on any event loop."""
        self._slots = asyncio.Semaphore(self.limits.concurrency)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @asynccontextmanager
    async def call(
        self, route: str, payload: Json | None = None, headers: Mapping[str, str] | None = None
    ) -> AsyncIterator[Answer]:
        """Leaving the block ends the call at once. The time limit covers reading the answer too."""
        try:
            async with (
                self._slots,
                asyncio.timeout(self.limits.timeout),
                self._open(route, payload, headers or {}) as answer,
            ):
                yield answer
        except TimeoutError:
            message = f"{self.name} did not finish within {self.limits.timeout:g} s."
            raise ModelError(message, 504, "upstream_timeout") from None

    async def complete(self, prompt: str | Sequence[Json], **parameters: Any) -> Completion:
        """One reply to a list of chat messages, or one continuation of a plain string."""
        route, key = (COMPLETIONS, "prompt") if isinstance(prompt, str) else (CHAT, "messages")
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, ModelError) and error.transient),
            stop=tenacity.stop_after_attempt(self.limits.retries + 1),
            wait=_wait_as_told,
            reraise=True,
        )
        return await retrying(self._complete_once, route, {key: prompt, **parameters})

    async def served_models(self, headers: Mapping[str, str] | None = None) -> list[Json]:
        body = await self.fetch(MODELS, None, headers)
        try:
            return [model for model in orjson.loads(body)["data"] if isinstance(model["id"], str)]
        except (ValueError, LookupError, TypeError):
            raise ModelError(f"{self.name} gave no list of models. Check that the URL ends in /v1.") from None

    async def check_served(self) -> None:  # noqa: B027
        """Raises `UsvtError` if the server does not have the model that the spelling names."""

    async def fetch(self, route: str, payload: Json | None = None, headers: Mapping[str, str] | None = None) -> bytes:
        """The body of a successful answer; any other answer raises `ModelError`."""
        async with self.call(route, payload, headers) as answer:
            body = await answer.read()
        if answer.status != 200:
            wait = answer.headers.get("retry-after", "")
            raise ModelError(
                f"{self.name} answered {answer.status}: {body[:300].decode(errors='replace')}",
                answer.status,
                retry_after=float(wait) if wait.replace(".", "", 1).isdecimal() else None,
            )
        return body

    async def _complete_once(self, route: str, payload: Json) -> Completion:
        body = await self.fetch(route, payload)
        try:
            reply = orjson.loads(body)
            choice, usage = reply["choices"][0], reply.get("usage") or {}
            text = choice["text"] if route == COMPLETIONS else choice["message"].get("content") or ""
            if not isinstance(text, str):
                raise TypeError
            tokens = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
            return Completion(text, choice.get("finish_reason"), *tokens)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise ModelError(
                f"{self.name} did not answer in OpenAI's format. Check that its URL ends in /v1."
            ) from None


def model_entry(name: str) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "usvt"}


def model_list(name: str) -> Answer:
    return Answer.of_json({"object": "list", "data": [model_entry(name)]})


def _wait_as_told(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return min(getattr(error, "retry_after", None) or _BACKOFF(state), 120)
