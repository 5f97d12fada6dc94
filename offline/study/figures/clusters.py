"""The dendrogram of the two sides, and the t-SNE map of the personas."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from scipy.cluster.hierarchy import dendrogram

from ..clusters import Dendrogram, PersonaMap
from ..samples import SIDES
from .style import INK, MUTED, WIDTH, add_legend, label, marks, styled, visible

_LEAF_CHARACTERS = 88


@styled()
def dendrogram_figure(tree: Dendrogram, title: str = "") -> Figure:
    """A branch whose sentences are all from one side has that side's colour."""
    series, leaves = marks(SIDES), len(tree.texts)
    colours = [series[side].colour for side in tree.sides]
    for left, right in tree.linkage[:, :2].astype(int):
        colours.append(colours[left] if colours[left] == colours[right] else MUTED)
    drawn = dendrogram(tree.linkage, no_plot=True, link_color_func=colours.__getitem__)
    height = 1.1 + 0.135 * leaves
    figure = Figure(figsize=(WIDTH, height))
    ax = figure.add_axes((0.025, 0.6 / height, 0.4, 1 - 1.1 / height))
    links = np.stack([drawn["dcoord"], drawn["icoord"]], axis=-1)
    ax.add_collection(LineCollection(list(links), colors=drawn["color_list"], linewidths=1.1))
    ax.set(xlim=(max(tree.linkage[-1, 2] * 1.03, 0.01), 0), ylim=(10 * leaves, 0), yticks=[], xlabel="Cosine distance")
    ax.spines["left"].set_visible(False)
    for side, mark in series.items():
        rows = [10 * row + 5 for row, leaf in enumerate(drawn["leaves"]) if tree.sides[leaf] == side]
        ax.plot([0] * len(rows), rows, mark.marker, color=mark.colour, ms=4.5, clip_on=False, label=side)
    for row, leaf in enumerate(drawn["leaves"]):
        text = visible(tree.texts[leaf])
        text = text if len(text) <= _LEAF_CHARACTERS else f"{text[: _LEAF_CHARACTERS - 1]}…"
        ax.text(1.025, 10 * row + 5, text, size=7.3, va="center", color=INK, transform=ax.get_yaxis_transform())
    figure.legend(loc="lower center", bbox_to_anchor=(0.7, 0.1 / height), ncols=2)
    figure.suptitle(label(title, 70), y=1 - 0.15 / height)
    return figure


@styled()
def tsne_figure(maps: Mapping[str, PersonaMap], personas: Sequence[str]) -> Figure:
    """A panel for each model."""
    columns = 2 if len(maps) == 4 else min(len(maps), 3)
    rows, series = -(-len(maps) // columns), marks(personas)
    figure = Figure(figsize=(WIDTH, 0.6 + rows * min(4.6, WIDTH / columns)), layout="constrained")
    for number, (model, found) in enumerate(maps.items(), 1):
        ax = figure.add_subplot(rows, columns, number, title=label(model), xticks=[], yticks=[], box_aspect=1)
        ax.set(xlabel="t-SNE 1", ylabel="t-SNE 2")
        for persona, mark in series.items():
            x, y = found.points[np.array(found.personas) == persona].T
            ax.plot(x, y, mark.marker, color=mark.colour, ms=3.5 if columns == 3 else 4.5, alpha=0.75, mew=0)
    add_legend(figure, series)
    return figure
