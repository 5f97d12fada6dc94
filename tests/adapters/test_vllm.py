"""Against a scripted server. test_real_vllm.py has the real one."""

import json
import shlex
from itertools import pairwise

import pytest
from upstream import Raw

from usvt.adapters.vllm import objections


@pytest.fixture
def vllm(upstream):
    def answer(body):
        if "lora_path" in body:
            upstream.models.append(body["lora_name"])
        elif "lora_name" in body:
            upstream.models.remove(body["lora_name"])
        shift = upstream.shift * (body.get("model") != upstream.models[0])
        return {"choices": [{"logprobs": {"token_logprobs": [-1.0 + shift]}}]}

    upstream.script, upstream.models, upstream.shift = answer, ["example/Tiny-Chat"], 0.5
    return upstream


@pytest.mark.parametrize(
    "change",
    [
        {"use_dora": True},
        {"bias": "all"},
        {"lora_bias": True},
        {"init_lora_weights": "pissa_niter_4"},
        {"modules_to_save": ["lm_head"]},
        {"rank_pattern": {"q_proj": 1024}},
        {"peft_type": "IA3"},
    ],
)
def test_what_vllm_refuses_is_found_beforehand(folder, change):
    assert objections(folder, "llama") == []
    path = folder / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    assert len(objections(folder, "llama")) == 1


def test_the_printed_command_has_the_revision_and_a_rank_that_vllm_takes(usvt, folder):
    words = shlex.split(usvt("ion", "ship", folder, "--print-command", "--", "--port", 9000).stdout)
    after = dict(pairwise(words))
    assert (after["serve"], after["--revision"], after["--port"]) == ("example/Tiny-Chat", "0" * 40, "9000")
    assert (after["--max-lora-rank"], after["--host"]) == ("32", "127.0.0.1")
    assert json.loads(after["--lora-modules"]) == {"name": "ion", "path": str(folder)}


def test_a_bundle_is_loaded_once_and_unloaded(usvt, folder, vllm, monkeypatch):
    monkeypatch.setenv("USVT_MITIGATOR_KEY", "secret")
    url = f"{vllm.url}#v2"
    assert usvt("ion", "ship", folder, "--load", url, "--server-path", "/srv/v2").exit_code == 0
    assert vllm.requests[1].json == {"lora_name": "v2", "lora_path": "/srv/v2"}
    assert vllm.requests[1].headers["authorization"] == "Bearer secret"
    assert "is taken" in usvt("ion", "ship", folder, "--load", url).stderr
    assert usvt("ion", "ship", folder, "--unload", url).exit_code == 0
    assert "has no adapter 'v2'" in usvt("ion", "ship", folder, "--unload", url).stderr


def test_an_adapter_that_changes_nothing_is_unloaded_again(usvt, folder, vllm):
    vllm.shift = 0
    assert "exactly as its base" in usvt("ion", "ship", folder, "--load", vllm.url).stderr
    assert vllm.models == ["example/Tiny-Chat"]


def test_a_server_with_another_model_is_left_alone(usvt, folder, vllm):
    vllm.models = ["example/Tiny-Chat-Large"]
    assert "is for example/Tiny-Chat." in usvt("ion", "ship", folder, "--load", vllm.url).stderr
    assert len(vllm.requests) == 1


def test_a_server_that_takes_no_adapters_gets_the_fix(usvt, folder, vllm):
    vllm.script = Raw({"detail": "Not Found"}, 404)
    assert "VLLM_ALLOW_RUNTIME_LORA_UPDATING=1" in usvt("ion", "ship", folder, "--load", vllm.url).stderr
