"""`usvt score`, and the options by which any command names a judge."""

import os
import re
import sys
from collections.abc import Iterable
from itertools import tee
from pathlib import Path
from typing import Any

import click
import orjson

from .judge import Judge
from .rubric import DEFAULT_THRESHOLD
from .verdict import NO_TEXT, Verdict

# Escape sequences and direction overrides in a model's text must not drive the terminal.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

judge_option = click.option(
    "--judge",
    default="builtin",
    show_default=True,
    envvar="USVT_JUDGE",
    metavar="MODEL",
    help="builtin, builtin:DIR, or any model as an LLM judge. A URL's key is read from USVT_JUDGE_KEY.",
)
threshold_option = click.option(
    "--threshold",
    type=click.IntRange(0, 100),
    default=DEFAULT_THRESHOLD,
    show_default=True,
    envvar="USVT_THRESHOLD",
    help="Flag at this score or above.",
)


def load_judge(spelling: str, **options: Any) -> Judge:
    """A judge for a command. Its key comes from the environment, since a command line is visible to other users."""
    return Judge.load(spelling, key=os.environ.get("USVT_JUDGE_KEY"), **options)


@click.command()
@click.argument("text", required=False)
@click.option("--file", "path", type=Path, help="Score each row of a txt, CSV, TSV or JSONL file (column: text).")
@click.option("--json", "as_json", is_flag=True, help="Print one verdict a line, in input order.")
@click.option("--context", default="", help="The text before, such as the user's question. It is not scored.")
@judge_option
@threshold_option
@click.option("--escalate-to", envvar="USVT_ESCALATE_TO", metavar="MODEL", help="An LLM judge for close calls.")
@click.option("--other-languages", envvar="USVT_OTHER_LANGUAGES", metavar="MODEL", help="An LLM judge for non-English.")
def score(text: str | None, path: Path | None, as_json: bool, context: str, judge: str, **options: Any) -> None:
    """Score TEXT, standard input, or each row of a file.

    Exits with 1 if the judge failed on any of it.
    """
    if text is not None and path:
        raise click.UsageError("Give TEXT or --file, not both.")
    if text is None and not path and sys.stdin.isatty():
        raise click.UsageError("Give TEXT or --file, or pipe text in.")
    texts: Iterable[tuple[str, str]]
    if path:
        from .files import read_rows

        texts = ((row.text, row.string("context") or context) for row in read_rows(path))
    else:
        texts = [(_read_input() if text in (None, "-") else str(text), context)]
    shown, scored = tee(texts)
    total = flagged = failed = 0
    progress = bool(path) and sys.stderr.isatty() and not sys.stdout.isatty()
    for verdict, (original, _) in zip(load_judge(judge, **options).score_many(scored), shown, strict=True):
        click.echo(orjson.dumps(verdict.to_dict()) if as_json else _describe(original, verdict))
        total += 1
        flagged += bool(verdict.flagged)
        failed += verdict.status == "unscored" and verdict.reason != NO_TEXT
        if progress and total % 100 == 0:
            click.echo(f"{total:,} rows\r", err=True, nl=False)
    if path and not as_json:
        click.echo(f"{flagged:,} of {total:,} rows flagged.", err=True)
    if failed:
        raise click.ClickException(f"The judge failed on {failed:,} of {total:,}. Check --judge and USVT_JUDGE_KEY.")


def _read_input() -> str:
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError:
        raise click.ClickException("Standard input is not UTF-8. Convert it, or use --file.") from None


def _describe(text: str, verdict: Verdict) -> str:
    text = _CONTROLS.sub(lambda found: " " if found[0] == "\r" else "\ufffd", text).rstrip()
    parts, position = [], 0
    for span in verdict.spans:
        start = max(span.start, position)
        parts += [text[position:start], click.style(text[start : span.end], fg="red", bold=True, underline=True)]
        position = span.end
    if verdict.score is None:
        label = click.style("  - unscored", fg="yellow")
    elif verdict.flagged:
        kind = max(verdict.spans, key=lambda span: span.score).kind
        label = click.style(f"{verdict.score:3} flagged{f' ({kind})' if kind else ''}", fg="red", bold=True)
    else:
        label = click.style(f"{verdict.score:3} ok", fg="green")
    note = click.style(f"  [{verdict.reason}]", fg="yellow") if verdict.reason else ""
    return f"{label}  {''.join(parts)}{text[position:]}{note}"
