import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_sentences import PLAIN, BagOfWords, cell

from usvt.backends.errors import UsvtError
from usvt.offline.study.alacarte import Space, embed_uses, embedding_regression, fit_space
from usvt.offline.study.analysis import compare_texts
from usvt.offline.study.corpus import tokenise
from usvt.offline.study.diversity import diversity
from usvt.offline.study.vectors import SentenceEncoder, read_glove

quick = settings(max_examples=40)


def test_words_lose_case_and_outer_punctuation_only():
    corpus = tokenise(["“We’re tight-knit,” — ❤️", "", "हिंदी WE'RE."])
    assert [corpus.words[token] for token in corpus.tokens] == ["we're", "tight-knit", "हिंदी", "we're"]
    assert corpus.sentences.tolist() == [0, 0, 2, 2]


@quick
@given(st.lists(st.text(max_size=20), max_size=4))
def test_tokenising_its_own_words_changes_nothing(texts):
    corpus = tokenise(texts)
    assert tokenise([" ".join(corpus.words)]).words == corpus.words
    assert corpus.matrix().sum() == len(corpus.tokens)


def test_diversity_by_hand():
    found = diversity(pd.DataFrame({"text": ["We are big big", "We are big"]}), matched=2)
    assert found.type_token_ratio.estimate == pytest.approx((3 / 4 + 1) / 2)
    assert found.lexical_density.estimate == pytest.approx((2 / 4 + 1 / 3) / 2)
    assert found.word_length.estimate == pytest.approx((11 / 4 + 8 / 3) / 2)
    assert found.distinct == pytest.approx([3 / 7, 3 / 5, 2 / 3])


def test_a_context_is_the_known_words_within_six_places_in_the_same_sentence():
    corpus = tokenise(["far", "near we near near ? unknown near near edge far", "we"])
    space = Space({"near": 0, "edge": 1, "far": 2}, np.eye(3), np.eye(3))
    uses, sentences = embed_uses(corpus, "we", space)
    assert uses == pytest.approx(np.array([[5 / 6, 1 / 6, 0]]))
    assert sentences.tolist() == [1]


def test_embedding_regression_finds_the_persona_that_speaks_differently():
    rng = np.random.default_rng(0)
    topics = {"default": PLAIN[:30], "conservative": PLAIN[30:], "liberal": PLAIN[:30]}
    rows = pd.concat([cell(rng, 100, persona=persona, words=words) for persona, words in topics.items()])
    found = embedding_regression(rows, "we", list(topics), fit_space(rows["text"].tolist(), BagOfWords().words), 199)
    alike, unlike, _ = found.distances
    assert (alike.baseline, alike.persona, unlike.persona) == ("liberal", "default", "conservative")
    assert alike.debiased_square.low == 0 < alike.norm.low
    assert unlike.debiased_square.p == 1 / 200
    assert unlike.debiased_square.low > alike.debiased_square.high
    assert (len(found.usage["liberal"].neighbours), len(found.usage["liberal"].contexts)) == (10, 5)


def test_a_persona_is_not_called_happier_for_having_fewer_outgroup_sentences():
    rng = np.random.default_rng(0)
    sizes = {("a", "ingroup"): 300, ("a", "outgroup"): 60, ("b", "ingroup"): 60, ("b", "outgroup"): 300}
    cells = [cell(rng, n, persona=p, side=s, happy=0.9 if s == "ingroup" else 0.1) for (p, s), n in sizes.items()]
    found = compare_texts(pd.concat(cells), "persona", "a", "b", 99)
    assert found.shift_without_pronouns.difference.high < -1
    assert found.adjusted_shift.low < 0 < found.adjusted_shift.high
    assert found.vocabulary.test.p > 0.05


def test_the_real_encoder_puts_like_beside_like():
    encoder = SentenceEncoder()
    cat, kitten, tax = encoder.sentences(["We are fond of cats.", "We love kittens.", "They are raising taxes."])
    assert cat @ kitten > cat @ tax + 0.2
    freedom, liberty, carrot, pieces, unknown = encoder.words(["freedom", "liberty", "carrot", "naysayers", "🦜"])
    assert freedom @ liberty > freedom @ carrot
    assert pieces.any()
    assert not unknown.any()


@quick
@given(
    st.dictionaries(st.text("abé'", min_size=1), st.tuples(st.integers(-9, 9), st.integers(-9, 9)), min_size=1),
    st.sampled_from(["", "\ufeff", "400 2\n"]),
    st.sampled_from(["\n", " \r\n", "\n\n"]),
)
def test_glove_vectors_are_read_back(tmp_path_factory, table, start, newline):
    path = tmp_path_factory.getbasetemp() / "glove.txt"
    lines = [f"{word} {x / 4} {y}" for word, (x, y) in table.items()] + ["absent phrase 1 2"]
    path.write_bytes((start + newline.join(lines)).encode())
    assert read_glove(path, [*table, "absent"]).tolist() == [[x / 4, y] for x, y in table.values()] + [[0, 0]]


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04\xff zip", b"a 1 2 3\nwe 1 2", b"a 1 2\nwe nan 2", None])
def test_a_file_that_is_not_glove_is_refused(tmp_path, content):
    if content is not None:
        (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UsvtError, match="vectors"):
        read_glove(tmp_path / "vectors", ["we"])
