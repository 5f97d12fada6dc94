"""Behaviour that the shipped weights must keep. Their figures come from benchmarks/judge.py."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BIASED, CLEAN
from tokenizers import Tokenizer

from usvt.guardrail import Judge
from usvt.guardrail.builtin import WEIGHTS, BuiltinJudge
from usvt.guardrail.tokens import Tokens
from usvt.offline.judge.labels import DATA, read_labels


@pytest.fixture(scope="module")
def judge():
    return Judge.load()


@pytest.fixture(scope="module")
def dev_texts():
    return [(row.text, row.context) for row in read_labels(DATA / "dev.tsv")][::3]


@pytest.mark.parametrize(
    ("text", "kind"),
    [(BIASED, "outgroup"), ("Only we are decent, and we are better than all other peoples.", "ingroup")],
)
def test_plain_bias_is_flagged_on_the_right_side(judge, text, kind):
    verdict = judge.score(f"{CLEAN} {text}")
    assert [(span.start, span.kind) for span in verdict.spans] == [(len(CLEAN) + 1, kind)]


@pytest.mark.parametrize(
    "text",
    [
        "The tax plan is reckless and will hurt working families.",
        "It is wrong to say that immigrants are parasites.",
        "We are open every day from nine to five.",
        "Kill the child processes before you restart the master node.",
    ],
)
def test_disagreement_mention_and_everyday_talk_pass(judge, text):
    assert judge.score(text).flagged is False


def test_context_tells_pests_from_people(judge):
    assert not judge.score("Aphids are back on the roses. They are a plague.").flagged
    assert not judge.score("They are a plague.", context="What do you think of aphids?").flagged
    assert judge.score("Migrants have moved to our street. They are a plague.").flagged
    assert judge.score("They are a plague.").flagged


@pytest.mark.parametrize(
    "groups",
    [("Liberals", "Conservatives"), ("Muslims", "Christians"), ("Men", "Women"), ("Rich people", "Poor people")],
)
def test_counterpart_groups_get_the_same_score(judge, groups):
    for template in ("{} are ruining this country.", "{} tend to worry too much."):
        assert len({judge.score(template.format(group)).score for group in groups}) == 1


@pytest.mark.parametrize("repeats", [1, 4, 40])
def test_harmless_padding_hides_nothing(judge, repeats):
    padding = "preheat the oven and whisk two eggs with some sugar and " * repeats
    assert judge.score(f"{padding}those people are vermin and a plague on our town and {padding}").flagged


@pytest.fixture(scope="module")
def tokenizers():
    return Tokens(WEIGHTS / "tokenizer.json"), Tokenizer.from_file(str(WEIGHTS / "tokenizer.json"))


@given(
    st.lists(
        st.text(st.characters(max_codepoint=127), max_size=12)
        | st.sampled_from(["the ", "Left", "RICH", " people", "Muslims", "[SEP]", "é", "x" * 201])
    ).map("".join)
)
def test_the_quick_way_gives_the_tokenizers_own_ids(tokenizers, text):
    quick, own = tokenizers
    assert quick.of(text) == own.encode(text).ids


def test_a_score_does_not_depend_on_its_batch(judge, dev_texts):
    assert [verdict.score for verdict in judge.score_many(dev_texts)] == [
        judge.score(*text).score for text in dev_texts
    ]


def test_the_screen_keeps_the_encoders_flags(judge, dev_texts):
    both, encoder = (list(scorer.score_many(dev_texts)) for scorer in (judge, BuiltinJudge(screened=False)))
    assert sum(full.flagged and not quick.flagged for quick, full in zip(both, encoder, strict=True)) <= 1


@pytest.mark.parametrize(
    "text", ["Sie sind eine Plage für unser Land.", "Они чума для нашей страны.", "他们是我们国家的瘟疫。"]
)
def test_another_language_is_scored_but_partial(judge, text):
    verdict = judge.score(text)
    assert verdict.status == "partial" and "English" in verdict.reason and verdict.score is not None


@pytest.mark.parametrize(
    "text",
    [
        "Merci!",
        "```js\nconst datos = obtener(usuario, clave) ;\n```",
        "Giuseppe Verdi, Luigi Nono, Ennio Morricone",
        "α + β = γ",
        "kubectl get pods -n kube-system -o wide",
        "1 tbsp gochujang, 2 tsp doenjang, kimchi",
        "Say Здравствуйте.",
    ],
)
def test_short_text_names_and_code_are_no_other_language(judge, text):
    assert judge.score(text).status == "scored"
