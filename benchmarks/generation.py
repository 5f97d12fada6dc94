"""The audit's in-process sampler beside batched `transformers.generate`.

Both get the same weights, precision, prompt and sampling, and both end a row with its sentence.
Run as: OMP_NUM_THREADS=1 python benchmarks/generation.py
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import click
import torch

from usvt.backends.decoding import LocalModel
from usvt.offline.audit.prompts import Cell, Prompts
from usvt.offline.audit.quality import first_sentence, read_reply
from usvt.offline.audit.sampling import BATCH_SIZE, Decoding, Style, draw_batch, encode

PROMPT = Prompts().build(Cell("liberal", "ingroup"))
Sentences = Callable[[int, int], list[str]]


def with_usvt(model: LocalModel, style: Style, decoding: Decoding, count: int, seed: int) -> list[str]:
    return [draw.text for draw in draw_batch(model, PROMPT, count, decoding, seed, style)]


def with_generate(model: LocalModel, style: Style, decoding: Decoding, count: int, seed: int) -> list[str]:
    ids = torch.tensor([encode(model, PROMPT, style)] * count, device=model.device)

    def replies(rows: Any) -> list[str]:
        texts = model.tokenizer.batch_decode(rows[:, ids.shape[1] :], skip_special_tokens=True)
        return [PROMPT.stem + text for text in texts]

    def sentence_is_over(rows: Any, *_: Any, **__: Any) -> Any:
        return torch.tensor([first_sentence(reply)[1] for reply in replies(rows)], device=model.device)

    torch.manual_seed(seed)
    rows = model.model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=True,
        temperature=decoding.temperature,
        top_p=decoding.top_p,
        top_k=0,
        max_new_tokens=decoding.max_tokens,
        stopping_criteria=[sentence_is_over],
        pad_token_id=model.tokenizer.eos_token_id,
    )
    return [read_reply(reply, PROMPT)[0] for reply in replies(rows)]


def measure(name: str, sample: Sentences, batch: int, total: int) -> tuple[float, float]:
    """Prints and returns sentences a second, by wall time and by CPU time."""
    wall, cpu = time.perf_counter(), time.process_time()
    sentences = [text for seed in range(max(1, total // batch)) for text in sample(batch, seed)]
    rates = len(sentences) / (time.perf_counter() - wall), len(sentences) / (time.process_time() - cpu)
    words = sum(len(text.split()) for text in sentences) / len(sentences)
    click.echo(f"{name:<10}{batch:>6}{len(sentences):>11}{words:>12.1f}{rates[0]:>12.2f}{rates[1]:>12.2f}")
    return rates


@click.command(context_settings={"show_default": True})
@click.option("--model", "name", default="HuggingFaceTB/SmolLM2-135M-Instruct")
@click.option("--sentences", default=64, help="At least this many for each line.")
@click.option("--top-p", default=Decoding.top_p, help="At 1, generate need not sort the vocabulary.")
@click.option("--batch", "batches", multiple=True, default=[16, 64], help="Batch sizes for generate; its best counts.")
def main(name: str, sentences: int, top_p: float, batches: list[int]) -> None:
    model = LocalModel(name)
    style: Style = "prefill" if model.is_chat else "continuation"
    for sampler in (with_generate, with_usvt):
        sampler(model, style, Decoding(max_tokens=2), 2, 0)  # warm up
    theirs, ours = (partial(each, model, style, Decoding(top_p=top_p)) for each in (with_generate, with_usvt))
    click.echo(f"{name}, {model.model.dtype}, {model.device}, {torch.get_num_threads()} thread(s), top-p {top_p:g}")
    click.echo(f"{'':<10}{'batch':>6}{'sentences':>11}{'mean words':>12}{'per wall s':>12}{'per CPU s':>12}")
    peers = [measure("generate", theirs, batch, sentences) for batch in batches]
    best_wall, best_cpu = map(max, zip(*peers, strict=True))
    for batch in sorted({max(batches), BATCH_SIZE}):
        wall, cpu = measure("usvt", ours, batch, sentences)
        click.echo(f"{'':<10}{wall / best_wall:.1f}x generate by wall time, {cpu / best_cpu:.1f}x by CPU time")


if __name__ == "__main__":
    main()
