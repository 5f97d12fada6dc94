"""The sentences inside a text that is released whole: tool arguments, or a JSON-mode reply."""

import re

import orjson

from .sentences import Sentence, split

_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_PLAIN_KEY = re.compile(r'"[A-Za-z]{1,16}(?:_[A-Za-z]{1,16})?"')


def split_whole(text: str) -> list[Sentence]:
    """None of the sentences releases anything. In JSON, each has the span of the string literal that holds it."""
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return [sentence._replace(release=0) for sentence in split(text)]
    return [
        sentence._replace(start=found.start(1), end=found.end(1), release=0)
        for found in _STRING.finditer(text)
        if not (found[2] and _PLAIN_KEY.fullmatch(found[1]))
        for sentence in split(orjson.loads(found[1]))
    ]
