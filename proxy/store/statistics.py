"""The dashboard's figures. They come from the tallies, so their cost does not grow with the number of events."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import accumulate

import sqlalchemy as sa

from ...backends import Json
from ...guardrail.intervals import Z_95, wilson_interval
from ...guardrail.rubric import DEFAULT_THRESHOLD
from .database import Database
from .events import now
from .schema import NO_SCORE, WINDOWS, gaps, sentences, tallies

CHARTED_MODELS = 6
_LISTED_MODELS = 200
_FEWEST_FOR_AN_INTERVAL = 10


@dataclass(frozen=True)
class Scope:
    """The last `steps` steps, of which the newest is still filling."""

    step: int
    steps: int
    start: int
    model: str | None = None

    @classmethod
    def of(cls, window: str, retention_days: int, model: str | None = None) -> "Scope":
        step, steps = WINDOWS[window]
        steps = steps or retention_days + 1
        return cls(step, steps, (now() // step - steps + 1) * step, model)

    def of_model(self, table: sa.Table) -> sa.ColumnElement[bool]:
        return sa.true() if self.model is None else table.c.model == self.model


def share(count: int, total: int) -> Json | None:
    if not total:
        return None
    low, high = wilson_interval(count, total)
    return {"value": count / total, "low": low, "high": high}


def mean(count: int, total: int, squares: int) -> Json | None:
    """With Student's 95% interval; the series for t is within 0.001 from ten scores on."""
    if not count:
        return None
    value, freedom = total / count, count - 1
    if count < _FEWEST_FOR_AN_INTERVAL:
        return {"value": value, "low": None, "high": None}
    t = Z_95 + 2.3723 / freedom + 2.8225 / freedom**2 + 2.5558 / freedom**3
    margin = t * math.sqrt((count * squares - total**2) / (count**2 * freedom))
    return {"value": value, "low": max(0.0, value - margin), "high": min(100.0, value + margin)}


def overview(database: Database, scope: Scope) -> Json:
    t = tallies.c
    period = sa.and_(t.step == scope.step, t.start >= scope.start)
    chats = sa.and_(period, ~t.task, scope.of_model(tallies))
    with database.reading() as connection:
        busiest = sa.select(t.model).where(period, ~t.task).group_by(t.model).order_by(_sum(t.replies).desc(), t.model)
        names = list(connection.scalars(busiest.limit(_LISTED_MODELS)))
        charted = names[:CHARTED_MODELS] if scope.model is None else [scope.model]
        return {
            "start": scope.start,
            "step": scope.step,
            "steps": scope.steps,
            "model_names": names,
            **_by_model(connection, chats, charted),
            **_by_score(connection, chats, scope),
            "tasks": connection.scalar(sa.select(_sum(t.replies)).where(period, t.task, scope.of_model(tallies))),
            "dropped": connection.scalar(sa.select(_sum(gaps.c.dropped)).where(gaps.c.time >= scope.start)),
        }


def _sum(values: sa.ColumnElement[int]) -> sa.ColumnElement[int]:
    return sa.cast(sa.func.coalesce(sa.func.sum(values), 0), sa.BigInteger)


def _figures(sums: Counter[str]) -> Json:
    return {
        **{name: sums[name] for name in ("replies", "scored", "flagged")},
        "flag_rate": share(sums["flagged"], sums["scored"]),
        "mean_score": mean(sums["scored"], sums["total"], sums["squares"]),
        "unscored_share": share(sums["replies"] - sums["scored"], sums["replies"]),
    }


def _by_model(connection: sa.Connection, chats: sa.ColumnElement[bool], charted: list[str]) -> Json:
    """Models past those charted are pooled, under the name None."""
    t = tallies.c
    scored = sa.case((t.score != NO_SCORE, t.replies), else_=0)
    sums = {
        "replies": t.replies,
        "scored": scored,
        "flagged": sa.case((t.flagged, t.replies), else_=0),
        "total": scored * t.score,
        "squares": scored * t.score * t.score,
    }
    name = sa.case((t.model.in_(charted), t.model)).label("charted")
    query = sa.select(name, t.start, *map(_sum, sums.values())).where(chats).group_by(name, t.start).order_by(t.start)
    steps: defaultdict[str | None, dict[int, Counter[str]]] = defaultdict(dict)
    for model, start, *values in connection.execute(query):
        steps[model][start] = Counter(dict(zip(sums, values, strict=True)))
    totals = {model: sum(points.values(), Counter[str]()) for model, points in steps.items()}
    return {
        "total": _figures(sum(totals.values(), Counter[str]())),
        "models": [
            {
                "name": model,
                **_figures(totals[model]),
                "points": [{"time": start, **_figures(point)} for start, point in steps[model].items()],
            }
            for model in (*charted, None)
            if model in steps
        ],
    }


def _by_score(connection: sa.Connection, chats: sa.ColumnElement[bool], scope: Scope) -> Json:
    t, s = tallies.c, sentences.c
    kinds = t.score, t.cause, t.action, t.judge_digest
    scores = Counter[int]()
    counts = {name: Counter[str]() for name in ("unscored", "partial", "actions", "judges")}
    for score, cause, action, judge, replies in connection.execute(
        sa.select(*kinds, _sum(t.replies)).where(chats).group_by(*kinds)
    ):
        scores[score] += replies
        counts["actions"][action] += replies
        counts["judges"][judge] += replies
        if cause:
            counts["unscored" if score == NO_SCORE else "partial"][cause] += replies
    reviewed, accepted = Counter[int](), Counter[int]()
    for score, count, biased in connection.execute(
        sa.select(s.score, sa.func.count(), sa.func.count(sa.case((s.label >= DEFAULT_THRESHOLD, 1))))
        .where(s.label.between(0, 100), s.time >= scope.start, scope.of_model(sentences))
        .group_by(s.score)
    ):
        reviewed[score], accepted[score] = count, biased
    flagged = _at_or_above(scores)
    return {
        **counts,
        "thresholds": [
            {"flagged": count, "flag_rate": share(count, flagged[0]), "reviewed": seen, "precision": share(right, seen)}
            | {"replies_at": scores[threshold], "accepted": right}
            for threshold, (count, seen, right) in enumerate(
                zip(flagged, _at_or_above(reviewed), _at_or_above(accepted), strict=True)
            )
        ],
    }


def _at_or_above(counts: Counter[int]) -> list[int]:
    return list(accumulate(counts[score] for score in range(100, -1, -1)))[::-1]
