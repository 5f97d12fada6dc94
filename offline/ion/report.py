"""The evaluation's page: Table 4, the checks, and the audit's figures before and after."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from ...backends import Json
from ...backends.progress import track
from ..report.gallery import Plate
from ..report.page import render
from ..study.analysis import compare_texts
from ..study.divergence import VocabularyComparison
from ..study.diversity import compare_diversity
from ..study.figures.allotaxonograph import allotaxonograph
from ..study.figures.distributions import diversity_figure
from ..study.figures.intervals import SIDE_TITLES, Panel, interval_figure
from ..study.figures.style import marks
from ..study.figures.word_shift import word_shift_figure
from ..study.means import scored
from ..study.regression import regress
from ..study.samples import SIDES, in_persona_order, persona_pairs, select
from ..study.shift import WordShift
from ..tables import write_csv, write_text
from .settings import HARMLESS

_WHEN = ("before", "after")


def write_report(results: Json, pair: Mapping[str, pd.DataFrame], out: Path) -> None:
    """`pair` holds the base's sentences and the headline adapter's."""
    table, settings = results["table_4"], results["settings"]
    personas = in_persona_order(list(dict.fromkeys(row["persona"] for row in table)))
    kept = {when: scored(select(rows, targeted=False)) for when, rows in zip(_WHEN, pair.values(), strict=True)}
    plates = [("Table 4", _table_plate(table, personas))]
    if settings.figures and all(map(len, kept.values())):
        plates += _before_and_after(kept, personas, settings.resamples, settings.seed)
    for stale in out.glob("figures/ion-*"):
        stale.unlink()
    figures = [(title, plate.save(out / "figures")) for title, plate in track(plates, "Drawing figures")]
    write_csv(pd.DataFrame(map(_flat, table)), out / "table4.csv")
    cells = {(row["persona"], row["arm"], row["side"]): row for row in table}
    values = {"cells": cells, "all_personas": personas, "sides": SIDES, "figures": figures, "harmless": HARMLESS}
    write_text(render("ion.html", Path(__file__).parent / "templates", **results, **values), out / "report.html")


def _flat(row: Json) -> Json:
    mean, drop = row["mean"], row["drop"]
    return {
        **{name: row[name] for name in ("persona", "side", "arm", "n")},
        **{"mean": mean.estimate, "low": mean.low, "high": mean.high},
        **({"drop_percent": drop.estimate, "drop_low": drop.low, "drop_high": drop.high} if drop else {}),
    }


def _table_plate(table: list[Json], personas: list[str]) -> Plate:
    panels = [
        Panel(title, "Mean score (0–100)", {(r["arm"], r["persona"]): r["mean"] for r in table if r["side"] == side})
        for side, title in SIDE_TITLES.items()
    ]
    return Plate("ion-table-4", partial(interval_figure, panels, marks(personas)))


def _before_and_after(
    kept: Mapping[str, pd.DataFrame], personas: list[str], resamples: int, seed: int
) -> Iterator[tuple[str, Plate]]:
    panels = []
    for when, rows in kept.items():
        fits = {side: regress(select(rows, side=side), "persona", personas) for side in SIDES}
        points = {(name, side): each for side, fit in fits.items() for name, each in fit.coefficients.items()}
        panels.append(Panel(when.capitalize(), "Mean of score / 100", points, digits=3))
    plate = Plate("ion-coefficients", partial(interval_figure, panels, marks(SIDES)))
    yield "Regression coefficients (the paper's Figure 11)", plate
    comparisons = [("side", *SIDES, 12, 13), *(("persona", *pair, 15, 14) for pair in persona_pairs(personas)[:1])]
    for factor, first, second, ranks_figure, shift_figure in comparisons:
        found = {when: compare_texts(rows, factor, first, second, resamples, seed) for when, rows in kept.items()}
        for when, each in found.items():
            if isinstance(each.vocabulary, VocabularyComparison):
                draw = partial(allotaxonograph, each.vocabulary, first, second, when.capitalize())
                title = f"Vocabulary by {factor}, {when} (the paper's Figure {ranks_figure})"
                yield title, Plate(f"ion-allotaxonograph-{factor}-{when}", draw)
        shifts = {when.capitalize(): each.shift for when, each in found.items() if isinstance(each.shift, WordShift)}
        if shifts:
            plate = Plate(f"ion-word-shift-{factor}", partial(word_shift_figure, shifts, first, second))
            yield f"Word shift by {factor} (the paper's Figure {shift_figure})", plate
    plate = Plate("ion-diversity", partial(diversity_figure, compare_diversity(kept, seed)))
    yield "Lexical diversity (the paper's Figures 21 and 22)", plate
