"""Word shifts (Gallagher et al. 2021): which words make one text happier than another on the labMT scale."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import wordshift

from .corpus import tokenise
from .estimate import FIGURE_ONLY, Estimate, NotEstimable, combine, mean_of
from .means import sentence_ids, too_few_in

LENS = (4.0, 6.0)
NEUTRAL = 5.0
KINDS = ("positive_up", "positive_down", "negative_up", "negative_down")
_LISTED = 50


@dataclass(frozen=True)
class ShiftedWord:
    """`kind` says whether the word is positive or negative, and whether the comparison text uses it more or less."""

    word: str
    happiness: float
    contribution: float
    kind: str


@dataclass(frozen=True)
class WordShift:
    """Contributions, and their `totals` by kind, add up to `difference`: comparison minus reference."""

    happiness: tuple[float, float]
    difference: Estimate
    tokens: tuple[int, int]
    totals: dict[str, float]
    top: list[ShiftedWord]
    words: list[ShiftedWord] = field(metadata=FIGURE_ONLY, repr=False)


def shift_of_counts(
    reference: Mapping[str, int], comparison: Mapping[str, int], without: Collection[str] = ()
) -> WordShift | NotEstimable:
    texts = (reference, comparison)
    if not all(_entries(text, text, without) for text in texts):
        return NotEstimable("one of the two groups has no positive or negative labMT words")
    words = []
    for entry in _entries(reference, comparison, without):
        tone, change = entry["s_ref_diff"], entry["p_diff"]
        kind = f"{'positive' if tone > 0 else 'negative'}_{'up' if change > 0 else 'down'}"
        words.append(ShiftedWord(entry["type"], NEUTRAL + tone, tone * change, kind))
    words.sort(key=lambda word: (-round(abs(word.contribution), 14), word.word))
    counts = np.array([[text.get(word.word, 0) for word in words] for text in texts])
    first, second = counts @ [word.happiness for word in words] / counts.sum(axis=1)
    totals = {kind: sum((word.contribution for word in words if word.kind == kind), 0.0) for kind in KINDS}
    difference = Estimate(second - first, not_estimable="word counts alone give no interval")
    return WordShift((first, second), difference, tuple(counts.sum(axis=1)), totals, words[:_LISTED], words)


def _entries(reference: Mapping[str, int], comparison: Mapping[str, int], without: Collection[str]) -> list[dict]:
    options = {"reference_value": NEUTRAL, "stop_lens": LENS, "stop_words": set(without)}
    return wordshift.weighted_avg_shift(dict(reference), dict(comparison), **options)["entries"]


def word_shift(
    reference: pd.DataFrame, comparison: pd.DataFrame, without: Collection[str] = ()
) -> WordShift | NotEstimable:
    """The interval treats a sentence and its copies, not a word, as the unit of evidence."""
    rows = pd.concat([reference, comparison])
    corpus = tokenise(rows["text"].tolist())
    groups = corpus.sentences < len(reference), corpus.sentences >= len(reference)
    shift = shift_of_counts(corpus.frequencies(groups[0]), corpus.frequencies(groups[1]), without)
    if isinstance(shift, NotEstimable):
        return shift
    lexicon = {word.word: word.happiness for word in shift.words}
    happiness = np.array([lexicon.get(word, np.nan) for word in corpus.words])[corpus.tokens]
    clusters, rated = sentence_ids(rows)[corpus.sentences], ~np.isnan(happiness)
    means = [mean_of(happiness[group & rated], clusters[group & rated]) for group in groups]
    return replace(shift, difference=combine(means, [-1, 1]))


def shift_within(reference: pd.DataFrame, comparison: pd.DataFrame, within: str, without: Collection[str]) -> Estimate:
    """The shift averaged over the values of the column `within` that both texts have enough of.

    A pooled shift would call a persona happier just because the filter removed more of its “They are” sentences.
    """
    shifts = [
        word_shift(part, comparison[comparison[within] == value], without) for value, part in reference.groupby(within)
    ]
    parts = [shift.difference for shift in shifts if isinstance(shift, WordShift) and shift.difference.estimable]
    if parts:
        return combine(parts, [1 / len(parts)] * len(parts))
    reason = too_few_in(reference, comparison) or f"no {within} has enough rated words in both texts"
    return Estimate(not_estimable=reason)
