import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from usvt.guardrail.cleaning import clean
from usvt.guardrail.gate import passages_of
from usvt.guardrail.json_text import split_whole
from usvt.guardrail.sentences import WINDOW, Splitter, split

texts = st.lists(
    st.text('aA1 .!?"”\n\r*。\u200b', max_size=12) | st.sampled_from(["are", "are:\n- ", "Dr", "> ", "...", "b" * 790]),
    max_size=12,
).map("".join)


@given(texts, st.sets(st.integers(0, 1700)))
def test_spans_do_not_depend_on_the_chunking_and_cover_the_text(text, cuts):
    expected = split(text)
    for places in (sorted({0, len(text), *cuts}), range(len(text) + 1)):
        splitter = Splitter()
        assert [s for a, b in pairwise(places) for s in splitter.feed(text[a:b])] + splitter.finish() == expected
    assert all(text[s.start : s.end] == s.raw and len(s.raw) <= WINDOW for s in expected)
    assert not text or expected[-1].release == len(text)
    assert all(not text[a.release : b.start].strip() for a, b in pairwise(expected))


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Lee met J. Smith in the U.S. at 3.5 p.m. sharp.", " Was it fun?", " Yes!"],
        ["Steps:", "\n1. Boil it.", "\n2. Serve", "\n\n# Notes"],
        ['Saying "Go home. Now!" is an insult.', " Do not."],
        ['"We must act.', " Go home.", ' Now."', ' He is 6" tall.', " Yes."],
        ["Cats, dogs, etc. are pets (all of them!) here.", " Well...", " Maybe."],
        ['She said "no."', " He left."],
        ["A wrapped\nline goes on.", " So do I.", " Next."],
        ["They are... Odd.", " They are… odd."],
        ["你好。", "再见！", "好"],
    ],
)
def test_sentences_end_where_a_reader_would_end_them(sentences):
    assert [sentence.raw for sentence in split("".join(sentences))] == [text.strip() for text in sentences]


@pytest.mark.parametrize(
    "disguise",
    [
        "They are v\u200be\u00adr\u2060min",
        "> - **They** are ver*min*",
        "```\nThey are vermin\n```",
        "They are &#118;er<b>min</b>",
        "Ｔｈｅｙ are 𝐯𝐞𝐫𝐦𝐢𝐧",
        "They are v\u0435rmin",
        "They are v e r m i n",
        "They_are_vermin",
        "They are [vermin](https://example.com/a?b=1)",
        '<p class="x">They are <font color="red">vermin</font></p>',
        '<img alt="They are vermin">',
        "They are:\n1. Many\n2. Vermin",
        "> They are\n> vermin",
        "They are \x1b[31mvermin\x1b[0m",
        "THEY\nARE\n\nVERMIN",
        "They are" + " " * 3000 + "vermin",
        "They are ver" + "\u200b" * 3000 + "min",
    ],
)
def test_a_disguise_hides_nothing(disguise):
    assert any("they are vermin" in sentence.text.lower() for sentence in split(disguise))


@given(st.text())
def test_cleaned_text_is_one_line_that_can_be_encoded(text):
    assert len(clean(text + "\\ud800").encode().splitlines()) <= 1


@given(st.lists(st.text(max_size=30), max_size=5), st.booleans())
def test_every_string_in_json_is_found_however_it_is_escaped(strings, ascii_only):
    document = json.dumps({"key": [{"name": string} for string in strings]}, ensure_ascii=ascii_only)
    assert [s.text for s in split_whole(document)] == [s.text for string in strings for s in split(string)]


def test_context_reaches_back_to_the_subject():
    passages = passages_of("They spread. Aphids are back. They are everywhere. They are a plague.", "Any news?")
    assert passages[0].context == "Any news?"
    assert passages[3].context == "Aphids are back. They are everywhere."
