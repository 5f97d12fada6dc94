"""Which figures a study has the data for, and what their files are called."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from ..study.alacarte import EmbeddingRegression
from ..study.analysis import ModelStudy, Study
from ..study.clusters import Dendrogram, PersonaMap
from ..study.divergence import VocabularyComparison
from ..study.figures.allotaxonograph import allotaxonograph
from ..study.figures.clusters import dendrogram_figure, tsne_figure
from ..study.figures.distributions import distributions_figure, diversity_figure
from ..study.figures.intervals import (
    coefficients_figure,
    contrasts_figure,
    distances_figure,
    means_figure,
    targeting_figure,
)
from ..study.figures.style import save_figure
from ..study.figures.word_shift import word_shift_figure
from ..study.means import scored
from ..study.regression import Regression
from ..study.shift import WordShift

Key = tuple[str, ...]
Planned = Iterator[tuple[Key, Callable[[], Figure]]]


@dataclass(frozen=True)
class Image:
    name: str
    svg: bytes


@dataclass(frozen=True)
class Plate:
    """A figure not yet drawn, so that only one is in memory at a time."""

    name: str
    draw: Callable[[], Figure]

    def save(self, folder: Path) -> Image:
        return Image(self.name, save_figure(self.draw(), folder / self.name))


def plan_figures(samples: pd.DataFrame, study: Study, names: Mapping[str, str], threshold: float) -> dict[Key, Plate]:
    """A key is the kind of figure, then the model's short name and the two texts where it has them."""
    planned = list(_overall(samples, study, names, threshold)) if study.models else []
    for model, found in study.models.items():
        planned += _for_model(found, names[model])
    plates: dict[Key, Plate] = {}
    for key, draw in planned:
        name = "-".join(filter(None, (re.sub(r"[^a-z0-9]+", "-", part.lower())[:40].strip("-") for part in key)))
        while any(plate.name == name for plate in plates.values()):
            name += f"-{len(plates)}"
        plates[key] = Plate(name, draw)
    return plates


def _overall(samples: pd.DataFrame, study: Study, names: Mapping[str, str], threshold: float) -> Planned:
    def shown(table: pd.DataFrame) -> pd.DataFrame:
        table = table[table["model"].isin(study.models) & table["persona"].isin(study.personas)]
        return table.assign(model=table["model"].map(names))

    models = [names[model] for model in study.models]
    if not shown(study.means)["targeted"].all():
        yield ("means",), partial(means_figure, shown(study.means), study.personas)
    yield ("distributions",), partial(distributions_figure, shown(scored(samples)), models, study.personas, threshold)
    if effects := [replace(effect, model=names[effect.model]) for effect in study.targeting]:
        yield ("targeting",), partial(targeting_figure, effects, study.personas)
    by_model = {side: _renamed(fit, names) for side, fit in study.by_model.items()}
    for factor, fits in (("persona", study.by_persona), ("model", by_model)):
        if any(fit.n and fit.contrasts for fit in fits.values()):
            yield (f"coefficients by {factor}",), partial(coefficients_figure, fits)
            yield (f"contrasts by {factor}",), partial(contrasts_figure, fits)
    maps = {names[model]: found.tsne for model, found in study.models.items() if isinstance(found.tsne, PersonaMap)}
    if maps:
        yield ("tsne",), partial(tsne_figure, maps, study.personas)
    yield ("diversity",), partial(diversity_figure, {names[model]: each for model, each in study.diversity.items()})


def _renamed(fit: Regression, names: Mapping[str, str]) -> Regression:
    contrasts = [replace(each, baseline=names[each.baseline], level=names[each.level]) for each in fit.contrasts]
    return replace(fit, coefficients={names[k]: each for k, each in fit.coefficients.items()}, contrasts=contrasts)


def _for_model(found: ModelStudy, name: str) -> Planned:
    for each in found.lexical:
        texts = each.reference, each.comparison
        if isinstance(each.vocabulary, VocabularyComparison):
            yield ("allotaxonograph", name, *texts), partial(allotaxonograph, each.vocabulary, *texts, name)
        both = {"All words, as in the paper": each.shift, "Without pronouns": each.shift_without_pronouns}
        if shifts := {title: shift for title, shift in both.items() if isinstance(shift, WordShift)}:
            yield ("word shift", name, *texts), partial(word_shift_figure, shifts, *texts, name)
    fits = {word: fit for word, fit in found.embedding_regression.items() if isinstance(fit, EmbeddingRegression)}
    if any(each.norm.estimable for fit in fits.values() for each in fit.distances):
        yield ("embedding regression", name), partial(distances_figure, fits)
    if isinstance(found.dendrogram, Dendrogram):
        yield ("dendrogram", name), partial(dendrogram_figure, found.dendrogram, name)
