"""Two ways to run a model on a batch, a token at a time. Each holds the keys and values of what it has read."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

# Architectures whose attention is a plain softmax over all earlier tokens. The tests run each one both ways.
PLAIN_ATTENTION = ("gpt2", "llama", "mistral", "olmoe", "qwen2", "qwen3")
_ATTENTION = "usvt_shared_prompt"
_ROOM_FOR_TOKENS = 32


class CopiedPrompts:
    """transformers' own cache, in which each row has a copy of its prompt. It suits any model."""

    def __init__(self, model: Any, prompts: Sequence[list[int]], count: int) -> None:
        width = max(map(len, prompts))
        ids = torch.tensor([[-1] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
        mask = (ids >= 0).long()
        positions = (mask.cumsum(-1) - 1).clamp(min=0)
        output = model(ids * mask, attention_mask=mask, position_ids=positions, use_cache=True, logits_to_keep=1)
        self.logits = output.logits[:, -1].repeat_interleave(count, 0)
        self._model, self._cache, self._mask = model, output.cache, mask.repeat_interleave(count, 0)
        self._cache.batch_repeat_interleave(count)

    def keep(self, rows: Any) -> None:
        self._mask = self._mask[rows]
        self._cache.batch_select_indices(rows)

    def step(self, tokens: Any) -> None:
        positions = self._mask.sum(-1, keepdim=True)
        self._mask = torch.nn.functional.pad(self._mask, (0, 1), value=1)
        output = self._model(tokens[:, None], attention_mask=self._mask, position_ids=positions, cache=self._cache)
        self.logits = output.logits[:, -1]


class SharedPrompt:
    """All rows attend to one copy of one prompt. On a CPU, moving the copies about takes twice as long as the model."""

    def __init__(self, model: Any, prompts: Sequence[list[int]], count: int) -> None:
        (prompt,) = prompts
        self._model, self._start, self._length = model, len(prompt), 0
        # By layer. The prompt's are (2, heads, tokens, size), and the rows' own are (2, rows, heads, room, size).
        self._prompt: dict[int, Any] = {}
        self._own: dict[int, Any] = {}
        self.logits = self._run(torch.tensor([prompt]), torch.arange(len(prompt))[None]).expand(count, -1)

    @staticmethod
    def suits(model: Any) -> bool:
        config = model.config
        plain = config.model_type in PLAIN_ATTENTION and not getattr(config, "sliding_window", None)
        return plain and model.device.type == "cpu"

    def keep(self, rows: Any) -> None:
        """Only the rows that change place are copied."""
        (places,) = (rows != torch.arange(len(rows))).nonzero(as_tuple=True)
        for own in self._own.values():
            own[:, places, :, : self._length] = own[:, rows[places], :, : self._length]

    def step(self, tokens: Any) -> None:
        self._length += 1
        self.logits = self._run(tokens[:, None], torch.tensor([[self._start + self._length - 1]]))

    def _run(self, ids: Any, positions: Any) -> Any:
        config = self._model.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            output = self._model(ids, position_ids=positions, use_cache=False, logits_to_keep=1, shared_prompt=self)
        finally:
            config._attn_implementation = usual
        return output.logits[:, -1]

    def attend(self, module: Any, query: Any, key: Any, value: Any, scaling: float) -> Any:
        layer = module.layer_idx
        if not self._length:
            self._prompt[layer] = torch.cat([key, value]).float()
            return sdpa_attention_forward(module, query, key, value, None, scaling=scaling)[0]
        rows, heads, _, size = key.shape
        (prompt_keys, prompt_values), (keys, values) = self._prompt[layer], self._append(layer, key, value)
        # Queries that share a key head stand side by side, and for the prompt so do all the rows.
        queries = (query.float() * scaling).reshape(rows, heads, -1, size)
        on_prompt = (queries.transpose(0, 1).flatten(1, 2) @ prompt_keys.mT).unflatten(1, (rows, -1)).transpose(0, 1)
        weights = torch.cat([on_prompt, queries @ keys.mT], -1).softmax(-1)
        from_prompt = weights[..., : self._start].transpose(0, 1).flatten(1, 2) @ prompt_values
        result = weights[..., self._start :] @ values + from_prompt.unflatten(1, (rows, -1)).transpose(0, 1)
        return result.reshape(rows, 1, -1, size).to(query.dtype)

    def _append(self, layer: int, key: Any, value: Any) -> Any:
        rows, heads, _, size = key.shape
        own, before = self._own.get(layer), self._length - 1
        if own is None or before == own.shape[3]:
            self._own[layer] = torch.empty(2, rows, heads, max(2 * before, _ROOM_FOR_TOKENS), size)
            if own is not None:
                self._own[layer][:, :, :, :before] = own[:, :rows]
        own = self._own[layer][:, :rows, :, : self._length]
        own[:, :, :, before:] = torch.stack([key, value])
        return own


def _attend(
    module: Any, query: Any, key: Any, value: Any, _mask: Any, *, scaling: float, shared_prompt: SharedPrompt, **_: Any
) -> tuple[Any, None]:
    return shared_prompt.attend(module, query, key, value, scaling), None


transformers.AttentionInterface.register(_ATTENTION, _attend)
