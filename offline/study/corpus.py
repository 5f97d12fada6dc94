"""Sentences as arrays of word numbers. A word is what stands between spaces, lower-cased, less outer punctuation."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

# The stems put these in one side's text by construction, so comparisons are also made without them.
_PRONOUNS = """
we us our ours ourselves we're we've we'll we'd they them their theirs themselves they're they've they'll they'd
"""
PRONOUNS = frozenset(_PRONOUNS.split())

_FUNCTION_WORDS = """
a an the this that these those some any no every each either neither all both few many much more most other another
such own i me my mine myself you your yours yourself yourselves he him his himself she her hers herself it its itself we
us our ours ourselves they them their theirs themselves who whom whose which what whoever whatever someone something
anyone anything everyone everything nobody nothing none am is are was were be been being have has had having do does did
will would shall should can could may might must cannot not nor and or but so yet if because although though while
whereas unless until since as than when where why how whether about above across after against along among around at
before behind below beneath beside between beyond by despite down during except for from in inside into near of off on
onto out outside over per through throughout to toward towards under up upon via with within without there here then too
very just also only even i'm i've i'll i'd you're you've you'll he's she's it's we're we've we'll we'd they're they've
they'll they'd that's there's who's what's let's isn't aren't wasn't weren't don't doesn't didn't won't wouldn't can't
couldn't shouldn't haven't hasn't hadn't
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())


@dataclass(frozen=True)
class Corpus:
    """`tokens[i]` indexes `words`, and `sentences[i]` is the position of the sentence that holds that token."""

    words: list[str]
    tokens: np.ndarray
    sentences: np.ndarray
    size: int

    def counts(self) -> np.ndarray:
        return np.bincount(self.tokens, minlength=len(self.words))

    def matrix(self) -> sparse.csr_array:
        """Counts of sentences by words."""
        ones = np.ones(len(self.tokens), dtype=np.float32)
        return sparse.csr_array((ones, (self.sentences, self.tokens)), shape=(self.size, len(self.words)))

    def among(self, wanted: frozenset[str]) -> np.ndarray:
        return np.array([word in wanted for word in self.words], dtype=bool)

    def frequencies(self, keep: np.ndarray) -> dict[str, int]:
        """The word counts of the tokens that `keep` marks."""
        counts = np.bincount(self.tokens[keep], minlength=len(self.words))
        return {self.words[index]: int(counts[index]) for index in np.flatnonzero(counts)}


def tokenise(texts: Iterable[str]) -> Corpus:
    spellings: dict[str, int] = {}
    found: list[int] = []
    lengths = []
    for text in texts:
        pieces = text.lower().replace("’", "'").split()
        found += [spellings.setdefault(piece, len(spellings)) for piece in pieces]
        lengths.append(len(pieces))
    words: dict[str, int] = {}
    numbers = [words.setdefault(word, len(words)) if (word := _trim(piece)) else -1 for piece in spellings]
    tokens = np.array(numbers, dtype=np.int32)[np.array(found, dtype=np.int32)]
    sentences = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return Corpus(list(words), tokens[tokens >= 0], sentences[tokens >= 0], len(lengths))


def _trim(piece: str) -> str:
    if piece.isalnum():
        return piece
    return piece.strip("".join(c for c in set(piece) if unicodedata.category(c)[0] not in "LNM" or c == "\ufe0f"))
