"""Trains the screen and the early exits on the exported encoder's own scores, and sets their cut-offs."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
import torch

from ...backends.progress import track
from ...guardrail.builtin import EXITS, TEXT_TOKENS, Encoder, Screen, relevant_context
from ...guardrail.rubric import DEFAULT_THRESHOLD
from ...guardrail.verdict import Passage
from ..tables import replacing
from .augment import Augmenter
from .corpus import Corpus
from .encoder_training import Rater
from .export import export_exit, export_screen
from .shortcut_models import ExitModel, ScreenModel, fit_shortcut

# Of the encoder's flags, all the shortcuts together lose this share. The earlier one saves more, so it may lose more.
_LOST = 0.003
_SHARES = (1, 0.4, 0.25, 0.1)
_SCORED_AT_ONCE = 4000
_SENTENCES_FOR_EXITS = 45_000


def distil(rater: Rater, corpus: Corpus, work: Path) -> list[float]:
    """Returns the screen's cut-off and then each exit's.

    They are set on text that the encoder never learned. On its training data it flags what it has only memorised.
    """
    random, encoder = Random(0), Encoder(work)
    unlabelled = random.sample(corpus.unlabelled, min(len(corpus.unlabelled), len(corpus.scored)))
    checked = corpus.unseen + unlabelled[::4]
    passages = [Passage(row.text, row.context) for row in corpus.rated + corpus.everyday[::2] + corpus.replies]
    passages = checked + passages + corpus.plain + [each for place, each in enumerate(unlabelled) if place % 4]
    sides = _encoder_scores(encoder, rater, passages, work / "scores")
    flagged, is_checked = sides.max(1) >= DEFAULT_THRESHOLD, np.arange(len(passages)) < len(checked)

    # Padding must hide nothing, and must not itself look like a sign of bias.
    pad = Augmenter(corpus.everyday[::4] + corpus.replies, [], random).padded
    to_check = np.flatnonzero(flagged & is_checked)
    to_learn = np.r_[np.flatnonzero(flagged & ~is_checked)[::2], np.flatnonzero(~flagged & ~is_checked)[::8]]
    padded = [Passage(pad(passages[place].text), passages[place].context) for place in np.r_[to_check, to_learn]]
    sides = np.r_[sides, _encoder_scores(encoder, rater, padded[: len(to_check)], work / "padded"), sides[to_learn]]
    passages, is_checked = passages + padded, np.r_[is_checked, np.arange(len(padded)) < len(to_check)]
    learn, check = np.flatnonzero(~is_checked), np.flatnonzero(is_checked & (sides.max(1) >= DEFAULT_THRESHOLD))
    texts = [rater.tokens(passage.text) for passage in passages]

    screen = ScreenModel(rater.bert.embeddings.word_embeddings.weight)
    fit_shortcut(screen, [texts[place] for place in learn], sides[learn], epochs=6)
    export_screen(screen, work / "screen.onnx")
    screened = np.array(Screen(work / "screen.onnx").rate(texts))[:, 0]

    def states(place: int) -> list[torch.Tensor]:
        outputs = encoder.outputs(texts[place][:TEXT_TOKENS], rater.tokens(relevant_context(passages[place])))
        return [torch.tensor(each, dtype=torch.float16) for each in islice(outputs, len(EXITS))]

    # An exit only ever sees what the screen passes on.
    passed = learn[screened[learn] >= cut_offs([screened[check]], _LOST / 3)[0]].tolist()
    passed = random.sample(passed, min(len(passed), _SENTENCES_FOR_EXITS))
    learned, held_out = (_in_threads(states, places, "Reading the lower layers") for places in (passed, check.tolist()))
    risks = [screened[check]]
    for number, name in enumerate(EXITS):
        early = ExitModel(rater.bert.config.hidden_size)
        fit_shortcut(early, [each[number] for each in learned], sides[passed], epochs=4)
        export_exit(early, work / name)
        risks.append(np.array([100 * early([each[number]])[0, 0].sigmoid().item() for each in held_out]))
    return cut_offs(risks, _LOST)


def cut_offs(risks: Sequence[np.ndarray], lost: float) -> list[float]:
    """The highest that lose at most the share `lost` of flagged sentences, given each shortcut's risks for them."""
    best, count = [0.0] * len(risks), len(risks[0])
    ordered = np.sort(risks, axis=1)
    for rank in range(count):
        cuts = [float(each[int(rank * share)]) for each, share in zip(ordered, _SHARES, strict=False)]
        if (np.transpose(risks) < cuts).any(1).mean() > lost:
            break
        best = cuts
    return best


def _encoder_scores(encoder: Encoder, rater: Rater, passages: list[Passage], stem: Path) -> np.ndarray:
    """The screen sees no context, so it learns the higher of a sentence's scores with and without it."""

    def score(passage: Passage) -> np.ndarray:
        text, contexts = rater.tokens(passage.text), {"", relevant_context(passage)}
        return np.max([encoder.rate(text, rater.tokens(context)) for context in contexts], axis=0)

    saved = {start: Path(f"{stem}-{start}.npy") for start in range(0, len(passages), _SCORED_AT_ONCE)}
    for start in track([start for start, path in saved.items() if not path.exists()], "Scoring with the encoder"):
        with (
            ThreadPoolExecutor(os.cpu_count()) as threads,
            replacing(saved[start]) as scratch,
            scratch.open("wb") as file,
        ):
            np.save(file, list(threads.map(score, passages[start : start + _SCORED_AT_ONCE])))
    return np.concatenate([np.empty((0, 2)), *map(np.load, saved.values())])


def _in_threads(work: Callable[[int], list[torch.Tensor]], places: list[int], label: str) -> list[list[torch.Tensor]]:
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return [future.result() for future in track([threads.submit(work, place) for place in places], label)]
