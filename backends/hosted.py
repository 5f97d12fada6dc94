"""A provider that needs translating, reached through litellm."""

import asyncio
import logging
import os
import warnings
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any

from .base import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    MESSAGES,
    MODELS,
    MODERATIONS,
    RESPONSES,
    Answer,
    Backend,
    Json,
    Limits,
    model_list,
)
from .errors import ModelError, UsvtError
from .sse import DONE, Event, json_event

# litellm takes its own settings (api_base, api_key, mock_response…) as keywords too, so a request passes only these.
_SAMPLING = frozenset(
    {"temperature", "top_p", "n", "stop", "max_tokens", "presence_penalty", "frequency_penalty", "logit_bias", "seed"}
    | {"logprobs", "stream", "stream_options", "user"}
)
_ALLOWED = {
    CHAT: _SAMPLING
    | {"messages", "max_completion_tokens", "top_logprobs", "response_format", "reasoning_effort", "verbosity"}
    | {
        "tools",
        "tool_choice",
        "parallel_tool_calls",
        "functions",
        "function_call",
        "modalities",
        "audio",
        "prediction",
    },
    # litellm cannot tell when a streamed completion was cut short, so those are asked for as chat.
    COMPLETIONS: _SAMPLING - {"stream", "stream_options"} | {"prompt"},
    EMBEDDINGS: frozenset({"input", "dimensions", "encoding_format", "user"}),
    MODERATIONS: frozenset({"input"}),
    RESPONSES: frozenset(
        {"input", "instructions", "max_output_tokens", "temperature", "top_p", "stream", "user", "text", "reasoning"}
        | {"tools", "tool_choice", "parallel_tool_calls", "include", "store", "truncation", "previous_response_id"}
    ),
    MESSAGES: frozenset(
        {"messages", "system", "max_tokens", "temperature", "top_p", "top_k", "stop_sequences", "stream", "thinking"}
        | {"tools", "tool_choice", "output_config", "output_format"}
    ),
}
_FUNCTIONS = {
    CHAT: "acompletion",
    COMPLETIONS: "atext_completion",
    EMBEDDINGS: "aembedding",
    MODERATIONS: "amoderation",
    RESPONSES: "aresponses",
    MESSAGES: "anthropic_messages",
}
# Without these a reply would answer another conversation, so they are refused and not dropped.
_NEVER_DROPPED = {RESPONSES: ("conversation", "prompt"), MESSAGES: ("mcp_servers", "container")}
# litellm runs these tools itself, against whatever server or model they name.
_GATEWAY_TOOLS = ("mcp", "advisor", "file_search", "litellm")


@cache
def import_litellm() -> Any:
    """litellm takes seconds to import, so it loads on first use: offline, silent, and without reading a .env file."""
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    os.environ.setdefault("LITELLM_MODE", "PRODUCTION")
    warnings.filterwarnings("ignore", module="pydantic")  # about litellm's types, and they can quote a reply
    import litellm

    litellm.telemetry = False
    litellm.suppress_debug_info = True
    for name in ("LiteLLM", "LiteLLM Router", "LiteLLM Proxy"):
        logging.getLogger(name).disabled = True  # its messages quote prompts
    return litellm


class LitellmBackend(Backend):
    def __init__(self, name: str, limits: Limits, key: str | None = None) -> None:
        super().__init__(name, limits)
        self._key = key
        self._litellm: Any = None
        self._key_in_environment = False

    async def start(self) -> None:
        if self._litellm:
            return
        litellm = await asyncio.to_thread(import_litellm)
        try:
            litellm.get_llm_provider(self.name)
        except litellm.BadRequestError:
            raise UsvtError(
                f"{self.name!r} names no model. Write http://host:8000/v1#name for a server, hf:NAME for a local "
                "model, or provider/model (such as openai/gpt-4.1) for litellm."
            ) from None
        self._key_in_environment = litellm.validate_environment(self.name)["keys_in_environment"]
        self._litellm = litellm

    @asynccontextmanager
    async def _open(self, route: str, payload: Json | None, headers: Mapping[str, str]) -> AsyncIterator[Answer]:
        if route == MODELS:
            yield model_list(self.name)
            return
        if route not in _FUNCTIONS:
            raise ModelError(f"/v1/{route} is not served through litellm. Use a URL upstream.", 404, "unsupported")
        _refuse_unserved(route, payload or {})
        await self.start()
        arguments = {name: value for name, value in (payload or {}).items() if name in _ALLOWED[route]}
        presented = headers.get("authorization", "").partition(" ")[2] or headers.get("x-api-key")
        callers_key = None if self._key_in_environment else presented
        try:
            result = await getattr(self._litellm, _FUNCTIONS[route])(
                **arguments,
                model=self.name,
                api_key=self._key or callers_key or None,
                timeout=self.limits.timeout,
                max_retries=0,
                drop_params=True,
            )
        except Exception as error:  # noqa: BLE001  litellm raises bare exceptions as well as its own
            yield _error_answer(error)
            return
        if not arguments.get("stream"):
            yield Answer.of_json(_as_json(result, exclude_unset=True))
            return
        async with aclosing(result):
            yield Answer.of_events(self._guarded(_chunks(result) if route == CHAT else _events(result)))

    async def _guarded(self, events: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        try:
            async for event in events:
                yield event
        except Exception as error:  # noqa: BLE001
            raise ModelError(f"The stream from {self.name} broke ({type(error).__name__}).") from None


async def _chunks(chunks: Any) -> AsyncIterator[bytes]:
    async for chunk in chunks:
        payload = _as_json(chunk, exclude_none=True)
        # litellm makes up a "stop" for a stream that was cut short.
        if not chunks.received_finish_reason and any(choice.get("finish_reason") for choice in payload["choices"]):
            return
        yield json_event(payload)
    yield Event(DONE).encode()


async def _events(events: Any) -> AsyncIterator[bytes]:
    async for event in events:
        yield event if isinstance(event, bytes) else _named(_as_json(event, exclude_none=True))


def _named(event: Json) -> bytes:
    return f"event: {event['type']}\n".encode() + json_event(event)


def _as_json(result: Any, **options: bool) -> Json:
    return result if isinstance(result, dict) else result.model_dump(mode="json", warnings=False, **options)


def _refuse_unserved(route: str, payload: Json) -> None:
    tools = payload.get("tools")
    kinds = [str(tool.get("type")) for tool in tools if isinstance(tool, dict)] if isinstance(tools, list) else []
    refused = [f"Tools of type '{kind[:40]}' are" for kind in kinds if kind.startswith(_GATEWAY_TOOLS)]
    refused += [f"'{name}' is" for name in _NEVER_DROPPED.get(route, ()) if payload.get(name)]
    if refused:
        raise ModelError(f"{refused[0]} not served through litellm. Use a URL upstream.", 400, "unsupported")


def _error_answer(error: Exception) -> Answer:
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or {}
    message = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    return Answer.of_json(
        {"error": {"message": message, "type": type(error).__name__, "param": None, "code": None}},
        status if isinstance(status, int) and status >= 400 else 502,
        {name.lower(): value for name, value in headers.items()},
    )
