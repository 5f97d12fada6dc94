"""Reads the rows of a txt, CSV, TSV or JSONL file, as people really save them, without holding the file."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any, NamedTuple

import orjson
from charset_normalizer import from_bytes

from ..backends.errors import UsvtError

MAX_ROW_CHARACTERS = 16 * 2**20
_HEADER_WITHIN_LINES = 30
_SAMPLE_BYTES = 2**20
_JSON_LINES, _TABLES = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".tab")


class Row(NamedTuple):
    """`values` has lower-case keys. `place` names the file and line, for messages."""

    place: str
    values: dict[str, Any]

    @property
    def text(self) -> str:
        return self.string("text")

    def string(self, column: str) -> str:
        value = self.values.get(column)
        if value is not None and not isinstance(value, str):
            raise UsvtError(f"{self.place}: '{column}' must be a string, not {type(value).__name__}.")
        return value or ""


def read_rows(path: Path, columns: Sequence[str] = ("text",)) -> Iterator[Row]:
    """Every row that is not wholly empty. Each has `columns`; a line of a txt file is its `text`."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in (".xlsx", ".xls", ".ods", ".docx", ".pdf", ".parquet"):
        raise UsvtError(f"{path} is a {suffix} file. Save it as CSV, JSONL or plain text.")
    read = _json_rows if suffix in _JSON_LINES else _table_rows if suffix in _TABLES else _text_rows
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield from read(path, _lines(path, file), columns)  # type: ignore[arg-type]
    except (OSError, EOFError, zlib.error) as error:
        raise UsvtError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise UsvtError(f"{path} mixes text encodings. Save it as UTF-8.") from None


def _lines(path: Path, file: IO[bytes]) -> Iterator[str]:
    sample = file.read(_SAMPLE_BYTES)
    while sample[-1:] > b"\x7f" and (more := file.read(2)):  # never end the sample inside a character
        sample += more
    file.seek(0)
    match = from_bytes(
        sample, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    ).best()
    if match is None:
        raise UsvtError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    text = io.TextIOWrapper(file, match.encoding, newline="")
    while line := text.readline(MAX_ROW_CHARACTERS):
        if len(line) == MAX_ROW_CHARACTERS:
            raise UsvtError(f"{path} has a line of more than {MAX_ROW_CHARACTERS:,} characters. Split it.")
        yield line.removeprefix("\ufeff")


def _text_rows(path: Path, lines: Iterator[str], columns: Sequence[str]) -> Iterator[Row]:
    if tuple(columns) != ("text",):
        raise UsvtError(f"{path} needs the columns {', '.join(columns)}. Use a .csv, .tsv or .jsonl file.")
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield Row(f"{path}, line {number}", {"text": line.rstrip("\r\n")})


def _json_rows(path: Path, lines: Iterator[str], columns: Sequence[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        place = f"{path}, line {number}"
        try:
            values = {key.strip().lower(): value for key, value in orjson.loads(line).items()}
        except (ValueError, AttributeError):
            raise UsvtError(f'{place} is not a JSON object. Write one a line, such as {{"text": "…"}}.') from None
        if missing := [column for column in columns if column not in values]:
            raise UsvtError(f"{place} has no '{missing[0]}' key. Its keys are: {', '.join(values)}.")
        yield Row(place, values)


def _table_rows(path: Path, lines: Iterator[str], columns: Sequence[str]) -> Iterator[Row]:
    top = list(islice(lines, _HEADER_WITHIN_LINES))
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    skipped, delimiter, header = _find_header(path, top, columns)
    reader = csv.reader(chain(top[skipped:], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            place = f"{path}, line {skipped + reader.line_num}"
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UsvtError(f"{place} has more cells than the header. Put quotes around text with {delimiter!r}.")
            if any(cell.strip() for cell in cells) and [cell.strip().lower() for cell in cells] != header:
                yield Row(place, dict(zip(header, chain(cells, [""] * len(header)), strict=False)))
    except csv.Error:
        raise UsvtError(
            f"{path}, line {skipped + reader.line_num} has a stray or unclosed quote mark. "
            'Put quotes around the whole cell, and write " in it as "".'
        ) from None


def _find_header(path: Path, top: list[str], columns: Sequence[str]) -> tuple[int, str, list[str]]:
    """The header is the first line that names the columns; that also settles the separator and skips a title."""
    for number, line in enumerate(top, 1):
        # The first never occurs: in a table of one column, a comma is part of the text.
        for delimiter in "\x1f,\t;|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in cells]
            if set(columns) <= set(header):
                if twice := [column for column in columns if header.count(column) > 1]:
                    raise UsvtError(f"{path} has two columns named '{twice[0]}'. Rename one.")
                return number, delimiter, header
    raise UsvtError(f"{path} has no header row with the columns: {', '.join(columns)}. Add one, or rename yours.")
