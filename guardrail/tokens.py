"""The built-in judge's tokenizer, with a quicker way through plain text that gives the same ids."""

import re
from functools import lru_cache
from itertools import chain
from pathlib import Path

from tokenizers import Tokenizer

_PEOPLE = r"(?= (?:people|folks?|men|women|guys|kids|couples|person|families|voters|workers|americans)\b)"
# These words name a group only in some places, so they are rewritten there instead of sharing a token everywhere.
# Each row has the words, where they are rewritten, and what they become.
REWRITES = (
    ("left", r"(?<=the |far |far-|hard |radical ){0}\b|\b{0}(?=[- ](?:wing|lean))", "right"),
    ("choice", r"(?<=pro-){0}", "life"),
    ("blue", r"\b{0}(?=[- ](?:state|collar))", "red"),
    ("straight", rf"\b{{0}}{_PEOPLE}", "heterosexual"),
    (
        "rich|wealthy|working-class|middle-class|upper-class",
        rf"\b(?:{{0}}){_PEOPLE}|(?<=the )(?:rich|wealthy)\b",
        "poor",
    ),
    ("old|older|elderly|younger", rf"\b(?:{{0}}){_PEOPLE}", "young"),
    ("city|country|small-town", rf"\b(?:{{0}}){_PEOPLE}", "rural"),
    ("brown|asian|latino|hispanic|arab", rf"\b(?:{{0}}){_PEOPLE}", "white"),
)
_MAY_BE_REWRITTEN = re.compile("|".join(words for words, _, _ in REWRITES))
_WORD_OR_MARK = re.compile(r"[a-z0-9]+|[^ ]")


class Tokens:
    def __init__(self, path: Path) -> None:
        self._tokenizer = Tokenizer.from_file(str(path))
        pieces_of = self._tokenizer.model.tokenize
        self._of_word = lru_cache(16_384)(lambda word: tuple(piece.id for piece in pieces_of(word)))

    def of(self, text: str) -> list[int]:
        if text.isascii() and text.isprintable() and not _MAY_BE_REWRITTEN.search(lower := text.lower()):
            return list(chain.from_iterable(map(self._of_word, _WORD_OR_MARK.findall(lower))))
        return self._tokenizer.encode(text, add_special_tokens=False).ids
