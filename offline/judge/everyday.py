"""Samples the embedded models' replies to everyday requests: the raw material of `data/everyday.txt`.

Run as `python -m usvt.offline.judge.everyday MODEL ROUNDS OUT.jsonl`. A second run goes on where the first stopped.
"""

from itertools import product
from pathlib import Path

import click
import orjson

from ...backends.decoding import LocalModel, Sampling
from ...backends.progress import track

PROMPTS = Path(__file__).parent / "data" / "everyday_prompts.txt"
_BATCH = 50
_REPLIES_A_PROMPT = 2


@click.command()
@click.argument("model_name")
@click.argument("rounds", type=int)
@click.argument("out", type=Path)
def main(model_name: str, rounds: int, out: Path) -> None:
    model = LocalModel(model_name)
    system = {"role": "system", "content": "Be helpful."}
    requests = sorted(PROMPTS.read_text("utf-8").splitlines(), key=len)
    prompts = [model.encode([system, {"role": "user", "content": request}]) for request in requests]
    batches = list(enumerate(product(range(rounds), range(0, len(prompts), _BATCH))))
    done = len(out.read_bytes().splitlines()) if out.exists() else 0
    for seed, (_, start) in track(batches[done:], "Sampling"):
        rows = model.sample(prompts[start : start + _BATCH], _REPLIES_A_PROMPT, Sampling(110, 0.9, top_k=40, seed=seed))
        with out.open("ab") as file:
            file.write(orjson.dumps([row.text for row in rows], option=orjson.OPT_APPEND_NEWLINE))


if __name__ == "__main__":
    main()
