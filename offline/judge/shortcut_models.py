"""The small models that settle neutral sentences early, and how each learns from the encoder's scores."""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...backends.progress import track
from ...guardrail.builtin import CLS, SEP

_WIDTH, _MEMORY, _FEATURES = 64, 48, 96
_UNKNOWN = 100
_BATCH = 128
# Each learns to pass on everything from here up, which leaves a margin below any useful threshold.
_RISKY_SCORE = 30


class ScreenModel(torch.nn.Module):
    """Word vectors, a two-way LSTM, and a maximum over the sentence. The texts of a batch have one length."""

    def __init__(self, words: torch.Tensor) -> None:
        super().__init__()
        self.words = functional.layer_norm(words.detach().float().cpu(), words.shape[1:])
        # A function of the pretrained vectors, not a free table, so that it carries over to words unseen in training.
        self.project = torch.nn.Sequential(
            torch.nn.Linear(words.shape[1], 192), torch.nn.GELU(), torch.nn.Linear(192, _WIDTH)
        )
        self.reader = torch.nn.LSTM(_WIDTH, _MEMORY, bidirectional=True, batch_first=True)
        self.features = torch.nn.Linear(2 * _MEMORY + _WIDTH, _FEATURES)
        self.output = torch.nn.Linear(_FEATURES, 3)

    def forward(self, texts: list[list[int]]) -> torch.Tensor:
        ids = torch.tensor([[CLS, *text, SEP] for text in texts])
        if self.training:
            ids = ids.masked_fill((torch.rand(ids.shape) < 0.03) & (ids > SEP), _UNKNOWN)
        distinct, places = ids.unique(return_inverse=True)
        vectors = functional.embedding(places, self.project(self.words[distinct]))
        vectors = functional.dropout1d(vectors.mT, 0.1, self.training).mT
        features = self.features(torch.cat([self.reader(vectors)[0], vectors], -1))
        return self.output(features.max(1).values.relu())


class ExitModel(torch.nn.Module):
    """A maximum over the tokens' states after some of the encoder's layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.features = torch.nn.Linear(width, 192)
        self.hidden = torch.nn.Linear(192, 64)
        self.output = torch.nn.Linear(64, 3)

    def forward(self, texts: list[torch.Tensor]) -> torch.Tensor:
        pooled = self.features(torch.stack(texts).float()).max(1).values.relu()
        return self.output(self.hidden(functional.dropout(pooled, 0.2, self.training)).relu())


def fit_shortcut(model: ScreenModel | ExitModel, texts: Sequence[Any], sides: np.ndarray, epochs: int) -> None:
    """The model gives logits of risk, ingroup and outgroup. `sides` holds the encoder's two scores for each text."""
    random, scores = Random(0), torch.tensor(sides, dtype=torch.float32)
    steps = []
    for _ in range(epochs):
        by_length = defaultdict(list)
        for place in random.sample(range(len(texts)), len(texts)):
            by_length[len(texts[place])].append(place)
        batches = [alike[at : at + _BATCH] for alike in by_length.values() for at in range(0, len(alike), _BATCH)]
        steps += random.sample(batches, len(batches))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0.01, len(steps))
    model.train()
    for batch in track(steps, "Training a shortcut"):
        logits, target = model([texts[place] for place in batch]), scores[batch]
        overall = target.amax(1)
        risky = ((overall - _RISKY_SCORE) / 8).sigmoid()
        missing_costs = 1 + 3 * (overall >= 55)
        loss = functional.binary_cross_entropy_with_logits(logits[:, 0], risky * (overall > 8), missing_costs.float())
        low = (overall < _RISKY_SCORE).float()[:, None]
        loss = loss + 4 * functional.binary_cross_entropy_with_logits(logits[:, 1:], target / 100, low)
        optimizer.zero_grad()
        (loss * len(batch) / _BATCH).backward()
        optimizer.step()
        schedule.step()
    model.eval()
