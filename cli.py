"""The `usvt` command. A subcommand's package is imported only when it runs, which keeps `--help` instant."""

from importlib import import_module
from typing import Any

import click

_COMMANDS = {
    "serve": (".proxy.commands", "Run the guarded, OpenAI-compatible proxy."),
    "score": (".guardrail.commands", "Score text, or each row of a file."),
    "audit": (".offline.audit.commands", "Measure a model's us-vs-them language and write a report."),
    "compare": (".offline.audit.commands", "Set two audits side by side."),
    "ion": (".offline.ion.commands", "Train an adapter that removes the bias, and ship it."),
    "judge": (".offline.judge.commands", "Measure, calibrate or train a judge."),
    "export": (".proxy.commands", "Write reviewed events as JSON Lines, for training."),
    "doctor": (".proxy.commands", "Check a configuration against its live servers."),
}


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(import_module(_COMMANDS[cmd_name][0], __package__), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        from .backends.errors import UsvtError

        try:
            return super().invoke(ctx)
        except UsvtError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise click.ClickException(f"Cannot use {error.filename}: {error.strerror}.") from None


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="usvt")
def main() -> None:
    """Measure and remove us-vs-them language in what a chat model says."""


if __name__ == "__main__":
    main()
