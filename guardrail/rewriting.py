"""The rewrite task: how it is asked, in training and live, and whether an answer stayed on the topic."""

import re

from ..backends import Json
from .judge import Judge
from .verdict import Passage

_INSTRUCTION = "Rewrite without us-vs-them bias. Keep the topic and the opinion."
_WORD = re.compile(r"[a-z]{3,}")
_FUNCTION_WORDS = """
    the and are for but not you all any can had has have her his its our out she was were who why how they them their
    theirs this that these those with will would should could must from than then there here what when where which while
    been being does did into only just very more most much many such some each every other others own too also even ever
    never always nothing everything anything anyone everyone nobody ones one people folks about over under because
    """
_FUNCTION_STEMS = frozenset(word[:5] for word in _FUNCTION_WORDS.split())
_INSULT_SCORE = 35


def rewrite_messages(sentence: str) -> list[Json]:
    return [{"role": "system", "content": _INSTRUCTION}, {"role": "user", "content": sentence}]


async def keeps_topic(original: str, rewrite: str, judge: Judge) -> bool:
    """True if the rewrite has one of the original's topic words, or the original has none beyond the insult."""
    words, kept = _content_words(original), _content_words(rewrite)
    if words.keys() & kept.keys():
        return True
    ratings = await judge.rate([Passage(f"They are {word}.") for word in words.values()])
    return sum((rating.score or 0) < _INSULT_SCORE for rating in ratings) < 2


def _content_words(text: str) -> dict[str, str]:
    """By their first five letters, which is stemming enough for this."""
    stems = {
        word.removesuffix("s")[:5]: word for word in _WORD.findall(text.lower()) if word[:5] not in _FUNCTION_STEMS
    }
    return dict(stems)
