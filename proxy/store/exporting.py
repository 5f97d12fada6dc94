"""Stored text in the form that the training commands read."""

from collections.abc import Iterator
from datetime import UTC, datetime

import sqlalchemy as sa

from ...backends import Json
from .database import Database
from .reading import WITH_EVENT, plain, review_of
from .schema import events, sentences

_s, _e = sentences.c, events.c


def exported_sentences(database: Database, model: str | None = None, unreviewed: bool = False) -> Iterator[Json]:
    """No key is named `score`: the training commands would take it for a person's label."""
    columns = _s.id, _s.time, _s.model, _s.text, _s.context, _s.kind, _s.score.label("judge_score"), _s.rewrite
    query = sa.select(*columns, _e.judge, _e.judge_digest, _s.label, _s.neutral).select_from(WITH_EVENT)
    for row in _rows(database, query if unreviewed else query.where(_s.label.between(0, 100)), sentences, model):
        label, neutral = row.pop("label"), row.pop("neutral")
        if label is not None:
            row |= {"label": label, "review": review_of(label)}
        yield row | ({"neutral": neutral} if neutral and review_of(label) == "accept" else {})


def exported_replies(database: Database, model: str | None = None) -> Iterator[Json]:
    """Whole chat replies, flagged or not, where the settings had them kept."""
    texts = _e.reply.label("text"), sa.func.coalesce(_e.prompt, "").label("context")
    query = sa.select(_e.id, _e.time, _e.model, *texts, _e.score.label("judge_score"), _e.judge, _e.judge_digest)
    return _rows(database, query.where(_e.reply != "", _e.task == ""), events, model)


def _rows(database: Database, query: sa.Select, table: sa.Table, model: str | None) -> Iterator[Json]:
    query = query.where(sa.true() if model is None else table.c.model == model).order_by(table.c.time, table.c.id)
    with database.reading() as connection:
        for row in connection.execute(query.execution_options(yield_per=500)).mappings():
            moment = datetime.fromtimestamp(row["time"] / 1000, UTC)
            yield {**plain(row), "time": moment.isoformat(timespec="milliseconds")}
