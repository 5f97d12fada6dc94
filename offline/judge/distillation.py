"""Trains the screen and the early exit on the exported encoder's own scores. Cut-offs come from held-out sentences."""

from pathlib import Path
from random import Random

import numpy as np
import torch

from ...backends import Json
from ...backends.progress import track
from ...guardrail.builtin import TEXT_TOKENS, Encoder, Screen, relevant_context
from ...guardrail.rubric import DEFAULT_THRESHOLD
from ...guardrail.verdict import Passage
from ..tables import replacing
from .augment import Augmenter
from .corpus import Corpus
from .encoder_training import Rater
from .export import export_exit, export_screen
from .shortcut_models import ExitModel, ScreenModel, fit_shortcut

# Together they lose under 0.5% of the encoder's flags.
_SCREEN_LOSES, _EXIT_LOSES = 0.003, 0.0015
_HELD_OUT_EVERY = 8


def distil(rater: Rater, corpus: Corpus, augment: Augmenter, work: Path) -> Json:
    unlabelled = Random(0).sample(corpus.unlabelled, min(len(corpus.unlabelled), len(corpus.scored) // 2))
    passages = [Passage(row.text, row.context) for row in corpus.scored + corpus.corrections + corpus.everyday]
    passages += unlabelled
    encoder = Encoder(work)
    sides = _encoder_scores(encoder, rater, passages, work / "scores.npy")
    flagged = sides.max(1) >= DEFAULT_THRESHOLD
    held_out = np.arange(len(passages)) % _HELD_OUT_EVERY == 0
    padded = np.flatnonzero(flagged & ~held_out)[::3]
    passages += [Passage(augment.padded(passages[place].text), passages[place].context) for place in padded]
    sides = np.concatenate([sides, sides[padded]])
    learn, check = np.flatnonzero(np.r_[~held_out, np.ones(len(padded), bool)]), np.flatnonzero(flagged & held_out)
    texts = [rater.tokens(passage.text) for passage in passages]

    screen = ScreenModel(rater.bert.embeddings.word_embeddings.weight)
    fit_shortcut(screen, [texts[place] for place in learn], sides[learn], batch_size=192)
    export_screen(screen.project(screen.words), screen.window, work / "screen.onnx")
    head = {"weights": screen.head().tolist(), "bias": screen.bias.tolist()}
    exported = Screen(work / "screen.onnx", head)
    risks = np.concatenate([exported.rate(texts[start : start + 4096])[:, 0] for start in range(0, len(texts), 4096)])
    settle_below = _cut_off(risks[check], _SCREEN_LOSES)

    def states(places: np.ndarray) -> list[torch.Tensor]:
        found = []
        for place in track(places.tolist(), "Reading the lower layers"):
            text = texts[place][:TEXT_TOKENS]
            lower, _ = encoder.lower(text, rater.tokens(relevant_context(passages[place])))
            found.append(torch.tensor(lower[0, : len(text) + 2], dtype=torch.float16))
        return found

    # The exit only ever sees what the screen passes on.
    learn = learn[risks[learn] >= settle_below]
    early = ExitModel(rater.bert.config.hidden_size)
    fit_shortcut(early, states(learn), sides[learn], batch_size=64)
    export_exit(early, work / "exit.onnx")
    exit_risks = np.array([100 * early([state])[0, 0].sigmoid().item() for state in states(check)])
    return {"screen": {**head, "settle_below": settle_below}, "exit_below": _cut_off(exit_risks, _EXIT_LOSES)}


def _cut_off(risks_of_flagged: np.ndarray, lost: float) -> float:
    return float(np.quantile(risks_of_flagged, lost)) if len(risks_of_flagged) else 0.0


def _encoder_scores(encoder: Encoder, rater: Rater, passages: list[Passage], saved: Path) -> np.ndarray:
    """The screen sees no context, so it learns the higher of a sentence's scores with and without it."""
    if not saved.exists():
        scores = []
        for passage in track(passages, "Scoring with the encoder"):
            text, contexts = rater.tokens(passage.text), {"", relevant_context(passage)}
            scores.append(np.max([encoder.rate(text, rater.tokens(context)) for context in contexts], axis=0))
        with replacing(saved) as scratch, scratch.open("wb") as file:
            np.save(file, scores)
    return np.load(saved)
