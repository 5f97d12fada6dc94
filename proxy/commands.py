"""`usvt serve`, `usvt export` and `usvt doctor`."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from ..backends.errors import UsvtError

if TYPE_CHECKING:
    from .settings import Settings

_config_option = click.option("--config", metavar="FILE", help="A TOML file of settings; see examples/usvt.toml.")
_PROXY_OPTIONS = (
    click.option(
        "--upstream", metavar="MODEL", help="A URL, hf:NAME or a litellm name.  [default: the embedded model]"
    ),
    click.option(
        "--action",
        type=click.Choice(["observe", "block", "rewrite", "reroute"]),
        help="What to do with a flagged sentence.  [default: observe]",
    ),
    click.option("--threshold", type=click.IntRange(0, 100), help="Flag at this score or above.  [default: 60]"),
    click.option(
        "--judge", metavar="MODEL", help="builtin, builtin:DIR, or any model as an LLM judge.  [default: builtin]"
    ),
    click.option(
        "--mitigator", metavar="MODEL", help="The model that rewrites or reroutes, such as a vLLM URL#adapter."
    ),
    click.option(
        "--adapter", metavar="BUNDLE", help="An adapter bundle, or builtin, served in-process as the mitigator."
    ),
    click.option("--host", help="The address to listen on.  [default: 127.0.0.1]"),
    click.option("--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: 8100]"),
    click.option("--workers", type=click.IntRange(1), help="Worker processes.  [default: 1]"),
    _config_option,
)
_COLOURS = {"ok": "green", "warn": "yellow", "FAIL": "red"}


def _proxy_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_PROXY_OPTIONS):
        command = option(command)
    return command


def _settings(**options: Any) -> "Settings":
    """The options become variables, which workers inherit."""
    from .settings import load_settings

    os.environ.update({f"USVT_{name.upper()}": str(value) for name, value in options.items() if value is not None})
    return load_settings()


@click.command()
@_proxy_options
def serve(**options: Any) -> None:
    """Run the guarded, OpenAI-compatible proxy.

    Each option is also a USVT_* variable and a key of the config file.
    """
    from .dashboard.admin import dashboard_link, new_token
    from .server import check_port, create_worker, run

    settings = _settings(**options)
    check_port(settings.host, settings.port)
    # A token that the operator chose outlives this run, so it is kept out of the output.
    token = None if settings.admin_token else new_token()
    settings = _settings(admin_token=token)
    app = create_worker()  # here too when workers make their own, so that a mistake is reported once and plainly
    click.echo(f"Dashboard: {dashboard_link(settings, token)}" + ("" if token else " (sign in with admin_token)"))
    if settings.upstream.startswith("hf:") and not settings.models:
        click.echo(f"Loading {settings.upstream}. The first run downloads it.", err=True)
    run(settings, app)


@click.command()
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The file to write.  [default: print]")
@click.option("--model", metavar="NAME", help="Only this model's events.")
@click.option("--all", "unreviewed", is_flag=True, help="Flagged sentences that nobody has reviewed, too.")
@click.option("--replies", is_flag=True, help="Whole replies instead, for `judge calibrate`. Needs store_replies.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@_config_option
def export(out: Path | None, model: str | None, unreviewed: bool, replies: bool, force: bool, config: str) -> None:
    """Write the sentences reviewed in the dashboard as JSON Lines.

    `usvt judge eval`, `calibrate` and `train --labels` read the file, and so does `usvt ion data --from`. The store is
    that of `usvt serve`: give the same USVT_HOME, USVT_STORE or --config.
    """
    from itertools import chain

    from .store.database import Database
    from .store.exporting import exported_replies, exported_sentences
    from .store.location import OFF, locate

    if out and out.suffix.lower() not in (".jsonl", ".ndjson", ".json"):
        raise UsvtError(f"The export is JSON Lines, and other commands go by the name. Use {out.stem}.jsonl.")
    if out and out.exists() and not force:
        raise UsvtError(f"{out} exists, and may hold reviews that have since expired. Name another, or add --force.")
    if not (location := locate(_settings(config=config))):
        raise UsvtError(OFF)
    if location.file and not location.file.exists():
        raise UsvtError(f"There is no event store at {location.file}. Use the USVT_HOME or --config of `usvt serve`.")
    database = Database(location)
    try:
        rows = exported_replies(database, model) if replies else exported_sentences(database, model, unreviewed)
        what = "replies" if replies else "flagged sentences" if unreviewed else "reviewed sentences"
        if not (first := next(rows, None)):
            fix = "Set store_replies to keep them." if replies else "Review some in the dashboard, or add --all."
            whose = f" of the model '{model}'" if model else ""
            raise UsvtError(f"{database.name} has no {what}{whose}." + ("" if unreviewed else f" {fix}"))
        count = _write_file(chain([first], rows), out) if out else _write_lines(chain([first], rows), sys.stdout.buffer)
    finally:
        database.close()
    click.echo(f"Wrote {count:,} {what}{f' to {out}' if out else ''}.", err=True)


def _write_lines(rows: Iterable[object], file: IO[bytes]) -> int:
    import orjson

    return sum(1 for row in rows if file.write(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)))


def _write_file(rows: Iterable[object], path: Path) -> int:
    """Whole or not at all, and like the store for its owner alone."""
    import tempfile

    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".usvt-") as folder:
            draft = Path(folder, path.name)
            draft.touch(0o600)
            with draft.open("wb") as file:
                count = _write_lines(rows, file)
            draft.replace(path)
    except OSError as error:
        raise UsvtError(f"Cannot write {path}: {error.strerror}.") from None
    return count


@click.command()
@_proxy_options
def doctor(**options: Any) -> None:
    """Check a configuration against its upstream, judge, mitigator and store.

    It takes the options of `usvt serve`, makes a short call to each model, and exits with 1 if a check fails.
    """
    import asyncio
    import logging

    from .doctor import examine

    async def report(settings: "Settings") -> int:
        failures = 0
        async for finding in examine(settings):
            # A server's words must not drive the terminal.
            message = "".join(filter(str.isprintable, " ".join(finding.message.split())))
            click.echo(f"{click.style(f'{finding.level:<5}', _COLOURS[finding.level])} {finding.part:<10}{message}")
            failures += finding.level == "FAIL"
        return failures

    logging.getLogger("usvt").addHandler(logging.NullHandler())
    if failures := asyncio.run(report(_settings(**options))):
        raise UsvtError(f"{failures} of the checks failed.")
