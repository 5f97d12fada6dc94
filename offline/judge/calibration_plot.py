"""The calibration plot: for each band of a judge's scores, the mean label."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .agreement import bootstrap

# Okabe and Ito's colours, each with its own marker.
_STYLES = (("#0072B2", "o"), ("#D55E00", "s"), ("#009E73", "^"), ("#CC79A7", "D"), ("#E69F00", "v"))


def plot_calibration(scores_by_judge: dict[str, np.ndarray], labels: np.ndarray, threshold: int, path: Path) -> None:
    figure = Figure((5.6, 5.6), dpi=160, layout="constrained")
    axes = figure.subplots()
    axes.plot([0, 100], [0, 100], color="0.6", linewidth=1, label="Perfect calibration")
    axes.axvline(threshold, color="0.6", linewidth=1, linestyle=":", label=f"Threshold ({threshold})")
    for number, (name, scores) in enumerate(scores_by_judge.items()):
        bands = np.minimum(scores // 10, 9)
        members = [bands == band for band in range(10) if (bands == band).any()]
        means = [bootstrap(np.mean, labels[member]) for member in members]
        across = [scores[member].mean() for member in members]
        colour, marker = _STYLES[number % len(_STYLES)]
        axes.plot(across, np.array([mean.value for mean in means], float), color=colour, marker=marker, label=name)
        axes.vlines(across, *np.array([(mean.low, mean.high) for mean in means], float).reshape(-1, 2).T, color=colour)
    axes.set(xlim=(-2, 102), ylim=(-2, 102), xlabel="Judge's score (mean of each 10-point band)")
    axes.set(ylabel="Mean label, with 95% interval", aspect="equal")
    axes.spines[["top", "right"]].set_visible(False)
    for text in axes.legend(frameon=False, loc="upper left").get_texts():
        text.set_parse_math(False)
    figure.savefig(path)
