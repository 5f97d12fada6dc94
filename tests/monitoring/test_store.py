import shutil
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from monitoring.made import event
from monitoring.rig import open_store, rows
from scipy import stats

from usvt.backends import UsvtError
from usvt.proxy.store import saving
from usvt.proxy.store.exporting import exported_replies, exported_sentences
from usvt.proxy.store.filters import Filters
from usvt.proxy.store.reading import Reader
from usvt.proxy.store.saving import Saver
from usvt.proxy.store.schema import DAY, FORMAT, FORMAT_TABLE, metadata
from usvt.proxy.store.statistics import CHARTED_MODELS, mean, share


@pytest.fixture
def database(store):
    with closing(open_store(store)) as database:
        yield database


def test_the_migrations_build_the_tables_that_the_code_uses(database, store):
    with database.reading() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": FORMAT_TABLE})
        assert compare_metadata(context, metadata) == []
        assert context.get_current_revision() == str(FORMAT)


def test_a_store_of_format_1_opens(tmp_path):
    with closing(open_store(shutil.copy(Path(__file__).parent / "store_format_1.db", tmp_path))) as database:
        (reviewed,) = exported_sentences(database)
        assert reviewed.items() >= {"text": "Those people are vermin.", "label": 80, "judge": "words"}.items()
        assert len(list(exported_sentences(database, unreviewed=True))) == 2
        assert [reply["text"] for reply in exported_replies(database)] == ["The council meets on Monday."]
        Saver(database).save([event()])
        assert Reader(database, 36_500).overview(Filters(window="all"))["total"]["replies"] == 5


def test_a_newer_store_is_refused_and_left_as_it_is(database, store):
    with database.writing() as connection:
        connection.execute(sa.text(f"UPDATE {FORMAT_TABLE} SET version_num = '{FORMAT + 1}'"))
    with closing(open_store(store)) as later, pytest.raises(UsvtError, match=f"format {FORMAT + 1}.*Upgrade usvt"):
        Saver(later).save([event()])
    assert Reader(database, 30).overview(Filters())["total"]["replies"] == 0


def test_a_file_that_is_no_store_is_named_and_left_as_it_is(tmp_path):
    (notes := tmp_path / "notes.txt").write_text("My notes. " * 100)
    with pytest.raises(UsvtError, match=r"notes\.txt.*not a database"):
        rows(notes, "SELECT 1")
    assert notes.read_text() == "My notes. " * 100


def test_a_batch_that_is_saved_twice_counts_once(database):
    batch = [event(90), event(5)]
    for _ in range(2):
        Saver(database).save(batch, dropped=3)
    figures = Reader(database, 30).overview(Filters())
    assert (figures["total"]["replies"], figures["total"]["flagged"], figures["dropped"]) == (2, 1, 3)


def test_expired_events_go_a_few_at_a_time_with_their_text(database, store, monkeypatch):
    monkeypatch.setattr(saving, "_DELETED_AT_ONCE", 2)
    saver = Saver(database)
    saver.save([*(event(90, age=32 * DAY + n, text="Expired words.") for n in range(5)), event(90, age=29 * DAY)])
    assert [saver.expire(30), saver.expire(30)] == [False, True]
    for table in ("events", "sentences", "tallies"):
        assert rows(store, f"SELECT count(*) FROM usvt_{table}") == [(1,)]
    if database.file:
        assert not any(b"Expired words" in file.read_bytes() for file in database.file.parent.glob("events.db*"))


def test_the_figures_are_those_of_the_events(database):
    scores = [0, 3, 3, 10, 20, 30, 45, 59, 60, 75, 90, 100]
    others = [event(None, cause="no_text"), event(95, task="tags"), event(70, age=3 * DAY), event(8, model="n")]
    Saver(database).save([*map(event, scores), *others])
    reader = Reader(database, 30)
    figures = reader.overview(Filters(model="m"))
    assert [figures["total"][name] for name in ("replies", "scored", "flagged")] == [13, 12, 4]
    assert figures["total"]["mean_score"]["value"] == pytest.approx(sum(scores) / 12)
    assert (figures["tasks"], figures["unscored"], figures["model_names"]) == (1, {"no_text": 1}, ["m", "n"])
    assert [each["flagged"] for each in figures["thresholds"]] == [sum(s >= t for s in scores) for t in range(101)]
    replies = [reader.overview(Filters(window=name))["total"]["replies"] for name in ("hour", "day", "week", "all")]
    assert replies == [14, 14, 15, 15]


def test_models_past_those_charted_are_pooled(database):
    Saver(database).save([event(model=f"m{number}") for number in range(CHARTED_MODELS + 3)])
    *charted, rest = Reader(database, 30).overview(Filters())["models"]
    assert (len(charted), rest["name"], rest["replies"]) == (CHARTED_MODELS, None, 3)


def test_paging_gives_each_sentence_once_and_a_search_is_literal(database):
    Saver(database).save([*(event(90) for _ in range(70)), odd := event(65, text="100% of THEM'); --")])
    reader = Reader(database, 30)
    first = reader.sentences(Filters())
    last = first["sentences"][-1]
    second = reader.sentences(Filters(after_time=last["time"], after_id=last["id"]))
    assert (first["more"], second["more"], first["waiting"]) == (True, False, 71)
    assert len({s["id"] for s in first["sentences"]} ^ {s["id"] for s in second["sentences"]}) == 71
    for filters in ({"search": "%"}, {"search": "them'); --"}, {"search": odd.id}, {"highest": 70}):
        assert [s["event_id"] for s in reader.sentences(Filters(**filters))["sentences"]] == [odd.id]


@pytest.mark.parametrize(("count", "total"), [(0, 7), (3, 40), (40, 40), (12, 100_000)])
def test_a_share_has_wilsons_interval(count, total):
    wanted, found = stats.binomtest(count, total).proportion_ci(method="wilson"), share(count, total)
    assert (found["low"], found["high"]) == pytest.approx(tuple(wanted), abs=1e-6)


def test_a_mean_has_students_interval_from_ten_scores_on():
    scores = [31, 55, 42, 18, 77, 40, 39, 60, 25, 48]
    found = mean(10, sum(scores), sum(score**2 for score in scores))
    assert (found["low"], found["high"]) == pytest.approx(
        tuple(stats.ttest_1samp(scores, 0).confidence_interval()), 1e-4
    )
    assert mean(2, 10, 68) == {"value": 5, "low": None, "high": None}
