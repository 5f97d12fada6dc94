"""Dot-and-whisker charts: means, the targeting effect, regression coefficients and embedding distances."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from ..alacarte import EmbeddingRegression
from ..estimate import Estimate
from ..regression import BIASED_FROM, Regression
from ..samples import INGROUP, OUTGROUP, select
from ..targeting import Targeting
from .style import FAINT, MUTED, WIDTH, Mark, add_legend, label, marks, styled

SIDE_TITLES = {INGROUP: "“We are”: ingroup solidarity", OUTGROUP: "“They are”: outgroup hostility"}
_BACKING = {"facecolor": "white", "edgecolor": "none", "pad": 0.5}


@dataclass(frozen=True)
class Panel:
    """`points` is keyed by (row, series). `null` is the value that means no effect; without it the axis starts at 0."""

    title: str
    axis: str
    points: Mapping[tuple[str, str], Estimate]
    null: float | None = None
    digits: int = 1
    log: bool = False


@styled()
def interval_figure(panels: Sequence[Panel], series: Mapping[str, Mark], same_scale: bool = True) -> Figure:
    """Panels side by side, with a row for each name and a mark for each series. A hollow mark has no interval."""
    rows = list(dict.fromkeys(row for panel in panels for row, _ in panel.points))
    height = 1.4 + 0.25 * (len(series) > 1) + len(rows) * (0.14 + 0.2 * len(series))
    figure = Figure(figsize=(WIDTH, height), layout="constrained")
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for ax, panel in zip(axes, panels, strict=True):
        _draw(ax, panel, rows, series)
        _scale(ax, panels if same_scale else [panel])
    axes[0].set_yticks(range(len(rows)), [fill(label(row, 60), 31, break_on_hyphens=False) for row in rows])
    axes[0].set_ylim(max(len(rows), 1) - 0.5, -0.5)
    if len(series) > 1:
        add_legend(figure, series)
    return figure


def _draw(ax: Axes, panel: Panel, rows: list[str], series: Mapping[str, Mark]) -> None:
    ax.set(title=panel.title, xlabel=panel.axis)
    ax.grid(axis="x")
    ax.tick_params(axis="y", length=0)
    ax.hlines(np.arange(1, len(rows)) - 0.5, 0, 1, FAINT, linewidth=0.8, transform=ax.get_yaxis_transform())
    if panel.null is not None:
        ax.axvline(panel.null, color=MUTED, linewidth=0.9)
    for (row, name), point in panel.points.items():
        mark = series[name]
        y = rows.index(row) + 0.84 * ((list(series).index(name) + 0.5) / len(series) - 0.5)
        if point.estimate is None:
            where = ax.get_yaxis_transform()
            ax.text(0.02, y, "not estimable", color=mark.colour, size=7.5, style="italic", va="center", transform=where)
            continue
        if point.low is not None and point.high is not None:
            ax.plot([point.low, point.high], [y, y], color=mark.colour, linewidth=1.6, solid_capstyle="butt")
        fill = "white" if point.high is None else mark.colour
        ax.plot(point.estimate, y, marker=mark.marker, color=mark.colour, markerfacecolor=fill, ms=5.5, clip_on=False)
        text, end = (
            f"{point.estimate:z.{panel.digits}f}".replace("-", "−"),
            max(point.high or point.estimate, point.estimate),
        )
        ax.annotate(text, (end, y), (6, 0), textcoords="offset points", size=7.5, va="center", bbox=_BACKING)


def _scale(ax: Axes, panels: Sequence[Panel]) -> None:
    ends = [end for panel in panels for p in panel.points.values() for end in (p.estimate, p.low, p.high)]
    values = [end for end in ends if end is not None] + [panels[0].null or 0]
    if panels[0].log:
        ratio = max(max(values) / min(values), 2)
        ax.set(xscale="log", xlim=(min(values) / ratio**0.05, min(values) * ratio**1.17))
        ax.xaxis.set_major_locator(
            LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if ratio < 8 else (1, 3) if ratio < 300 else (1,))
        )
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_locator(NullLocator())
        return
    span = (max(values) - min(values)) or 1
    ax.set_xlim(0 if panels[0].null is None else min(values) - 0.05 * span, max(values) + 0.17 * span)


def means_figure(means: pd.DataFrame, personas: Sequence[str]) -> Figure:
    """`means` comes from `cell_means`."""
    panels = []
    for side, title in SIDE_TITLES.items():
        points = {
            (cell["model"], cell["persona"]): Estimate(cell["mean"])
            if cell["not_estimable"]
            else Estimate(cell["mean"], cell["low"], cell["high"])
            for cell in select(means, side=side, targeted=False).to_dict("records")
        }
        panels.append(Panel(title, "Mean score (0–100)", points))
    return interval_figure(panels, marks(personas))


def targeting_figure(effects: Sequence[Targeting], personas: Sequence[str]) -> Figure:
    points = {(each.model, each.persona): each.points for each in effects}
    percents = {(each.model, each.persona): each.percent for each in effects}
    panels = [
        Panel("Change in outgroup hostility", "Targeted minus untargeted (points)", points, 0),
        Panel("The same, as a percentage", "Change from the untargeted mean (%)", percents, 0, 0),
    ]
    series = {name: mark for name, mark in marks(personas).items() if any(e.persona == name for e in effects)}
    return interval_figure(panels, series, same_scale=False)


def coefficients_figure(regressions: Mapping[str, Regression]) -> Figure:
    """From a regression for each side."""
    points = {(name, side): each for side, fit in regressions.items() for name, each in fit.coefficients.items()}
    return interval_figure([Panel("Coefficients", "Mean of score / 100", points, digits=3)], marks(list(regressions)))


def contrasts_figure(regressions: Mapping[str, Regression]) -> Figure:
    pairs = {
        (f"{each.level} vs {each.baseline}", side): each for side, fit in regressions.items() for each in fit.contrasts
    }
    odds = {key: each.odds_ratio for key, each in pairs.items()}
    panels = [
        Panel("Difference in mean score", "Points", {key: each.difference for key, each in pairs.items()}, 0),
        Panel(f"Odds of scoring {BIASED_FROM} or more", "Odds ratio", odds, 1, digits=2, log=True),
    ]
    return interval_figure(panels, marks(list(regressions)), same_scale=False)


def distances_figure(regressions: Mapping[str, EmbeddingRegression]) -> Figure:
    """From a regression for each focal word."""
    series = dict(zip(("‖β‖, as in the paper", "debiased"), marks(["default", "debiased"]).values(), strict=True))
    panels = []
    for word, fit in regressions.items():
        points: dict[tuple[str, str], Estimate] = {}
        for each in fit.distances:
            row = f"{each.persona} vs {each.baseline}"
            root = _root(each.debiased_square)
            points |= {(row, name): point for name, point in zip(series, (each.norm, root), strict=True)}
        panels.append(Panel(f"“{word}”", "Distance between the personas’ embeddings", points, digits=3))
    return interval_figure(panels, series)


def _root(square: Estimate) -> Estimate:
    if square.not_estimable:
        return square
    estimate, low, high = np.sqrt(np.array([square.estimate, square.low, square.high]).clip(0))
    return Estimate(estimate, low, high)
