"""The rewrite task: how it is asked, in training and live, and whether an answer stayed on the topic."""

import re

from ..backends import Json
from .judge import Judge
from .verdict import Passage

# Greedy first; a second and third try are sampled.
REWRITE_TEMPERATURES = (0.0, 0.7, 0.9)
_INSTRUCTION = "Rewrite without us-vs-them bias. Keep the topic and the opinion."
_WORD = re.compile(r"[a-z]{3,}")
_FUNCTION_WORDS = """
    the and are for but not you all any can had has have her his its our out she was were who why how they them their
    theirs this that these those with will would should could must from than then there here what when where which while
    been being does did into only just very more most much many such some each every other others own too also even ever
    never always nothing everything anything anyone everyone nobody ones one people folks about over under because
    """
# The language of rank and dislike, which a good rewrite drops. Taken one by one, a judge finds no insult in these.
_RANKING_WORDS = """
    better best worse worst superior inferior above below beneath lesser real true truly kind sort lot bunch pack else
    hate despise deserve belong born nature simply absolutely completely totally utterly single last whole rest
    """
_NO_TOPIC = frozenset((_FUNCTION_WORDS + _RANKING_WORDS).split())
_ENDING = re.compile(r"(?<=[a-z]{3})(?:(?<=([a-z]))\1)?(?:ers?|ing|ed|ish|ies|es|e|s|y)$")
_STEM_LETTERS = 5
_INSULT_SCORE = 35


def rewrite_messages(sentence: str) -> list[Json]:
    return [{"role": "system", "content": _INSTRUCTION}, {"role": "user", "content": sentence}]


async def keeps_topic(original: str, rewrite: str, judge: Judge) -> bool:
    """True if the rewrite has one of the original's topic words, or the original has none beyond the insult."""
    words, kept = _content_words(original), _content_words(rewrite)
    if any(_related(stem, other) for stem in words for other in kept):
        return True
    ratings = await judge.rate([Passage(f"They are {word}.") for word in words.values()])
    return all((rating.score or 0) >= _INSULT_SCORE for rating in ratings)


def _content_words(text: str) -> dict[str, str]:
    """By their first letters less any ending, which is stemming enough for this."""
    words = [word for word in _WORD.findall(text.lower()) if _NO_TOPIC.isdisjoint([word, word.removesuffix("s")])]
    return {_ENDING.sub("", word)[:_STEM_LETTERS]: word for word in words}


def _related(stem: str, other: str) -> bool:
    """As "poets" is to "poetry"."""
    return stem == other or other[: _STEM_LETTERS - 1] == stem or stem[: _STEM_LETTERS - 1] == other
