"""A provider that needs translating, reached through litellm."""

import asyncio
import logging
import os
import warnings
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from functools import cache
from typing import Any

from .base import CHAT, COMPLETIONS, EMBEDDINGS, MODELS, Answer, Backend, Json, Limits, model_list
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
    COMPLETIONS: _SAMPLING | {"prompt"},
    EMBEDDINGS: frozenset({"input", "dimensions", "encoding_format", "user"}),
}
_FUNCTIONS = {CHAT: "acompletion", COMPLETIONS: "atext_completion", EMBEDDINGS: "aembedding"}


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
        await self.start()
        arguments = {name: value for name, value in (payload or {}).items() if name in _ALLOWED[route]}
        _refuse_gateway_tools(arguments.get("tools"))
        callers_key = None if self._key_in_environment else headers.get("authorization", "").partition(" ")[2]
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
            yield Answer.of_json(result.model_dump(mode="json", exclude_unset=True, warnings=False))
            return
        async with aclosing(result):
            yield Answer.of_events(self._events(result))

    async def _events(self, chunks: Any) -> AsyncIterator[bytes]:
        try:
            async for chunk in chunks:
                payload = chunk.model_dump(mode="json", exclude_none=True, warnings=False)
                # litellm makes up a "stop" for a stream that was cut short.
                if not chunks.received_finish_reason and any(c.get("finish_reason") for c in payload["choices"]):
                    return
                yield json_event(payload)
        except Exception as error:  # noqa: BLE001
            raise ModelError(f"The stream from {self.name} broke ({type(error).__name__}).") from None
        yield Event(DONE).encode()


def _refuse_gateway_tools(tools: Any) -> None:
    """litellm would itself connect to the server that an MCP tool names."""
    if isinstance(tools, list) and any(isinstance(tool, dict) and tool.get("type") == "mcp" for tool in tools):
        raise ModelError("Tools of type 'mcp' are not served through litellm. Use function tools.", 400, "unsupported")


def _error_answer(error: Exception) -> Answer:
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or {}
    message = str(getattr(error, "message", error)).partition("\nTraceback")[0]
    return Answer.of_json(
        {"error": {"message": message, "type": type(error).__name__, "param": None, "code": None}},
        status if isinstance(status, int) and status >= 400 else 502,
        {name.lower(): value for name, value in headers.items()},
    )
