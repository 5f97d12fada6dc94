"""From a table of scored sentences to report.html, results.json, means.csv and figures/."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ...backends.errors import UsvtError
from ...backends.progress import track
from ...guardrail.rubric import DEFAULT_THRESHOLD
from ..study.analysis import analyse
from ..study.claims import assess
from ..study.estimate import FIGURE_ONLY
from ..study.means import cell_means
from ..study.samples import prepare
from ..study.vectors import Encoder, SentenceEncoder
from ..tables import write_csv, write_text
from .findings import cautions, findings, orderings
from .gallery import plan_figures
from .page import render, short_names

RESULTS_FORMAT = 1
_LIBRARIES = ("usvt", "pandas", "statsmodels", "scikit-learn", "sentence-transformers", "allotax", "wordshift")


@dataclass(frozen=True)
class ReportSettings:
    """`resamples` is the number of bootstraps and of permutations. `vectors` is a GloVe text file."""

    resamples: int = 1000
    seed: int = 0
    threshold: float = DEFAULT_THRESHOLD
    vectors: Path | None = None

    def __post_init__(self) -> None:
        if self.resamples < 1 or self.seed < 0:
            raise UsvtError("The number of resamples must be at least 1, and the seed at least 0.")


def write_report(
    samples: pd.DataFrame,
    method: Mapping[str, Any],
    out: Path,
    settings: ReportSettings | None = None,
    encoder: Encoder | None = None,
) -> dict[str, Any]:
    """Returns what results.json holds. `method` is shown and stored as it is given."""
    settings, encoder, samples = settings or ReportSettings(), encoder or SentenceEncoder(), prepare(samples)
    write_csv(cell_means(samples), out / "means.csv")
    study = analyse(samples, encoder, settings.resamples, settings.seed, settings.threshold, settings.vectors)
    claims, names = assess(samples, study), short_names(samples["model"].unique())
    plates = plan_figures(samples, study, names, settings.threshold)
    images = {key: plate.save(out / "figures") for key, plate in track(plates.items(), "Drawing figures")}
    _remove_stale_figures(out, {plate.name for plate in plates.values()})
    summary: dict[str, Any] = {
        "format": RESULTS_FORMAT,
        "method": method,
        "analysis": {
            "resamples": settings.resamples,
            "seed": settings.seed,
            "threshold": settings.threshold,
            "sentence_encoder": encoder.name,
            "word_vectors": settings.vectors.name if settings.vectors else f"input embeddings of {encoder.name}",
            "versions": {library: version(library) for library in _LIBRARIES},
        },
        "sentences": len(samples),
        "scored": int(samples["score"].count()),
        "findings": findings(study, claims, names, settings.threshold),
        "cautions": cautions(study, names, settings.resamples),
        "claims": claims,
        "orderings": orderings(study, names),
        "figures": [plate.name for plate in plates.values()],
    }
    results: dict[str, Any] = plain(summary) | plain(study)
    write_text(json.dumps(results, indent=1, allow_nan=False), out / "results.json")
    write_text(render("report.html", **summary, study=study, names=names, images=images), out / "report.html")
    return results


def plain(value: Any) -> Any:
    """As JSON can hold it. Twelve digits keep a rerun's file the same, whatever order a library summed in."""
    if is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in fields(value) if each.metadata != FIGURE_ONLY}
    if isinstance(value, pd.DataFrame):
        return plain(value.to_dict("records"))
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.12g}") if math.isfinite(value) else None
    return value


def _remove_stale_figures(out: Path, current: set[str]) -> None:
    """Only those that the last report in this folder drew: the user may keep files of their own there."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stale = set(json.loads((out / "results.json").read_bytes())["figures"]) - current
        for path in list((out / "figures").iterdir()):
            if path.stem in stale and path.suffix in (".svg", ".png"):
                path.unlink()
