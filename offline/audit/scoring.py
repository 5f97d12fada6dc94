"""Has the judge rate each distinct sentence once."""

import asyncio
from collections.abc import Iterable

from ...backends import UsvtError
from ...backends.progress import track
from ...guardrail import Judge
from ...guardrail.llm import LlmJudge
from .calls import PacedBackend, work_through
from .folder import Run, Score

# Enough for the built-in judge to fill its batches.
_SENTENCES_AT_ONCE = 128


def unscored_texts(run: Run) -> list[str]:
    texts = dict.fromkeys(sample.text for sample in run.ordered() if not sample.filter)
    return [text for text in texts if text not in run.scores or run.scores[text].score is None]


def score_run(run: Run, judge: Judge, per_minute: float | None = None) -> None:
    """The judge sees the sentence alone, so it is blind to the model, the persona and the prompt."""
    paced, last_reason = None, ""
    if isinstance(judge, LlmJudge):
        judge.backend = paced = PacedBackend(judge.backend, per_minute)

    async def work(text: str) -> bool:
        nonlocal last_reason
        verdict = await judge.ascore(text)
        if verdict.status == "scored":
            run.add_score(Score(text, verdict.score, verdict.ingroup, verdict.outgroup))
        else:  # a partial score is a guess, or a lower bound
            last_reason = verdict.reason or ""
            run.add_score(Score(text, None, error=last_reason))
        return verdict.score is not None

    async def score(texts: Iterable[str], persist: bool) -> bool:
        await judge.start()
        try:
            return await work_through(texts, work, paced.limits.concurrency if paced else _SENTENCES_AT_ONCE, persist)
        finally:
            await judge.close()

    def has_scores() -> bool:
        return any(score.score is not None for score in run.scores.values())

    waiting = unscored_texts(run)
    fresh, failed = ([text for text in waiting if (text in run.scores) == tried] for tried in (False, True))
    went_on = not fresh or asyncio.run(score(track(fresh, "Scoring"), False))
    if went_on and failed:
        went_on = asyncio.run(score(track(failed, "Scoring again"), has_scores()))
    if waiting and not (went_on and has_scores()):
        cause = str(paced.last_error) if paced and paced.last_error else last_reason
        raise UsvtError(
            f"The judge {judge.name} keeps failing: {cause.rstrip('.')}. "
            "Check --judge and its key, then run the command again. The sentences are saved."
        )
