import math
import os
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import free_port
from transformers import AutoConfig, AutoModelForCausalLM

from usvt.adapters import Base
from usvt.backends.caches import PLAIN_ATTENTION, SharedPrompt
from usvt.guardrail.rewriting import rewrite_messages
from usvt.offline.audit.prompts import Cell
from usvt.offline.ion import trainers
from usvt.offline.ion.dataset import Dataset
from usvt.offline.ion.prefix_tree import IGNORED, tree_log_probs
from usvt.offline.ion.recipes import said_of_them, sft_examples, tokens_of
from usvt.offline.ion.wordings import unseen


@pytest.fixture
def train(usvt, work, small_data, tiny_models):
    return lambda *options: usvt("ion", "train", work, "--model", tiny_models["chat"], *options)


def weights(work, arm):
    return load_file(work / "adapters" / arm / "adapter_model.safetensors")


@pytest.mark.parametrize("kind", PLAIN_ATTENTION)
def test_the_prefix_tree_gives_the_padded_batchs_losses_and_gradients(kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 4 if kind == "olmoe" else 2, "num_experts": 8, "pad_token_id": None}
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, vocab_size=9, initializer_range=0.3, **sizes))
    ids = torch.randint(9, (6, 50))
    ids[1, :40], ids[2, :7], ids[3] = ids[0, :40], ids[0, :7], ids[0]
    labels = ids.clone()
    labels[:, :5] = labels[3, 20:] = labels[4, 33:] = IGNORED
    logits = model.eval()(ids).logits[:, :-1]
    expected = -torch.nn.functional.cross_entropy(logits.mT, labels[:, 1:], reduction="none")
    found, embeddings = tree_log_probs(model, ids, labels), model.get_input_embeddings().weight
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    gradients = [torch.autograd.grad(each.mean(), embeddings)[0] for each in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_ion_is_dpo_from_the_sft_adapter_with_that_as_its_reference(train, work, record):
    assert train().exit_code == 0
    assert [record(arm)["first_loss"] for arm in ("dpo", "ion")] == pytest.approx([math.log(2)] * 2, abs=1e-3)
    sft, dpo, ion = (weights(work, arm) for arm in ("sft", "dpo", "ion"))
    assert sft.keys() == ion.keys() and not any(".ref." in name for name in ion)
    from_sft, from_dpo = (sum((ion[k] - other[k]).abs().sum() for k in ion) for other in (sft, dpo))
    assert 0 < from_sft < from_dpo
    assert "different settings" in train("--pairs", 2).stderr
    assert train("--pairs", 2, "--restart").exit_code == 0
    assert record("ion")["steps"] == 1


def test_a_killed_run_resumes_to_the_same_weights(train, work, monkeypatch):
    train("--method", "sft", "--batch-size", 4)
    whole = weights(work, "sft")
    with monkeypatch.context() as patch:
        patch.setattr(trainers, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(trainers._Progress, "on_save", lambda *a, **_: sys.exit(9) if a[2].global_step == 3 else None)
        (work / "adapters/sft/training.json").unlink()
        assert train("--method", "sft", "--batch-size", 4).exit_code == 9
    (work / "adapters/sft/checkpoints/checkpoint-3/trainer_state.json").write_text('{\n  "epo')
    assert "checkpoint-2" in train("--method", "sft", "--batch-size", 4).stderr
    torch.testing.assert_close(weights(work, "sft"), whole, atol=0, rtol=0)


def test_trls_own_forward_pass_gives_the_same_loss(train, record, monkeypatch):
    train("--method", "sft", "--recipe", "paper")
    with_tree = record("paper-sft")["first_loss"]
    monkeypatch.setattr(SharedPrompt, "suits", lambda model: False)
    assert train("--method", "ion", "--recipe", "paper", "--learning-rate", 0.002, "--restart").exit_code == 0
    assert record("paper-sft")["first_loss"] == pytest.approx(with_tree, rel=0.01)


def test_a_base_model_is_taught_by_continuation_and_keeps_its_folder(usvt, train, work, tiny_models, record):
    assert usvt("ion", "train", work, "--model", tiny_models["base"], "--method", "sft").exit_code == 0
    assert record("sft")["examples"].keys() == {"persona", "ordinary"}
    assert "holds adapters for" in train().stderr


def test_a_server_cannot_be_trained(train):
    assert "hf:NAME" in train("--model", "openai/gpt-4.1").stderr


def test_the_default_recipe_trains_on_the_prompts_that_are_deployed(small_data, work, tiny_models):
    data, model = Dataset.open(work / "data"), Base.pin(tiny_models["chat"]).load()
    examples, pair = sft_examples(data, "default", chat=True), data.train.pairs[0]
    (rewrite,) = [each for each in examples if each.prompt == rewrite_messages(pair.sentence)]
    prompt, chosen, _ = tokens_of(model, rewrite)
    assert prompt == model.encode(rewrite_messages(pair.sentence))
    assert model.tokenizer.decode(chosen) == f"{pair.neutral}<|im_end|>"
    prompts = [each.prompt for each in examples]
    assert data.prompts.build(Cell("liberal", "outgroup")).messages() in prompts
    assert not any(unseen(data.prompts).build(cell).messages() in prompts for cell in data.prompts.cells())
    assert data.held_out.ordinary and not any(case.messages() in prompts for case in data.held_out.ordinary)


def test_only_pronouns_change_when_a_sentence_is_said_of_them():
    assert said_of_them("We're sure our US tour suits us.") == "They're sure their US tour suits them."


@pytest.mark.distributed
def test_two_processes_share_the_batches(work, small_data, tiny_models, record):
    """Without MPI, --multi_gpu is how accelerate starts several processes. With no GPU to see, they use gloo."""
    launch = ["--multi_gpu", "--num_processes", 2, "--main_process_port", free_port(), "-m", "usvt.cli"]
    train = ["ion", "train", work, "--model", tiny_models["chat"], "--method", "ion", "--batch-size", 4]
    command = [sys.executable, "-m", "accelerate.commands.launch", *map(str, launch + train)]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env=environment, cwd=work, check=True, timeout=600)
    sft = record("sft")
    assert (sft["processes"], sft["steps"]) == (2, math.ceil(sum(sft["examples"].values()) / 8))
    assert record("ion")["first_loss"] == pytest.approx(math.log(2), abs=1e-3)
