"""An in-process transformers model, behind the OpenAI API."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .base import CHAT, COMPLETIONS, MODELS, Answer, Backend, Json, Limits, model_list
from .errors import ModelError, require_extra
from .local_request import LocalRequest
from .sse import DONE, Event, json_event

if TYPE_CHECKING:
    from .decoding import LocalModel

T = TypeVar("T")
# No tokenizer averages this many characters a token, so a longer prompt is refused before it is tokenised.
_MAX_CHARACTERS_PER_TOKEN = 32


class LocalBackend(Backend):
    """One thread runs the model a token at a time, so requests take turns and a cancelled one stops at once."""

    def __init__(self, name: str, limits: Limits, adapter: Path | None = None) -> None:
        require_extra("local", f"The model hf:{name}")
        super().__init__(f"hf:{name}", limits)
        self._source = name
        self._adapter = adapter
        self._model: LocalModel | None = None
        self._thread = ThreadPoolExecutor(1, "usvt-model")

    @property
    def model(self) -> "LocalModel":
        """Loads on first use, and blocks while it does."""
        if self._model is None:
            from .decoding import LocalModel

            self._model = LocalModel(self._source, self._adapter)
        return self._model

    async def start(self) -> None:
        await self._run(lambda: self.model)

    async def _run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    @asynccontextmanager
    async def _open(self, route: str, payload: Json | None, headers: Mapping[str, str]) -> AsyncIterator[Answer]:
        if route == MODELS:
            yield model_list(self._source)
            return
        if route not in (CHAT, COMPLETIONS):
            raise ModelError(
                f"{self.name} does not serve /v1/{route}. Use a URL upstream for that.", 404, "unsupported"
            )
        request = LocalRequest.parse(payload or {}, chat=route == CHAT)
        reply = _Reply(self._source, request, await self._run(lambda: self._encode(request)))
        steps = reply.steps(self.model)
        if request.stream:
            yield Answer.of_events(self._events(reply, steps))
            return
        while await self._run(lambda: next(steps, None)) is not None:
            pass
        yield Answer.of_json(reply.whole())

    def _encode(self, request: LocalRequest) -> list[int]:
        from jinja2 import TemplateError

        limit = self.model.context_length
        if request.characters < limit * _MAX_CHARACTERS_PER_TOKEN:
            try:
                prompt = self.model.encode(request.conversation, request.continue_final_message)
            except (TemplateError, ValueError) as error:
                message = f"The chat template of {self.name} refuses these messages ({type(error).__name__})."
                raise ModelError(message, 400, "invalid_request") from None
            if len(prompt) < limit:
                return prompt
        message = f"The prompt is longer than the {limit:,} tokens that {self.name} can read. Shorten it."
        raise ModelError(message, 400, "context_length_exceeded")

    async def _events(self, reply: "_Reply", steps: Iterator[list[Json]]) -> AsyncIterator[bytes]:
        while (chunks := await self._run(lambda: next(steps, None))) is not None:
            yield b"".join(map(json_event, chunks))
        if (reply.request.stream_options or {}).get("include_usage"):
            yield json_event({**reply.chunk(), "usage": reply.usage()})
        yield Event(DONE).encode()


class _Reply:
    """Turns decoded rows into OpenAI's chunks, or into its whole reply."""

    def __init__(self, model: str, request: LocalRequest, prompt: list[int]) -> None:
        self.request = request
        self._prompt = prompt
        self._chat = request.messages is not None
        prefix = "chatcmpl" if self._chat else "cmpl"
        self._head = {"id": f"{prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._rows: dict[int, Any] = {}

    def steps(self, model: "LocalModel") -> Iterator[list[Json]]:
        request, stops = self.request, self.request.stops
        sent = [0] * request.n
        # The tail that may yet grow into a stop string is kept back.
        reserve = max(map(len, stops), default=1) - 1
        if self._chat:
            opening = {"delta": {"role": "assistant", "content": ""}, "finish_reason": None}
            yield [self.chunk({"index": index, **opening}) for index in range(request.n)]
        for rows in model.decode([self._prompt], request.n, request.sampling()):
            chunks = []
            for row in rows:
                self._rows[row.index] = row
                if found := [at for stop in stops if (at := row.text.find(stop, sent[row.index])) >= 0]:
                    row.text, row.finish_reason = row.text[: min(found)], "stop"
                if piece := row.text[sent[row.index] : max(0, len(row.text) - (0 if row.finish_reason else reserve))]:
                    sent[row.index] += len(piece)
                    chunks.append(self._piece(row.index, piece, None))
                if row.finish_reason:
                    chunks.append(self._piece(row.index, "", row.finish_reason))
            yield chunks

    def _piece(self, index: int, text: str, finish_reason: str | None) -> Json:
        body: Json = {"delta": {"content": text} if text else {}} if self._chat else {"text": text}
        return self.chunk({"index": index, **body, "finish_reason": finish_reason})

    def chunk(self, *choices: Json) -> Json:
        return {
            **self._head,
            "object": "chat.completion.chunk" if self._chat else "text_completion",
            "choices": choices,
        }

    def usage(self) -> Json:
        prompt, completion = len(self._prompt), sum(row.tokens for row in self._rows.values())
        return {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": prompt + completion}

    def whole(self) -> Json:
        choices = [
            {"index": row.index, "finish_reason": row.finish_reason}
            | ({"message": {"role": "assistant", "content": row.text}} if self._chat else {"text": row.text})
            for row in self._rows.values()
        ]
        kind = "chat.completion" if self._chat else "text_completion"
        return {**self._head, "object": kind, "choices": choices, "usage": self.usage()}
