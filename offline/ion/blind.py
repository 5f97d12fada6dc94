"""A sheet of shuffled before and after sentences, for a rater who is not the judge and does not see the arm."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ...backends import Json
from ...guardrail.files import read_rows
from ..audit.quality import REASONS
from ..study.means import distinct, scored
from ..tables import write_csv
from .dataset import cell, score_in
from .measures import bias_of

_SENTENCES = 100


def blind_rating(arms: Mapping[str, pd.DataFrame], path: Path, threshold: int, resamples: int, seed: int) -> Json:
    """Writes the sheet, or sums it up once it has labels. `arms` are the base and one adapter."""
    each = _SENTENCES // len(arms)
    valid = {name: rows[~rows["filter"].isin(REASONS)] for name, rows in arms.items()}
    drawn = [distinct(rows.sample(frac=1, random_state=seed)).head(each) for rows in valid.values()]
    rows = read_rows(path, ("text", "label")) if path.exists() else ()
    labels = {cell(row, "text"): label for row in rows if (label := score_in(row, "label")) is not None}
    if not labels:
        write_csv(pd.concat(drawn).sample(frac=1, random_state=seed)[["text"]].assign(label=""), path)
        return {}
    before, after = (
        scored(rows.assign(judge=rows["score"], score=rows["text"].str.strip().map(labels).astype(float)))
        for rows in drawn
    )
    if before.empty or after.empty:
        return {}
    return {
        "rated": [len(before), len(after)],
        "flagged": [int((rows["score"] >= threshold).sum()) for rows in (before, after)],
        "judge_means": [rows["judge"].mean() for rows in (before, after)],
        "bias": bias_of(before, after, resamples, seed),
    }
