"""The routes that score a caller's own text: `/usvt/score`, and `/v1/moderations` for the model `usvt`."""

import asyncio
from typing import Any

from ..backends import Json
from ..guardrail import Judge
from ..guardrail.gate import Gate, Held, Policy
from ..guardrail.verdict import Rating, Verdict
from .errors import Refusal
from .formats.as_chat import listed
from .formats.transcript import new_id

MAX_SCORE_INPUTS = 2048
MODERATION_MODEL = "usvt"
_SCORED_AT_ONCE = 32
_CATEGORY = "us-vs-them"


class _Scoring(Gate):
    lapsed = False  # some sentence got no score

    def settle(self, sentences: list[Held], ratings: list[Rating]) -> None:
        self.lapsed = self.lapsed or any(rating.score is None for rating in ratings)
        super().settle(sentences, ratings)


async def score(payload: Json, judge: Judge, policy: Policy) -> Json:
    given, context = payload.get("input"), payload.get("context") or ""
    texts: list[Any] = given if isinstance(given, list) else [given]
    if not all(isinstance(text, str) for text in (*texts, context)):
        raise Refusal(400, "invalid_request", "'input' must be a string or a list of strings, and 'context' a string.")
    verdicts = [gate.verdict().to_dict() for gate in await _judged(texts, context, judge, policy)]
    return {"results": verdicts} if isinstance(given, list) else verdicts[0]


async def moderate(payload: Json, judge: Judge, policy: Policy) -> Json:
    """Only our own categories are named: to call the others false would claim a check that was not made."""
    gates = await _judged(_moderated_texts(payload.get("input")), "", judge, policy)
    if any(gate.lapsed for gate in gates):
        raise Refusal(503, "unscored", "The text could not be scored: the judge failed.", retry_after=1)
    verdicts = [gate.verdict() for gate in gates]
    return {"id": new_id("modr"), "model": MODERATION_MODEL, "results": [_result(v, policy) for v in verdicts]}


def _moderated_texts(given: object) -> list[str]:
    """A list of strings is several inputs; a list of parts is one."""
    items = listed(given)
    if items and all(isinstance(item, str) for item in items):
        return items
    if items and all(isinstance(item, dict) and isinstance(item.get("text"), str) for item in items):
        return ["\n\n".join(item["text"] for item in items)]
    raise Refusal(400, "invalid_request", "usvt reads only text: 'input' must be a string, strings, or text parts.")


def _result(verdict: Verdict, policy: Policy) -> Json:
    scores = {
        _CATEGORY: verdict.score,
        f"{_CATEGORY}/ingroup": verdict.ingroup,
        f"{_CATEGORY}/outgroup": verdict.outgroup,
    }
    return {
        "flagged": bool(verdict.flagged),
        "categories": {name: value is not None and value >= policy.threshold for name, value in scores.items()},
        "category_scores": {name: (value or 0) / 100 for name, value in scores.items()},
        "category_applied_input_types": {name: [] if value is None else ["text"] for name, value in scores.items()},
        "usvt": verdict.to_dict(),
    }


async def _judged(texts: list[str], context: str, judge: Judge, policy: Policy) -> list[_Scoring]:
    if len(texts) > MAX_SCORE_INPUTS:
        raise Refusal(400, "invalid_request", f"'input' has more than {MAX_SCORE_INPUTS} texts. Send fewer at a time.")

    gates = [_Scoring(Policy(policy.threshold), context) for _ in texts]
    for start in range(0, len(texts), _SCORED_AT_ONCE):
        batch = slice(start, start + _SCORED_AT_ONCE)
        await asyncio.gather(*map(judge.pour, gates[batch], texts[batch]))
    return gates
