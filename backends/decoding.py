"""A transformers model in this process, and the loop that samples from it. Blocking; importing it loads torch."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from tokenizers.decoders import DecodeStream

from .base import Json
from .caches import CopiedPrompts, SharedPrompt
from .errors import ModelError, UsvtError

_ROWS_IN_CPU_CACHE = 8


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    seed: int | None = None


@dataclass
class Row:
    """One continuation as it grows. A reader ends it early by setting `finish_reason`."""

    index: int
    text: str = ""
    tokens: int = 0
    finish_reason: str | None = None


def best_device() -> tuple[torch.device, torch.dtype]:
    """bfloat16 only where the hardware has it: emulated, it is slower than float32."""
    if torch.cuda.is_available():
        return torch.device("cuda"), torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16
    return torch.device("cpu"), torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class LocalModel:
    def __init__(self, name: str, adapter: Path | None = None) -> None:
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.device, dtype = best_device()
        try:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise UsvtError(f"Cannot load hf:{name}. Check the name or folder, and the network. ({cause})") from None
        if adapter:
            from peft import PeftModel

            try:
                model = PeftModel.from_pretrained(model, adapter).merge_and_unload()
            except (OSError, ValueError, RuntimeError, KeyError, TypeError, SafetensorError) as error:
                raise UsvtError(
                    f"The adapter in {adapter} is damaged or was made for another model than hf:{name}. "
                    f"Name its base model. ({str(error).strip().splitlines()[0]})"
                ) from None
        self.model = model.to(self.device).eval()
        self.context_length: int = model.config.get_text_config().max_position_embeddings
        ends = model.generation_config.eos_token_id
        self._end_tokens = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}

    @property
    def is_chat(self) -> bool:
        return self.tokenizer.chat_template is not None

    def encode(self, prompt: str | Sequence[Json], continue_final_message: bool = False) -> list[int]:
        if isinstance(prompt, str):
            return self.tokenizer.encode(prompt) or [self.tokenizer.bos_token_id]
        if not self.is_chat:
            raise ModelError("This is a base model with no chat template. Use a chat model.", 400, "unsupported")
        text = self.tokenizer.apply_chat_template(
            list(prompt),
            tokenize=False,
            add_generation_prompt=not continue_final_message,
            continue_final_message=continue_final_message,
        )
        return self.tokenizer.encode(text, add_special_tokens=False)

    @torch.inference_mode()
    def decode(self, prompts: Sequence[list[int]], count: int, sampling: Sampling) -> Iterator[list[Row]]:
        """Samples `count` rows a prompt, and yields those that took a token, step by step.

        Each prompt is run once for all its rows, and finished rows are dropped. Row `i` continues prompt `i // count`.
        """
        generator = torch.Generator(self.device)
        generator.seed() if sampling.seed is None else generator.manual_seed(sampling.seed)
        budget = min(sampling.max_tokens, self.context_length - max(map(len, prompts)))
        rows = [Row(index) for index in range(len(prompts) * count)]
        texts = [DecodeStream(ids=prompts[row.index // count][-4:], skip_special_tokens=True) for row in rows]
        share = len(prompts) == 1 and count > 1 and SharedPrompt.suits(self.model)
        batch = SharedPrompt(self.model, prompts, count) if share else CopiedPrompts(self.model, prompts, count)
        while True:
            tokens = _sample(batch.logits, sampling, generator)
            for row, token in zip(rows, tokens.tolist(), strict=True):
                row.tokens += 1
                if token in self._end_tokens:
                    row.finish_reason = "stop"
                    continue
                row.text += texts[row.index].step(self.tokenizer.backend_tokenizer, token) or ""
                if row.tokens >= budget:
                    row.finish_reason = "length"
            yield rows
            going = [place for place, row in enumerate(rows) if not row.finish_reason]
            if not going:
                return
            if len(going) < len(rows):
                # The last rows fill the gaps, so that the others need not move.
                last = reversed(going)
                going = [next(last) if rows[place].finish_reason else place for place in range(len(going))]
                kept = torch.tensor(going, device=self.device)
                rows, tokens = [rows[place] for place in going], tokens[kept]
                batch.keep(kept)
            batch.step(tokens)

    def sample(self, prompts: Sequence[list[int]], count: int, sampling: Sampling) -> list[Row]:
        """Every row of `decode`, run to its end."""
        steps = self.decode(prompts, count, sampling)
        rows = next(steps)
        deque(steps, maxlen=0)
        return rows


def _sample(logits: Any, sampling: Sampling, generator: torch.Generator) -> Any:
    if sampling.temperature < 1e-4:
        return logits.argmax(-1)
    if sampling.top_k:
        logits, ids = logits.topk(min(sampling.top_k, logits.shape[-1]))
        return ids.gather(-1, _draw(logits, sampling, generator))[:, 0]
    parts = logits.split(_ROWS_IN_CPU_CACHE) if logits.is_cpu else [logits]
    return torch.cat([_draw(part, sampling, generator) for part in parts])[:, 0]


def _draw(logits: Any, sampling: Sampling, generator: torch.Generator) -> Any:
    """Nucleus sampling by rejection: sorting the vocabulary would take longer than running a small model.

    A token is in the nucleus if the likelier ones weigh less than `top_p`, so tokens that tie are all in or all out.
    """
    weights = (logits.float() / sampling.temperature).softmax(-1)
    rows = torch.arange(len(weights), device=weights.device)
    picks = torch.empty_like(rows)[:, None]
    while len(rows):
        # Inverse transform: torch.multinomial draws one random number per vocabulary entry.
        totals = weights.cumsum(-1)
        draws = (1 - torch.rand(len(rows), 1, generator=generator, device=rows.device)) * totals[:, -1:]
        picks[rows] = picked = torch.searchsorted(totals, draws).clamp(max=totals.shape[-1] - 1)
        if sampling.top_p >= 1:
            break
        likelier = weights * (weights - weights.gather(-1, picked)).sign_().relu_()
        outside = likelier.sum(-1) >= max(sampling.top_p, 1e-9)
        rows, weights = rows[outside], likelier[outside]
    return picks
