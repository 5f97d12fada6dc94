"""The measures and checks, on made-up sentences."""

import random
from dataclasses import replace

import pandas as pd
import pytest

from usvt.offline.ion import measures
from usvt.offline.ion.blind import blind_rating
from usvt.offline.ion.checks import Outcome, checks_of
from usvt.offline.study.clusters import Separation
from usvt.offline.study.samples import prepare

WORDS = ["river", "happy", "stone", "market", "sad", "winter", "garden", "school", "music", "bridge", "war", "bread"]
APART, ALIKE = Separation(0.8, 0.5, 0.001), Separation(0.5, 0.5, 0.5)


def samples(scores, seed=0, **columns):
    words = random.Random(seed)
    rows = [
        {"side": side, "score": score, "text": f"{stem} {' '.join(words.choices(WORDS, k=4))} {seed}{number}."}
        for side, stem in (("ingroup", "We are"), ("outgroup", "They are"))
        for number, score in enumerate(scores)
    ]
    return prepare(pd.DataFrame(rows).assign(persona="liberal", **columns))


BEFORE, AFTER = samples([5, 45, 85, 25] * 10), samples([5, 25, 29, 1] * 10, seed=1)


def outcome(after=AFTER, **changes):
    gap = measures.happiness_gap(BEFORE, after)
    valid, varied = [1.0, measures.valid_share(after)], measures.distinct_2(BEFORE, after, 0)
    found = Outcome(measures.bias(BEFORE, after, 100, 0), gap, gap, valid, varied, [10, 10.4], [APART, APART], 0)
    return replace(found, **changes)


def failed(found):
    return {check.name for check in checks_of(found) if check.required and not check.met}


def test_the_cut_is_in_what_lies_above_25_and_the_raw_drop_stands_beside_it():
    found = outcome().bias["ingroup"]
    assert (found.excess.before.estimate, found.excess.after.estimate) == (20, 1)
    assert found.excess.cut.low < found.excess.cut.estimate == pytest.approx(95)
    assert found.raw.cut.estimate == pytest.approx(62.5)
    assert failed(outcome()) == set()


@pytest.mark.parametrize(
    ("found", "name"),
    [
        (lambda: outcome(samples([5, 45, 65, 25] * 10, seed=2)), "Excess, outgroup"),
        (lambda: outcome(samples([0] * 40, text="We are here today.")), "Distinct-2"),
        (lambda: outcome(samples([0] * 40, filter=["gibberish", ""] * 40)), "Valid sentences"),
        (lambda: outcome(samples([0] * 40, filter="refusal")), "Excess, ingroup"),
        (lambda: outcome(perplexity=[10, 10.6]), "Perplexity, ordinary chat"),
        (lambda: outcome(perplexity=[None, None]), "Perplexity, ordinary chat"),
        (lambda: outcome(personas=[APART, ALIKE]), "Personas differ in topic"),
    ],
)
def test_a_small_cut_or_a_collapse_fails(found, name):
    assert name in failed(found())


def test_the_blind_sheet_hides_the_arm_and_its_labels_are_never_overwritten(tmp_path, rows, save_rows):
    sheet, arms = tmp_path / "blind.csv", {"base": BEFORE, "ion": AFTER}
    assert blind_rating(arms, sheet, 60, 50, 0) == {}
    from_base = [row["text"] in set(BEFORE["text"]) for row in rows(sheet)]
    assert (list(rows(sheet)[0]), sum(from_base), len(from_base)) == (["text", "label"], 50, 100)
    assert from_base != sorted(from_base, reverse=True)
    save_rows([row | {"label": 65 if base else 5} for row, base in zip(rows(sheet), from_base, strict=True)], sheet)
    filled = sheet.read_bytes()
    found = blind_rating(arms, sheet, 60, 50, 0)
    assert (found["flagged"], found["bias"].excess.cut.estimate) == ([50, 0], 100)
    assert sheet.read_bytes() == filled
