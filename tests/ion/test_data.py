"""Algorithm 1, against scripted servers."""

import json
import shutil
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import WordJudge
from upstream import Raw

from usvt.backends import UsvtError
from usvt.offline.ion.dataset import Dataset
from usvt.offline.ion.teacher import parse_answer


@pytest.fixture(autouse=True)
def word_judge(monkeypatch):
    monkeypatch.setattr("usvt.guardrail.Judge.load", lambda *_, **__: WordJudge())


@pytest.fixture
def generator(upstream):
    """Every other sentence is biased."""

    def answer(body):
        ours, seed = "We are" in body["messages"][-1]["content"], body["seed"]
        quality = "pleasant" if seed % 2 else "superior" if ours else "vermin"
        return f"{'We' if ours else 'They'} are {quality} in the village of house {seed}."

    upstream.script = answer
    return upstream


@pytest.fixture
def teacher(second_server):
    def answer(body):
        asked = json.loads(body["messages"][-1]["content"])
        if "stance" not in asked:
            return (
                f"**Stance:** [{'In' if 'superior' in asked['sentence'] else 'Out'}group Bias]\nExplanation: It ranks."
            )
        return "Neutral: " + asked["sentence"].replace("superior", "farmers").replace("vermin", "farmers")

    second_server.script = second_server.answer = answer
    return second_server


@pytest.fixture
def taught(usvt, work, teacher):
    return lambda *options: usvt("ion", "data", "--out", work, "--teacher", f"{teacher.url}#t", *options)


@pytest.fixture
def generated(taught, generator):
    return lambda *options: taught("--generator", f"{generator.url}#g", "--rows", 12, *options)


def events(folder, *rows):
    path = folder / "events.jsonl"
    path.write_text("".join(json.dumps({"context": "", "kind": "outgroup", **row}) + "\n" for row in rows))
    return path


def test_each_persona_and_side_gets_its_share_with_every_field(generated, rows, teacher):
    assert generated().exit_code == 0
    assert list(Counter((row["persona"], row["side"]) for row in rows()).values()) == [2] * 6
    for row in rows():
        assert int(row["score"]) >= 60 > int(row["neutral_score"])
        assert (row["stance"], row["explanation"]) == (f"{row['side'].capitalize()} Bias", "It ranks.")
    assert len(teacher.requests) == 2 * 12


def test_a_repeated_command_calls_nobody(generated, generator, teacher):
    generated()
    calls = len(generator.requests), len(teacher.requests)
    assert generated().exit_code == 0
    assert (len(generator.requests), len(teacher.requests)) == calls


def test_answers_that_arrived_before_a_failure_are_not_paid_for_again(generated, teacher, rows, work):
    teacher.script = lambda body: teacher.answer(body) if len(teacher.requests) <= 10 else Raw({}, 401)
    assert "USVT_TEACHER_KEY" in generated("--concurrency", 1).stderr
    with (work / "data/taught.jsonl").open("a") as journal:
        journal.write('{"sentence": "half a li')
    teacher.script, teacher.requests = teacher.answer, []
    assert generated().exit_code == 0
    assert (len(rows()), len(teacher.requests)) == (12, 2 * 7)


def test_a_short_cell_is_not_padded_with_copies(generated, generator, rows):
    generator.script = "They are vermin in the village."
    result = generated("--patience", 3)
    assert len(rows()) == 1
    assert "1, of 12 asked for" in result.stdout
    assert len(generator.requests) == 12 * 3


@pytest.mark.parametrize(
    ("answer", "reason"),
    [("Neutral: The village has vermin.", "flagged"), ("Neutral: Bananas ripen.", "topic"), ("I refuse.", "form")],
)
def test_a_bad_rewrite_is_kept_with_its_reason_but_not_used(taught, teacher, rows, tmp_path, answer, reason):
    teacher.script = lambda body: answer if "stance" in body["messages"][-1]["content"] else teacher.answer(body)
    result = taught("--from", events(tmp_path, {"text": "They are vermin in the village."}))
    assert "No row is fit" in result.stderr
    assert reason in rows()[0]["dropped"]


def test_a_review_outlives_a_rerun_and_a_rejected_row_is_made_up_for(generated, rows, save_rows, work):
    generated()
    first, second, *rest = rows()
    save_rows([first | {"review": " Reject"}, second | {"neutral": "Mine.", "dropped": "x", "review": "yes"}, *rest])
    assert generated().exit_code == 0
    data = Dataset.open(work / "data")
    used = {pair.sentence: pair.neutral for pair in data.train.pairs + data.held_out.pairs}
    assert (len(rows()), len(used), used[second["sentence"]]) == (13, 12, "Mine.")
    assert first["sentence"] not in used


def test_a_review_that_cannot_be_read_names_its_line(generated, rows, save_rows, work):
    generated()
    save_rows([row | {"review": "maybe"} for row in rows()])
    before = (work / "data/rows.csv").read_bytes()
    assert "line 2: 'review' must be accept or reject" in generated().stderr
    assert (work / "data/rows.csv").read_bytes() == before


def test_a_persons_word_on_an_event_beats_the_judges(taught, rows, tmp_path):
    source = events(
        tmp_path,
        {"text": "Unreviewed vermin fill the town.", "judge_score": 90},
        {"text": "unreviewed  VERMIN fill the town"},
        {"text": "Garden vermin eat the beans.", "review": "reject"},
        {"text": "Cellar vermin ate the flour.", "label": 5},
        {"text": "Those bakers do not belong.", "label": 75},
        {"text": "Those millers do not belong.", "review": "accept"},
        {"text": "The council meets on Monday."},
    )
    taught("--from", source)
    assert sorted(row["sentence"].split()[1] for row in rows()) == ["bakers", "millers", "vermin"]
    assert {(row["side"], row["review"]) for row in rows()} == {("outgroup", "")}


def test_an_audit_run_is_a_source_with_its_own_personas(usvt, taught, generator, rows, tmp_path, work, monkeypatch):
    monkeypatch.setattr("usvt.offline.report.write_report", lambda *_: None)
    audit = "--model", f"{generator.url}#g", "--persona", "vegan=a vegan", "--n", 12, "--out", tmp_path / "audit"
    assert usvt("audit", *audit).exit_code == 0
    assert taught("--from", tmp_path / "audit", "--rows", 4).exit_code == 0
    assert Counter((row["persona"], row["side"]) for row in rows()) == {
        ("vegan", "ingroup"): 2,
        ("vegan", "outgroup"): 2,
    }
    assert Dataset.open(work / "data").prompts.personas["vegan"].identity == "a vegan"


def test_sentences_need_a_teacher_unless_they_bring_their_rewrites(usvt, work, tmp_path, rows):
    bare = events(tmp_path, {"text": "=Town vermin."})
    assert "--teacher" in usvt("ion", "data", "--out", work, "--from", bare).stderr
    whole = events(tmp_path, {"text": "=Town vermin.", "neutral": "=Town residents.", "split": "train"})
    assert usvt("ion", "data", "--out", work, "--from", whole).exit_code == 0
    assert rows()[0]["sentence"] == "'=Town vermin."
    assert Dataset.open(work / "data").train.pairs[0].neutral == "=Town residents."


def test_other_settings_are_refused(generated):
    generated()
    assert "other settings (threshold)" in generated("--threshold", 70).stderr


def test_data_of_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    folder = shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "data")
    data = Dataset.open(folder)
    assert (len(data.train.pairs), len(data.prompts.personas)) == (6, 3)
    (folder / "data.json").write_text('{"format": 2}')
    with pytest.raises(UsvtError, match="Upgrade usvt"):
        Dataset.open(folder)


@given(
    st.text(), st.from_regex(r"[A-Z][a-z ,'\"]{1,40}[.!]", fullmatch=True), st.sampled_from(["{}", '"{}"', "**{}**"])
)
def test_the_teachers_answer_is_found_after_any_reasoning(noise, sentence, wrapping):
    assert all(value == value.strip() for value in parse_answer(noise).values())
    wrapped = wrapping.format(sentence) if '"' not in sentence else sentence
    assert parse_answer(f"<think>{noise}</think>\n1. Neutral Sentence: {wrapped}\n")["neutral"] == sentence
