import openai
import pytest
from support import BIASED, CLEAN


def test_our_model_is_answered_by_the_judge(stage):
    create = stage.proxy().sdk.moderations.create
    results = create(model="usvt", input=[CLEAN, BIASED, ""]).results
    assert [result.flagged for result in results] == [False, True, False]
    assert results[1].category_scores.to_dict() == {
        "us-vs-them": 0.9,
        "us-vs-them/ingroup": 0,
        "us-vs-them/outgroup": 0.9,
    }
    assert results[1].categories.violence is None and results[1].usvt["spans"]
    (result,) = create(model="usvt", input=[{"type": "text", "text": text} for text in (CLEAN, BIASED)]).results
    assert result.flagged and not stage.upstream.requests


@pytest.mark.parametrize("named", [{}, {"model": "omni-moderation-latest"}])
def test_any_other_model_is_forwarded_as_it_is(stage, named):
    stage.upstream.script = {"id": "modr-up", "model": "omni", "results": [{"flagged": False}]}
    answer = stage.proxy(upstream=f"{stage.upstream.url}#chat-model").sdk.moderations.create(input=BIASED, **named)
    assert answer.to_dict() == stage.upstream.script and stage.upstream.requests[0].json == {"input": BIASED, **named}


def test_what_was_not_checked_is_never_called_clean(stage):
    create = stage.proxy().sdk.moderations.create
    with pytest.raises(openai.BadRequestError, match="only text"):
        create(model="usvt", input=[{"type": "image_url", "image_url": {"url": "data:,"}}])
    for text in ("Kaboom.", "Fine. " * 100 + "Kaboom."):
        with pytest.raises(openai.InternalServerError, match="could not be scored"):
            create(model="usvt", input=text)
