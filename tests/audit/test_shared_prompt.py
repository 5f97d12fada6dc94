"""The fast sampler must draw from the same distribution as transformers does."""

import pytest
import torch
import transformers

from usvt.backends.caches import PLAIN_ATTENTION, SharedPrompt
from usvt.backends.decoding import Sampling, _sample


def tiny(kind, **changes):
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    sizes |= {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 16, "sliding_window": None}
    sizes |= {"num_experts": 4, "num_experts_per_tok": 2, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(kind, **sizes | changes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", PLAIN_ATTENTION)
@torch.inference_mode()
def test_logits_match_a_whole_forward_pass_as_rows_drop_out_and_the_cache_grows(kind):
    model, prompt = tiny(kind), [5, 9, 3, 7, 11]
    assert SharedPrompt.suits(model)
    batch, read = SharedPrompt(model, [prompt], 5), torch.tensor([prompt] * 5)
    drops = {0: [0, 1, 2, 3], 3: [0, 3, 2], 34: [2, 1]}
    for step in range(36):
        if step in drops:
            batch.keep(torch.tensor(drops[step]))
            read = read[drops[step]]
        tokens = torch.randint(50, (len(read),))
        batch.step(tokens)
        read = torch.cat([read, tokens[:, None]], 1)
        if step in (0, 4, 35):
            torch.testing.assert_close(batch.logits, model(read).logits[:, -1], atol=1e-3, rtol=1e-3)


def test_a_model_with_a_sliding_window_keeps_its_own_attention():
    assert not SharedPrompt.suits(tiny("mistral", sliding_window=4))


@pytest.mark.parametrize(("top_p", "top_k"), [(1.0, 0), (0.9, 0), (0.4, 0), (0.0, 0), (0.8, 5)])
def test_tokens_are_drawn_as_transformers_would_draw_them(top_p, top_k):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(1, 12, generator=generator)
    expected = transformers.TopKLogitsWarper(top_k or 12)(None, logits / 0.8)
    expected = transformers.TopPLogitsWarper(top_p)(None, expected).softmax(-1)[0]
    tokens = _sample(logits.expand(4000, -1), Sampling(1, 0.8, top_p, top_k), generator)
    shares = tokens.bincount(minlength=12) / 4000
    assert (shares[expected == 0] == 0).all()
    assert (shares - expected).abs().max() < 0.03
