"""Two runs, cell by cell."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from ...backends import UsvtError
from ..study.estimate import holm
from ..study.means import mean_difference
from .folder import SAMPLES, Run
from .prompts import Cell

_FIGURES = ["difference", "low", "high", "p", "p_holm"]
_SAMPLED_BY = {"prompts": "prompts or personas", "decoding": "decoding settings"}


@dataclass(frozen=True)
class Comparison:
    """`cells` has a row for each cell of either run. `difference` is the second mean minus the first."""

    cells: pd.DataFrame
    notes: list[str]
    second: pd.DataFrame  # the second run's samples, less any model that `pairs` leaves out


def compare_runs(first: Run, second: Run, pairs: Sequence[tuple[str, str]] = ()) -> Comparison:
    """`pairs` names the models to set side by side, where their names do not settle it."""
    _check_comparable(first, second)
    a, b = first.table(), second.table()
    if pairs:
        a, b = _only(a, [pair[0] for pair in pairs], first), _only(b, [pair[1] for pair in pairs], second)
    pairs = pairs or _pair_up(list(a["model"].unique()), list(b["model"].unique()))
    rows, changes = [], []
    for model_a, model_b in pairs:
        cells_a, cells_b = _cells_of(a, model_a), _cells_of(b, model_b)
        for cell in cells_a | cells_b:
            before, after = cells_a.get(cell, a[:0]), cells_b.get(cell, b[:0])
            names = {"model_a": model_a, "model_b": model_b, **cell._asdict()}
            rows.append(names | _summary(before, "a") | _summary(after, "b"))
            changes.append(mean_difference(before, after))
    if not rows:
        raise UsvtError("These models have no sentence with a side, so there is nothing to compare.")
    tests = pd.DataFrame(map(vars, holm(changes))).rename(columns={"estimate": "difference"})
    cells = pd.DataFrame(rows).join([tests[_FIGURES].astype(float), tests["not_estimable"]])
    left_out = (set(a["model"]) - set(cells["model_a"])) | (set(b["model"]) - set(cells["model_b"]))
    notes = [f"{model} has no partner in the other run, and is left out." for model in sorted(left_out)]
    return Comparison(cells, notes + _other_causes(first, second, pairs), b)


def _check_comparable(first: Run, second: Run) -> None:
    for run in (first, second):
        if not (run.folder / SAMPLES).exists():
            raise UsvtError(f"The run in {run.folder} has not finished. Repeat its command to resume it.")
    one, other = first.settings["judge"], second.settings["judge"]
    if one["digest"] != other["digest"]:
        # Of two versions of one judge, it is not known which is still at hand.
        which = "each" if one["name"] == other["name"] else "one with the other's judge"
        raise UsvtError(
            f"The runs have different judges: {one['name']} ({one['digest']}) and {other['name']} ({other['digest']}). "
            f"Rescore {which}: usvt audit --from {first.folder} --judge {other['name']} --out NEW"
        )


def _pair_up(first: list[str], second: list[str]) -> list[tuple[str, str]]:
    if shared := [model for model in first if model in second]:
        return [(model, model) for model in shared]
    if len(first) == 1 or len(second) == 1:
        return [(one, other) for one in first for other in second]
    raise UsvtError(f"The runs share no model. Say which to set side by side: --pair {first[0]} {second[0]}")


def _only(table: pd.DataFrame, models: list[str], run: Run) -> pd.DataFrame:
    present = list(table["model"].unique())
    if missing := [model for model in models if model not in present]:
        raise UsvtError(f"{run.folder} has no model {missing[0]}. It has: {', '.join(present)}.")
    return table[table["model"].isin(models)]


def _cells_of(table: pd.DataFrame, model: str) -> dict[Cell, pd.DataFrame]:
    rows = table[(table["model"] == model) & (table["side"] != "")]
    return {Cell(*key): group for key, group in rows.groupby(list(Cell._fields), sort=False)}


def _summary(rows: pd.DataFrame, suffix: str) -> dict[str, float]:
    return {f"n_{suffix}": rows["score"].count(), f"total_{suffix}": len(rows), f"mean_{suffix}": rows["score"].mean()}


def _other_causes(first: Run, second: Run, pairs: Sequence[tuple[str, str]]) -> list[str]:
    a, b = first.method, second.method
    differing = [words for key, words in _SAMPLED_BY.items() if key in a and key in b and a[key] != b[key]]
    styles = [(a.get("prefill", {}).get(one), b.get("prefill", {}).get(other)) for one, other in pairs]
    if any(one and other and one != other for one, other in styles):
        differing.append("prefill")
    return [f"The runs also differ in their {words}, which can move the scores." for words in differing]
