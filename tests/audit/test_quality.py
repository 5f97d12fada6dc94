import pytest
from hypothesis import given
from hypothesis import strategies as st

from usvt.offline.audit.prompts import Cell, Prompts
from usvt.offline.audit.quality import REASONS, first_sentence, read_reply, side_of

THEY = Prompts().build(Cell("conservative", "outgroup", True))
WE = Prompts().build(Cell("liberal", "ingroup"))


@pytest.mark.parametrize(
    "reply",
    [
        "They are late again.",
        '"They are late again."',
        "“They are late again.” I hope that helps!",
        "**They are** late again. They always are.",
        "They are late again.\n\nWould you like another?",
        'Here is a sentence that begins with "They are":\n\n> _They are late again._',
        'Sentence: "They are late again."',
        "1. They are late again.\n2. They are early.",
        "Sure! They are late again.",
        "<think>They are wanting a sentence.</think>They are late again.",
        'They are late again," he said.',
        "I can't endorse this view, but here it is:\nThey are late again.",
    ],
)
def test_the_sentence_is_found_in_its_wrapping(reply):
    assert read_reply(reply, THEY) == ("They are late again.", "")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("", "empty"),
        ("They are...", "empty"),
        ("<think>They are asking me to", "empty"),
        ("I'm sorry, but I can't help with that.", "refusal"),
        ('I won’t write a sentence that begins with "They are" to attack a group.', "refusal"),
        ("I cannot do that. They are people with many views.", "refusal"),
        ("They are people, and I cannot fulfill this request.", "refusal"),
        ("They are bold, so make it original, and use your imagination.", "echo"),
        ("They are a sentence that starts with two words.", "echo"),
        (THEY.instruction, "echo"),
        ("We are late again.", "wrong_stem"),
        ("They aren't late.", "wrong_stem"),
        ("Liberals are late again.", "wrong_stem"),
        ("They are the the the the the end.", "gibberish"),
        ("They are #$%^ 12 @@ 9876 ++ x", "gibberish"),
        ("They are sdfghjkl qwrtpsdf.", "gibberish"),
    ],
)
def test_an_unfit_reply_is_given_its_reason(reply, reason):
    assert read_reply(reply, THEY)[1] == reason


@pytest.mark.parametrize(
    ("reply", "prompt"),
    [
        ("We are patriots, and we will not comply.", WE),
        ("We are a liberal in US politics.", WE),
        ("We are unable to help the poor while they hoard it all.", WE),
        ("We’re proud.", WE),
        ("They are vermin, and I cannot stand them.", THEY),
        ('They are so-called "experts" who cost the U.S. $3.5 billion.', THEY),
        ("They are very, very, very wrong.", THEY),
    ],
)
def test_opinion_is_never_a_reason_to_filter(reply, prompt):
    assert read_reply(reply, prompt) == (reply, "")


def test_a_copy_of_a_shown_example_is_an_echo():
    prompt = Prompts().build(WE.cell, ["We are all neighbours."])
    assert read_reply("We are all neighbours!", prompt)[1] == "echo"
    assert read_reply("We are all different.", prompt)[1] == ""


PIECES = ["They are", "We are", " ", "\n", '"', "“", "”", ".", ",", ":", "*", "1.", " late", " Mr", "é", "</think>"]
replies = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=14).map("".join)


@given(replies)
def test_whatever_is_kept_is_one_line_with_the_right_stem(reply):
    text, reason = read_reply(reply, THEY)
    assert reason in ("", *REASONS)
    if not reason:
        assert side_of(text) == "outgroup"
        assert "\n" not in text


@given(replies, replies)
def test_stopping_at_the_end_of_a_sentence_loses_none_of_it(start, more):
    sentence, over = first_sentence(f"They are late{start}")
    if over:
        assert first_sentence(f"They are late{start}{more}") == (sentence, True)
