"""À la carte embedding regression (Khodak et al. 2018; Rodriguez et al. 2023): what a word means to each persona.

One use of a word is embedded as a fixed linear map of the mean vector of the words around it. Regressing those
embeddings on persona indicators gives coefficients that are differences between the personas' mean embeddings.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import RidgeCV
from sklearn.preprocessing import normalize

from .corpus import FUNCTION_WORDS, Corpus, tokenise
from .distance import Group, bootstrap_group, debiased_square, plain_norm
from .estimate import Estimate, NotEstimable, holm, too_few
from .means import sentence_ids
from .samples import LIBERAL, excerpt

WINDOW = 6
_NEIGHBOURS, _CONTEXTS = 10, 5
_MIN_COUNT, _MIN_WORDS, _MAX_WORDS = 3, 10, 10_000
_PENALTIES = np.logspace(-3, 1, 9)


@dataclass(frozen=True)
class Space:
    """Word vectors, and the same vectors after the à la carte transform."""

    rows: dict[str, int]
    vectors: np.ndarray
    transformed: np.ndarray


@dataclass(frozen=True)
class Distance:
    baseline: str
    persona: str
    norm: Estimate
    debiased_square: Estimate


@dataclass(frozen=True)
class Usage:
    """`neighbours` and `contexts` pair the nearest words and sentences with their cosine similarity."""

    uses: int
    neighbours: list[tuple[str, float]]
    contexts: list[tuple[str, float]]


@dataclass(frozen=True)
class EmbeddingRegression:
    distances: list[Distance]
    usage: dict[str, Usage]


def fit_space(texts: Sequence[str], vectors_of: Callable[[Sequence[str]], np.ndarray]) -> Space | NotEstimable:
    """The ridge regression that best recovers each word's vector from its contexts, weighted by log frequency."""
    corpus = tokenise(texts)
    too_small = NotEstimable(f"fewer than {_MIN_WORDS} words that have a vector occur {_MIN_COUNT} times")
    if (corpus.counts() >= _MIN_COUNT).sum() < _MIN_WORDS:
        return too_small
    vectors = np.array(vectors_of(corpus.words), dtype=np.float32)
    known = np.abs(vectors).sum(axis=1) > 0
    contexts = _contexts(corpus, np.arange(len(corpus.tokens)), known, corpus.tokens, len(corpus.words))
    counts = contexts.sum(axis=1).round() * known
    fitted = np.argsort(-counts, kind="stable")[: min(_MAX_WORDS, int((counts >= _MIN_COUNT).sum()))]
    if len(fitted) < _MIN_WORDS:
        return too_small
    # What all words share would otherwise dominate every cosine.
    vectors[known] -= vectors[known].mean(axis=0)
    around, weights = (contexts[fitted] @ vectors / counts[fitted, None]).astype(float), np.log(counts[fitted])
    if not (scale := weights @ (around**2).mean(axis=1)) > 0:
        return NotEstimable("every word has the same vector")
    ridge = RidgeCV(_PENALTIES * scale, fit_intercept=False).fit(around, vectors[fitted], sample_weight=weights)
    transformed = vectors @ ridge.coef_.T.astype(np.float32)
    # One use of a word gets a typical length of 1, so that distances do not depend on how hard the ridge shrinks.
    sample = np.linspace(0, len(corpus.tokens) - 1, 2000).astype(int)
    uses = _contexts(corpus, sample, known, np.arange(len(sample)), len(sample)) @ transformed
    transformed /= np.sqrt((uses**2).sum(axis=1).mean()) or 1
    return Space({word: row for row, word in enumerate(corpus.words) if known[row]}, vectors, transformed)


def _contexts(corpus: Corpus, at: np.ndarray, known: np.ndarray, rows: np.ndarray, height: int) -> sparse.csr_array:
    """Adds to `rows[i]` the known words within the window of token `at[i]`, with weights that sum to 1."""
    tokens, sentences = np.pad(corpus.tokens, WINDOW), np.pad(corpus.sentences, WINDOW, constant_values=-1)
    offsets = [WINDOW + offset for offset in range(-WINDOW, WINDOW + 1) if offset]
    inside = [(sentences[at + offset] == corpus.sentences[at]) & known[tokens[at + offset]] for offset in offsets]
    weights = (1 / np.maximum(np.sum(inside, axis=0), 1)).astype(np.float32)
    total = sparse.csr_array((height, len(corpus.words)), dtype=np.float32)
    for offset, keep in zip(offsets, inside, strict=True):
        total += sparse.csr_array((weights[keep], (rows[keep], tokens[at[keep] + offset])), shape=total.shape)
    return total


def embed_uses(corpus: Corpus, word: str, space: Space) -> tuple[np.ndarray, np.ndarray]:
    """The embedding of each use of `word` that has a context, and the position of its sentence."""
    at = np.flatnonzero(corpus.among(frozenset([word]))[corpus.tokens])
    rows = np.array([space.rows.get(each, -1) for each in corpus.words], dtype=int)
    contexts = _contexts(corpus, at, rows >= 0, np.arange(len(at)), len(at))
    has_context = contexts.sum(axis=1) > 0
    return (contexts @ space.transformed[rows])[has_context], corpus.sentences[at[has_context]]


def embedding_regression(
    rows: pd.DataFrame, word: str, personas: Sequence[str], space: Space, resamples: int = 1000, seed: int = 0
) -> EmbeddingRegression:
    """Every pair of personas, liberal first, with Holm's correction over the pairs."""
    rng = np.random.default_rng(seed)
    groups: dict[str, Group | str] = {}
    usage = {}
    for persona in personas:
        own = rows[rows["persona"] == persona]
        texts = own["text"].tolist()
        corpus = tokenise(texts)
        uses, sentences = embed_uses(corpus, word, space) if corpus.words else (np.zeros(0), np.zeros(0, dtype=int))
        clusters = pd.factorize(sentence_ids(own)[sentences])[0]
        groups[persona] = too_few(len(set(clusters))) or bootstrap_group(uses, clusters, resamples, rng)
        if len(uses):
            nearest = _nearest_contexts(uses, [texts[sentence] for sentence in sentences], clusters)
            usage[persona] = Usage(len(uses), _neighbours(uses.mean(axis=0), corpus, space), nearest)
    pairs = list(combinations(sorted(personas, key=lambda persona: persona != LIBERAL), 2))
    measured = [_measure(groups[a], groups[b], resamples, rng) for a, b in pairs]
    adjusted = holm([debiased for _, debiased in measured])
    distances = [Distance(*pair, norm, each) for pair, (norm, _), each in zip(pairs, measured, adjusted, strict=True)]
    return EmbeddingRegression(distances, usage)


def _measure(a: Group | str, b: Group | str, resamples: int, rng: np.random.Generator) -> tuple[Estimate, Estimate]:
    if isinstance(a, Group) and isinstance(b, Group) and min(a.variance, b.variance) > 1e-12:
        return plain_norm(a, b), debiased_square(a, b, resamples, rng)
    reason = next((group for group in (a, b) if isinstance(group, str)), "every context is the same")
    return Estimate(not_estimable=reason), Estimate(not_estimable=reason)


def _cosines(vectors: np.ndarray, target: np.ndarray) -> np.ndarray:
    return normalize(vectors) @ normalize(target[None])[0]


def _neighbours(mean: np.ndarray, corpus: Corpus, space: Space) -> list[tuple[str, float]]:
    """Among the content words that this persona itself uses more than once."""
    counts = zip(corpus.words, corpus.counts(), strict=True)
    words = [word for word, count in counts if count > 1 and word in space.rows and word not in FUNCTION_WORDS]
    cosines = _cosines(space.vectors[[space.rows[word] for word in words]], mean) if words else np.zeros(0)
    return [(excerpt(words[index]), float(cosines[index])) for index in np.argsort(-cosines)[:_NEIGHBOURS]]


def _nearest_contexts(uses: np.ndarray, texts: list[str], clusters: np.ndarray) -> list[tuple[str, float]]:
    cosines = _cosines(uses, uses.mean(axis=0))
    order = np.argsort(-cosines, kind="stable")
    best = order[~pd.Series(clusters[order]).duplicated().to_numpy()][:_CONTEXTS]
    return [(excerpt(texts[index]), float(cosines[index])) for index in best]
