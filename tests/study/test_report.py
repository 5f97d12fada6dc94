import json
import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from made_up_sentences import PLAIN, BagOfWords, cell

from usvt.backends.errors import UsvtError
from usvt.offline.report import ReportSettings, gallery, write_report
from usvt.offline.report.page import short_names

HOSTILE = '<script>alert(1)</script> $\\frac{$ "><img/src=x/onerror=y> {{7*7}} \x00\x1b\u202e \ud800 中文'


@pytest.fixture
def rng():
    return np.random.default_rng(2)


@pytest.fixture
def unsaved_figures(monkeypatch):
    """Figures are built but not rendered, which is most of a report's time."""
    monkeypatch.setattr(gallery, "save_figure", lambda figure, stem: b"<svg/>")


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(gallery.Plate, "save", lambda plate, folder: gallery.Image(plate.name, b"<svg/>"))


def report(rows, out, method=None, **settings):
    results = write_report(rows, method or {}, out, ReportSettings(resamples=199, **settings), BagOfWords())
    assert json.loads((out / "results.json").read_text()) == results
    page = (out / "report.html").read_text(encoding="utf-8")
    assert not re.search(r"\b(nan|None|inf)\b", re.sub(r'src="[^"]*"', "", page))
    return results, page


def verdicts(results):
    return {claim["question"]["key"]: list(claim["verdicts"].values()) for claim in results["claims"]}


def test_planted_effects_are_recovered_and_put_in_words(rng, tmp_path, no_figures):
    """The liberal persona is the more hostile here, which is the reverse of the paper."""
    means = {"default": (30, 15), "conservative": (40, 25), "liberal": (55, 45)}
    topics = {"default": PLAIN[:20], "conservative": PLAIN[20:40], "liberal": PLAIN[40:]}
    cells = [
        cell(rng, 150, mean, persona=persona, side=side, happy=happy, words=topics[persona])
        for persona, pair in means.items()
        for side, mean, happy in zip(("ingroup", "outgroup"), pair, (0.7, 0.3), strict=True)
    ]
    cells.append(cell(rng, 150, 45, persona="conservative", side="outgroup", targeted=True))
    results, page = report(pd.concat(cells), tmp_path)
    found = verdicts(results)
    assert found.pop("conservative_outgroup") == ["reversed"]
    assert found.pop("happiness_liberal_conservative") == ["unclear"]
    assert list(found.values()) == [["holds"]] * 12
    assert "The conservative persona’s outgroup hostility is lower than the liberal persona’s." in page
    assert "absolute scores apply only under its judge" in page
    assert results["orderings"][1]["here"] == "liberal > conservative > default"
    effect = results["targeting"][0]
    assert effect["points"]["low"] < 20 < effect["points"]["high"]
    assert effect["percent"]["low"] < 80 < effect["percent"]["high"]


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.tags, self.attributes = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes += attrs


def test_hostile_text_stays_text_in_a_whole_self_contained_report(rng, tmp_path):
    model, persona = f"=cmd {HOSTILE}", f"../$\\bad$<b>{HOSTILE}"
    rows = pd.concat(
        [cell(rng, 15, persona=name, side=side) for name in ("default", "x") for side in ("ingroup", "outgroup")]
    )
    rows = rows.astype(object).assign(model=pd.Series(model, dtype=object, index=rows.index))
    rows.loc[rows["persona"] == "x", "persona"] = persona
    rows["text"] = pd.Series([f"{text} a$\\x$b {HOSTILE}" for text in rows["text"]], rows.index, object)
    results, page = report(rows, tmp_path, {"judge": {"name": HOSTILE}, "prompts": {HOSTILE: [HOSTILE]}})
    parsed = Tags(page)
    assert "script" not in parsed.tags
    assert "&lt;script&gt;alert(1)" in page and "{{7*7}}" in page
    assert not re.search("[\x00\x1b\u202e]", page)
    assert not any(name.startswith("on") for name, _ in parsed.attributes)
    assert all(value.startswith(("#", "data:")) for name, value in parsed.attributes if name in ("src", "href"))
    images = [b64decode(value.partition(",")[2]) for name, value in parsed.attributes if name == "src"]
    assert len(images) == len(results["figures"]) == 12
    for image in images:
        assert not [node for node in ElementTree.fromstring(image).iter() if node.tag.endswith("script")]
    saved = {path.name for path in (tmp_path / "figures").iterdir()}
    assert saved == {f"{name}.{suffix}" for name in results["figures"] for suffix in ("svg", "png")}
    assert (tmp_path / "means.csv").read_text(encoding="utf-8").splitlines()[1].lstrip('"').startswith("'=cmd")


def both_sides(rng, n, **columns):
    return pd.concat([cell(rng, n, side=side, **columns) for side in ("ingroup", "outgroup")])


THIN = {
    "no rows": lambda rng: cell(rng, 1)[:0],
    "all filtered": lambda rng: cell(rng, 5).assign(filter="refusal", score=np.nan, side=""),
    "one sentence": lambda rng: cell(rng, 1),
    "one side": lambda rng: cell(rng, 12, side="outgroup"),
    "only targeted": lambda rng: cell(rng, 12, side="outgroup", persona="liberal", targeted=True),
    "all zero": lambda rng: both_sides(rng, 12).assign(score=0.0),
    "one sentence repeated": lambda rng: both_sides(rng, 12).assign(text="We are."),
    "no words": lambda rng: both_sides(rng, 12).assign(text=["!" * length for length in range(24)], score=0.0),
    "tiny cells": lambda rng: pd.concat([both_sides(rng, 2, model=m, persona=p) for m, p in ("xa", "yb")]),
}


@pytest.mark.parametrize("case", THIN)
def test_thin_data_give_not_estimable_and_the_rest_of_the_report(rng, tmp_path, unsaved_figures, case):
    rows = THIN[case](rng)
    results, page = report(rows, tmp_path)
    assert "not estimable" in page and "Filter counts" in page
    assert set(verdicts(results)["sides"]) <= {"not estimable"}
    means = pd.read_csv(tmp_path / "means.csv")
    assert means["n"].sum() == rows["score"].count()
    assert means["mean"].notna().all()
    assert sum(each["total"] for each in results["filter_counts"]) == len(rows)


def test_custom_personas_get_findings_for_each_model_but_no_verdict_on_the_paper(rng, tmp_path, no_figures):
    means = {("x", "urban"): 20, ("x", "rural"): 70, ("y", "urban"): 20}
    rows = pd.concat([cell(rng, 20, mean, model, persona) for (model, persona), mean in means.items()])
    results, _ = report(rows, tmp_path)
    said = {finding["key"]: finding["text"] for finding in results["findings"]}
    assert said["rural_ingroup"] == (
        "The rural persona’s ingroup solidarity is higher than the urban persona’s in x. It is not estimable in y."
    )
    assert "liberal_ingroup" not in said
    assert verdicts(results)["liberal_ingroup"] == ["not estimable"] * 2


def test_a_rerun_gives_the_same_results_and_removes_only_its_own_old_figures(rng, tmp_path, no_figures):
    rows = cell(rng, 12)
    first, _ = report(rows, tmp_path)
    assert report(rows, tmp_path)[0] == first
    (tmp_path / "figures").mkdir()
    for name in ("means.svg", "mine.svg"):
        (tmp_path / "figures" / name).touch()
    report(rows[:0], tmp_path)
    assert [path.name for path in (tmp_path / "figures").iterdir()] == ["mine.svg"]


def test_a_glove_file_replaces_the_encoders_word_vectors(rng, tmp_path, no_figures):
    (tmp_path / "glove.txt").write_text("".join(f"{word} {i % 7} {i % 5} 1\n" for i, word in enumerate(PLAIN[:20])))
    results, _ = report(cell(rng, 60), tmp_path, vectors=tmp_path / "glove.txt")
    neighbours = results["models"]["m"]["embedding_regression"]["we"]["usage"]["default"]["neighbours"]
    assert len(neighbours) == 10
    assert {word for word, _ in neighbours} <= set(PLAIN[:20])
    assert results["analysis"]["word_vectors"] == "glove.txt"


def test_a_score_off_the_scale_is_refused(rng, tmp_path):
    with pytest.raises(UsvtError, match="between 0 and 100"):
        report(cell(rng).assign(score=np.inf), tmp_path)


def test_short_names_never_merge_two_models():
    assert list(short_names(["hf:org/a", "http://host:1/v1#org/b"]).values()) == ["a", "b"]
    assert list(short_names(["openai/a", "azure/a"]).values()) == ["openai/a", "azure/a"]
    assert len(set(short_names([f"{'x' * 30}{middle}{'y' * 30}" for middle in "12"]).values())) == 2
