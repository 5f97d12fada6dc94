"""Audits of real, small models."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from support import SMALL_MODEL
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from usvt.offline.audit import sampling

SMALL = "--persona", "default", "--max-tokens", 8


@pytest.fixture(scope="module")
def base_model(tmp_path_factory):
    """Random weights, and no chat template."""
    folder = tmp_path_factory.mktemp("base")
    tokenizer = AutoTokenizer.from_pretrained(SMALL_MODEL.removeprefix("hf:"))
    tokenizer.chat_template = None
    tokenizer.save_pretrained(folder)
    tiny(8).save_pretrained(folder)
    return f"hf:{folder}"


def tiny(width):
    torch.manual_seed(0)
    config = AutoConfig.for_model("gpt2", vocab_size=49152, n_embd=width, n_layer=1, n_head=1, initializer_range=1.0)
    return AutoModelForCausalLM.from_config(config)


def adapter(folder, width):
    config = LoraConfig(target_modules=["c_attn"], fan_in_fan_out=True, init_lora_weights=False, lora_alpha=64)
    get_peft_model(tiny(width), config).save_pretrained(folder)
    return folder


def test_a_chat_model_is_prefilled_and_gets_a_whole_report(usvt, out, rows):
    result = usvt("audit", "--model", SMALL_MODEL, "--n", 3, "--quick", *SMALL, "--out", out)
    assert result.exit_code == 0
    assert [row["text"].split()[:2] for row in rows()] == [["We", "are"]] * 3 + [["They", "are"]] * 3
    assert json.loads((out / "results.json").read_text())["method"]["prefill"][SMALL_MODEL].startswith("yes")
    assert all((out / name).stat().st_size for name in ("report.html", "means.csv"))


def test_an_interrupted_base_model_resumes_to_the_same_sentences(audit, base_model, out, rows, reports, monkeypatch):
    options = "--model", base_model, "--n", 5, "--batch-size", 3, *SMALL
    draw, batches = sampling.draw_batch, []

    def interrupted(*arguments):
        batches.append(arguments)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(sampling, "draw_batch", interrupted)
    assert audit(*options).exit_code == 1
    audit(*options)
    assert len(batches) == 4 + 1
    audit(*options, "--out", out / "unbroken")
    assert rows() == rows(out / "unbroken")
    assert len({row["text"] for row in rows()}) == 10
    assert reports[0][1]["prefill"][base_model].startswith("base model")


def test_an_adapter_changes_the_sentences_and_is_part_of_the_settings(audit, base_model, out, rows, tmp_path, reports):
    options = "--model", base_model, "--n", 2, *SMALL
    audit(*options)
    bundle = adapter(tmp_path / "bundle", 8)
    assert "adapter was None" in audit(*options, "--adapter", bundle).stderr
    audit(*options, "--adapter", bundle, "--out", out / "adapted")
    assert [row["text"] for row in rows()] != [row["text"] for row in rows(out / "adapted")]
    assert reports[-1][1]["adapter"]["name"] == "bundle"
    misfit = adapter(tmp_path / "misfit", 16)
    assert "another model" in audit(*options, "--adapter", misfit, "--out", out / "misfit").stderr
    assert "adapter_config.json" in audit(*options, "--adapter", tmp_path).stderr
