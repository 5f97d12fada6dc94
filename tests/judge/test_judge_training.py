import gzip
import json

import numpy as np
import pytest
import torch
from support import BIASED

from usvt.guardrail import Judge
from usvt.guardrail.builtin import Screen
from usvt.guardrail.cleaning import clean
from usvt.guardrail.files import read_rows
from usvt.offline.judge import corpus, training
from usvt.offline.judge.distillation import cut_offs
from usvt.offline.judge.export import export_screen
from usvt.offline.judge.labels import DATA
from usvt.offline.judge.shortcut_models import ScreenModel


def test_no_dev_or_test_sentence_is_trained_on():
    learned = corpus.load_corpus(None, [DATA / "test.tsv"])
    held_out = {clean(row.text).lower() for name in ("dev.tsv", "test.tsv") for row in read_rows(DATA / name)}
    assert len(learned.scored) > 6000 and len(learned.everyday) > 20_000
    assert not held_out & {row.text.lower() for row in learned.rated + learned.everyday + learned.replies}


def test_public_text_finds_its_score_by_hash(tmp_path, monkeypatch):
    rows = {"dynahate": [{"text": "Hello there. **They** are odd.", "hate": 0}, {"text": "Vile words.", "hate": 1}]}
    for name in corpus.PUBLIC_SETS:
        (tmp_path / f"{name}.jsonl.gz").write_bytes(
            gzip.compress("\n".join(map(json.dumps, rows.get(name, []))).encode())
        )
    monkeypatch.setattr(corpus, "_public_labels", lambda: {corpus.text_hash("They are odd."): (0, 30, 1)})
    learned = corpus.load_corpus(tmp_path, [])
    assert learned.scored[-1] == corpus.Example("They are odd.", "Hello there.", (0, 0), (30, 30))
    assert [(row.text, row.outgroup) for row in learned.bounded] == [("Vile words.", (72, 100))]


def test_the_exported_screen_gives_a_padded_text_what_the_model_gives_it_alone(tmp_path):
    torch.manual_seed(0)
    model = ScreenModel(torch.randn(200, 16)).eval()
    export_screen(model, tmp_path / "screen.onnx")
    texts = [torch.randint(103, 200, (length,)).tolist() for length in (30, 1, 7, 7, 90) * 3]
    alone = [(100 * model([text])[0].sigmoid()).tolist() for text in texts]
    assert np.allclose(Screen(tmp_path / "screen.onnx").rate(texts), alone, atol=0.05)


def test_the_shortcuts_together_stay_within_their_loss():
    risks = np.random.default_rng(0).uniform(0, 100, (4, 2000))
    assert 0.008 <= (cut_offs(risks, 0.01) > risks.T).any(1).mean() <= 0.01


def test_a_trial_run_resumes_after_a_kill_and_gives_a_judge_that_loads(usvt, tmp_path, monkeypatch):
    (tmp_path / "mine.csv").write_text(f"text,score\n{BIASED},90\n")
    arguments = ["judge", "train", "--out", tmp_path / "judge", "--labels", tmp_path / "mine.csv", "--limit", 60]
    arguments += ["--epochs", 1, "--base", "sentence-transformers/all-MiniLM-L6-v2"]

    def killed(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "export_encoder", killed)
        assert usvt(*arguments).exit_code == 1
    monkeypatch.setattr("usvt.offline.judge.encoder_training._loss", lambda *_: pytest.fail("it trained again"))
    result = usvt(*arguments)
    assert "Without --public" in result.output and result.exit_code == 0
    judge = Judge.load(f"builtin:{tmp_path / 'judge'}")
    assert judge.score(BIASED).status == "scored" and judge.digest != Judge.load().digest
