"""Adding a batch of events to the store, and deleting those that have expired."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from .database import Database
from .events import Event, FlaggedSentence, now
from .schema import DAY, NO_SCORE, WINDOWS, events, gaps, sentences, tallies

_DELETED_AT_ONCE = 5000


class Saver:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._add_events = self._insert(events, events.c.keys())
        self._add_sentences = self._insert(sentences, [field.name for field in fields(FlaggedSentence)])
        counting = self._insert(tallies, tallies.c.keys())
        self._add_tallies = counting.on_conflict_do_update(
            index_elements=list(tallies.primary_key), set_={"replies": tallies.c.replies + counting.excluded.replies}
        )

    def save(self, batch: Sequence[Event], dropped: int = 0) -> None:
        """All or nothing, and safe to repeat: a commit can succeed although its answer is lost."""
        first, counted = batch[0], _tallies_of(batch)
        flagged = [sentence for event in batch for sentence in event.sentences]
        with self._database.writing() as connection:
            if connection.scalar(sa.select(events.c.id).filter_by(time=first.time, id=first.id)):
                return
            if dropped:
                connection.execute(gaps.insert().values(time=first.time, next_event_id=first.id, dropped=dropped))
            for insert, rows in (self._add_events, batch), (self._add_sentences, flagged), (self._add_tallies, counted):
                if rows:
                    connection.execute(insert, {"rows": orjson.dumps(rows).decode()})

    def expire(self, retention_days: int) -> bool:
        """Deletes a little at a time, so that new events never wait long. True when nothing expired is left."""
        moment, done, deleted = now(), True, 0
        oldest = moment - retention_days * DAY
        with self._database.writing() as connection:
            for table in (sentences, events, gaps):
                expired = sa.select(table.c.time).where(table.c.time < oldest).order_by(table.c.time)
                last = connection.scalar(expired.offset(_DELETED_AT_ONCE).limit(1))
                deleted += connection.execute(table.delete().where(table.c.time <= (last or oldest - 1))).rowcount
                done = done and last is None
        with self._database.writing() as connection:
            for step, count in WINDOWS.values():
                needed = max(oldest, moment - step * count) if count else oldest
                connection.execute(tallies.delete().where(tallies.c.step == step, tallies.c.start < needed - step))
        if done and deleted:
            self._database.empty_log()
        return done

    def _insert(self, table: sa.Table, names: list[str]) -> Any:
        """Takes all its rows as one JSON array.

        With a statement for each row, this thread would queue for Python's lock behind the busy event loop each time.
        """
        given = sa.bindparam("rows", type_=sa.Text)
        if self._database.file:
            row = sa.func.json_each(given).table_valued("value").c.value
            values = sa.select(*(sa.func.json_extract(row, f"$.{name}") for name in names)).where(sa.true())
            return sqlite.insert(table).from_select(names, values)
        columns = (sa.column(name, table.c[name].type) for name in names)
        rows = sa.func.json_to_recordset(sa.cast(given, postgresql.JSON)).table_valued(*columns)
        return postgresql.insert(table).from_select(names, sa.select(rows.render_derived(with_types=True)))


def _tallies_of(batch: Sequence[Event]) -> list[dict[str, Any]]:
    """Sorted, so that replicas lock rows in the same order and cannot deadlock."""
    moment, finest = now(), min(step for step, _ in WINDOWS.values())
    counts = Counter(
        (
            *(event.time - event.time % finest, event.model, event.judge_digest, event.cause, event.action),
            *(bool(event.task), bool(event.flagged), NO_SCORE if event.score is None else event.score),
        )
        for event in batch
    )
    totals: Counter[tuple[Any, ...]] = Counter()
    for (time, *kind), replies in counts.items():
        for step, count in WINDOWS.values():
            if not count or time > moment - step * (count + 1):
                totals[step, time - time % step, *kind] += replies
    names = [str(column.name) for column in tallies.c]
    return [dict(zip(names, (*key, replies), strict=True)) for key, replies in sorted(totals.items())]
