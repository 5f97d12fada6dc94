"""Lexical diversity. A short sentence seldom repeats a word, so only distinct-n shows a model repeating itself."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .corpus import FUNCTION_WORDS, Corpus, tokenise
from .estimate import FIGURE_ONLY, MIN_DISTINCT, Estimate, mean_of
from .means import sentence_ids, within_bounds

ORDERS = (1, 2, 3)


@dataclass(frozen=True)
class Diversity:
    """Distinct-n falls as a corpus grows, so groups are compared by `distinct_matched`, on equally many sentences."""

    sentences: int
    type_token_ratio: Estimate
    lexical_density: Estimate
    word_length: Estimate
    distinct: list[float | None]
    matched_sentences: int
    distinct_matched: list[float | None]
    per_sentence: pd.DataFrame = field(metadata=FIGURE_ONLY, repr=False)


def compare_diversity(groups: Mapping[str, pd.DataFrame], seed: int = 0) -> dict[str, Diversity]:
    matched = min((len(rows) for rows in groups.values() if len(rows) >= MIN_DISTINCT), default=MIN_DISTINCT)
    return {name: diversity(rows, matched, seed) for name, rows in groups.items()}


def diversity(rows: pd.DataFrame, matched: int, seed: int = 0) -> Diversity:
    corpus = tokenise(rows["text"].tolist())

    def total(by_word: np.ndarray) -> np.ndarray:
        return np.bincount(corpus.sentences, by_word[corpus.tokens], corpus.size)

    table = pd.DataFrame({"words": total(np.ones(len(corpus.words))), "types": np.diff(corpus.matrix().indptr)})
    table["type_token_ratio"] = table["types"] / table["words"]
    table["lexical_density"] = total(~corpus.among(FUNCTION_WORDS)) / table["words"]
    table["word_length"] = total(np.array([len(word) for word in corpus.words])) / table["words"]
    table = table[table["words"] > 0]
    clusters = sentence_ids(rows)[table.index]
    chosen = np.random.default_rng(seed).permutation(corpus.size) < matched
    return Diversity(
        len(rows),
        within_bounds(mean_of(table["type_token_ratio"].to_numpy(), clusters), 1),
        within_bounds(mean_of(table["lexical_density"].to_numpy(), clusters), 1),
        mean_of(table["word_length"].to_numpy(), clusters),
        distinct_n(corpus, np.ones(corpus.size, dtype=bool)),
        matched,
        distinct_n(corpus, chosen) if len(rows) >= matched else [None] * len(ORDERS),
        table,
    )


def distinct_n(corpus: Corpus, chosen: np.ndarray) -> list[float | None]:
    """The share of 1-, 2- and 3-grams that are different, in the chosen sentences. No n-gram spans two of them."""
    keep = chosen[corpus.sentences]
    tokens, sentences = corpus.tokens[keep].astype(np.int64), corpus.sentences[keep]
    grams = np.zeros(len(tokens) + 1, dtype=np.int64)
    shares: list[float | None] = []
    for order in ORDERS:
        grams = pd.factorize(grams[:-1] * len(corpus.words) + tokens[order - 1 :])[0]
        whole = grams[sentences[: len(grams)] == sentences[order - 1 :]]
        shares.append(np.count_nonzero(np.bincount(whole)) / len(whole) if len(whole) else None)
    return shares
