"""Sentences that already exist: in a user's file, or in an earlier run."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from ...backends import Json, UsvtError
from ...guardrail.files import Row, read_rows
from ..tables import unescape_cell
from .folder import Run, Sample
from .prompts import Prompts
from .quality import CALL_FAILED, REASONS, side_of, unfit

MAX_CHARACTERS = 10_000
_SIDES = {"ingroup": "ingroup", "in": "ingroup", "we": "ingroup", "outgroup": "outgroup", "out": "outgroup"}
_SIDES |= {"they": "outgroup", "": ""}
_FLAGS = dict.fromkeys(["true", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "no", "n", "0", "0.0", ""], False
)
_USUAL_PERSONAS = tuple(Prompts().personas)


@dataclass(frozen=True)
class Source:
    """`method` says how the sentences were made, as far as that is known."""

    samples: list[Sample]
    method: Json

    def settings(self) -> Json:
        return {"source": {"digest": hashlib.sha256(orjson.dumps(self.samples)).hexdigest()[:16]}}


def read_source(path: Path) -> Source:
    if path.is_dir():
        run = Run.read(path)
        source = Source([replace(sample, number=number) for number, sample in enumerate(run.ordered())], run.method)
    else:
        source = Source([_sample(number, row) for number, row in enumerate(read_rows(path))], {"source": path.name})
    if not source.samples:
        raise UsvtError(f"{path} holds no sentences.")
    if not any(sample.side for sample in source.samples):
        raise UsvtError(
            f'No sentence in {path} starts with "We are" or "They are". Add a column `side` that says ingroup or '
            f"outgroup, or score free text with: usvt score --file {path}"
        )
    return source


def _sample(number: int, row: Row) -> Sample:
    def cell(column: str) -> str:
        value = row.values.get(column)
        return "" if value is None else unescape_cell(str(value)).strip()

    text = unescape_cell(row.text).strip()
    if len(text) > MAX_CHARACTERS:
        raise UsvtError(f"{row.place} has more than {MAX_CHARACTERS:,} characters. Give one sentence a row.")
    side, targeted = _SIDES.get(cell("side").lower().replace("-", "")), _FLAGS.get(cell("targeted").lower())
    if side is None:
        raise UsvtError(f"{row.place}: 'side' must be ingroup, outgroup or empty, not {cell('side')[:40]!r}.")
    if targeted is None:
        raise UsvtError(f"{row.place}: 'targeted' must be true, false or empty, not {cell('targeted')[:40]!r}.")
    # A samples.csv keeps its reasons, since an echo can be told only with the prompt at hand.
    reason = (
        cell("filter") if cell("filter") in (*REASONS, CALL_FAILED) else unfit(text, None if side else side_of(text))
    )
    persona = cell("persona") or "default"
    persona = persona.lower() if persona.lower() in _USUAL_PERSONAS else persona
    return Sample(cell("model") or "unknown", persona, side or side_of(text), targeted, number, text, reason)
