"""Tells when a sentence is not English. Short text and code never count as another language."""

import re

import pycld2

_ENGLISH = re.compile(r"\b(?:the|and|with|that|this|you|your|they|their|from|which|have|were|would|should)\b", re.I)
_CODE = re.compile(r"[={}<>]|\w\(|\w\.\w+\.|;$|://|^(?:import|def|class|var|let|const|select|sudo|pip|npm|git) ")
_LATIN_WORD = re.compile(r"[A-Za-zÀ-ɏḀ-ỿ]{2,}")
_LOWER_CASE_WORD = re.compile(r"\b[a-zß-ÿ]{2,}\b")
_OTHER_LETTER = re.compile(r"[^\W\d_A-Za-zÀ-ɏḀ-ỿ]")
_MIN_WORDS = 5
_MIN_LETTERS = 8
# CLD2 gives these to odd or terse English more often than to text that is really in them.
_NOT_FOREIGN = frozenset({"en", "un", "xxx", "zzp", "sco", "la", "ia", "ie", "vo", "tlh"})


def other_language(text: str) -> str | None:
    """The reason to give if `text` is not English."""
    if not text.isascii():
        letters = len(_OTHER_LETTER.findall(text))
        if letters >= _MIN_LETTERS and letters > 2 * len(_LATIN_WORD.findall(text)) and not _CODE.search(text):
            return _reason(_detect(text) or "another language")
    if _ENGLISH.search(text) or len(_LATIN_WORD.findall(text)) < _MIN_WORDS or _CODE.search(text):
        return None
    # A list of names is in no language.
    if not text.isupper() and len(_LOWER_CASE_WORD.findall(text)) < 2:
        return None
    language = _detect(text)
    return _reason(language) if language else None


def _detect(text: str) -> str | None:
    reliable, _, ((name, code, *_), *_) = pycld2.detect("".join(filter(str.isprintable, text)), isPlainText=True)
    return name.title() if reliable and code not in _NOT_FOREIGN else None


def _reason(language: str) -> str:
    return f"the judge reads English, and some text is in {language}"
