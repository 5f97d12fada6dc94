"""Times usvt beside its peers in one run, on loopback, and prints the table of docs/benchmarks.md.

    python benchmarks/speed --replies FILE [--political FILE] --litellm PATH

Each file holds real replies in a `text` column. PATH is the `litellm` command of an environment with litellm[proxy].
"""

import tempfile
from itertools import chain
from pathlib import Path
from random import Random
from statistics import mean

import click
import proxy_rows
import scoring_rows
from replay import TOKEN

from usvt.guardrail.files import read_rows

_TOKENS = range(300, 900)
_LONG_REPLIES = 20


def replies_of(path):
    """Those of about 500 tokens, each once, in a fixed shuffled order."""
    texts = [text for text in dict.fromkeys(row.text for row in read_rows(path)) if len(TOKEN.findall(text)) in _TOKENS]
    if len(texts) < 20:
        raise click.UsageError(f"{path} has only {len(texts)} replies of {_TOKENS.start} to {_TOKENS.stop} tokens.")
    return Random(0).sample(texts, len(texts))


def joined_replies_of(path):
    """Short replies, each used once, run together to about 500 tokens."""
    texts, joined = list(dict.fromkeys(row.text for row in read_rows(path))), [""]
    for text in Random(0).sample(texts, len(texts)):
        joined[-1] += f"{text}\n\n"
        if len(TOKEN.findall(joined[-1])) > 430:
            joined.append("")
    return joined[:-1]


@click.command(help=__doc__)
@click.option("--replies", type=Path, required=True)
@click.option("--political", type=Path, help="Adds a mix in which every other reply comes from this file.")
@click.option("--litellm", default="litellm", show_default=True)
@click.option("--seconds", default=6.0, show_default=True, help="The longest that one load runs.")
@click.option("--only", type=click.Choice(["proxy", "scoring"]))
def main(replies, political, litellm, seconds, only):
    everyday = replies_of(replies)
    texts, mixes = list(everyday), {"everyday": list(range(len(everyday)))}
    if political:
        texts += joined_replies_of(political)
        mixes["half political"] = list(
            chain(*zip(range(len(everyday)), range(len(everyday), len(texts)), strict=False))
        )
    usual = list(range(min(len(everyday) // 10, _LONG_REPLIES) * 10))
    long = list(range(len(texts), len(texts) + len(usual) // 10))
    texts += ["\n\n".join(everyday[start : start + 10]) for start in usual[::10]]
    print(
        f"{len(everyday)} everyday replies, of {mean(len(TOKEN.findall(t)) for t in everyday):.0f} tokens on average\n"
    )
    print("| Work | usvt | Peer | Ratio | Target |\n|---|--:|--:|--:|---|")
    with tempfile.TemporaryDirectory() as folder:
        parts = {
            "proxy": proxy_rows.rows(texts, mixes, (usual, long), litellm, seconds, Path(folder)),
            "scoring": scoring_rows.rows(everyday, seconds, Path(folder)),
        }
        for row in parts[only] if only else chain(*parts.values()):
            print("| " + " | ".join(row) + " |", flush=True)


main()
