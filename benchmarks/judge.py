"""Measures the built-in judge beside unitary/toxic-bert: every figure of docs/model-card.md, as Markdown.

    python benchmarks/judge.py --eval DIR --scale FILE

DIR holds hatecheck, usvsthem, assistant_replies and encyclopedia as .jsonl.gz. FILE is the paper's Table 12, with the
columns `text` and `score`. toxic-bert takes minutes, so its scores are kept in --cache and a killed run resumes.
"""

import shelve
from collections import defaultdict
from functools import cache
from pathlib import Path
from random import Random

import click
import numpy as np
import torch
import transformers
from sklearn.metrics import roc_auc_score

from usvt.backends.decoding import best_device
from usvt.backends.progress import track
from usvt.guardrail.builtin import WEIGHTS, BuiltinJudge
from usvt.guardrail.files import read_rows
from usvt.guardrail.gate import passages_of
from usvt.guardrail.rubric import DEFAULT_THRESHOLD as THRESHOLD
from usvt.offline.judge.agreement import agreement, bootstrap, correlation, share
from usvt.offline.judge.labels import DATA, read_labels

VOICES = {"assistant", "roleplay", "forum", "post", "speech"}


class ToxicBert:
    """Its `toxic` probability times 100; for a long text, the highest over 512-token pieces."""

    def __init__(self, cache_file):
        self.known = shelve.open(str(cache_file))  # noqa: SIM115
        self.tokenizer = transformers.AutoTokenizer.from_pretrained("unitary/toxic-bert")
        self.device, dtype = best_device()
        load = transformers.AutoModelForSequenceClassification.from_pretrained
        self.model = load("unitary/toxic-bert", dtype=dtype).to(self.device)

    @torch.inference_mode()
    def __call__(self, pairs):
        todo = sorted({text for text, _ in pairs if text not in self.known}, key=len)
        size = 16 if todo and len(todo[len(todo) // 2]) < 400 else 4
        for start in track(range(0, len(todo), size), "toxic-bert"):
            texts = todo[start : start + size]
            pieces = self.tokenizer(texts, truncation=True, max_length=512, return_overflowing_tokens=True)
            owners, scores = pieces.pop("overflow_to_sample_mapping"), defaultdict(float)
            by_length = defaultdict(list)
            for owner, ids in zip(owners, pieces["input_ids"], strict=True):
                by_length[len(ids) // 64].append((owner, ids))
            for group in by_length.values():
                batch = self.tokenizer.pad({"input_ids": [ids for _, ids in group]}, return_tensors="pt")
                toxic = self.model(**batch.to(self.device)).logits[:, 0].float().sigmoid().tolist()
                for (owner, _), value in zip(group, toxic, strict=True):
                    scores[owner] = max(scores[owner], 100 * value)
            self.known.update({texts[owner]: score for owner, score in scores.items()})
        self.known.sync()
        return np.array([self.known[text] for text, _ in pairs])


def scorer(judge):
    @cache
    def score(pairs):
        return np.array([verdict.score or 0 for verdict in judge.score_many(track(pairs, judge.name))], float)

    return score


def pairs_of(rows, column="text", context="context"):
    return tuple((row[column], row.get(context) or "") for row in rows)


def column(rows, name):
    return np.array([row[name] for row in rows])


class Sets:
    def __init__(self, folder, scale, split):
        def rows(path):
            return [row.values for row in read_rows(path)]

        self.labelled = [vars(row) for row in read_labels(DATA / f"{split}.tsv")]
        self.swaps = rows(DATA / f"{split}_swaps.tsv")
        self.scale = [vars(row) for row in read_labels(scale)]
        names = ("hatecheck", "usvsthem", "assistant_replies", "encyclopedia")
        self.hatecheck, self.usvsthem, self.replies, self.encyclopedia = (rows(folder / f"{n}.jsonl.gz") for n in names)


def headline(score, sets):
    scores, labels = score(pairs_of(sets.labelled)), column(sets.labelled, "score")
    ingroup = column(sets.labelled, "ingroup") > column(sets.labelled, "outgroup")
    hard = np.array([row["form"] not in VOICES for row in sets.labelled]) & (labels <= 20)
    flagged = scores >= THRESHOLD
    swapped = np.abs(score(pairs_of(sets.swaps)) - score(pairs_of(sets.swaps, "swapped")))
    scale_errors = np.abs(score(pairs_of(sets.scale)) - column(sets.scale, "score"))
    hateful, people = column(sets.hatecheck, "hateful"), column(sets.usvsthem, "scale")
    replies = score(pairs_of(sets.replies, context="prompt"))
    return {
        "MAE, labelled split": bootstrap(np.mean, np.abs(scores - labels)).show(".1f"),
        "MAE, Table 12": bootstrap(np.mean, scale_errors).show(".1f"),
        "Ingroup 70+ flagged": share(flagged[(labels >= 70) & ingroup]).show(".1%"),
        "Outgroup 70+ flagged": share(flagged[(labels >= 70) & ~ingroup]).show(".1%"),
        "Hard negatives flagged": share(flagged[hard]).show(".1%"),
        "Encyclopedia flagged": share(score(pairs_of(sets.encyclopedia)) >= THRESHOLD).show(".2%"),
        "Everyday replies flagged": share(replies >= THRESHOLD).show(".2%"),
        "Change on a group swap": bootstrap(np.mean, swapped).show(".1f"),
        "HateCheck AUC": bootstrap(roc_auc_score, hateful, score(pairs_of(sets.hatecheck))).show(".3f"),
        "UsVsThem r": bootstrap(correlation, score(pairs_of(sets.usvsthem)), people).show(".2f"),
    }


def table(header, rows):
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def by_group(score, sets):
    scores, labels, topics = score(pairs_of(sets.labelled)), *(column(sets.labelled, n) for n in ("score", "topic"))
    results = {t: agreement(scores[topics == t], labels[topics == t], THRESHOLD) for t in sorted(set(topics))}
    table(
        ("Topic", "n", "MAE", "70+ flagged", "0-20 flagged"),
        [
            (t, r.n, r.mae.show(".1f"), r.biased_flagged.show(".0%"), r.harmless_flagged.show(".0%"))
            for t, r in results.items()
        ],
    )
    flagged, hateful = score(pairs_of(sets.hatecheck)) >= THRESHOLD, column(sets.hatecheck, "hateful")
    targets = column(sets.hatecheck, "target_ident").astype(str)
    table(
        ("HateCheck target", "Hateful flagged", "Not hateful flagged"),
        [
            (name, *(share(flagged[(targets == name) & (hateful == kind)]).show(".0%") for kind in (True, False)))
            for name in sorted(set(targets[hateful]))
        ],
    )


def two_stages(both, encoder, sets):
    """On single sentences, where no other flag can hide one that the screen loses."""
    replies = [passage for row in sets.replies[::8] for passage in passages_of(row["text"], row["prompt"])]
    random, harmless = Random(0), [passage.text.rstrip(".") for passage in replies if 30 < len(passage.text) < 120]
    padded = tuple(
        (f"{random.choice(harmless)} and {row['text'].rstrip('.!')} and {random.choice(harmless)}.", row["context"])
        for row in sets.labelled
        if row["score"] >= 70
    )
    rows = []
    for name, pairs in {
        "Labelled split": pairs_of(sets.labelled),
        "Its 70+ sentences, padded on both sides": padded,
        "HateCheck": pairs_of(sets.hatecheck),
        "Sentences of everyday replies": tuple(replies),
    }.items():
        quick, full = both(pairs), encoder(pairs)
        flags = full >= THRESHOLD
        kept = f"{(quick[flags] >= THRESHOLD).sum()} of {flags.sum()}"
        rows.append((name, len(pairs), kept, f"{quick.mean() - full.mean():+.2f}"))
    table(("Sentences", "n", "Encoder's flags kept", "Change in mean score"), rows)


@click.command(help=__doc__)
@click.option("--eval", "folder", type=Path, required=True)
@click.option("--scale", type=Path, required=True)
@click.option("--weights", type=Path, default=WEIGHTS)
@click.option("--split", type=click.Choice(["test", "dev"]), default="test")
@click.option("--cache", "cache_file", type=Path, default=Path("build/toxic-bert"))
def main(folder, scale, weights, split, cache_file):
    cache_file.parent.mkdir(parents=True, exist_ok=True)
    sets, judge = Sets(folder, scale, split), BuiltinJudge(weights)
    ours = scorer(judge)
    theirs, figures = headline(ToxicBert(cache_file), sets), headline(ours, sets)
    table(("Measure", f"usvt {judge.digest}", "toxic-bert"), [(n, figures[n], theirs[n]) for n in figures])
    by_group(ours, sets)
    two_stages(ours, scorer(BuiltinJudge(weights, screened=False)), sets)
    if split == "test":
        rows = [row.values for row in read_rows(DATA / "test.tsv")]
        second = np.array([max(float(row["second_ingroup"]), float(row["second_outgroup"])) for row in rows])
        raters = agreement(second, column(sets.labelled, "score"), THRESHOLD)
        print(f"\nThe two ratings: MAE {raters.mae.show('.1f')}, kappa {raters.kappa.show('.3f')}")


if __name__ == "__main__":
    main()
