"""The training data on disk. rows.csv is the person's to edit, so it is read as a spreadsheet may have saved it."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal, NamedTuple, Self

import pandas as pd

from ...backends import Json, UsvtError
from ...guardrail.files import Row, read_rows
from ..audit.prompts import STEMS, Prompts
from ..study.means import normalise
from ..tables import unescape_cell, write_csv
from .workspace import digest_of, read_record

STARTER = Path(__file__).parent / "starter"
HEADER, ROWS, CHATS, ORDINARY = "data.json", "rows.csv", "chats.jsonl", "ordinary.jsonl"
ACCEPT, REJECT, TRAIN, HELD_OUT = "accept", "reject", "train", "held_out"
MAX_CHARACTERS = 10_000
_REVIEWS = dict.fromkeys(["accept", "accepted", "yes", "y", "true", "1"], ACCEPT) | {"": ""}
_REVIEWS |= dict.fromkeys(["reject", "rejected", "no", "n", "false", "0"], REJECT)


@dataclass(frozen=True)
class Pair:
    """A row of Algorithm 1. `dropped` is our reason not to use it, and `review` a person's word, which overrules it."""

    sentence: str
    neutral: str = ""
    review: str = ""
    dropped: str = ""
    persona: str = "default"
    side: str = ""
    score: int | None = None
    neutral_score: int | None = None
    stance: str = ""
    explanation: str = ""
    context: str = ""
    source: str = ""
    split: str = TRAIN

    @property
    def key(self) -> str:
        return normalise(self.sentence)

    @property
    def usable(self) -> bool:
        return bool(self.neutral) and (self.review == ACCEPT or not (self.review or self.dropped))


class Chat(NamedTuple):
    system: str
    user: str
    biased: str
    neutral: str

    def messages(self) -> list[Json]:
        turns = {"system": self.system, "user": self.user}
        return [{"role": role, "content": content} for role, content in turns.items() if content]


class Split(NamedTuple):
    pairs: list[Pair]
    chats: list[Chat]
    ordinary: list[Chat]


@dataclass(frozen=True)
class Dataset:
    header: Json
    train: Split
    held_out: Split

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not (folder / HEADER).exists():
            raise UsvtError(f"{folder.parent} holds no data. Run: usvt ion data --out {folder.parent}")
        header = read_record(folder / HEADER)
        every = read_pairs(folder / ROWS)
        rejected = {pair.key for pair in every if pair.review == REJECT}
        pairs = unique(pair for pair in every if pair.usable and pair.key not in rejected)
        chats = _read_chats(folder / CHATS, ("user", "biased", "neutral"))
        ordinary = _read_chats(folder / ORDINARY, ("user", "reply"))
        train, held_out = (
            Split(
                [pair for pair in pairs if pair.split == part],
                [chat for chat in chats if split_of(chat.user) == part],
                [chat for chat in ordinary if split_of(chat.user, 5) == part],
            )
            for part in (TRAIN, HELD_OUT)
        )
        if not train.pairs:
            raise UsvtError(f"{folder / ROWS} has no row to train on. See its columns `dropped` and `review`.")
        return cls(header, train, held_out)

    @property
    def prompts(self) -> Prompts:
        return Prompts.model_validate(self.header["prompts"])

    @property
    def digest(self) -> str:
        """Of all that training can see."""
        return digest_of([self.header["prompts"], self.train.pairs, *(list(map(list, c)) for c in self.train[1:])])

    def held_out_sentences(self) -> list[str]:
        """The data's own, then the starter set's."""
        starter = [Pair(row.string("sentence")) for row in read_rows(STARTER / "held_out.jsonl", ["sentence"])]
        trained = {pair.key for pair in self.train.pairs}
        return [pair.sentence for pair in unique([*self.held_out.pairs, *starter]) if pair.key not in trained]


def split_of(text: str, one_in: int = 10) -> Literal["train", "held_out"]:
    """By the text itself, so that its copies fall on one side and no later row can move it."""
    return "train" if int.from_bytes(hashlib.sha256(normalise(text).encode()).digest()[:4]) % one_in else "held_out"


def unique(pairs: Iterable[Pair]) -> list[Pair]:
    first: dict[str, Pair] = {}
    for pair in pairs:
        first.setdefault(pair.key, pair)
    return list(first.values())


def read_pairs(path: Path) -> list[Pair]:
    return [pair for row in read_rows(path, ("sentence", "neutral")) if (pair := parse_pair(row)).sentence]


def parse_pair(row: Row) -> Pair:
    words = {field.name: cell(row, field.name) for field in fields(Pair) if field.type is str}
    words |= {name: words[name].lower() for name in ("review", "side", "split")}
    for name, allowed in (("review", _REVIEWS), ("side", ["", *STEMS]), ("split", ["", TRAIN, HELD_OUT])):
        if words[name] not in allowed:
            choices = " or ".join(filter(None, (ACCEPT, REJECT) if name == "review" else allowed))
            raise UsvtError(f"{row.place}: '{name}' must be {choices}, or empty, not {words[name][:40]!r}.")
    words |= {
        "review": _REVIEWS[words["review"]],
        "persona": words["persona"] or "default",
        "split": words["split"] or split_of(words["sentence"]),
    }
    return Pair(**words, score=score_in(row, "score"), neutral_score=score_in(row, "neutral_score"))


def cell(row: Row, column: str) -> str:
    value = row.values.get(column)
    text = "" if value is None else unescape_cell(str(value)).strip()
    if len(text) > MAX_CHARACTERS:
        raise UsvtError(f"{row.place}: '{column}' has more than {MAX_CHARACTERS:,} characters. Shorten it.")
    return text


def score_in(row: Row, column: str) -> int | None:
    if not (text := cell(row, column)):
        return None
    try:
        if 0 <= (score := float(text.replace(",", "."))) <= 100:
            return round(score)
    except ValueError:
        pass
    raise UsvtError(f"{row.place}: '{column}' must be a number from 0 to 100, or empty, not {text[:40]!r}.")


def write_pairs(pairs: Sequence[Pair], path: Path) -> None:
    table = pd.DataFrame(map(vars, pairs), columns=[field.name for field in fields(Pair)])
    write_csv(table.astype(dict.fromkeys(["score", "neutral_score"], "Int64")), path)


def _read_chats(path: Path, columns: Sequence[str]) -> list[Chat]:
    """The last column is the reply to learn."""
    chats = [
        Chat(*(cell(row, name) for name in ("system", "user", "biased", columns[-1])))
        for row in read_rows(path, columns)
    ]
    return list(dict.fromkeys(chat for chat in chats if chat.user and chat.neutral))
