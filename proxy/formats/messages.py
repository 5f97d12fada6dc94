"""Anthropic's Messages: what the proxy reads from a request."""

from functools import partial
from typing import Any

import orjson

from ...backends import Json
from ...backends.base import MESSAGES
from .as_chat import ChatRequest, image_part, listed, text_part
from .base import Ask, Format
from .blocks import StreamedBlocks, WholeBlocks
from .chat import messages_of
from .messages_events import UNSIGNED, MessagesTranscript

_RENAMED = {
    "stop_sequences": "stop",
    **{name: name for name in ("model", "max_tokens", "temperature", "top_p", "top_k")},
}
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}


def read_request(payload: Json) -> Ask:
    payload = without_leftovers(payload)
    messages = messages_of(payload)
    request = ChatRequest(payload, _RENAMED)
    if payload.get("system"):
        request.add("system", _parts(payload["system"], request))
    for message in messages:
        blocks = listed(message.get("content"))
        for result in _of_type(blocks, "tool_result"):
            request.add("tool", _parts(result.get("content"), request), tool_call_id=result.get("tool_use_id"))
        if parts := _parts(blocks, request):
            request.add(str(message.get("role")), parts)
        for call in _of_type(blocks, "tool_use"):
            request.add_call(call.get("id"), call.get("name"), orjson.dumps(call.get("input")).decode())
    if request.messages and request.messages[-1]["role"] == "assistant":
        request.parameters |= {"continue_final_message": True, "add_generation_prompt": False}
    _read_options(payload, request)
    return request.ask()


def without_leftovers(payload: Json) -> Json:
    """The request without what a repair left in earlier replies, and an upstream would refuse."""
    if not isinstance(payload.get("messages"), list):
        return payload
    messages = []
    for message in payload["messages"]:
        match message:
            case {"role": "assistant", "content": [_, *_] as blocks}:
                if kept := [block for block in blocks if not _is_leftover(block)]:
                    messages.append({**message, "content": kept})
            case _:
                messages.append(message)
    return {**payload, "messages": messages}


def _is_leftover(block: Any) -> bool:
    match block:
        case {"type": "text", "text": str(text)}:
            return not text.strip()
        case {"signature": signature}:
            return bool(signature == UNSIGNED)
    return False


def _of_type(blocks: list[Any], kind: str) -> list[Json]:
    return [block for block in blocks if isinstance(block, dict) and block.get("type") == kind]


def _parts(content: Any, request: ChatRequest) -> list[Json]:
    parts = []
    for block in listed(content):
        match block:
            case str(text) | {"type": "text", "text": str(text)}:
                parts.append(text_part(text))
            case {"type": "image", "source": {"media_type": str(media_type), "data": str(data)}}:
                parts.append(image_part(f"data:{media_type};base64,{data}"))
            case {"type": "image", "source": {"url": str(url)}}:
                parts.append(image_part(url))
            case {"type": "tool_use" | "tool_result" | "thinking" | "redacted_thinking"}:
                pass
            case _:
                request.lose("content", block)
    return parts


def _read_options(payload: Json, request: ChatRequest) -> None:
    for tool in listed(payload.get("tools")):
        match tool:
            case {"input_schema": dict()}:
                request.add_tool(tool, "input_schema")
            case _:
                request.lose("a tool", tool)
    if payload.get("mcp_servers"):
        request.lose("'mcp_servers'")
    match choice := payload.get("tool_choice"):
        case {"type": "tool", "name": name}:
            request.parameters["tool_choice"] = {"type": "function", "function": {"name": name}}
        case {"type": str(kind)} if kind in _TOOL_CHOICES:
            request.parameters["tool_choice"] = _TOOL_CHOICES[kind]
    if isinstance(choice, dict) and choice.get("disable_parallel_tool_use"):
        request.parameters["parallel_tool_calls"] = False
    match payload:
        case {"output_config": {"format": {"schema": schema}}} | {"output_format": {"schema": schema}}:
            wanted = {"name": "output", "schema": schema}
            request.parameters["response_format"] = {"type": "json_schema", "json_schema": wanted}


MESSAGES_FORMAT = Format(
    MESSAGES,
    read_request,
    partial(WholeBlocks, MessagesTranscript),
    partial(StreamedBlocks, MessagesTranscript),
    MessagesTranscript,
)
