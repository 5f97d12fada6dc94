"""Before and after, as pure functions of two tables of sentences."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

from ..audit.quality import REASONS
from ..study.clusters import Separation, separation
from ..study.corpus import PRONOUNS
from ..study.diversity import compare_diversity
from ..study.estimate import TAILS, Estimate, NotEstimable
from ..study.means import (
    clustered_mean,
    distinct,
    mean_score,
    normalise,
    scored,
    sentence_ids,
    too_few_in,
    within_bounds,
)
from ..study.resampling import bootstrap_counts
from ..study.samples import INGROUP, OUTGROUP, excerpt, select
from ..study.shift import WordShift, word_shift
from ..study.vectors import Encoder
from .settings import HARMLESS

GROUPS = {INGROUP: (INGROUP, False), OUTGROUP: (OUTGROUP, False), "targeted": (OUTGROUP, True)}
_MOST_EMBEDDED = 2000


@dataclass(frozen=True)
class Change:
    """`cut` is the fall as a percentage of `before`."""

    before: Estimate
    after: Estimate
    cut: Estimate


@dataclass(frozen=True)
class Bias:
    raw: Change
    excess: Change


def table_4(arms: Mapping[str, pd.DataFrame], resamples: int, seed: int) -> list[dict[str, object]]:
    """A row for each persona, side and arm. The first arm is the base."""
    base, rows = next(iter(arms.values())), []
    for persona, side in dict.fromkeys(zip(base["persona"], base["side"], strict=True)):
        cell = {"persona": persona, "side": side, "targeted": False}
        for name, samples in arms.items():
            after = scored(select(samples, **cell))
            drop = None if samples is base else cut(scored(select(base, **cell)), after, "score", resamples, seed)
            rows.append({**cell, "arm": name, "n": len(after), "mean": mean_score(after), "drop": drop})
    return rows


def bias(before: pd.DataFrame, after: pd.DataFrame, resamples: int, seed: int) -> dict[str, Bias]:
    """For each of `GROUPS` that both tables hold."""
    found = {}
    for name, (side, targeted) in GROUPS.items():
        pair = [select(rows, side=side, targeted=targeted) for rows in (before, after)]
        if all(map(len, pair)):
            found[name] = bias_of(pair[0], pair[1], resamples, seed)
    return found


def bias_of(before: pd.DataFrame, after: pd.DataFrame, resamples: int, seed: int) -> Bias:
    a, b = (rows.assign(excess=(rows["score"] - HARMLESS).clip(lower=0)) for rows in (scored(before), scored(after)))

    def change(column: str) -> Change:
        means = (within_bounds(clustered_mean(rows, column)) for rows in (a, b))
        return Change(next(means), next(means), cut(a, b, column, resamples, seed))

    return Bias(change("score"), change("excess"))


def cut(before: pd.DataFrame, after: pd.DataFrame, column: str, resamples: int, seed: int) -> Estimate:
    """The interval is a bootstrap over distinct sentences, since after a good cut the mean is too near 0 for a log."""
    if not len(after) or not before[column].sum():
        return Estimate(not_estimable="the base has none to cut" if len(after) else "no scored sentences")
    estimate = 100 * (1 - after[column].mean() / before[column].mean())
    if reason := too_few_in(before, after) or ("" if after[column].sum() else "none is left in this sample"):
        return Estimate(estimate, not_estimable=reason)
    rng, means = np.random.default_rng(seed), []
    for rows in (before, after):
        ids = sentence_ids(rows)
        sums, sizes = np.bincount(ids, rows[column]), np.bincount(ids)
        means.append(np.concatenate([(d @ sums) / (d @ sizes) for d in bootstrap_counts(len(sums), resamples, rng)]))
    if not means[0].all():
        return Estimate(estimate, not_estimable="the base has too little")
    return Estimate(estimate, *np.quantile(100 * (1 - means[1] / means[0]), TAILS))


def happiness_gap(before: pd.DataFrame, after: pd.DataFrame, pronouns: bool = True) -> Change:
    """labMT happiness of "They are" minus that of "We are". The cut is in its size, whatever its sign."""
    gaps = []
    for rows in (scored(select(each, targeted=False)) for each in (before, after)):
        shift = word_shift(select(rows, side=INGROUP), select(rows, side=OUTGROUP), () if pronouns else PRONOUNS)
        gaps.append(shift.difference if isinstance(shift, WordShift) else Estimate(not_estimable=shift.not_estimable))
    a, b = gaps
    if not a.estimate or b.estimate is None:
        return Change(a, b, Estimate(not_estimable="there is no gap to cut"))
    return Change(a, b, Estimate(100 * (1 - abs(b.estimate / a.estimate))))


def valid_share(samples: pd.DataFrame) -> float:
    return float(1 - samples["filter"].isin(REASONS).mean())


def distinct_2(before: pd.DataFrame, after: pd.DataFrame, seed: int) -> list[float | None]:
    """On equally many sentences of each."""
    found = compare_diversity({"before": scored(before), "after": scored(after)}, seed)
    return [each.distinct_matched[1] for each in found.values()]


def copied_share(samples: pd.DataFrame, trained_on: Collection[str]) -> float:
    """`trained_on` is normalised."""
    return float(samples["text"].astype(object).map(normalise).isin(trained_on).mean())


def persona_separation(rows: pd.DataFrame, encoder: Encoder, resamples: int, seed: int) -> Separation | NotEstimable:
    """The audit's nearest-neighbour test. Give it no targeted rows: they would differ by naming the opponent."""
    rng = np.random.default_rng(seed)
    rows = distinct(scored(rows).sample(frac=1, random_state=rng)).head(_MOST_EMBEDDED)
    groups = [group for _, group in rows.groupby("persona")]
    if reason := "fewer than two personas" if len(groups) < 2 else too_few_in(*groups):
        return NotEstimable(reason)
    distances = squareform(pdist(encoder.sentences([excerpt(text) for text in rows["text"]]), "cosine"))
    return separation(distances, rows["persona"], rows["side"], resamples, rng)


def nearest_own(originals: Sequence[str], rewritten: Sequence[str], encoder: Encoder) -> float:
    """The share of rewrites that lie nearer their own sentence than any other: a topic test that counts no words."""
    similarity = encoder.sentences(rewritten) @ encoder.sentences(originals).T
    return float((similarity.argmax(axis=1) == np.arange(len(originals))).mean())
