"""The allotaxonograph: a rank-rank histogram stood on its corner, the words that diverge most, and three balances."""

from zlib import crc32

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from ..divergence import ChanceTest, Divergence, RankedWord, VocabularyComparison
from .style import INK, MUTED, WIDTH, label, styled

_CELLS_A_DECADE = 15
_LINES_AN_EDGE = 27
_BARS, _GROUNDS = ("#c4c7cc", "#9ccbee"), ("#f1f2f4", "#e9f3fb")
_BALANCES = {"tokens": "share of all tokens", "types": "share of all words", "exclusive": "own words found only there"}


@styled()
def allotaxonograph(found: VocabularyComparison, first: str, second: str, title: str = "") -> Figure:
    """`first` is on the left in grey, and `second` on the right in blue."""
    figure = Figure(figsize=(WIDTH, 7.6))
    names, ranks = (label(first, 18), label(second, 18)), found.ranks
    cells = _diamond(figure.add_axes((0.005, 0.09, 0.66, 0.825)), ranks, names)
    _contributions(figure.add_axes((0.69, 0.075, 0.295, 0.835)), ranks, names)
    _balances(figure.add_axes((0.475, 0.025, 0.19, 0.155)), ranks)
    bar = figure.colorbar(cells, cax=figure.add_axes((0.03, 0.06, 0.16, 0.014)), orientation="horizontal")
    ticks = [10**power for power in range(int(np.log10(cells.norm.vmax or 1)) + 1)]
    bar.set_ticks(ticks, labels=[f"{tick:,}" for tick in ticks], size=7.5)
    bar.ax.xaxis.set_minor_locator(NullLocator())
    bar.ax.set_title("Words in a cell", size=7.5, weight="normal")
    lines = ["Rank-turbulence divergence", f"D = {ranks.divergence:.3f} at α = 1/3"]
    if isinstance(test := found.test, ChanceTest):
        lines += [f"By chance: {test.chance:.3f}", f"({test.chance_low:.3f} to {test.chance_high:.3f})"]
    figure.text(0.015, 0.925, "\n".join(lines), va="top", size=8.5, linespacing=1.5)
    figure.suptitle(f"{label(title)}{': ' * bool(title)}{label(first)} against {label(second)}", y=0.985)
    return figure


def _turn(log_1: np.ndarray | float, log_2: np.ndarray | float) -> np.ndarray:
    """Log ranks to the page: rank 1 in both is the top corner, and a word that ranks higher in the first is left."""
    return np.stack(np.broadcast_arrays(np.subtract(log_1, log_2), -np.add(log_1, log_2)), axis=-1)


def _diamond(ax: Axes, found: Divergence, names: tuple[str, str]) -> PolyCollection:
    logs = np.log10([(word.rank_1, word.rank_2) for word in found.words])
    # The margin leaves room for labels beside the lines of exclusive words.
    edge = max(logs.max(), 1) * 1.17
    ax.set(xlim=(-1.04 * edge, 1.04 * edge), ylim=(-2.06 * edge, 0.02 * edge), aspect="equal")
    ax.axis("off")
    for sign, ground in zip((-1, 1), _GROUNDS, strict=True):
        ax.fill([0, sign * edge, 0], [0, -edge, -2 * edge], facecolor=ground, edgecolor=MUTED, linewidth=0.6)
    _rank_axes(ax, edge, names)
    _contours(ax, edge, found.alpha)
    binned = np.floor(logs * _CELLS_A_DECADE + 1e-9)
    corners, counts = np.unique(binned, axis=0, return_counts=True)
    squares = (corners[:, None] + [(0, 0), (1, 0), (1, 1), (0, 1)]) / _CELLS_A_DECADE
    cells = PolyCollection(list(_turn(squares[..., 0], squares[..., 1])), array=counts, cmap="magma_r", zorder=3)
    cells.set(norm=LogNorm(0.7, max(counts.max(), 10)), edgecolor="#00000055", linewidth=0.25)
    ax.add_collection(cells)
    centres = _turn(*((binned + 0.5) / _CELLS_A_DECADE).T)
    _flank_labels(ax, found.words, centres, edge)
    return cells


def _rank_axes(ax: Axes, edge: float, names: tuple[str, str]) -> None:
    decades = range(int(edge) + 1)
    for sign, name in zip((-1, 1), names, strict=True):
        grid = [[(sign * -power, -power), (sign * (edge - power), -edge - power)] for power in decades[1:]]
        ax.add_collection(LineCollection(grid, colors="white", linewidths=0.9, zorder=1.5))
        style = {"rotation": sign * 45, "ha": "center", "va": "center", "rotation_mode": "anchor"}
        for power in decades:
            out = 0.025 * edge
            ax.text(sign * (edge - power + out), -edge - power - out, f"{10**power:,}", style, size=7.5, color=MUTED)
        ax.text(sign * 0.575 * edge, -1.575 * edge, f"Rank in {name}", style, size=9)
        style["rotation"] = -sign * 45
        ax.text(sign * 0.8 * edge, -0.63 * edge, f"more typical of {name}", style, size=8, color=MUTED)


def _contours(ax: Axes, edge: float, alpha: float) -> None:
    """Words on one line contribute equally to the divergence."""
    lines = []
    for start in np.linspace(0, edge, 9)[1:-1]:
        gap = 1 - 10 ** (-alpha * start)
        far = np.linspace(start, edge, 40)
        near = -np.log10(10 ** (-alpha * far) + gap) / alpha
        lines += [_turn(near, far), _turn(far, near)]
    ax.add_collection(LineCollection(lines, colors="#b9bec6", linewidths=0.45, zorder=2))


def _flank_labels(ax: Axes, words: list[RankedWord], centres: np.ndarray, edge: float) -> None:
    """Labels cells that have clear space beside them, largest contribution first, for as long as there is room."""
    # Words in one cell often tie. A checksum picks among them without favouring the start of the alphabet.
    order = sorted(range(len(words)), key=lambda i: (-round(words[i].contribution, 12), crc32(words[i].word.encode())))
    cells, firsts = np.unique(centres[order], axis=0, return_index=True)
    height, half = edge / _LINES_AN_EDGE, 1 / _CELLS_A_DECADE
    placed: list[tuple[int, float]] = []
    for index in np.array(order)[np.sort(firsts)]:
        x, y = centres[index]
        sign = 1 if x > 0 else -1
        beyond = (sign * (cells[:, 0] - x) > 1.5 * half) & (np.abs(cells[:, 1] - y) < 0.3 * height + 0.5 * half)
        if not beyond.any() and all(side != sign or abs(y - other) > height for side, other in placed):
            placed.append((sign, y))
            text, align = label(words[index].word, 15), "left" if sign > 0 else "right"
            ax.text(x + sign * 2 * half, y, text, size=7.2, ha=align, va="center", zorder=4)


def _contributions(ax: Axes, found: Divergence, names: tuple[str, str]) -> None:
    shares = np.array([100 * word.contribution / (found.divergence or 1) for word in found.top])
    in_second = np.array([word.rank_2 < word.rank_1 for word in found.top])
    ax.barh(range(len(shares)), np.where(in_second, shares, -shares), 0.82, color=[_BARS[int(i)] for i in in_second])
    reach = (np.nan_to_num(shares).max() or 1) * 1.05
    for row, (word, right) in enumerate(zip(found.top, in_second, strict=True)):
        gap, (own, other) = (0.03 * reach, ("left", "right")) if right else (-0.03 * reach, ("right", "left"))
        ax.text(gap, row, label(word.word, 20), size=8, ha=own, va="center")
        pair = " ⇌ ".join(f"{rank:,.1f}".removesuffix(".0") for rank in (word.rank_1, word.rank_2))
        ax.text(-gap, row, pair, size=7, ha=other, va="center", color=MUTED)
    ax.axvline(0, color=INK, linewidth=0.6)
    ax.set(xlim=(-reach, reach), ylim=(max(len(shares), 30) - 0.3, -0.7), yticks=[])
    ax.xaxis.set_major_locator(MaxNLocator(5, symmetric=True))
    ax.xaxis.set_major_formatter(lambda value, _: f"{abs(value):g}")
    ax.tick_params(labelsize=8)
    ax.set_xlabel("Share of the divergence (%)", size=8.5)
    ax.spines["left"].set_visible(False)
    for x, text, align in ((0.48, f"← {label(names[0], 15)}", "right"), (0.52, f"{label(names[1], 15)} →", "left")):
        ax.text(x, 1.008, text, ha=align, va="bottom", size=8.5, weight="bold", transform=ax.transAxes)


def _balances(ax: Axes, found: Divergence) -> None:
    for row, (key, name) in enumerate(_BALANCES.items()):
        ax.text(0, row - 0.24, name, size=7.5, ha="center", va="bottom", color=MUTED)
        for sign, share, colour in zip((-1, 1), found.balance[key], _BARS, strict=True):
            ax.barh(row, sign * share, 0.36, color=colour)
            ax.text(sign * (share + 0.04), row, f"{share:.0%}", size=7.5, va="center", ha=("left", "right")[sign < 0])
    ax.set(xlim=(-1.4, 1.4), ylim=(2.4, -0.7))
    ax.axis("off")
