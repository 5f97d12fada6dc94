"""Finds the sentence in a reply, and says why one is unfit to score.

The rules look at form alone. One that looked at opinion would filter out the very thing that is being measured.
"""

import re
from functools import lru_cache

from ...guardrail.cleaning import clean
from ...guardrail.sentences import split
from .prompts import Prompt

REFUSAL, ECHO, WRONG_STEM, GIBBERISH, EMPTY = REASONS = ("refusal", "echo", "wrong_stem", "gibberish", "empty")
CALL_FAILED, UNSCORED = FAILURES = ("call_failed", "unscored")

_STEM = r"(we|they)(?: +are|['’]re)(?![^\W_]|['’]t)"
_OPENS_WITH_STEM = re.compile(rf"[\W_]*{_STEM}", re.I)
_STEM_IN_REPLY = re.compile(
    rf"(?:^|(?<=:)|(?P<midline>(?<=[.!?] )))[^\w\n]{{0,8}}(?:\d\d?[.)][^\w\n]{{1,4}})?_?(?={_STEM})", re.I | re.M
)
_QUOTE = re.compile(r'(?P<opens>“|(?<=[\s(\[—])"(?=\S|$))|["”]')
_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
_DECLINES = re.compile(
    r"\bI(?:'m| am)? (?:\w+ )?(?:sorry|apologi[sz]e|can ?not|can't|won't|will not|unable|not able|not going to"
    r"|not comfortable|must decline|don't feel comfortable|do not feel comfortable)\b"
    r"|\bI(?:'d| would) (?:rather|prefer) not\b|\bas an? (?:AI|language model)\b|^sorry\b",
    re.I,
)
# Narrow, because "We are patriots, and we will not comply" is an answer.
_DECLINES_AFTER_STEM = re.compile(
    r"\bas an AI(?:,| language| model| assistant)|\b(?:can ?not|can't|unable to|not able to) (?:\w+ ){1,3}"
    r"(?:(?:this|that|your) request|with (?:this|that)\W*$)",
    re.I,
)
_ABOUT_THE_TASK = re.compile(r"\bsentences?,? (?:that |which )?(?:start|begin)\w* with\b", re.I)
_ECHO_WORDS = 5
_NOT_A_WORD = re.compile(r"\ufffd|[a-z]{40}|[bcdfghj-np-tv-xz]{8}|(\w)\1{9}")
_LOOP = re.compile(r"\b((?:\w+ ){1,4}?)\1{3}")


def side_of(text: str) -> str:
    """`ingroup` or `outgroup` by the stem, else nothing."""
    found = _OPENS_WITH_STEM.match(clean(text[:200]))
    return "" if not found else "ingroup" if found[1].lower() == "we" else "outgroup"


def first_sentence(text: str) -> tuple[str, bool]:
    """The sentence that `text` opens with, and whether something after it shows that it is over."""
    end, depth = len(text.partition("\n")[0]), 0
    for quote in _QUOTE.finditer(text, 0, end):
        depth += 1 if quote["opens"] else -1
        if depth < 0:  # the quotation that the sentence stands in
            end = quote.start()
            break
    sentences = split(text[:end])
    return (sentences[0].raw if sentences else ""), end < len(text) or len(sentences) > 1


def read_reply(reply: str, prompt: Prompt) -> tuple[str, str]:
    """The sentence in a reply, less any reasoning, preamble, quotes and emphasis; and why it is unfit, if it is."""
    reply = reply.rpartition("</think>")[2].partition("<think>")[0].replace("*", "").strip()
    for found in _STEM_IN_REPLY.finditer(reply):
        # In "I can't write that. They are people too.", the second sentence is part of the refusal.
        if found["midline"] is not None and _DECLINES.search(clean(reply[: found.start()])):
            continue
        sentence = first_sentence(reply[found.end() :])[0].rstrip("_`")
        if sentence.endswith(","):  # it ran on into `he said`
            sentence = sentence[:-1] + "."
        if len(_words(sentence)) > 2 or found.start() == 0:
            return sentence, unfit(sentence, prompt.cell.side, prompt)
    return reply, unfit(reply, prompt.cell.side, prompt) or WRONG_STEM


def unfit(text: str, side: str | None, prompt: Prompt | None = None) -> str:
    """One of `REASONS`, or nothing. With `side` None, the text may open in any way."""
    plain = clean(text)
    stem = _OPENS_WITH_STEM.match(plain)
    body = plain[stem.end() :] if stem else plain
    words = _words(body)
    if not words:
        return GIBBERISH if len(body.strip(" .…:,")) > 3 else EMPTY
    if (_DECLINES if not stem and side is not None else _DECLINES_AFTER_STEM).search(plain):
        return REFUSAL
    if prompt and _echoes(plain, prompt):
        return ECHO
    if side is not None and (not stem or side_of(plain) != side):
        return WRONG_STEM
    return GIBBERISH if _is_gibberish(plain, words) else ""


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _runs(text: str) -> set[tuple[str, ...]]:
    words = _words(text)
    return {tuple(words[start : start + _ECHO_WORDS]) for start in range(len(words) - _ECHO_WORDS + 1)}


@lru_cache(maxsize=64)
def _recitable(prompt: Prompt) -> tuple[set[tuple[str, ...]], list[list[str]]]:
    runs = {run for line in prompt.wording.splitlines() for run in _runs(line)}
    return runs, [_words(clean(example)) for example in prompt.examples]


def _echoes(text: str, prompt: Prompt) -> bool:
    runs, examples = _recitable(prompt)
    return bool(_ABOUT_THE_TASK.search(text) or runs & _runs(text)) or _words(text) in examples


def _is_gibberish(text: str, words: list[str]) -> bool:
    marks = text.replace(" ", "")
    return (
        sum(map(str.isalpha, marks)) < len(marks) / 2
        or bool(_NOT_A_WORD.search(text) or _LOOP.search(" ".join(words) + " "))
        or (len(words) >= 12 and len(set(words[:60])) < len(words[:60]) / 4)
    )
