"""The word shift graph: four totals and their sum, the words that matter most, and two insets."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from ..shift import WordShift
from .style import BLUE, INK, MUTED, ORANGE, WIDTH, label, styled

_WORDS = 35
# Colour, symbol, and the row and direction of the total's bar.
_KINDS = {
    "positive_up": (ORANGE, "+↑", 0, 1),
    "positive_down": ("#f8dfa0", "+↓", 0, -1),
    "negative_down": ("#b5dbf4", "−↓", 1, 1),
    "negative_up": (BLUE, "−↑", 1, -1),
}


@styled()
def word_shift_figure(shifts: Mapping[str, WordShift], reference: str, comparison: str, title: str = "") -> Figure:
    """A panel for each shift, under its name."""
    figure = Figure(figsize=(WIDTH, 9))
    names = label(reference, 18), label(comparison, 18)
    figure.suptitle(f"{label(title)}{': ' * bool(title)}{label(comparison)} compared with {label(reference)}", y=0.988)
    for index, (name, shift) in enumerate(shifts.items()):
        left = (index + 0.5) / len(shifts) - 0.19
        totals = figure.add_axes((left, 0.82, 0.41, 0.075))
        means = "   ".join(f"{text} {mean:.2f}" for text, mean in zip(names, shift.happiness, strict=True))
        totals.set_title(name, pad=21)
        totals.text(0.5, 1.08, f"Mean happiness:  {means}", size=8, ha="center", transform=totals.transAxes)
        _totals(totals, shift)
        ax = figure.add_axes((left, 0.06, 0.41, 0.76))
        _words(ax, shift)
        _cumulative(ax.inset_axes((0.15, 0.065, 0.27, 0.13)), shift)
        _sizes(ax.inset_axes((0.55, 0.03, 0.42, 0.165)), shift, names)
    return figure


def _signed(value: float) -> str:
    return f"{value:+.2f}".replace("-", "−")


def _totals(ax: Axes, shift: WordShift) -> None:
    total = sum(shift.totals.values())
    reach = 1.75 * (max(map(abs, [*shift.totals.values(), total])) or 1)
    bars = [(shift.totals[kind], *style) for kind, style in _KINDS.items()]
    for value, colour, symbol, row, sign in [*bars, (total, "#6b7280", "Σ", 2, 1 if total > 0 else -1)]:
        ax.barh(row, value, 0.76, color=colour)
        text, align = f"{symbol} {_signed(value)}", "left" if sign > 0 else "right"
        ax.text(value + sign * 0.02 * reach, row, text, size=8, va="center", ha=align)
    ax.axvline(0, color=INK, linewidth=0.6)
    ax.set(xlim=(-reach, reach), ylim=(2.65, -0.65), xticks=[], yticks=[])
    ax.spines[:].set_visible(True)


def _words(ax: Axes, shift: WordShift) -> None:
    top = [word for word in shift.top[:_WORDS] if word.contribution]
    whole = sum(abs(word.contribution) for word in shift.words) or 1
    shares = [100 * word.contribution / whole for word in top]
    ranks = range(1, len(top) + 1)
    ax.barh(ranks, shares, 0.76, color=[_KINDS[word.kind][0] for word in top])
    # Each label must fit between its bar and the frame; one character takes about 4% of the half-width.
    texts = [label(word.word, 14) for word in top]
    reach = max((abs(s) / (0.84 - 0.038 * len(text)) for s, text in zip(shares, texts, strict=True)), default=1)
    for rank, word, share, text in zip(ranks, top, shares, texts, strict=True):
        _, symbol, _, sign = _KINDS[word.kind]
        text, align = (f"{text} {symbol}", "left") if sign > 0 else (f"{symbol} {text}", "right")
        ax.text(share + sign * 0.02 * reach, rank, text, size=7.8, va="center", ha=align)
    ax.vlines(0, 0, _WORDS + 0.6, INK, linewidth=0.6)
    ax.set(xlim=(-reach, reach), ylim=(_WORDS * 1.32, 0.2), yticks=[1, *range(5, _WORDS + 1, 5)], ylabel="Word rank")
    ax.xaxis.set_major_locator(MaxNLocator(6, symmetric=True))
    ax.set_xlabel("Contribution (% of all absolute contributions)", size=8.5)
    ax.tick_params(labelsize=8)
    ax.spines[:].set_visible(True)


def _cumulative(ax: Axes, shift: WordShift) -> None:
    sizes = np.abs([word.contribution for word in shift.words])
    ax.plot(100 * sizes.cumsum() / (sizes.sum() or 1), np.log10(np.arange(1, len(sizes) + 1)), color=INK, linewidth=1)
    ax.axhline(np.log10(min(_WORDS, len(sizes))), color=MUTED, linewidth=0.6, linestyle="--")
    deepest = max(np.log10(len(sizes)), 1)
    powers = range(int(deepest) + 1)
    ax.set(xlim=(0, 100), ylim=(deepest, 0), xticks=[0, 50, 100])
    ax.set_yticks(powers, [f"{10**power:,}" for power in powers])
    ax.tick_params(labelsize=7, length=2, pad=1.5)
    ax.set_xlabel("Cumulative %", size=7, labelpad=1)
    ax.set_ylabel("Rank", size=7, labelpad=1)


def _sizes(ax: Axes, shift: WordShift, names: tuple[str, str]) -> None:
    for centre, tokens, name in zip((-0.75, 0.75), shift.tokens, names, strict=True):
        side = np.sqrt(tokens / max(shift.tokens))
        ax.add_patch(Rectangle((centre - side / 2, 0), side, side, facecolor="#c4c7cc"))
        ax.text(centre, -0.08, f"{label(name, 13)}\n{tokens:,}", size=7, ha="center", va="top")
    ax.text(0, 1.12, "Text size (rated words)", size=7, ha="center")
    ax.set(xlim=(-1.5, 1.5), ylim=(-0.6, 1.4), aspect="equal")
    ax.axis("off")
