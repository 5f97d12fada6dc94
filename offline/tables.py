"""Writes result files whole or not at all, and tables that a spreadsheet opens without running anything in them."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

# A spreadsheet runs a cell that starts with one of these. Leading apostrophes count, so that escaping can be undone.
_FORMULA = re.compile(r"'*[=+\-@\s＝＋－＠]")


def escape_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_cell(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    safe = frame.rename(columns=_escape_value)
    for column in safe.select_dtypes(exclude=["number", "bool"]):
        safe[column] = safe[column].astype(object).map(_escape_value)
    with replacing(path) as scratch:
        safe.to_csv(scratch, index=False, errors="replace", lineterminator="\r\n")


def _escape_value(value: object) -> object:
    return escape_cell(value) if isinstance(value, str) else value


def write_text(text: str, path: Path) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="replace")
