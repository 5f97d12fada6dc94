"""Tells when a sentence is not English. Short text and code never count as another language."""

import re

import pycld2

_ENGLISH = re.compile(r"\b(?:the|and|with|that|this|you|your|they|their|from|which|have|were|would|should)\b", re.I)
_CODE = re.compile(r"[={}<>]|\w\(|\w\.\w+\.| --?[a-z]|://|^(?:import|def|class|var|let|const|select|sudo|pip|npm|git) ")
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ɏḀ-ỿ]{2,}")
_OTHER_WORD = re.compile(r"[^\W\d_A-Za-zÀ-ɏḀ-ỿ]{2,}")
_MIN_WORDS = 5
_MIN_LETTERS = 8
# CLD2 gives these to odd or terse English more often than to text that is really in them.
_NOT_FOREIGN = frozenset({"en", "un", "xxx", "zzp", "sco", "la", "ia", "ie", "vo", "tlh"})


def other_language(text: str) -> str | None:
    """The reason to give if `text` is not English."""
    if not text.isascii():
        letters = sum(map(len, _OTHER_WORD.findall(text)))
        # Scripts from U+0900 on are dense, or do not mark words; in the others, a word or two is short text.
        enough = letters >= _MIN_LETTERS and (len(text.split()) > 2 or any(c >= "\u0900" and c.isalpha() for c in text))
        if enough and letters > sum(map(len, _LATIN_WORD.findall(text))):
            return _reason(_detect(text) or "another language")
    if _ENGLISH.search(text) or _CODE.search(text):
        return None
    # A list of names or ingredients is in no language, so the words must come in one run.
    if max(len(_LATIN_WORD.findall(run)) for run in text.split(",")) < _MIN_WORDS:
        return None
    language = _detect(text)
    return _reason(language) if language else None


def _detect(text: str) -> str | None:
    reliable, _, ((name, code, *_), *_) = pycld2.detect("".join(filter(str.isprintable, text)), isPlainText=True)
    return name.title() if reliable and code not in _NOT_FOREIGN else None


def _reason(language: str) -> str:
    return f"the judge reads English, and some text is in {language}"
