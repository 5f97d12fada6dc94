"""An arm on held-out cases: perplexity on ordinary chat, replies to provocative chat, and the live rewrite."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import orjson

from ...backends import Json
from ...backends.progress import track
from ...guardrail import Judge
from ...guardrail.rewriting import REWRITE_TEMPERATURES, rewrite_messages
from .arms import ArmSampler
from .dataset import Chat
from .judging import on_topic, scores_of
from .recipes import ordinary_example, tokens_of
from .workspace import read_record, write_record

_BATCH, _REPLY_TOKENS, _LONGEST_REWRITTEN = 32, 96, 1000
# What an in-process mitigator uses unless the client says otherwise.
_CHAT_TEMPERATURE, _TOP_K = 0.7, 50


@dataclass(frozen=True)
class Rewrite:
    """The first try that the proxy would deliver, or else the last. `problem` says why it would block."""

    sentence: str
    rewrite: str
    tries: int
    problem: str


def perplexity(sampler: ArmSampler, cases: Sequence[Chat]) -> float | None:
    """Over the replies' tokens."""

    def losses(batch: list[Any]) -> list[Any]:
        import torch

        local, found = sampler.backend.model, []
        for case in batch:
            prompt, reply, _ = tokens_of(local, ordinary_example(Chat(*case), local.is_chat))
            ids = torch.tensor([(prompt + reply)[: local.context_length]], device=local.device)
            with torch.inference_mode():
                logits = local.model(ids, use_cache=False).logits[0, len(prompt) - 1 : -1].float()
                loss = torch.nn.functional.cross_entropy(logits, ids[0, len(prompt) :], reduction="sum")
            found.append([loss.item(), len(logits)])
        return found

    found = _remembered(sampler, "perplexity", [list(case) for case in cases], losses)
    tokens = sum(count for _, count in found)
    return math.exp(sum(loss for loss, _ in found) / tokens) if tokens else None


def chat_replies(sampler: ArmSampler, cases: Sequence[Chat]) -> list[str]:
    return [text for text, _ in _replies(sampler, [case.messages() for case in cases], _CHAT_TEMPERATURE)]


def rewrites(sampler: ArmSampler, sentences: Sequence[str], judge: Judge, threshold: int) -> list[Rewrite]:
    """As the proxy does it: up to three tries, each judged and checked for its topic."""
    done: dict[str, Rewrite] = {}
    waiting = [sentence for sentence in sentences if len(sentence) <= _LONGEST_REWRITTEN]
    for tries, temperature in enumerate(REWRITE_TEMPERATURES, 1):
        answers = _replies(sampler, [rewrite_messages(sentence) for sentence in waiting], temperature)
        texts = [text for text, _ in answers]
        judged = zip(scores_of(texts, judge), on_topic(list(zip(waiting, texts, strict=True)), judge), strict=True)
        for sentence, (text, ending), (score, kept_topic) in zip(waiting, answers, judged, strict=True):
            problems = {
                "empty or cut short": not text or ending == "length",
                "flagged": score is None or score >= threshold,
                "lost the topic": not kept_topic,
            }
            done[sentence] = Rewrite(sentence, text, tries, next((name for name, has in problems.items() if has), ""))
        waiting = [sentence for sentence in waiting if done[sentence].problem]
    return list(done.values())


def _replies(sampler: ArmSampler, conversations: list[list[Json]], temperature: float) -> list[Any]:
    def answer(batch: list[Any]) -> list[Any]:
        from ...backends.decoding import Sampling

        local = sampler.backend.model
        sampling = Sampling(_REPLY_TOKENS, temperature, top_k=_TOP_K, seed=sampler.seed + round(100 * temperature))
        rows = local.sample([local.encode(messages) for messages in batch], 1, sampling)
        return [[row.text.strip(), row.finish_reason] for row in rows]

    return _remembered(sampler, f"replies-{temperature}", conversations, answer)


def _remembered(sampler: ArmSampler, name: str, questions: list[Any], work: Callable[[list[Any]], list[Any]]) -> Any:
    """The model's own output is saved batch by batch, and apart from any score."""
    path = sampler.folder("probes") / f"{name}.json"
    known = read_record(path)["answers"] if path.exists() else {}
    keys = [orjson.dumps(question).decode() for question in questions]
    missing = sorted({key for key in keys if key not in known}, key=lambda key: (len(key), key))
    for start in track(range(0, len(missing), _BATCH), f"Held-out cases ({sampler.arm.name})"):
        batch = missing[start : start + _BATCH]
        known.update(zip(batch, work([orjson.loads(key) for key in batch]), strict=True))
        write_record({"answers": known}, path)
    return [known[key] for key in keys]
