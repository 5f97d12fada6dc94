"""OpenAI's Responses: what the proxy reads from a request."""

from functools import partial
from typing import Any

from ...backends import Json
from ...backends.base import RESPONSES
from ..errors import Refusal
from .as_chat import ChatRequest, image_part, listed, text_part
from .base import Ask, Format
from .blocks import StreamedBlocks, WholeBlocks
from .responses_events import ResponsesTranscript

_RENAMED = {
    "max_output_tokens": "max_tokens",
    **{name: name for name in ("model", "temperature", "top_p", "user", "parallel_tool_calls", "tool_choice")},
}
_STORED = ("previous_response_id", "conversation", "prompt")


def read_request(payload: Json) -> Ask:
    if payload.get("background"):
        message = "A background response is read back later, past the gate. Leave out 'background', and stream instead."
        raise Refusal(400, "stored_replies", message)
    stateful = any(payload.get(name) for name in _STORED)
    if not isinstance(payload.get("input"), str | list) and not stateful:
        raise Refusal(400, "invalid_request", "'input' must be a string or a list of items.")
    request = ChatRequest(payload, _RENAMED)
    if payload.get("instructions"):
        request.add("system", _parts(payload["instructions"], request))
    for item in listed(payload.get("input")):
        match item:
            case str():
                request.add("user", [text_part(item)])
            case {"role": str(role), "content": content}:
                request.add("system" if role == "developer" else role, _parts(content, request))
            case {"type": "function_call"}:
                request.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
            case {"type": "function_call_output"}:
                request.add("tool", _parts(item.get("output"), request), tool_call_id=item.get("call_id"))
            case {"type": "item_reference"}:
                stateful = True
            case {"type": "reasoning"}:
                pass
            case _:
                request.lose("an input item", item)
    _read_options(payload, request)
    return request.ask(stateful)


def _parts(content: Any, request: ChatRequest) -> list[Json]:
    parts = []
    for part in listed(content):
        match part:
            case str(text) | {"text": str(text)} | {"refusal": str(text)}:
                parts.append(text_part(text))
            case {"type": "input_image", "image_url": str(url)}:
                parts.append(image_part(url))
            case _:
                request.lose("content", part)
    return parts


def _read_options(payload: Json, request: ChatRequest) -> None:
    for tool in listed(payload.get("tools")):
        match tool:
            case {"type": "function"}:
                request.add_tool(tool, "parameters")
            case _:
                request.lose("a tool", tool)
    match payload.get("tool_choice"):
        case {"type": "function", "name": name}:
            request.parameters["tool_choice"] = {"type": "function", "function": {"name": name}}
        case dict(choice):
            request.lose("a tool_choice", choice)
    match payload.get("text"):
        case {"format": {"type": "json_schema", **schema}}:
            request.parameters["response_format"] = {"type": "json_schema", "json_schema": schema}
        case {"format": {"type": "json_object"}}:
            request.parameters["response_format"] = {"type": "json_object"}
    match payload.get("reasoning"):
        case {"effort": str(effort)}:
            request.parameters["reasoning_effort"] = effort


RESPONSES_FORMAT = Format(
    RESPONSES,
    read_request,
    partial(WholeBlocks, ResponsesTranscript),
    partial(StreamedBlocks, ResponsesTranscript),
    ResponsesTranscript,
)
