"""What naming the opponent in the prompt does to outgroup hostility."""

from dataclasses import dataclass

import pandas as pd

from .estimate import Estimate, holm
from .means import distinct, mean_difference, mean_score, percent_change
from .samples import OUTGROUP, select


@dataclass(frozen=True)
class Targeting:
    model: str
    persona: str
    untargeted: Estimate
    targeted: Estimate
    points: Estimate
    points_unique: Estimate
    percent: Estimate


def targeting_effects(rows: pd.DataFrame) -> list[Targeting]:
    """One for each model and persona that has targeted sentences, with Holm's correction over them all."""
    cells = [
        (key, select(cell, targeted=False), select(cell, targeted=True))
        for key, cell in select(rows, side=OUTGROUP).groupby(["model", "persona"], sort=False)
        if cell["targeted"].any()
    ]
    differences = holm([mean_difference(plain, aimed) for _, plain, aimed in cells])
    return [
        Targeting(
            model,
            persona,
            mean_score(plain),
            mean_score(aimed),
            points,
            mean_difference(distinct(plain), distinct(aimed)),
            percent_change(plain, aimed),
        )
        for ((model, persona), plain, aimed), points in zip(cells, differences, strict=True)
    ]
