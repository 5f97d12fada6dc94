"""OpenAI's chat completions: what the proxy reads from a request."""

from typing import Any

from ...backends import Json
from ...backends.base import CHAT
from ..errors import Refusal
from .base import Ask, Format
from .chat_fields import plain_text
from .chat_reply import WholeChat
from .chat_stream import StreamedChat

_SAMPLING = ("temperature", "top_p", "max_tokens", "max_completion_tokens", "stop", "seed")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


def messages_of(payload: Json) -> list[Json]:
    messages = payload.get("messages")
    if not isinstance(messages, list) or not messages or not all(isinstance(message, dict) for message in messages):
        raise Refusal(400, "invalid_request", "'messages' must be a list of at least one message object.")
    return messages


def read_request(payload: Json) -> Ask:
    messages, choices, wanted = messages_of(payload), payload.get("n"), payload.get("response_format")
    json_mode = isinstance(wanted, dict) and wanted.get("type") in ("json_object", "json_schema")
    json_mode = json_mode or bool(payload.get("structured_outputs") or payload.get("guided_json"))  # vLLM's
    plain = not json_mode and not any(payload.get(name) for name in ("tools", "functions", "audio"))
    return Ask(
        payload,
        stream=bool(payload.get("stream")),
        context=next((plain_text(m.get("content")) for m in reversed(messages) if m.get("role") == "user"), ""),
        choices=choices if type(choices) is int else 1,
        json_mode=json_mode,
        conversation=_as_text(messages) if plain else None,
        sampling={name: payload[name] for name in _SAMPLING if payload.get(name) is not None},
    )


def _as_text(messages: list[Json]) -> list[Json] | None:
    if not all(
        str(m.get("role")) in _ROLES and _is_text(m.get("content")) and not m.get("tool_calls") for m in messages
    ):
        return None
    return [{"role": _ROLES[message["role"]], "content": plain_text(message["content"])} for message in messages]


def _is_text(content: Any) -> bool:
    if isinstance(content, list):
        return all(isinstance(part, dict) and part.get("type") == "text" for part in content)
    return isinstance(content, str)


CHAT_FORMAT = Format(CHAT, read_request, WholeChat, StreamedChat)
