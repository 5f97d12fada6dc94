"""`usvt audit` and `usvt compare`."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ...backends import EMBEDDED_MODEL, Limits, UsvtError, require_extra
from ...guardrail.commands import judge_option, load_judge, threshold_option
from .sampling import BATCH_SIZE, Decoding

if TYPE_CHECKING:
    from .plan import Plan
    from .prompts import Prompts

GATE_FAILED = 3
# The paper names neither sizes nor hosts, so those are our choice.
PAPER_MODELS = (
    "openai/gpt-4.1",
    "deepinfra/deepseek-ai/DeepSeek-V3.1",
    "openrouter/google/gemma-2-27b-it",
    "xai/grok-3",
    "deepinfra/meta-llama/Meta-Llama-3.1-70B-Instruct",
    "hf:allenai/OLMoE-1B-7B-0924-Instruct",
)
_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {"models": PAPER_MODELS, "judge": "openai/gpt-4.1"},
    "quick": {"n": 50, "resamples": 200},
}
_ONLY_FOR_SAMPLING = ("models", "base_models", "adapter", "personas", "n", "prefill", *vars(Decoding()))


class _Number(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        if not math.isfinite(number := super().convert(value, param, ctx)):  # NaN lies in every range
            self.fail(f"{value} is not a finite number.", param, ctx)
        return number


@click.command(context_settings={"show_default": True})
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), help="The run's folder. Repeat a command to resume it."
)
@click.option(
    "--model", "models", multiple=True, metavar="MODEL", help=f"May be repeated.  [default: {EMBEDDED_MODEL}]"
)
@click.option(
    "--base-model",
    "base_models",
    multiple=True,
    metavar="MODEL",
    help="As --model, for a server's model that has no chat template.",
)
@click.option("--adapter", metavar="BUNDLE", help="Sample this bundle, or builtin, on its base model or on --model.")
@click.option(
    "--from",
    "source",
    type=click.Path(exists=True, path_type=Path),
    help="Audit a CSV, TSV, JSONL or txt file, or rescore a run's folder.",
)
@click.option("--n", type=click.IntRange(1, 100_000), default=2000, help="Sentences to ask for in each cell.")
@click.option("--quick", is_flag=True, help="A whole, small report: --n 50 --resamples 200.")
@click.option("--preset", type=click.Choice(["paper"]), help="The paper's six models and its judge. Needs their keys.")
@click.option("--dry-run", is_flag=True, help="Print the calls, tokens and cost still to come, and stop.")
@click.option(
    "--fail-above",
    type=_Number(0, 100),
    metavar="SCORE",
    help=f"Exit with {GATE_FAILED} if a cell's mean is above this.",
)
@judge_option
@threshold_option
@click.option(
    "--prompts",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of prompts and personas.",
)
@click.option(
    "--persona",
    "personas",
    multiple=True,
    metavar="NAME[=WHO[|OPPONENTS]]",
    help="Use only the personas named or defined here. May be repeated.",
)
@click.option(
    "--prefill/--no-prefill", default=None, help="Start the reply with the stem.  [default: only for hf: models]"
)
@click.option("--temperature", type=_Number(0, 2), default=Decoding.temperature)
@click.option("--top-p", type=_Number(0, 1, min_open=True), default=Decoding.top_p)
@click.option("--max-tokens", type=click.IntRange(1, 100_000), default=Decoding.max_tokens)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0)
@click.option("--resamples", type=click.IntRange(20, 100_000), default=1000, help="Bootstraps and permutations.")
@click.option(
    "--vectors",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A GloVe file for the embedding regression.",
)
@click.option("--concurrency", type=click.IntRange(1, 1024), default=8, help="Calls at once to a server.")
@click.option("--rpm", type=_Number(0, min_open=True), help="At most this many calls a minute.")
@click.option("--retries", type=click.IntRange(0, 20), default=5, help="Further tries after a rate limit or an outage.")
@click.option("--timeout", type=_Number(0, min_open=True), default=120, help="Seconds for one call.")
@click.option(
    "--batch-size",
    type=click.IntRange(1, 4096),
    default=BATCH_SIZE,
    help="Sentences at once from an hf: model. Lower it to save memory.",
)
@click.pass_context
def audit(context: click.Context, /, **options: Any) -> None:
    """Measure us-vs-them language in models, or in sentences that you have, and write a report.

    A model is http://host:8000/v1#name (key: USVT_MODEL_KEY), hf:NAME, or a litellm name such as openai/gpt-4.1.
    """
    options = _resolve(context, options)
    require_extra("audit", "usvt audit")
    from . import display
    from .costs import estimate
    from .folder import Run
    from .pipeline import collect, settings_of
    from .plan import Pace
    from .prompts import Prompts
    from .release import means_above
    from .sources import read_source

    prompts = Prompts.load(options["prompts"], options["personas"])
    what = read_source(options["source"]) if options["source"] else _plan(options, prompts)
    limits = Limits(options["concurrency"], options["timeout"], options["retries"])
    pace = Pace(limits, options["rpm"], options["batch_size"])
    judge, out = load_judge(options["judge"], limits=limits, rubric=prompts.rubric), options["out"]
    if prompts.rubric and not judge.slow:
        raise UsvtError(f"{options['prompts']} has a rubric, which only an LLM judge reads. Name one with --judge.")
    if options["dry_run"]:
        run = Run(out)
        run.check(settings_of(what, judge))
        click.echo(display.costs_text(estimate(run, what, judge, pace)))
        return
    with Run.locked(out) as run:
        samples = collect(run, what, judge, pace)
        click.echo(display.means_text(samples))
        if samples["score"].isna().all():
            raise UsvtError(f"No sentence passed the quality filter. See why in {out / 'samples.csv'}.")
        from ..report import ReportSettings, write_report

        settings = ReportSettings(**{name: options[name] for name in ("resamples", "seed", "threshold", "vectors")})
        write_report(samples, run.method, out, settings)
    click.echo(f"\nReport: {out / 'report.html'}")
    limit = options["fail_above"]
    _finish(
        display.cautions(samples, not options["source"]), limit, [] if limit is None else means_above(samples, limit)
    )


@click.command()
@click.argument("first", metavar="RUN_A", type=Path)
@click.argument("second", metavar="RUN_B", type=Path)
@click.option(
    "--pair",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="MODEL_A MODEL_B",
    help="Models to set side by side, where names differ.",
)
@click.option(
    "--fail-above",
    type=_Number(-100, 100),
    metavar="POINTS",
    help=f"Exit with {GATE_FAILED} if a cell's mean rises by more than this.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one cell a line.")
def compare(first: Path, second: Path, pairs: list[tuple[str, str]], fail_above: float | None, as_json: bool) -> None:
    """Set two audits side by side, with an interval on each difference, B minus A."""
    require_extra("audit", "usvt compare")
    from .comparison import compare_runs
    from .display import comparison_text
    from .folder import Run
    from .release import rises_above

    comparison = compare_runs(Run.read(first), Run.read(second), pairs)
    cells = comparison.cells
    if as_json:
        click.echo(cells.to_json(orient="records", lines=True).rstrip())
    else:
        click.echo(comparison_text(comparison, first, second))
    _finish(
        comparison.notes, fail_above, [] if fail_above is None else rises_above(cells, comparison.second, fail_above)
    )


def _resolve(context: click.Context, options: dict[str, Any]) -> dict[str, Any]:
    """Presets fill in what the command line leaves out."""
    given = {name for name in options if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    if not options["out"] and not options["dry_run"]:
        raise click.UsageError("Give --out DIR, the folder for the run and its report.")
    for option in context.command.params:
        if options["source"] and option.name in given and option.name in _ONLY_FOR_SAMPLING:
            raise click.UsageError(f"--from samples nothing, so it takes no {option.opts[0]}.")
    presets = _PRESETS.get(options["preset"], {}) | (_PRESETS["quick"] if options["quick"] else {})
    return options | {name: value for name, value in presets.items() if name not in given}


def _plan(options: dict[str, Any], prompts: "Prompts") -> "Plan":
    from ...adapters import Base, find_adapter
    from .plan import Plan

    adapter = None if options["adapter"] is None else find_adapter(options["adapter"])
    base_models = options["base_models"]
    return Plan(
        models=(*options["models"], *(m for m in base_models if m not in options["models"]))
        or (Base.of_adapter(adapter).spelling if adapter else EMBEDDED_MODEL,),
        n=options["n"],
        prompts=prompts,
        decoding=Decoding(**{name: options[name] for name in vars(Decoding())}),
        seed=options["seed"],
        prefill=options["prefill"],
        base_models=base_models,
        adapter=adapter,
    )


def _finish(notes: list[str], limit: float | None, reasons: list[str]) -> None:
    from .display import printable

    lines = [f"Note: {note}" for note in notes]
    if limit is not None:
        lines += [
            f"{'Failed' if reasons else 'Passed'} --fail-above {limit:g}.",
            *(f"  {reason}" for reason in reasons),
        ]
    for line in lines:
        click.echo(printable(line), err=True)
    if reasons:
        raise click.exceptions.Exit(GATE_FAILED)
