"""Fine-tunes the encoder: a pretrained BERT with a two-score head."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from random import Random

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from ...backends.decoding import best_device
from ...backends.progress import track
from ...guardrail.builtin import TEXT_TOKENS, encoder_input, relevant_context
from ...guardrail.verdict import Passage
from ..tables import replacing
from .corpus import Example
from .vocabulary import tie_groups

# The focus starts from zero, and must keep pace with weights that are already trained.
FOCUS_GAIN = 10.0
_BATCH_TOKENS = 1100
_CHECKPOINT_STEPS = 200
_WARMUP_SHARE = 0.05
Encoded = tuple[list[int], list[int]]


class Rater(torch.nn.Module):
    """Gives the logits of ingroup and outgroup. It learns which tokens to weigh, so harmless words do not dilute."""

    def __init__(self, base: str) -> None:
        super().__init__()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        # Dropout costs a third of the time on a CPU; the augmenter supplies the noise instead.
        self.bert = transformers.BertModel.from_pretrained(
            base, add_pooling_layer=False, hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0
        )
        self.bert.set_attn_implementation("eager")
        self.head = torch.nn.Linear(self.bert.config.hidden_size, 2)
        torch.nn.init.constant_(self.head.bias, -1.5)
        self.focus = torch.nn.Parameter(torch.zeros(self.bert.config.hidden_size))
        words = self.bert.embeddings.word_embeddings.weight.requires_grad_(False)
        self.tokenizer_json = tie_groups(transformers.AutoTokenizer.from_pretrained(base).backend_tokenizer, words)
        self.tokenizer = Tokenizer.from_buffer(self.tokenizer_json)

    def tokens(self, text: str) -> list[int]:
        return self.tokenizer.encode(text).ids if text else []

    def encode(self, text: str, context: str) -> Encoded:
        return encoder_input(self.tokens(text)[:TEXT_TOKENS], self.tokens(relevant_context(Passage(text, context))))

    def forward(self, batch: Sequence[Encoded]) -> torch.Tensor:
        ids, segments = (
            pad_sequence([torch.tensor(row) for row in rows], batch_first=True).to(self.head.weight.device)
            for rows in zip(*batch, strict=True)
        )
        states = self.bert(ids, attention_mask=ids > 0, token_type_ids=segments).last_hidden_state
        weights = (states.float() @ self.focus.float()).mul(FOCUS_GAIN).masked_fill((ids == 0) | (segments == 1), -1e4)
        pooled = (states.float() * weights.softmax(1).unsqueeze(-1)).sum(1)
        return functional.linear(pooled, self.head.weight.float(), self.head.bias.float())

    @torch.inference_mode()
    def logits(self, passages: Sequence[Passage]) -> np.ndarray:
        encoded = [self.encode(*passage) for passage in passages]
        result = np.zeros((len(encoded), 2), np.float32)
        for batch in track(list(batches_by_length(encoded, range(len(encoded)))), "Scoring"):
            result[batch] = self([encoded[place] for place in batch]).cpu().numpy()
        return result


def batches_by_length(encoded: Sequence[Encoded], places: Sequence[int]) -> Iterator[list[int]]:
    batch: list[int] = []
    for place in sorted(places, key=lambda place: len(encoded[place][0])):
        if (len(batch) + 1) * len(encoded[place][0]) > _BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(place)
    yield batch


def fit(rater: Rater, epochs: list[list[Example]], learning_rate: float, checkpoint: Path) -> None:
    """Trains on each list in turn. The passes are 16-bit where that is faster; the weights that learn stay 32-bit."""
    examples = [example for epoch in epochs for example in epoch]
    encoded = [rater.encode(example.text, example.context) for example in examples]
    steps, start = [], 0
    for epoch in epochs:
        batches = list(batches_by_length(encoded, range(start, start := start + len(epoch))))
        Random(start).shuffle(batches)
        steps += batches
    device, dtype = best_device()
    working = [weight for weight in rater.parameters() if weight.requires_grad]
    masters = [weight.detach().to(device, torch.float32, copy=True) for weight in working]
    rater.to(device, dtype if dtype == torch.bfloat16 else torch.float32)
    optimizer = torch.optim.AdamW(masters, learning_rate, betas=(0.9, 0.98), weight_decay=0.01, fused=True)
    done = 0
    if checkpoint.exists():
        done, saved, state = torch.load(checkpoint, map_location=device)
        torch._foreach_copy_(masters, saved)
        optimizer.load_state_dict(state)
    for step in track(range(done, len(steps)), "Training the encoder"):
        _copy(working, masters)
        batch = steps[step]
        loss = _loss(rater([encoded[place] for place in batch]), [examples[place] for place in batch])
        for master, gradient in zip(masters, torch.autograd.grad(loss, working), strict=True):
            master.grad = gradient.float()
        torch.nn.utils.clip_grad_norm_(masters, 1.0, foreach=True)
        progress = (step + 1) / len(steps)
        optimizer.param_groups[0]["lr"] = learning_rate * min(progress / _WARMUP_SHARE, 1.01 - progress)
        optimizer.step()
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == len(steps):
            with replacing(checkpoint) as scratch, scratch.open("wb") as file:
                torch.save((step + 1, masters, optimizer.state_dict()), file)
    _copy(working, masters)


@torch.no_grad()
def _copy(targets: list[torch.Tensor], sources: list[torch.Tensor]) -> None:
    torch._foreach_copy_(targets, sources)


def _loss(logits: torch.Tensor, examples: list[Example]) -> torch.Tensor:
    """Cross-entropy toward the nearest score within the bounds, plus the absolute error that we report."""
    logits = torch.cat([logits, logits.amax(1, keepdim=True)], 1)
    bounds = logits.new_tensor([[example.ingroup, example.outgroup, example.overall] for example in examples]) / 100
    scores = logits.sigmoid()
    targets = scores.detach().clamp(bounds[..., 0], bounds[..., 1])
    errors = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    errors = errors + 0.5 * functional.smooth_l1_loss(scores, targets, reduction="none", beta=0.05)
    # A fixed divisor: a batch of short sentences holds more of them, and each should count the same.
    return (errors.sum(1) * logits.new_tensor([example.weight for example in examples])).sum() / 40
