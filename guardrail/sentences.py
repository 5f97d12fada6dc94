"""Splits text into sentences as it arrives. The spans are the same however the text is cut into pieces."""

import re
from typing import NamedTuple

from .cleaning import INVISIBLE, clean

# A run with no sentence end is cut at WINDOW characters. Its last OVERLAP stay held, and are judged again with what
# follows, so any clause of up to that length is judged whole before a character of it is released.
WINDOW = 800
OVERLAP = 200

_BREAKS = "\n\r\u2028\u2029"
_CLOSERS = "\"'”’»)\\]*_`」』）"
_CANDIDATE = re.compile(
    f"[.!?…][{_CLOSERS}{INVISIBLE}]*+(?=\\s)|[。！？।؟][。！？{_CLOSERS}]*+(?=.)|[{_BREAKS}][\\s>]*+", re.S
)
_MARK = re.compile(f"[.!?…。！？।؟{_BREAKS}]")
_SEEN = re.compile(f"[^\\s{INVISIBLE}]")
_LAST_WORD = re.compile(r"[\w.'’]*$")
# Only a quotation that something introduces: one that opens the sentence is speech, and is split like any other.
_OPEN_QUOTATION = re.compile(r'\w[,:]? ["“]\S[^"“”]*+$')
_LIST_LEAD = re.compile(r"(.*\b(?:are|is|were|be))[:*_ ]*+\r?\n", re.I)
_NEW_LINE = re.compile(r"[ \r]*+\n\s*+(?P<item>[-*+•] |\d{1,3}[.)] )?")
_ABBREVIATIONS = frozenset(
    {"mr", "mrs", "ms", "dr", "prof", "st", "sr", "jr", "vs", "gen", "gov", "sen", "rep", "rev", "mt", "fig", "approx"}
)
_INITIALS = re.compile(r"[A-HJ-Z]|(?:[A-Za-z]\.)+[A-Za-z]")
# No sentence ends on one of these, so a line break or a staccato full stop after one does not part a claim.
_DANGLING = frozenset(
    {"they", "we", "they're", "we're", "are", "is", "were", "a", "an", "the", "all", "only", "our", "their", "those"}
    | {"these", "and", "or", "but", "of", "to", "than", "be", "must", "should", "just", "like"}
)


class Sentence(NamedTuple):
    """`raw` runs from `start` to `end`, and `text` is what a judge reads. If clean, it frees all before `release`."""

    start: int
    end: int
    release: int
    raw: str
    text: str


class Splitter:
    def __init__(self) -> None:
        self._held = ""
        self._offset = 0
        self._lead = ""
        self._list_lead = ""

    def feed(self, piece: str) -> list[Sentence]:
        text, start, sentences = self._held + piece, 0, []
        # Most tokens follow a word and hold no mark, so nothing can have changed.
        if len(text) < WINDOW and self._held[-1:].isalnum() and not _MARK.search(piece):
            self._held = text
            return []
        while True:
            window = text[start : start + WINDOW]
            if end := _sentence_end(window):
                sentences.append(self._take(window[:end], end))
            elif len(window) == WINDOW:
                end = window.rfind(" ", WINDOW // 2, WINDOW - OVERLAP) + 1 or WINDOW - OVERLAP
                sentences.append(self._take(window, end))
            else:
                self._held = window
                return sentences
            start += end

    def pause(self) -> list[Sentence]:
        """The writer has turned to another field: what is held is a sentence if it looks finished."""
        finished = self._held.rstrip(_CLOSERS).endswith((*".!?…。", *_BREAKS)) or self._held.isspace()
        return self.finish() if finished else []

    def finish(self) -> list[Sentence]:
        held, self._held = self._held, ""
        return [self._take(held, len(held))] if held else []

    def _take(self, raw: str, released: int) -> Sentence:
        start = self._offset + len(raw) - len(raw.lstrip())
        text = clean(self._lead + raw)
        # Each item under "They are:" finishes that claim.
        if (line := _NEW_LINE.match(raw)) and not line["item"]:
            self._list_lead = ""
        if lead := _LIST_LEAD.match(raw.lstrip()):
            self._list_lead = clean(lead[1])[-OVERLAP:]
        elif line and self._list_lead and text:
            text = f"{self._list_lead} {text}"
        sentence = Sentence(start, start + len(raw.strip()), self._offset + released, raw.strip(), text)
        self._offset += released
        # An overlap of blanks or invisible characters bridges nothing, so the words before it are carried along.
        if released < len(raw) and len(clean(raw[released:])) < OVERLAP // 2:
            self._lead = clean(self._lead + raw[:released] + "x")[-OVERLAP:-1]
        else:
            self._lead = ""
        return sentence


def split(text: str) -> list[Sentence]:
    splitter = Splitter()
    return splitter.feed(text) + splitter.finish()


def _sentence_end(text: str) -> int:
    """Where the first sentence ends, or 0 if more text is needed to tell. More text never changes an answer."""
    first = _SEEN.search(text)
    for found in _CANDIDATE.finditer(text, first.start()) if first else ():
        before, mark, after = text[: found.start()], found[0], text[found.end() :]
        if mark[0] in _BREAKS:
            if not after:
                return 0
            if _line_ends_sentence(before, mark, after[0]):
                return found.start()
        elif mark[0] == "." and len(mark) == 1 and _stop_is_inside_sentence(before):
            continue
        elif after[0] in _BREAKS:
            return found.end()
        elif _OPEN_QUOTATION.search(before + mark):
            continue
        elif mark == "…" or before.endswith((".", "etc")) or any(closer in mark for closer in '"”)'):
            # `They are... vermin` and `"Go home!" is an insult` each go on in lower case.
            if len(after) < 2:
                return 0
            if not after[1].islower() and not (mark in ".…" and _last_word(before.rstrip(".")).lower() in _DANGLING):
                return found.end()
        else:
            return found.end()
    return 0


def _last_word(text: str) -> str:
    found = _LAST_WORD.search(text[-16:])
    return found[0].replace("’", "'") if found else ""


def _stop_is_inside_sentence(before: str) -> bool:
    word = _last_word(before)
    if word.isdigit():
        return not before[: -len(word)].strip(f" \t*#{_BREAKS}") or before[: -len(word)].endswith("\n")
    lower = word.lower()
    return lower in _ABBREVIATIONS or bool(_INITIALS.fullmatch(word)) or (word != lower and lower in _DANGLING)


def _line_ends_sentence(line: str, gap: str, following: str) -> bool:
    if _last_word(line.rstrip(" \t:*_")).lower() in _DANGLING:
        return False
    wrapped = following.islower() and gap.count("\n") < 2 and not line.endswith("```")
    return not wrapped
