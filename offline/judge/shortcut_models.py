"""The two small models that settle neutral sentences early, and how each learns from the encoder's scores."""

from collections.abc import Sequence
from random import Random
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ...backends.progress import track
from ...guardrail.builtin import CLS, SEP

_WIDTH, _FEATURES = 64, 160
_EPOCHS = 4
# Each learns to pass on everything from here up, which leaves a margin below any useful threshold.
_RISKY_SCORE = 30


class ScreenModel(torch.nn.Module):
    """Word vectors, a three-token window, and a maximum over the sentence."""

    def __init__(self, words: torch.Tensor) -> None:
        super().__init__()
        self.words = functional.layer_norm(words.detach().float().cpu(), words.shape[1:])
        # A function of the pretrained vectors, not a free table, so that it carries over to words unseen in training.
        self.project = torch.nn.Sequential(
            torch.nn.Linear(words.shape[1], 256), torch.nn.GELU(), torch.nn.Linear(256, _WIDTH)
        )
        self.window = torch.nn.Linear(3 * _WIDTH, _FEATURES)
        self.risk = torch.nn.Parameter(torch.full((1, _FEATURES), -2.0))
        self.sides = torch.nn.Parameter(torch.zeros(2, _FEATURES))
        self.bias = torch.nn.Parameter(torch.tensor([-5.0, -3.0, -3.0]))

    def head(self) -> torch.Tensor:
        """The risk weights are positive, so added words can only raise it."""
        return torch.cat([functional.softplus(self.risk), self.sides])

    def forward(self, texts: list[list[int]]) -> torch.Tensor:
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor([CLS, *text, SEP]) for text in texts], batch_first=True)
        distinct, places = ids.unique(return_inverse=True)
        vectors = functional.embedding(
            places, self.project(functional.dropout(self.words[distinct], 0.1, self.training))
        )
        windows = torch.cat([vectors[:, :-2], vectors[:, 1:-1], vectors[:, 2:]], -1)
        features = (self.window(windows).relu() * (ids[:, 2:, None] > 0)).max(1).values
        return functional.linear(features, self.head(), self.bias)


class ExitModel(torch.nn.Module):
    """A maximum over the tokens' states after the encoder's lower layers."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.features = torch.nn.Linear(width, 192)
        self.hidden = torch.nn.Linear(192, 64)
        self.output = torch.nn.Linear(64, 3)

    def forward(self, texts: list[torch.Tensor]) -> torch.Tensor:
        states = torch.nn.utils.rnn.pad_sequence(texts, batch_first=True).float()
        pooled = (self.features(states).relu() * states.any(-1, keepdim=True)).max(1).values
        return self.output(self.hidden(functional.dropout(pooled, 0.2, self.training)).relu())


def fit_shortcut(model: ScreenModel | ExitModel, texts: Sequence[Any], sides: np.ndarray, batch_size: int) -> None:
    """The model gives logits of risk, ingroup and outgroup. `sides` holds the encoder's two scores for each text."""
    random, scores = Random(0), torch.tensor(sides, dtype=torch.float32)
    steps = []
    for _ in range(_EPOCHS):
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]) + 6 * random.random())
        batches = [order[start : start + batch_size] for start in range(0, len(order), batch_size)]
        steps += random.sample(batches, len(batches))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.02)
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
        loss.backward()
        optimizer.step()
        schedule.step()
    model.eval()
