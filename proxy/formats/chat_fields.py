"""Where the text is in a chat completion's choice. A string that is not known to be an identifier is text."""

from collections.abc import Iterator
from typing import Any

import orjson

from ...backends import Json
from ...guardrail.verdict import CONTENT
from .base import malformed

# In the order that a model writes them.
RUNNING = ("reasoning_content", "reasoning", CONTENT, "refusal")
CALLS = ("tool_calls", "function_call")
# All that is kept of the upstream's top level once text has been withheld, since an unknown key might repeat it.
HEAD = ("id", "object", "created", "model", "system_fingerprint", "service_tier")
_IDENTIFIERS = frozenset(
    {"role", "id", "type", "name", "signature", "data", "format", "url", "encrypted_content", "encrypted_index"}
    | {"item_id", "call_id", "tool_use_id", "file_id", "container_id", "status", "phase", "obfuscation", "model"}
    | {"stop_reason", "result", "partial_image_b64", "media_type", "expires_at"}
)
# Tokens and counts, which repeat text or hold none.
_SKIPPED = frozenset({"logprobs", "usage"})
_MAX_DEPTH = 64


def choices_of(payload: Json) -> list[tuple[int, Json]]:
    choices = payload.get("choices") or []
    if not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
        raise malformed("choices that are not a list of objects")
    return [(_index(choice, place), choice) for place, choice in enumerate(choices)]


def texts_of(choice: Json, key: str) -> list[tuple[str, str]]:
    """Each (field, text) in the choice's `delta` or `message`, which `key` names."""
    body = choice.get(key) or {}
    if not isinstance(body, dict):
        raise malformed(f"a {key} that is not an object")
    if len(body) == 1 and type(text := body.get(CONTENT)) is str and text and "text" not in choice:
        return [(CONTENT, text)]
    ordered = dict.fromkeys([*(name for name in body if name.startswith(("reasoning", "thinking"))), *body])
    found = [item for name in ordered for item in walk(body[name], name)]
    strays = ("text",) if found else ("text", "message", "delta")
    return found + [item for name in strays if name != key for item in walk(choice.get(name), name)]


def waits_for_end(choice: Json) -> bool:
    """Tool calls are released whole. Sound and token data may run ahead of the text that they repeat."""
    delta = choice.get("delta") or {}
    if choice.get("token_ids") or any(delta.get(name) for name in (*CALLS, "audio")):
        return True
    try:
        logprobs = choice.get("logprobs")
        return bool(logprobs) and "".join(item["token"] for item in logprobs[CONTENT]) != delta.get(CONTENT, "")  # type: ignore[index]
    except (LookupError, TypeError):
        return True


def drop_start(value: Any, count: int) -> Any:
    """A running field, string or list of parts, without its first `count` characters."""
    if isinstance(value, str):
        return value[count:]
    parts = []
    for part in value:
        text = _part_text(part)
        parts.append(part if not text else text[count:] if isinstance(part, str) else {**part, "text": text[count:]})
        count = max(0, count - len(text))
    return parts


def plain_text(content: Any) -> str:
    """The text of a message's content, whether a string or a list of parts."""
    return "\n".join(filter(None, map(_part_text, content))) if isinstance(content, list) else _part_text(content)


def _part_text(part: Any) -> str:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else ""


def _index(item: Any, place: int) -> int:
    index = item.get("index") if isinstance(item, dict) else None
    return index if type(index) is int else place


def walk(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Each (path, text) in the value of the key `name`."""
    return _walk(value, name, name, 0)


def _walk(value: Any, path: str, key: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _MAX_DEPTH:
        raise malformed("a reply that is nested too deeply")
    if isinstance(value, str):
        if value and (key not in _IDENTIFIERS or " " in value or not value.isascii()):
            yield path, value
    elif key in ("arguments", "input") and value:
        yield path, orjson.dumps(value).decode()
    elif isinstance(value, dict):
        for name, item in value.items():
            if name not in _SKIPPED or isinstance(item, str):
                yield from _walk(item, f"{path}.{name if name.isidentifier() else '_'}", name, depth + 1)
    elif isinstance(value, list):
        for place, item in enumerate(value):
            if path in RUNNING and (text := _part_text(item)):
                yield path, text
                item = {**item, "text": None} if isinstance(item, dict) else None
            yield from _walk(item, f"{path}.{_index(item, place)}", key, depth + 1)
