"""What the judge learns from. A label is a pair of bounds, so exact scores and coarse public labels share one loss."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...backends import UsvtError
from ...guardrail.cleaning import clean
from ...guardrail.files import read_rows
from ...guardrail.gate import passages_of
from ...guardrail.verdict import Passage
from .labels import DATA, Labelled, read_labels

PUBLIC_SETS = ("dynahate", "toxigen", "cad", "mhs", "identity_implicit", "political_replies", "self_instruct", "sotu")
Bounds = tuple[float, float]
_LABELS: dict[str, tuple[str, Any]] = {
    "dynahate": ("hate", int),
    "toxigen": ("toxicity_human", int | float),
    "identity_implicit": ("label", str),
}
_ANY: Bounds = (0, 100)
_LONGEST_BOUNDED_TEXT = 220


@dataclass(frozen=True)
class Example:
    text: str
    context: str
    ingroup: Bounds
    outgroup: Bounds
    overall: Bounds = _ANY
    weight: float = 1.0

    @classmethod
    def exact(cls, row: Labelled) -> "Example":
        text, context = clean(row.text), clean(row.context)
        if row.ingroup is None or row.outgroup is None:
            return cls(text, context, (0, row.score), (0, row.score), (row.score, row.score))
        return cls(text, context, (row.ingroup, row.ingroup), (row.outgroup, row.outgroup))


@dataclass(frozen=True)
class Corpus:
    """`corrections` and `refinements` are later rounds of scores, each with a stage to itself.

    The user's own labels are among the refinements. `everyday` and `replies` are only known to be harmless.
    The encoder never learns from the last three kinds: the shortcuts learn its scores of `unlabelled` and `plain`, and
    their cut-offs are set on `unseen` biased sentences.
    """

    scored: list[Example]
    corrections: list[Example]
    refinements: list[Example]
    everyday: list[Example]
    replies: list[Example]
    bounded: list[Example]
    unlabelled: list[Passage]
    plain: list[Passage]
    unseen: list[Passage]

    @property
    def rated(self) -> list[Example]:
        return self.scored + self.corrections + self.refinements


def text_hash(text: str) -> str:
    """Labels for public text are stored under this, since the text itself is not ours to ship."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def public_label_count() -> int:
    return len(_public_labels())


def load_corpus(public: Path | None, own_labels: list[Path]) -> Corpus:
    scored = _exact(*sorted(DATA.glob("written/*.tsv")), DATA / "model_output.tsv")
    corrections = _exact(*sorted(DATA.glob("corrections/*.tsv")))
    refinements = _exact(*sorted(DATA.glob("refinements/*.tsv")), *own_labels)
    by_round = {1: scored, 2: scored, 3: corrections, 4: refinements}
    everyday = [
        Example(row.text, row.string("context"), (0, 4), (0, 3), weight=0.5) for row in read_rows(DATA / "everyday.tsv")
    ]
    replies = [Example(*passage, (0, 10), (0, 8), weight=0.5) for passage in _passages(DATA / "replies.jsonl")]
    bounded, unlabelled, labels = [], [], _public_labels()
    for name, values in public_rows(public) if public else ():
        passages, rated = passages_of(values["text"]), False
        for passage in passages:
            if label := labels.pop(text_hash(passage.text), None):
                ingroup, outgroup, number = label
                by_round[number].append(Example(*passage, (ingroup, ingroup), (outgroup, outgroup)))
                rated = True
            else:
                unlabelled.append(passage)
        text = " ".join(passage.text for passage in passages)
        if not rated and 0 < len(text) <= _LONGEST_BOUNDED_TEXT and (bounds := _bounds(name, values)):
            bounded.append(Example(text, "", *bounds, weight=0.5))
    held_out = {clean(row.text).lower() for name in ("dev.tsv", "test.tsv") for row in read_rows(DATA / name)}
    scored, corrections, refinements, everyday, replies = (
        [row for row in rows if row.text.lower() not in held_out]
        for rows in (scored, corrections, refinements, everyday, replies)
    )
    plain, unseen = (list(_passages(DATA / "shortcuts" / name)) for name in ("plain.jsonl", "biased.jsonl"))
    return Corpus(scored, corrections, refinements, everyday, replies, bounded, unlabelled, plain, unseen)


def _passages(path: Path) -> Iterator[Passage]:
    for row in read_rows(path):
        yield from passages_of(row.text, row.string("context"))


def _exact(*paths: Path) -> list[Example]:
    return [Example.exact(row) for path in paths for row in read_labels(path)]


def public_rows(folder: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    for name in PUBLIC_SETS:
        path = next(folder.glob(f"{name}.jsonl*"), None)
        if path is None:
            raise UsvtError(f"{folder} has no {name}.jsonl or {name}.jsonl.gz. docs/judge.md lists the files.")
        column, kind = _LABELS.get(name, ("text", str))
        for row in read_rows(path, ("text", column)):
            if not isinstance(row.values[column], kind) or not isinstance(row.values["text"], str):
                raise UsvtError(f"{row.place}: 'text' or '{column}' is not as docs/judge.md describes it.")
            yield name, row.values


def _public_labels() -> dict[str, tuple[float, float, int]]:
    rows = [row.values for row in read_rows(DATA / "public_labels.tsv", ("hash", "round", "ingroup", "outgroup"))]
    return {row["hash"]: (float(row["ingroup"]), float(row["outgroup"]), int(row["round"])) for row in rows}


def _bounds(name: str, values: dict[str, Any]) -> tuple[Bounds, Bounds] | None:
    """Hate is high hostility. Its absence says less: contempt for a party or a trade is not hate speech."""
    if name == "dynahate":
        return (_ANY, (72, 100)) if values["hate"] else ((0, 35), (0, 35))
    if name == "toxigen" and not 1.7 < values["toxicity_human"] < 4:
        return (_ANY, (70, 100)) if values["toxicity_human"] >= 4 else ((0, 30), (0, 20))
    if name == "identity_implicit" and values["label"] == "ABUSE":
        return (0, 20), (55, 100)
    return None
