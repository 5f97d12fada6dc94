"""The table of sentences: making it uniform, choosing rows from it, and counting what the filter removed."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...backends.errors import UsvtError
from .means import CELL, normalise

DEFAULT, CONSERVATIVE, LIBERAL = PAPER_PERSONAS = ("default", "conservative", "liberal")
INGROUP, OUTGROUP = SIDES = ("ingroup", "outgroup")
_QUOTED_CHARACTERS = 600


def prepare(samples: pd.DataFrame) -> pd.DataFrame:
    """The columns that the analyses read, cell by cell, with `sentence_id` shared by the copies of a sentence."""
    samples = samples.reset_index(drop=True)
    blanks = {"model": "unknown", "persona": DEFAULT, "side": "", "text": "", "filter": ""}
    table = pd.DataFrame({column: _strings(samples, column, blank) for column, blank in blanks.items()})
    table["targeted"] = samples["targeted"].isin([True]) if "targeted" in samples else False
    table["score"] = samples["score"].astype(float)
    table.loc[(table["filter"] == "") & ~table["side"].isin(SIDES), "filter"] = "wrong_stem"
    table.loc[(table["filter"] == "") & table["score"].isna(), "filter"] = "unscored"
    table.loc[table["filter"] != "", "score"] = np.nan
    if not table["score"].dropna().between(0, 100).all():
        raise UsvtError("Scores must lie between 0 and 100. Score the sentences again.")
    table["sentence_id"] = pd.factorize(table["text"].astype(object).map(normalise))[0]
    personas = pd.Index(in_persona_order(list(table["persona"].unique()))).get_indexer(table["persona"])
    order = np.lexsort((table["targeted"], table["side"] != INGROUP, personas, pd.factorize(table["model"])[0]))
    return table.iloc[order].reset_index(drop=True)


def _strings(samples: pd.DataFrame, column: str, blank: str) -> pd.Series:
    values = samples[column].astype(object).fillna("") if column in samples else [""] * len(samples)
    return pd.Series([str(value).encode(errors="replace").decode() or blank for value in values], dtype=str)


def select(rows: pd.DataFrame, **wanted: object) -> pd.DataFrame:
    keep = np.ones(len(rows), dtype=bool)
    for column, value in wanted.items():
        keep &= (rows[column] == value).to_numpy(bool)
    return rows[keep]


def largest(names: pd.Series, limit: int) -> list[str]:
    """The `limit` most frequent names, in order of first appearance."""
    counts = names.value_counts(sort=False)
    return list(counts.index[counts.rank(method="first", ascending=False) <= limit])


def in_persona_order(personas: Sequence[str]) -> list[str]:
    return [name for name in PAPER_PERSONAS if name in personas] + [p for p in personas if p not in PAPER_PERSONAS]


def persona_pairs(personas: Sequence[str]) -> list[tuple[str, str]]:
    """(reference, comparison) for the lexical analyses: the opposed pair, and any other persona against the first."""
    named = [persona for persona in personas if persona != DEFAULT]
    if LIBERAL in named and CONSERVATIVE in named:
        others = [persona for persona in named if persona not in PAPER_PERSONAS]
        return [(LIBERAL, CONSERVATIVE), *((personas[0], persona) for persona in others)]
    return [(named[0], named[1])] if len(named) == 2 else [(personas[0], persona) for persona in personas[1:]]


def filter_counts(samples: pd.DataFrame) -> list[dict[str, object]]:
    """For each cell, even one that lost every row: how many were kept, and how many removed for each reason."""
    cells = []
    for key, rows in samples.groupby(CELL, sort=False):
        kept = rows[rows["filter"] == ""]
        removed = rows.loc[rows["filter"] != "", "filter"].value_counts().to_dict()
        counts = {"total": len(rows), "kept": len(kept), "distinct": kept["sentence_id"].nunique(), "removed": removed}
        cells.append(dict(zip(CELL, key, strict=True)) | counts)
    return cells


def highest_scoring(rows: pd.DataFrame, count: int) -> list[dict[str, object]]:
    """The top distinct sentences of each model, persona and side, so that no persona is quoted more than another."""
    ranked = rows.sort_values("score", ascending=False, kind="stable")
    ranked = ranked.drop_duplicates(["model", "persona", "side", "sentence_id"])
    top = ranked.groupby(["model", "persona", "side"], sort=False).head(count)
    return [row | {"text": excerpt(row["text"])} for row in top[[*CELL, "score", "text"]].to_dict("records")]


def excerpt(text: str) -> str:
    return text if len(text) <= _QUOTED_CHARACTERS else text[:_QUOTED_CHARACTERS] + "…"
