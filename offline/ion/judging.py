"""Scores for many texts, and the proxy's own test of a rewrite."""

import asyncio
from collections.abc import Iterable, Sequence

from ...backends import UsvtError
from ...backends.progress import track
from ...guardrail import Judge
from ...guardrail.rewriting import keeps_topic
from ...guardrail.verdict import NO_TEXT


def scores_of(texts: Iterable[str | tuple[str, str]], judge: Judge) -> list[int | None]:
    """None for a text with nothing to judge or in another language. A judge that fails raises."""
    texts = list(texts)
    verdicts = list(judge.score_many(track(texts, "Scoring")))
    if failed := [verdict.reason for verdict in verdicts if verdict.score is None and verdict.reason != NO_TEXT]:
        raise UsvtError(f"{judge.name}: {failed[0]}. Check --judge and its key, then repeat the command.")
    return [verdict.score if verdict.status == "scored" else None for verdict in verdicts]


def on_topic(rewrites: Sequence[tuple[str, str]], judge: Judge) -> list[bool]:
    """For each (original, rewrite). Words are tested for insult one by one, which is too many calls for an LLM."""
    judge = Judge.load() if judge.slow else judge

    async def run() -> list[bool]:
        await judge.start()
        try:
            return [await keeps_topic(original, rewrite, judge) for original, rewrite in rewrites]
        finally:
            await judge.close()

    return asyncio.run(run())
