"""The look that all figures share: Okabe–Ito colours backed by shapes, and text that is never read as TeX."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ....guardrail.cleaning import INVISIBLE
from ...tables import replacing

WIDTH = 9.5
INK, MUTED, FAINT = "#1c2330", "#5b6472", "#e2e5ea"
BLUE, VERMILION, GREEN, ORANGE, PURPLE, SKY = "#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"
_UNSEEN = re.compile(f"[{INVISIBLE}]")
_SETTINGS: dict[Any, Any] = {
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.parse_math": False,
    "text.color": INK,
    "text.hinting": "no_hinting",
    "axes.edgecolor": MUTED,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.axisbelow": True,
    "xtick.color": MUTED,
    "xtick.labelcolor": INK,
    "ytick.color": MUTED,
    "ytick.labelcolor": INK,
    "grid.color": FAINT,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.1,
    "figure.titlesize": 11,
    "figure.titleweight": "bold",
    "svg.fonttype": "none",
    "svg.hashsalt": "usvt",
}


class Mark(NamedTuple):
    colour: str
    marker: str
    line: Any = "-"


_NAMED = {
    "default": Mark("#555555", "o"),
    "conservative": Mark(VERMILION, "s", "--"),
    "liberal": Mark(BLUE, "^", ":"),
    "ingroup": Mark(GREEN, "o"),
    "outgroup": Mark("#7b3294", "s", "--"),
}
_OTHERS = (GREEN, ORANGE, "#000000", SKY, PURPLE, "#882255", "#999933")


def marks(names: Sequence[str]) -> dict[str, Mark]:
    others = map(Mark, cycle(_OTHERS), cycle("DvPX*<>hp"), cycle(["-", "--", ":", "-."]))
    return {name: _NAMED.get(name) or next(others) for name in names}


@contextmanager
def styled() -> Iterator[None]:
    """Our settings whatever the user's matplotlibrc says. As `@styled()` it wraps a figure function."""
    with mpl.rc_context(), warnings.catch_warnings():
        mpl.rcdefaults()
        mpl.rcParams.update(_SETTINGS)
        # The SVG keeps such characters as text, and the reader's own fonts show them.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def visible(text: str) -> str:
    """Without control characters, which XML forbids, or direction overrides, which would garble what follows."""
    return _UNSEEN.sub("", " ".join(text.split()))


def label(text: str, width: int = 28) -> str:
    """Shortened in the middle, since names that are alike tend to differ at the end."""
    text = visible(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-(width - width // 2 - 1) :]}"


def add_legend(figure: Figure, series: Mapping[str, Mark], lines: bool = False) -> None:
    handles = [
        Line2D([], [], color=mark.colour, marker="" if lines else mark.marker, linestyle=mark.line if lines else "")
        for mark in series.values()
    ]
    if handles:
        figure.legend(handles, [label(name) for name in series], loc="outside lower center", ncols=min(len(handles), 4))


@styled()
def save_figure(figure: Figure, stem: Path) -> bytes:
    """Writes `stem`.svg and `stem`.png, and returns the SVG."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    with replacing(stem.with_name(f"{stem.name}.png")) as scratch:
        figure.savefig(scratch, format="png", dpi=200, pil_kwargs={"compress_level": 3})
    with replacing(stem.with_name(f"{stem.name}.svg")) as scratch:
        figure.savefig(scratch, format="svg", metadata={"Date": None, "Creator": None, "Format": None, "Type": None})
        return scratch.read_bytes()
