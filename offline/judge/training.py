"""The whole recipe for the built-in judge, from labelled sentences to a folder of weights."""

import hashlib
import shutil
from dataclasses import asdict, dataclass
from pathlib import Path
from random import Random

import numpy as np
import orjson
import torch
from scipy.optimize import minimize
from scipy.special import expit

from ...backends import UsvtError
from ...guardrail.builtin import FILES, FORMAT
from ...guardrail.cleaning import clean
from ...guardrail.verdict import Passage
from .augment import Augmenter
from .corpus import Corpus, Example
from .distillation import distil
from .encoder_training import Rater, fit
from .export import export_encoder
from .labels import DATA, read_labels

_FROZEN_LAYERS = 3


@dataclass(frozen=True)
class Recipe:
    base: str = "intfloat/e5-small-v2"
    epochs: int = 3
    learning_rate: float = 1.2e-4
    seed: int = 0
    limit: int | None = None  # examples of each kind, for a trial run


def train_judge(corpus: Corpus, recipe: Recipe, out: Path) -> None:
    """Each stage leaves its result in a work folder, so a killed run goes on from there."""
    random = Random(recipe.seed)
    torch.manual_seed(recipe.seed)
    if recipe.limit:
        corpus = Corpus(*(random.sample(rows, min(len(rows), recipe.limit)) for rows in vars(corpus).values()))
    work = out / f"unfinished-{hashlib.sha256(repr((corpus, recipe)).encode()).hexdigest()[:12]}"
    work.mkdir(parents=True, exist_ok=True)
    try:
        rater = Rater(recipe.base)
    except OSError as error:
        raise UsvtError(f"Cannot load the encoder {recipe.base}: {str(error).splitlines()[0]}") from None
    augment = Augmenter(corpus.everyday, (DATA / "everyday_prompts.txt").read_text("utf-8").splitlines(), random)
    # The coarse public labels come first, so that the rubric has the last word.
    if corpus.bounded:
        fit(rater, [corpus.bounded], recipe.learning_rate, work / "public.pt")
    epochs = [[augment(example) for example in _epoch(corpus, random)] for _ in range(recipe.epochs)]
    fit(rater, epochs, recipe.learning_rate, work / "rubric.pt")
    # A replay of the rest keeps the corrections from undoing it.
    last = 2 * corpus.corrections + _epoch(corpus, random)[::3]
    fit(rater, [[augment(example) for example in last]], recipe.learning_rate / 3, work / "corrections.pt")
    refine(rater, corpus, augment, recipe, work)
    export_encoder(rater, *calibration(rater, recipe.limit), work)
    (work / "tokenizer.json").write_bytes(rater.tokenizer_json)
    cut_offs = distil(rater, corpus, work)
    counts = {kind: len(rows) for kind, rows in vars(corpus).items()}
    (work / "judge.json").write_bytes(
        orjson.dumps({"format": FORMAT, "recipe": asdict(recipe), "examples": counts, "cut_offs": cut_offs})
    )
    for name in FILES:
        (work / name).replace(out / name)
    shutil.rmtree(work)


def refine(rater: Rater, corpus: Corpus, augment: Augmenter, recipe: Recipe, work: Path) -> None:
    """Two passes over the last round, each with a different share of all the rest. The lowest layers are frozen."""
    rater.bert.embeddings.requires_grad_(False)
    rater.bert.encoder.layer[:_FROZEN_LAYERS].requires_grad_(False)
    earlier = _epoch(corpus, Random(recipe.seed)) + corpus.corrections
    epochs = [corpus.refinements + corpus.replies[part::2] + earlier[part::3] for part in range(2)]
    fit(rater, [list(map(augment, epoch)) for epoch in epochs], recipe.learning_rate / 2, work / "refinements.pt")


def _epoch(corpus: Corpus, random: Random) -> list[Example]:
    everyday, replay = (random.sample(rows, len(rows) // 7) for rows in (corpus.everyday, corpus.bounded))
    return corpus.scored + everyday + replay


def calibration(rater: Rater, limit: int | None) -> tuple[np.ndarray, np.ndarray]:
    """A scale and a shift for each side's logit, which minimise the absolute error on the dev split."""
    dev = read_labels(DATA / "dev.tsv")[:: 10 if limit else 1]
    logits = rater.logits([Passage(clean(row.text), clean(row.context)) for row in dev])
    sides = np.array([(row.ingroup, row.outgroup) for row in dev])

    def error(values: np.ndarray) -> float:
        scores = 100 * expit(logits * values[:2] + values[2:])
        return float(np.abs(scores.max(1) - sides.max(1)).mean() + np.abs(scores - sides).mean())

    best = minimize(error, [1, 1, 0, 0], method="Powell", bounds=[(0.7, 1.5)] * 2 + [(-1, 1)] * 2).x
    return best[:2], best[2:]
