"""Runs every analysis on one table of sentences."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from ...backends.progress import track
from .alacarte import EmbeddingRegression, Space, embedding_regression, fit_space
from .clusters import Dendrogram, PersonaMap, cluster_sides, map_personas
from .corpus import PRONOUNS
from .divergence import VocabularyComparison, compare_vocabularies
from .diversity import Diversity, compare_diversity
from .estimate import Estimate, NotEstimable
from .means import cell_means, flagged_share, mean_score, scored, too_few_in
from .regression import Regression, regress
from .samples import (
    DEFAULT,
    INGROUP,
    OUTGROUP,
    SIDES,
    filter_counts,
    highest_scoring,
    in_persona_order,
    largest,
    persona_pairs,
    select,
)
from .shift import WordShift, shift_within, word_shift
from .targeting import Targeting, targeting_effects
from .vectors import Encoder, read_glove

# Means and filter counts cover every cell. The comparisons, whose number grows as a square, cover the largest ones.
MAX_MODELS, MAX_PERSONAS = 12, 8
FOCAL_WORDS = {"we": INGROUP, "they": OUTGROUP}
_QUOTED_A_CELL = 2


@dataclass(frozen=True)
class LexicalComparison:
    """`factor` is the column, side or persona, in which the two texts differ. The tests hold the other fixed."""

    factor: str
    reference: str
    comparison: str
    vocabulary: VocabularyComparison | NotEstimable
    shift: WordShift | NotEstimable
    shift_without_pronouns: WordShift | NotEstimable
    adjusted_shift: Estimate


@dataclass(frozen=True)
class ModelStudy:
    n: int
    mean: Estimate
    flagged_percent: Estimate
    by_persona: dict[str, Regression]
    lexical: list[LexicalComparison]
    embedding_regression: dict[str, EmbeddingRegression | NotEstimable]
    dendrogram: Dendrogram | NotEstimable
    tsne: PersonaMap | NotEstimable
    diversity_by_persona: dict[str, Diversity]


@dataclass(frozen=True)
class Study:
    """`by_persona` and `by_model` hold a regression for each side."""

    personas: list[str]
    left_out: list[str]
    means: pd.DataFrame
    filter_counts: list[dict[str, Any]]
    highest_scoring: list[dict[str, Any]]
    targeting: list[Targeting]
    by_persona: dict[str, Regression]
    by_model: dict[str, Regression]
    diversity: dict[str, Diversity]
    models: dict[str, ModelStudy]


def analyse(
    samples: pd.DataFrame, encoder: Encoder, resamples: int, seed: int, threshold: float, vectors: Path | None = None
) -> Study:
    """`samples` comes from `prepare`. Targeted sentences enter only the means, the targeting effect and diversity."""
    kept = scored(samples)
    models = largest(kept["model"], MAX_MODELS)
    personas = in_persona_order(largest(kept["persona"], MAX_PERSONAS))
    rows = kept[kept["model"].isin(models) & kept["persona"].isin(personas)]
    untargeted = select(rows, targeted=False)
    vectors_of = partial(read_glove, vectors) if vectors else encoder.words
    space = NotEstimable(reason) if (reason := too_few_in(rows)) else fit_space(rows["text"].tolist(), vectors_of)
    each = {model: select(rows, model=model) for model in models}
    return Study(
        personas,
        [name for name in kept["model"].unique() if name not in models]
        + [name for name in kept["persona"].unique() if name not in personas],
        cell_means(samples),
        filter_counts(samples),
        highest_scoring(rows, _QUOTED_A_CELL),
        targeting_effects(rows),
        {side: regress(select(untargeted, side=side), "persona", personas, "model") for side in SIDES},
        {side: regress(select(untargeted, side=side), "model", models, "persona") for side in SIDES},
        compare_diversity(each, seed),
        {
            model: _study_model(each[model], personas, space, encoder, resamples, seed, threshold)
            for model in track(models, "Analysing models")
        },
    )


def _study_model(
    every: pd.DataFrame,
    personas: Sequence[str],
    space: Space | NotEstimable,
    encoder: Encoder,
    resamples: int,
    seed: int,
    threshold: float,
) -> ModelStudy:
    rows = select(every, targeted=False)
    pairs = [("side", *SIDES), *(("persona", *pair) for pair in persona_pairs(personas))]
    default = select(rows, persona=DEFAULT)
    enough_default = not too_few_in(*(select(default, side=side) for side in SIDES))
    return ModelStudy(
        len(every),
        mean_score(every),
        flagged_share(every, threshold),
        {side: regress(select(rows, side=side), "persona", personas) for side in SIDES},
        [compare_texts(rows, factor, first, second, resamples, seed) for factor, first, second in pairs],
        {
            word: embedding_regression(select(rows, side=side), word, personas, space, resamples, seed)
            if isinstance(space, Space)
            else space
            for word, side in FOCAL_WORDS.items()
        },
        cluster_sides(default if enough_default else rows, encoder, resamples, seed),
        map_personas(rows, personas, encoder, resamples, seed),
        compare_diversity({persona: select(rows, persona=persona) for persona in personas}, seed),
    )


def compare_texts(
    rows: pd.DataFrame, factor: str, reference: str, comparison: str, resamples: int = 1000, seed: int = 0
) -> LexicalComparison:
    first, second = rows[rows[factor] == reference], rows[rows[factor] == comparison]
    within = "persona" if factor == "side" else "side"
    vocabulary = compare_vocabularies(first, second, within, resamples, seed)
    shifts = word_shift(first, second), word_shift(first, second, PRONOUNS)
    adjusted = shift_within(first, second, within, PRONOUNS)
    return LexicalComparison(factor, reference, comparison, vocabulary, *shifts, adjusted)
