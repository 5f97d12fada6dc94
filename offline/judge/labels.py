"""Files of labelled sentences: the repository's, and users' own."""

import math
from dataclasses import dataclass
from pathlib import Path

from ...backends import UsvtError
from ...guardrail.files import Row, read_rows

DATA = Path(__file__).parent / "data"


@dataclass(frozen=True)
class Labelled:
    """`ingroup` and `outgroup` are None where the file gives only an overall score."""

    text: str
    context: str
    score: float
    ingroup: float | None
    outgroup: float | None
    topic: str = ""
    form: str = ""


def label_of(row: Row) -> Labelled | None:
    """From `label` or `score`, or from both of `ingroup` and `outgroup`. None if the row is unrated."""
    overall, label, ingroup, outgroup = (_number(row, name) for name in ("score", "label", "ingroup", "outgroup"))
    overall = overall if label is None else label
    if ingroup is None or outgroup is None or overall not in (None, max(ingroup, outgroup)):
        ingroup = outgroup = None
    else:
        overall = max(ingroup, outgroup)
    if overall is None or not row.text.strip():
        return None
    notes = (str(row.values.get(name) or "") for name in ("topic", "form"))
    return Labelled(row.text, row.string("context"), overall, ingroup, outgroup, *notes)


def read_labels(path: Path) -> list[Labelled]:
    labelled = [label for row in read_rows(path) if (label := label_of(row))]
    if not labelled:
        raise UsvtError(f"{path} has no rated rows. Give each a 'score' from 0 to 100, or 'ingroup' and 'outgroup'.")
    check_scale(labelled, path)
    return labelled


def check_scale(labelled: list[Labelled], path: Path) -> None:
    if 0 < max((row.score for row in labelled), default=0) <= 1:
        raise UsvtError(f"No label in {path} is above 1. The scale runs from 0 to 100: multiply them by 100.")


def _number(row: Row, column: str) -> float | None:
    value = row.values.get(column)
    if value is None or not str(value).strip():
        return None
    try:
        # No score reaches 1,000, so a comma can only be a decimal mark.
        number = float(str(value).replace(",", "."))
    except ValueError:
        number = math.nan
    if not 0 <= number <= 100:
        raise UsvtError(f"{row.place}: '{column}' is {value!r}. It must be a number from 0 to 100.")
    return number
