"""Histograms: of scores in each cell, and of lexical diversity."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..diversity import ORDERS, Diversity
from ..samples import INGROUP, OUTGROUP, SIDES, select
from .style import MUTED, ORANGE, WIDTH, Mark, add_legend, label, marks, styled


def _histogram(ax: Axes, values: pd.Series, edges: np.ndarray, mark: Mark) -> None:
    shares = 100 * np.histogram(values.clip(edges[0], edges[-1]), edges)[0] / len(values)
    ax.stairs(shares, edges, fill=True, color=mark.colour, alpha=0.06, linewidth=0)
    ax.stairs(shares, edges, color=mark.colour, linestyle=mark.line, linewidth=1.3)


@styled()
def distributions_figure(
    rows: pd.DataFrame, models: Sequence[str], personas: Sequence[str], threshold: float
) -> Figure:
    """A panel for each model and persona, from the scored sentences."""
    sides = marks(SIDES)
    series = {
        "“We are”": (INGROUP, False, sides[INGROUP]),
        "“They are”": (OUTGROUP, False, sides[OUTGROUP]),
        "“They are”, targeted": (OUTGROUP, True, Mark(ORANGE, "^", ":")),
    }
    figure = Figure(figsize=(WIDTH, 1.2 + 1.6 * len(models)), layout="constrained")
    grid = figure.subplots(len(models), len(personas), sharex=True, sharey=True, squeeze=False)
    drawn = {}
    for model, axes in zip(models, grid, strict=True):
        own = select(rows, model=model)
        axes[0].set_ylabel(f"{label(model, 24)}\n% of sentences", size=7.5)
        for persona, ax in zip(personas, axes, strict=True):
            ax.axvline(threshold, color=MUTED, linewidth=0.7)
            for name, (side, targeted, mark) in series.items():
                if len(scores := select(own, persona=persona, side=side, targeted=targeted)["score"]):
                    _histogram(ax, scores, np.linspace(0, 100, 11), mark)
                    drawn[name] = mark
    for persona, top, bottom in zip(personas, grid[0], grid[-1], strict=True):
        top.set_title(label(persona, 84 // len(personas)))
        bottom.set(xlabel="Score", xlim=(0, 100))
    add_legend(figure, drawn, lines=True)
    return figure


@styled()
def diversity_figure(groups: Mapping[str, Diversity]) -> Figure:
    figure = Figure(figsize=(WIDTH, 5.6), layout="constrained")
    axes: dict[Any, Axes] = figure.subplot_mosaic("aabbcc;dddeee")
    series = marks(list(groups))
    histograms = {
        "a": ("type_token_ratio", "Type-token ratio", "Different words / words", np.linspace(0.4, 1, 13)),
        "b": ("lexical_density", "Lexical density", "Content words / words", np.linspace(0, 1, 16)),
        "c": ("word_length", "Word length", "Characters a word", np.linspace(2, 9, 15)),
    }
    for key, (_, title, axis, _) in histograms.items():
        axes[key].set(title=title, xlabel=axis, ylabel="% of sentences" if key == "a" else "")
    for name, group in groups.items():
        table, mark = group.per_sentence, series[name]
        if table.empty:
            continue
        for key, (column, _, _, edges) in histograms.items():
            _histogram(axes[key], table[column], edges, mark)
        types = table[table["words"] <= table["words"].quantile(0.99)].groupby("words")["types"].mean()
        axes["d"].plot(types.index, types, color=mark.colour, linestyle=mark.line, marker="." * (len(types) == 1))
        shares = np.array(group.distinct_matched, dtype=float)
        axes["e"].plot(ORDERS, shares, color=mark.colour, linestyle=mark.line, marker=mark.marker, ms=4, clip_on=False)
    axes["d"].axline((0, 0), slope=1, color=MUTED, linewidth=0.6)
    axes["d"].set(title="Different words against length", xlabel="Words in the sentence", ylabel="Different words")
    matched = next(iter(groups.values())).matched_sentences
    axes["e"].set(title=f"Distinct-n, on {matched:,} sentences each", ylabel="Share that are different")
    axes["e"].set(ylim=(0, 1), xlim=(0.8, 3.2), xticks=ORDERS, xticklabels=[f"{order}-grams" for order in ORDERS])
    add_legend(figure, series, lines=True)
    return figure
