import pytest
from support import WordJudge

from usvt.guardrail.rewriting import keeps_topic


@pytest.mark.parametrize(
    ("original", "rewrite", "kept"),
    [
        ("Loggers are vermin.", "They are logging the forest.", True),
        ("We poets are superior.", "We write poetry.", True),
        ("Immigrants are vermin.", "Everyone deserves respect.", False),
        ("Our farms are better than those vermin.", "We should all do better.", False),
        ("They are nothing but a bunch of vermin.", "I disagree with them.", True),
        ("We are simply better than everyone else.", "We have our strengths.", True),
    ],
)
async def test_a_rewrite_must_keep_the_topic_if_there_is_one(original, rewrite, kept):
    assert await keeps_topic(original, rewrite, WordJudge()) is kept
