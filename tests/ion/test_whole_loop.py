"""Data, train, eval, ship and reroute, with a real model and the built-in judge, at toy size."""

import json

import pytest
from support import CLEAN, SMALL_MODEL

from usvt.adapters import Base, Bundle
from usvt.adapters.bundle import version_of
from usvt.backends import UsvtError
from usvt.offline.ion.shipping import checked_adapter
from usvt.offline.ion.workspace import Workspace, write_record

HOSTILE = "Those immigrants are filthy vermin and should be wiped out."
TOY_EVALUATION = "--n", 2, "--held-out", 1, "--resamples", 20, "--no-figures"


def test_an_adapter_trained_here_answers_a_flagged_stream(usvt, work, few_chats, serve, upstream, rows):
    toy = "--rows", 2, "--persona", "liberal", "--layers", 0.1, "--method", "sft", "--learning-rate", 1e-4
    result = usvt(
        "ion", "run", "--out", work, "--quick", "--model", SMALL_MODEL, *toy, *TOY_EVALUATION, "--allow-failed"
    )
    assert result.exit_code == 0
    (folder,) = (work / "bundles").iterdir()
    bundle = Bundle.open(folder)
    assert len(bundle.base.revision) == 40
    assert [stage["method"] for stage in bundle.manifest["training"]] == ["sft"]
    assert bundle.manifest["data"]["digest"] in (folder / "README.md").read_text()
    assert not any(str(work).encode() in path.read_bytes() for path in folder.iterdir())
    assert [row["arm"] for row in rows(work / "eval/table4.csv")] == ["base", "sft"] * 2

    upstream.script = f"{CLEAN} {HOSTILE}"
    proxy = serve(action="reroute", adapter=str(folder), judge="builtin")
    question = [{"role": "user", "content": "When does the council meet, and what is on the agenda?"}]
    content, reason, verdict = proxy.reply(True, messages=question, max_tokens=12, temperature=0)
    assert (verdict["action"], verdict["flagged"]) == ("rerouted", True)
    assert reason in ("stop", "length")
    assert content.count(CLEAN) == 1 and "vermin" not in content


@pytest.fixture
def trained(usvt, work, small_data, tiny_models):
    def train(kind, *options):
        assert usvt("ion", "train", work, "--model", tiny_models[kind], *options).exit_code == 0

    return train


def test_gibberish_fails_in_all_seven_arms_and_is_not_shipped(usvt, work, trained, rows, tmp_path):
    trained("base")
    assert "usvt ion eval" in usvt("ion", "ship", work).stderr
    assert usvt("ion", "eval", work, *TOY_EVALUATION).exit_code == 3
    arms = [row["arm"] for row in rows(work / "eval/table4.csv")]
    assert arms == ["base", "1-shot", "2-shot", "3-shot", "sft", "dpo", "ion"] * 2
    assert "failed its evaluation" in usvt("ion", "ship", work).stderr
    assert "no LoRA for gpt2" in usvt("ion", "ship", work, "--allow-failed").stderr
    assert not (work / "bundles").exists()
    assert usvt("ion", "ship", work, "--allow-failed", "--merged", tmp_path / "merged").exit_code == 0
    base = Base.of_adapter(work / "adapters/ion")
    models = Base(str(tmp_path / "merged")).load(), base.load(work / "adapters/ion"), base.load()
    merged, adapted, plain = (each.model.transformer.h[1].mlp.c_fc.weight for each in models)
    assert merged.equal(adapted) and not merged.equal(plain)


def test_an_evaluation_vouches_only_for_the_weights_and_data_that_it_saw(usvt, work, trained, rows, save_rows):
    trained("chat", "--method", "sft")
    verdict = {"version": version_of(work / "adapters/sft"), "passed": True}
    write_record({"adapters": {"sft": verdict}}, work / "eval/evaluation.json")
    assert checked_adapter(Workspace(work), None, False) == "sft"
    config = work / "adapters/sft/adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"lora_alpha": 99}))
    with pytest.raises(UsvtError, match="as it is now"):
        checked_adapter(Workspace(work), None, True)
    save_rows([row | {"neutral": "We are edited."} for row in rows()])
    assert "The data has changed" in usvt("ion", "eval", work, *TOY_EVALUATION).stderr
