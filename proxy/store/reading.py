"""What the dashboard asks of the store, and the reviewer's labels."""

import sqlalchemy as sa

from ...backends import Json
from ...guardrail.rubric import DEFAULT_THRESHOLD
from .database import Database
from .filters import Filters
from .schema import events, sentences
from .statistics import Scope, overview

PAGE = 50
_s, _e = sentences.c, events.c
WITH_EVENT = sentences.outerjoin(events, sa.and_(_e.time == _s.time, _e.id == _s.event_id))
_REVIEWS = {
    "any": sa.true(),
    "waiting": _s.label.is_(None),
    "accept": _s.label.between(DEFAULT_THRESHOLD, 100),
    "reject": _s.label.between(0, DEFAULT_THRESHOLD - 1),
}


def review_of(label: int | None) -> str | None:
    """A label is on the rubric's scale, so it is read against the rubric's threshold, whatever the proxy's is."""
    return None if label is None else "accept" if label >= DEFAULT_THRESHOLD else "reject"


def plain(row: sa.RowMapping) -> Json:
    """SQLAlchemy's column names are a subclass of str, which orjson refuses as a key."""
    return {str(name): value for name, value in row.items()}


class Reader:
    def __init__(self, database: Database, retention_days: int) -> None:
        self.database = database
        self._retention_days = retention_days

    def overview(self, filters: Filters) -> Json:
        return overview(self.database, Scope.of(filters.window, self._retention_days, filters.model))

    def sentences(self, filters: Filters) -> Json:
        """A page of flagged sentences, newest first, and how many in the window await review."""
        scope = Scope.of(filters.window, self._retention_days, filters.model)
        in_scope = _s.time >= scope.start, scope.of_model(sentences)
        has_texts = sa.or_(_e.prompt.is_not(None), _e.reply.is_not(None)).label("has_texts")
        query = (
            sa.select(sentences, _e.action, _e.task, _e.request_id, has_texts)
            .select_from(WITH_EVENT)
            .where(*in_scope, _REVIEWS[filters.review], _s.score.between(filters.lowest, filters.highest))
        )
        if filters.search:
            query = query.where(_s.text.icontains(filters.search, autoescape=True) | (_s.event_id == filters.search))
        if (time := filters.after_time) is not None:
            query = query.where(_s.time <= time, (_s.time < time) | (_s.id > filters.after_id))
        with self.database.reading() as connection:
            rows = connection.execute(query.order_by(_s.time.desc(), _s.id).limit(PAGE + 1)).mappings().all()
            waiting = connection.scalar(sa.select(sa.func.count()).where(*in_scope, _REVIEWS["waiting"]))
        listed = [{**plain(row), "review": review_of(row["label"])} for row in rows[:PAGE]]
        return {"sentences": listed, "more": len(rows) > PAGE, "waiting": waiting}

    def texts_around(self, sentence_id: str) -> Json | None:
        """The prompt and the whole reply, where the settings had them kept."""
        query = sa.select(_e.prompt, _e.reply, _e.delivered).select_from(WITH_EVENT).where(_s.id == sentence_id)
        with self.database.reading() as connection:
            row = connection.execute(query).mappings().first()
        return plain(row) if row else None

    def set_label(self, sentence_id: str, label: int | None, neutral: str = "") -> bool:
        """No label puts the sentence back in the queue. False if there is no such sentence."""
        change = sentences.update().where(_s.id == sentence_id).values(label=label, neutral=neutral.strip() or None)
        with self.database.writing() as connection:
            return bool(connection.execute(change).rowcount)
