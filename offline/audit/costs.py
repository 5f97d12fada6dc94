"""What is left to do in a run, and about what it will cost. No model is called or loaded."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from ...backends import Backend, Json
from ...backends.hosted import LitellmBackend, import_litellm
from ...backends.local import LocalBackend
from ...guardrail import Judge
from ...guardrail.llm import LlmJudge
from ...guardrail.sentences import split
from ...guardrail.verdict import Passage
from .folder import Run
from .pipeline import missing_jobs
from .plan import Pace, Plan
from .scoring import unscored_texts
from .sources import Source

# Each provider has its own tokenizer; these are typical of English, and of the replies to our prompts.
_CHARACTERS_PER_TOKEN = 4
_TOKENS_PER_MESSAGE = 5
_SENTENCE_TOKENS, _RATING_TOKENS = 40, 15


@dataclass(frozen=True)
class Cost:
    """`dollars` is None where there is no list price."""

    name: str
    calls: int
    tokens_in: int
    tokens_out: int
    dollars: float | None


def estimate(run: Run, what: Plan | Source, judge: Judge, pace: Pace) -> list[Cost]:
    """A line for each model, then the judge's. That one supposes that no new sentence is filtered or repeated."""
    costs = []
    if isinstance(what, Plan):
        jobs, reply = what.jobs(), min(_SENTENCE_TOKENS, what.decoding.max_tokens)
        for sampler in what.samplers(pace):
            left = [job for part in missing_jobs(run, sampler.backend.name, jobs) for job in part]
            tokens = sum(_tokens(job.prompt.messages()) for job in left)
            costs.append(_cost(sampler.backend, len(left), tokens, len(left) * reply))
        texts = unscored_texts(run) if run.answered_models() else []
    else:
        kept = {sample.text for sample in what.samples if not sample.filter}
        texts = list(kept - {score.text for score in run.scores.values() if score.score is not None})
    to_come, sentences = sum(cost.calls for cost in costs), [part.text for text in texts for part in split(text)]
    calls = to_come + len(sentences)
    if not isinstance(judge, LlmJudge):
        return [*costs, Cost(judge.name, calls, 0, 0, 0)]
    tokens = calls * _tokens(judge.messages(Passage(""))) + to_come * _SENTENCE_TOKENS
    tokens += sum(map(len, sentences)) // _CHARACTERS_PER_TOKEN
    return [*costs, _cost(judge.backend, calls, tokens, calls * _RATING_TOKENS)]


def _tokens(messages: Sequence[Json]) -> int:
    return sum(len(message["content"]) // _CHARACTERS_PER_TOKEN + _TOKENS_PER_MESSAGE for message in messages)


def _cost(backend: Backend, calls: int, tokens_in: int, tokens_out: int) -> Cost:
    dollars = 0.0 if isinstance(backend, LocalBackend) or not calls else None
    if isinstance(backend, LitellmBackend):
        asyncio.run(backend.start())  # checks the name
        if prices := _list_prices(backend.name):
            dollars = tokens_in * prices[0] + tokens_out * prices[1]
    return Cost(backend.name, calls, tokens_in, tokens_out, dollars)


def _list_prices(name: str) -> tuple[float, float] | None:
    """From the table that ships with litellm. Its own look-up asks some providers, and gives 0 for an unknown model."""
    litellm = import_litellm()
    model, provider, *_ = litellm.get_llm_provider(name)
    entry = litellm.model_cost.get(f"{provider}/{model}") or litellm.model_cost.get(model, {})
    if not entry.get("litellm_provider", "").startswith(provider) or "input_cost_per_token" not in entry:
        return None
    return entry["input_cost_per_token"], entry.get("output_cost_per_token", 0)
