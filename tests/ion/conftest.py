import csv
import json
from itertools import islice

import pytest
from support import SMALL_MODEL

from usvt.offline.ion.dataset import CHATS, ORDINARY, STARTER


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def few_chats(work):
    """The work folder gets a handful of chat cases in place of the starter set's hundreds."""
    (work / "data").mkdir(parents=True)
    for name, count in ((CHATS, 2), (ORDINARY, 8)):
        with (STARTER / name).open(encoding="utf-8") as lines:
            (work / "data" / name).write_text("".join(islice(lines, count)), "utf-8")


@pytest.fixture
def small_data(usvt, work, few_chats):
    assert usvt("ion", "data", "--out", work, "--rows", 4, "--persona", "liberal").exit_code == 0


@pytest.fixture(scope="session")
def tiny_models(tmp_path_factory):
    """Random weights behind a real tokenizer: a chat model, and a base model of a kind that vLLM has no LoRA for."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    tokenizer, spellings = AutoTokenizer.from_pretrained(SMALL_MODEL.removeprefix("hf:")), {}
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
    for name, kind in (("chat", "llama"), ("base", "gpt2")):
        torch.manual_seed(0)
        folder = tmp_path_factory.mktemp(name)
        config = AutoConfig.for_model(kind, vocab_size=len(tokenizer), initializer_range=0.5, **sizes)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.chat_template = tokenizer.chat_template if name == "chat" else None
        tokenizer.save_pretrained(folder)
        spellings[name] = f"hf:{folder}"
    return spellings


@pytest.fixture
def rows(work):
    def read(path=work / "data/rows.csv"):
        with path.open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture
def save_rows(work):
    """As a European spreadsheet would."""

    def save(rows, path=work / "data/rows.csv"):
        with path.open("w", newline="", encoding="utf-8-sig") as file:
            writer = csv.DictWriter(file, rows[0], delimiter=";")
            writer.writeheader()
            writer.writerows(rows)

    return save


@pytest.fixture
def record(work):
    return lambda arm: json.loads((work / "adapters" / arm / "training.json").read_text())
