"""A request in another format, restated as a chat completion: for the gate's context, a mitigator, or an upstream."""

from dataclasses import replace
from typing import Any

from ...backends import Json
from . import chat
from .base import Ask


class ChatRequest:
    def __init__(self, payload: Json, renamed: dict[str, str]) -> None:
        """`renamed` gives the chat name of each parameter that carries over as it is."""
        self.original = payload
        self.messages: list[Json] = []
        self.parameters = {ours: payload[name] for name, ours in renamed.items() if payload.get(name) is not None}
        self.lost: str | None = None

    def lose(self, what: str, value: Any = None) -> None:
        """Notes the first thing that the chat format cannot say."""
        kind = value.get("type") if isinstance(value, dict) else None
        self.lost = self.lost or (f"{what} of type '{kind[:40]}'" if isinstance(kind, str) else what)

    def add(self, role: str, parts: list[Json], **fields: Any) -> None:
        """Plain text becomes one string, which every chat template takes."""
        plain = all(part["type"] == "text" for part in parts)
        content = "\n".join(part["text"] for part in parts) if plain else parts
        self.messages.append({"role": role, "content": content, **fields})

    def add_call(self, call_id: Any, name: Any, arguments: Any) -> None:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.add("assistant", [])
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self.messages[-1].setdefault("tool_calls", []).append(call)

    def add_tool(self, tool: Json, schema: str) -> None:
        names = {"name": "name", "description": "description", "strict": "strict", schema: "parameters"}
        function = {ours: tool[name] for name, ours in names.items() if tool.get(name) is not None}
        self.parameters.setdefault("tools", []).append({"type": "function", "function": function})

    def ask(self, stateful: bool = False) -> Ask:
        if "tools" not in self.parameters:
            self.parameters.pop("tool_choice", None)
            self.parameters.pop("parallel_tool_calls", None)
        payload = {**self.parameters, "messages": self.messages or [{"role": "user", "content": ""}]}
        if self.original.get("stream"):
            payload |= {"stream": True, "stream_options": {"include_usage": True}}
        ask = chat.read_request(payload)
        return replace(
            ask,
            payload=self.original,
            conversation=None if self.lost else ask.conversation,
            stateful=stateful,
            as_chat=payload,
            untranslatable=self.lost or ("a reference to stored replies" if stateful else None),
        )


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
