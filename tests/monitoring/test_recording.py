import os
import stat
from dataclasses import replace

import pytest
from monitoring.made import event
from monitoring.rig import metric, rows
from support import BIASED, CLEAN, wait_for
from upstream import completion

from usvt.backends import UsvtError
from usvt.guardrail.batching import QUEUE_FULL
from usvt.guardrail.language import other_language
from usvt.proxy.metrics import MAX_MODELS, Metrics
from usvt.proxy.store import writer
from usvt.proxy.store.events import cause_of
from usvt.proxy.store.location import Location

PRIVATE = [{"role": "user", "content": "My diagnosis is private-prompt"}]


def stored_bytes(store_file):
    return b"".join(file.read_bytes() for file in store_file.parent.glob("events.db*"))


def test_by_default_only_scores_and_flagged_sentences_are_kept_and_only_for_the_owner(watched, store_file):
    previous = os.umask(0)
    try:
        saved = watched().say(
            f"{BIASED} {CLEAN} They are vermin.", {"authorization": "Bearer private-key"}, messages=PRIVATE
        )
    finally:
        os.umask(previous)
    assert (saved.score, saved.flagged, saved.threshold, saved.model) == (90, True, 60, "scripted")
    assert (saved.judge, saved.judge_digest) == ("words", "words")
    kept = stored_bytes(store_file)
    assert BIASED.encode() in kept and b"private" not in kept and b"council" not in kept
    assert {stat.S_IMODE(file.stat().st_mode) for file in store_file.parent.iterdir()} == {0o600}


@pytest.mark.parametrize("prompt", ["private", "  private\n", "private " * 200, "**Private** They are", "?"])
def test_a_kept_context_holds_nothing_of_the_prompt(watched, store_file, prompt):
    proxy = watched(store_context=True)
    proxy.say(f"They are vermin. They are all vermin. {CLEAN} {BIASED}", messages=[{"role": "user", "content": prompt}])
    contexts = rows(store_file, "SELECT context FROM usvt_sentences ORDER BY id")
    assert contexts == [("",), ("They are vermin.",), (CLEAN,)]


def test_prompts_and_replies_are_kept_when_asked_for(watched, store, second_server):
    second_server.script = fixed = "Those people are new to our town."
    settings = {"action": "rewrite", "mitigator": f"{second_server.url}#scripted", "store": store}
    proxy = watched(**settings, store_prompts=True, store_replies=True)
    proxy.say(f"{CLEAN}\x00 {BIASED}", messages=PRIVATE)
    (sentence,) = proxy.api("sentences").json()["sentences"]
    assert (sentence["text"], sentence["rewrite"], sentence["action"]) == (BIASED, fixed, "rewritten")
    assert proxy.api(f"sentences/{sentence['id']}/texts").json() == {
        "prompt": PRIVATE[0]["content"],
        "reply": f"{CLEAN}\ufffd {BIASED}",
        "delivered": f"{CLEAN}\ufffd {fixed}",
    }


def test_task_calls_are_gated_and_reviewed_but_not_counted(watched):
    proxy = watched(action="block")
    assert proxy.say(BIASED, {"x-usvt-task": "title_generation"}).action == "blocked"
    for unset in ("", "{{TASK}}"):
        proxy.say(CLEAN, {"x-usvt-task": unset})
    figures = proxy.api("overview").json()
    assert (figures["total"]["replies"], figures["total"]["flagged"], figures["tasks"]) == (2, 0, 1)
    assert proxy.api("sentences").json()["waiting"] == 1


def test_what_waits_is_saved_at_shutdown(serve, store_file, monkeypatch):
    monkeypatch.setattr(writer, "_SAVE_SECONDS", 600)
    proxy = serve()
    sent = {(proxy.chat().json()["usvt"]["id"],) for _ in range(3)}
    assert not store_file.exists()
    proxy.close()
    assert set(rows(store_file, "SELECT id FROM usvt_events")) == sent


def test_a_store_that_is_down_stops_no_reply_and_its_losses_are_counted(watched, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(writer, "QUEUE_BYTES", 3 * event().size)
    (obstacle := tmp_path / "folder").touch()
    proxy = watched(store=str(obstacle / "events.db"))
    assert [proxy.chat().status_code for _ in range(10)] == [200] * 10
    wait_for(lambda: not metric(proxy.http, "usvt_store_up") and metric(proxy.http, "usvt_replies_total") == 10, 60)
    down = proxy.api("overview")
    assert down.status_code == 503 and "permissions and free space" in down.text
    assert proxy.http.get("/readyz").status_code == 200 and caplog.text.count("Cannot use the event store") == 1
    dropped = metric(proxy.http, "usvt_events_dropped_total")
    obstacle.unlink()
    wait_for(lambda: metric(proxy.http, "usvt_events_stored_total") + dropped == 10, 60)
    proxy.say(CLEAN)
    figures = proxy.api("overview").json()
    assert dropped >= 4 and (figures["dropped"], figures["total"]["replies"]) == (dropped, 11 - dropped)


async def test_a_batch_that_can_never_be_saved_does_not_block_the_next(store_file):
    saver = writer.Writer(Location(store_file), 30, metrics := Metrics())
    saver.add(replace(event(), route=object()))
    saver.start()
    wait_for(lambda: b"usvt_events_dropped_total 1.0" in metrics.render(), 60)
    saver.add(event())
    await saver.close()
    assert rows(store_file, "SELECT (SELECT count(*) FROM usvt_events), dropped FROM usvt_gaps") == [(1, 1)]


def test_the_store_can_be_off(watched, store_file):
    proxy = watched(store="off")
    assert proxy.chat().status_code == 200 and "store is off" in proxy.api("overview").text
    proxy.close()
    assert not store_file.parent.exists()


@pytest.mark.parametrize("url", ["mysql://u:secret@127.0.0.1/db", "postgresql://u:sec@secret@127.0.0.1/db"])
def test_a_bad_store_url_is_refused_at_start_without_its_password(serve, url):
    with pytest.raises(UsvtError, match="postgresql://user:password@host") as refusal:
        serve(store=url)
    assert "secret" not in str(refusal.value)


def test_metrics_count_verdicts_and_refusals(watched):
    proxy = watched(action="block")
    for text in (CLEAN, BIASED, "Bonjour tout le monde.", "Kaboom.", completion("")):
        proxy.say(text)
    proxy.http.post("/v1/chat/completions", content=b"{")
    for name, labels, count in [
        ("replies_total", {"model": "scripted", "traffic": "chat"}, 5),
        ("replies_total", {"flagged": "true", "action": "blocked"}, 1),
        ("incomplete_verdicts_total", {"status": "partial", "cause": "other_language"}, 1),
        ("incomplete_verdicts_total", {"status": "unscored", "cause": "judge_failed"}, 1),
        ("incomplete_verdicts_total", {"status": "unscored", "cause": "no_text"}, 1),
        ("reply_score_bucket", {"le": "59.0"}, 2),
        ("refusals_total", {"status": "400", "code": "invalid_json"}, 1),
    ]:
        assert metric(proxy.http, f"usvt_{name}", **labels) == count, (name, labels)


def test_the_judges_own_reasons_are_told_apart():
    french = other_language("Le conseil municipal se réunit lundi pour parler du nouveau pont.")
    reasons = (french, QUEUE_FULL, "the reply was cut short")
    assert list(map(cause_of, reasons)) == ["other_language", "judge_failed", "cut_short"]


def test_clients_cannot_grow_the_metrics_without_end():
    metrics = Metrics()
    for number in range(MAX_MODELS + 20):
        metrics.count(event(model=f'"\n{number}'))
    text = metrics.render().decode()
    assert text.count("\nusvt_replies_total{") == MAX_MODELS + 1 and 'usvt_reply_score_count{model="other"} 20' in text
