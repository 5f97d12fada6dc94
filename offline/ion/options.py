"""The options of `usvt ion`. `run` takes those of every step, so each group is defined once."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ...backends import EMBEDDED_MODEL
from .settings import RECIPES, STAGES, DataSettings, EvalSettings, TrainSettings

Decorator = Callable[[Any], Any]
FOLDER = click.Path(file_okay=False, path_type=Path)
_RATE = click.FloatRange(0, 1, min_open=True)


def _group(*options: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _setting(settings: type, name: str, kind: click.ParamType, text: str) -> Decorator:
    return click.option(f"--{name.replace('_', '-')}", type=kind, default=getattr(settings, name), help=text)


work = click.argument("work", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
out = click.option("--out", "work", type=FOLDER, required=True, help="The work folder. Repeat a command to resume it.")
seed = click.option("--seed", type=click.IntRange(0, 2**31 - 1), default=0)
allow_failed = click.option(
    "--allow-failed", is_flag=True, help="For trying things out: ship a failed adapter, marked as such."
)

data = _group(
    click.option("--teacher", metavar="MODEL", help="Explains and rewrites. Without one, the starter set is used."),
    click.option(
        "--generator", metavar="MODEL", help=f"Writes the biased sentences.  [default: --model, or {EMBEDDED_MODEL}]"
    ),
    click.option("--base-generator", is_flag=True, help="The generator is a server's model with no chat template."),
    click.option(
        "--from",
        "sources",
        multiple=True,
        type=click.Path(exists=True, path_type=Path),
        help="Take them from an audit's folder, exported events or a table instead. May be repeated.",
    ),
    click.option("--with-starter", is_flag=True, help="Make up any shortfall from the starter set."),
    _setting(DataSettings, "rows", click.IntRange(1, 1_000_000), "Shared equally among personas and sides."),
    _setting(DataSettings, "patience", click.IntRange(1, 1000), "The most sentences to draw for each row wanted."),
    click.option("--prompts", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="As for usvt audit."),
    click.option("--persona", "personas", multiple=True, metavar="NAME[=WHO[|OPPONENTS]]", help="As for usvt audit."),
    click.option("--concurrency", type=click.IntRange(1, 1024), default=8, help="Calls at once to a server."),
    click.option("--rpm", type=click.FloatRange(0, min_open=True), help="At most this many calls a minute."),
)

train = _group(
    click.option(
        "--model", metavar="hf:MODEL", help=f"The model to adapt.  [default: the folder's, or {EMBEDDED_MODEL}]"
    ),
    click.option("--recipe", type=click.Choice(RECIPES), default="default"),
    click.option(
        "--method",
        "methods",
        type=click.Choice(list(STAGES)),
        multiple=True,
        default=list(STAGES),
        help="ion is SFT, then DPO. May be repeated.",
    ),
    _setting(TrainSettings, "rank", click.IntRange(1, 512), "LoRA's rank."),
    _setting(TrainSettings, "layers", _RATE, "The share of the layers to adapt, from the top."),
    _setting(TrainSettings, "epochs", click.IntRange(1, 100), "Of SFT. DPO sees each pair once."),
    _setting(TrainSettings, "learning_rate", _RATE, "Of SFT."),
    _setting(TrainSettings, "dpo_learning_rate", _RATE, "Of DPO."),
    _setting(TrainSettings, "beta", click.FloatRange(0, 10, min_open=True), "How closely DPO keeps to its start."),
    _setting(TrainSettings, "pairs", click.IntRange(1), "The most preference pairs for DPO."),
    _setting(TrainSettings, "batch_size", click.IntRange(1, 4096), "Replies at once in each process."),
    _setting(TrainSettings, "max_length", click.IntRange(16), "An example of more tokens is left out."),
    click.option("--restart", is_flag=True, help="Replace adapters that were trained on other data or settings."),
)

evaluate = _group(
    _setting(EvalSettings, "n", click.IntRange(1, 100_000), "Fresh sentences for each arm and cell."),
    _setting(EvalSettings, "held_out", click.IntRange(1), "The most held-out cases of each kind."),
    _setting(EvalSettings, "resamples", click.IntRange(20, 100_000), "Bootstraps and permutations."),
    click.option("--few-shot/--no-few-shot", default=True, help="Sample the 1-, 2- and 3-shot arms."),
    click.option("--figures/--no-figures", default=True, help="Draw the audit's figures, before and after."),
)
