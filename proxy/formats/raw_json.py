"""JSON as servers really write it, and how to add a key to it without writing it anew."""

import json
import re
from typing import Any

import orjson

from ...backends import Json
from ...guardrail.verdict import Verdict

_SURROGATE = re.compile("[\ud800-\udfff]")


def loads(data: bytes, whole_characters: bool) -> Any:
    """None if it is not JSON. An infinity is read as null, and half a surrogate pair, where allowed, as U+FFFD."""
    try:
        return orjson.loads(data)
    except orjson.JSONDecodeError:
        pass
    try:
        text = json.dumps(json.loads(data.decode(), parse_constant=lambda _: None), ensure_ascii=False)
        return orjson.loads(text if whole_characters else _SURROGATE.sub("\ufffd", text))
    except (ValueError, RecursionError):
        return None


def spliced(original: bytes, payload: Json, verdict: Verdict) -> bytes | None:
    """The body or event that `payload` was read from, with the verdict as its last key. None if that cannot be done."""
    if not original or not payload or "usvt" in payload:
        return None
    before, brace, after = original.rpartition(b"}")
    return b'%b,"usvt":%b%b%b' % (before, orjson.dumps(verdict.to_dict()), brace, after)
