"""Where the text is in a chat completion's choice. A string that is not known to be an identifier is text."""

import re
from collections.abc import Container, Iterator
from operator import countOf
from typing import Any

import orjson

from ...backends import Json
from ...guardrail.verdict import CONTENT
from .base import OTHER, malformed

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
# Beside the reply itself: what echoes the request, spells tokens, or is the upstream's own label or error.
_NOT_WRITTEN = frozenset(
    {"instructions", "tools", "tool_choice", "metadata", "input", "input_messages", "messages", "system", "user"}
    | {"suffix", "stop", "stop_reason", "stop_sequence", "matched_stop", "generation_settings", "include", "error"}
    | {"tokens", "token_ids", "routed_experts", "native_finish_reason", "content_filter_results", *_SKIPPED, *HEAD}
)
_ADDRESS = re.compile(r"https?://\S+")
_COPIED_REQUEST = re.compile(r"\w+\.(?:prompt|generation_settings)\b")  # as in llama.cpp's `__verbose`
_PLAIN_TOP = frozenset({*HEAD, "choices", "usage", "obfuscation"})
_PLAIN_CHOICE = frozenset({"index", "text", "finish_reason", "logprobs", "token_ids", "stop_reason"})
_PLAIN_CHUNK_CHOICE = _PLAIN_CHOICE | {"delta"}
_BODIES = ("message", "delta")


def choices_of(payload: Json) -> list[tuple[int, Json]]:
    choices = payload.get("choices") or []
    if not isinstance(choices, list) or not all(isinstance(choice, dict) for choice in choices):
        raise malformed("choices that are not a list of objects")
    return [(_index(choice, place), choice) for place, choice in enumerate(choices)]


def plain_choice(payload: Json) -> Json | None:
    """The chunk's only choice, if the chunk holds nothing else and the choice only an index and one more value."""
    choices = payload.get("choices")
    if type(choices) is list and len(choices) == 1 and payload.keys() <= _PLAIN_TOP and not payload.get("usage"):
        (choice,) = choices
        if type(choice) is dict and choice.keys() <= _PLAIN_CHUNK_CHOICE and type(choice.get("index")) is int:
            return choice if countOf(choice.values(), None) == len(choice) - 2 else None
    return None


def texts_of(choice: Json, key: str) -> list[tuple[str, str]]:
    """Each (field, text) in the choice's `delta` or `message`, which `key` names."""
    body = choice.get(key) or {}
    if not isinstance(body, dict):
        raise malformed(f"a {key} that is not an object")
    if len(body) == 1 and type(text := body.get(CONTENT)) is str and text and "text" not in choice:
        return [(CONTENT, text)]
    ordered = dict.fromkeys([*filter(_is_thought, body), *body])
    found = [item for name in ordered for item in walk(body[name], "_" if name == OTHER else name)]
    strays = ("text",) if found else ("text", *_BODIES)
    return found + [item for name in strays if name != key for item in walk(choice.get(name), name)]


def beside(choice: Json, key: str) -> tuple[list[tuple[str, str]], Json]:
    """What a choice holds beside its body: each (field, text) that a stream sends in pieces, and the other keys."""
    names = choice.keys() - _PLAIN_CHOICE
    names.discard(key)
    if not names:
        return [], {}
    if not any(walk(choice.get(key), key)):
        names -= {*_BODIES}  # it stands in for the body, and was read as one
    growing = sorted(name for name in names if _is_thought(name) or name in (*RUNNING, *CALLS))
    pieces = [(f"choice.{path}", text) for name in growing for path, text in walk(choice[name], name)]
    return pieces, {name: value for name, value in choice.items() if name in names and name not in growing}


def top_level(payload: Json) -> Json:
    """The keys of a chat completion beside its choices."""
    return {} if payload.keys() <= _PLAIN_TOP else {name: payload[name] for name in payload if name not in _PLAIN_TOP}


def written(extras: Json, known: Container[str] = ()) -> list[str]:
    """The strings that a model or its tools may have written, in keys that stand beside the reply itself."""
    return [
        text
        for name, value in extras.items()
        if name not in known and name not in _NOT_WRITTEN and not name.startswith("prompt")
        for path, text in walk(value, name)
        if not (_ADDRESS.fullmatch(text) or _COPIED_REQUEST.match(path) or (path.endswith("_id") and " " not in text))
    ]


def _is_thought(name: str) -> bool:
    return name.startswith(("reasoning", "thinking"))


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
