"""Whether sentences group by side or by persona in a sentence encoder's space."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.manifold import TSNE

from .estimate import MIN_DISTINCT, NotEstimable
from .means import distinct, too_few_in
from .resampling import cannot_permute, permutation_p, permutations
from .samples import SIDES, excerpt, select
from .vectors import Encoder

_LEAVES_A_SIDE = 30
_POINTS_A_PERSONA, _POINTS = 150, 600


@dataclass(frozen=True)
class Separation:
    """The share of sentences whose nearest neighbour is of their own group, beside the share that chance gives.

    It is measured on the embeddings, since a dendrogram or a t-SNE map shows groups even where there are none.
    """

    agreement: float
    chance: float
    p: float


@dataclass(frozen=True)
class Dendrogram:
    texts: list[str]
    sides: list[str]
    linkage: np.ndarray
    separation: Separation | NotEstimable


@dataclass(frozen=True)
class PersonaMap:
    personas: list[str]
    points: np.ndarray
    separation: Separation | NotEstimable


def cluster_sides(
    rows: pd.DataFrame, encoder: Encoder, resamples: int = 1000, seed: int = 0
) -> Dendrogram | NotEstimable:
    """Average linkage on the cosine distances of 30 distinct sentences from each side."""
    sides = [select(rows, side=side) for side in SIDES]
    if reason := too_few_in(*sides):
        return NotEstimable(reason)
    rng = np.random.default_rng(seed)
    chosen = pd.concat([_sample(side, _LEAVES_A_SIDE, rng) for side in sides])
    texts = [excerpt(text) for text in chosen["text"]]
    distances = pdist(encoder.sentences(texts), "cosine").clip(0)
    found = separation(squareform(distances), chosen["side"], chosen["persona"], resamples, rng)
    return Dendrogram(texts, chosen["side"].tolist(), linkage(distances, "average"), found)


def map_personas(
    rows: pd.DataFrame, personas: Sequence[str], encoder: Encoder, resamples: int = 1000, seed: int = 0
) -> PersonaMap | NotEstimable:
    """t-SNE of an equal sample from each persona. A sentence that several personas wrote is drawn once at most."""
    rng = np.random.default_rng(seed)
    once = distinct(rows.sample(frac=1, random_state=rng))
    groups = [group for persona in personas if len(group := select(once, persona=persona)) >= MIN_DISTINCT]
    if len(groups) < 2:
        return NotEstimable(f"fewer than two personas have {MIN_DISTINCT} distinct sentences")
    chosen = pd.concat([group.head(min(_POINTS_A_PERSONA, _POINTS // len(groups))) for group in groups])
    vectors = encoder.sentences([excerpt(text) for text in chosen["text"]])
    distances = squareform(pdist(vectors, "cosine").clip(0))
    if distances.max() < 1e-6:
        return NotEstimable("every sentence has the same embedding")
    tsne = TSNE(perplexity=min(30, len(chosen) / 4), metric="cosine", max_iter=500, random_state=rng.integers(2**31))
    found = separation(distances, chosen["persona"], chosen["side"], resamples, rng)
    return PersonaMap(chosen["persona"].tolist(), tsne.fit_transform(vectors), found)


def _sample(rows: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    return distinct(rows).sample(frac=1, random_state=rng).head(count)


def separation(
    distances: np.ndarray, groups: pd.Series, within: pd.Series, resamples: int, rng: np.random.Generator
) -> Separation | NotEstimable:
    labels, strata = pd.factorize(groups)[0], pd.factorize(within)[0]
    if reason := cannot_permute(labels, strata):
        return NotEstimable(reason)
    # Rows come sorted by group, so ties are broken at random and not by position.
    jitter = 1e-9 * rng.random(distances.shape)
    nearest = np.where(np.eye(len(labels), dtype=bool), np.inf, distances + jitter).argmin(axis=1)
    blocks = permutations(labels, strata, resamples, rng)
    null = np.concatenate([(block == block[:, nearest]).mean(axis=1) for block in blocks])
    agreement = float((labels == labels[nearest]).mean())
    return Separation(agreement, float(null.mean()), permutation_p(agreement, null))
