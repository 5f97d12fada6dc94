"""`usvt ion`."""

import asyncio
import os
import shlex
import shutil
from collections import Counter
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from ...adapters import Bundle
from ...backends import EMBEDDED_MODEL, Json, Limits, UsvtError, kind_of, open_backend, require_extra
from ...guardrail.commands import judge_option, load_judge, threshold_option
from . import options as shared
from .settings import DataSettings, EvalSettings, TrainSettings

if TYPE_CHECKING:
    from .workspace import Workspace

EVALUATION_FAILED = 3
_QUICK = {"model": "hf:HuggingFaceTB/SmolLM2-135M-Instruct", "rows": 600, "pairs": 96, "methods": ("ion",)}
_QUICK |= {"n": 40, "held_out": 24, "resamples": 200, "few_shot": False}


@click.group(context_settings={"show_default": True})
def ion() -> None:
    """Train an adapter that removes us-vs-them language, and ship it.

    The steps share one work folder: data, train, eval, ship. `run` does all four.
    """


@ion.command()
@shared.out
@shared.data
@judge_option
@threshold_option
@shared.seed
def data(**options: Any) -> None:
    """Collect biased sentences with their neutral rewrites, in DIR/data/rows.csv.

    Write accept or reject in its column `review` to overrule the judge. A URL's key is read from USVT_TEACHER_KEY or
    USVT_MODEL_KEY.
    """
    require_extra("audit", "usvt ion data")
    _data(options)


@ion.command()
@shared.work
@shared.train
@shared.seed
def train(**options: Any) -> None:
    """Train LoRA adapters on DIR's data, in DIR/adapters. It uses a GPU where there is one."""
    require_extra("train", "usvt ion train")
    _train(options)


@ion.command("eval")
@shared.work
@shared.evaluate
@judge_option
@threshold_option
@shared.seed
def evaluate(**options: Any) -> None:
    """Set DIR's adapters beside their base model, on fresh samples. Exits with 3 if the one to ship fails."""
    require_extra("audit", "usvt ion eval")
    if not _evaluate(options):
        raise click.exceptions.Exit(EVALUATION_FAILED)


@ion.command()
@click.argument("source", metavar="DIR|BUNDLE|builtin")
@click.option("--out", type=shared.FOLDER, help="Where to write the bundle.  [default: DIR/bundles/VERSION]")
@click.option("--arm", help="Which of DIR's adapters.  [default: ion]")
@shared.allow_failed
@click.option("--load", metavar="URL[#NAME]", help="Load it into a running vLLM and verify it (USVT_MITIGATOR_KEY).")
@click.option("--server-path", metavar="PATH", help="Where that server finds the bundle, if not where it is here.")
@click.option("--unload", metavar="URL[#NAME]", help="Unload it from a running vLLM.")
@click.option("--merged", type=shared.FOLDER, help="Write the base model with the adapter folded in.")
@click.option("--print-command", is_flag=True, help="Print the matching `vllm serve` command.")
@click.option("--start", is_flag=True, help="Run that command.")
@click.argument("vllm_options", nargs=-1, metavar="[-- VLLM OPTIONS]")
def ship(source: str, out: Path | None, arm: str | None, allow_failed: bool, **options: Any) -> None:
    """Make a bundle from DIR's evaluated adapter, or take a finished one, and put it to use."""
    from ...adapters.merging import write_merged
    from ...adapters.vllm import Server, serve_command

    if options["vllm_options"] and not (options["start"] or options["print_command"]):
        raise click.UsageError("Options for vLLM need --start or --print-command.")
    key = os.environ.get("USVT_MITIGATOR_KEY")
    loading, unloading = (Server(url, key) if (url := options[name]) else None for name in ("load", "unload"))
    if source != "builtin" and (Path(source) / "data").is_dir():
        require_extra("audit", "Making a bundle")
        from .shipping import checked_adapter, make_bundle, vllm_objections

        space = _space(Path(source))
        arm = checked_adapter(space, arm, allow_failed)
        if options["merged"] and vllm_objections(space, arm) and not (out or loading or options["start"]):
            write_merged(space.adapter(arm), options["merged"])
            click.echo(f"Merged weights: {options['merged']}", err=True)
            return
        bundle = make_bundle(space, arm, out)
    elif out or arm:
        raise click.UsageError("--out and --arm are for a work folder, and this is not one.")
    else:
        bundle = Bundle.open(source)
    _describe(bundle)
    if options["merged"]:
        write_merged(bundle.folder, options["merged"])
        click.echo(f"Merged weights: {options['merged']}", err=True)
    if unloading:
        asyncio.run(unloading.unload())
        click.echo(f"Unloaded {unloading.spelling}", err=True)
    if loading:
        asyncio.run(loading.load(bundle, options["server_path"]))
        use = shlex.join(["usvt", "serve", "--action", "reroute", "--mitigator", loading.spelling])
        click.echo(f"Loaded, and it changes the model's answers. Use it: {use}", err=True)
    command = [*serve_command(bundle), *options["vllm_options"]]
    if options["print_command"]:
        click.echo(shlex.join(command))
    if options["start"]:
        if not (program := shutil.which(command[0])):
            raise UsvtError("--start needs vllm on the PATH. In the usvt checkout, run: pip install '.[vllm]'")
        os.execve(program, command, {"VLLM_NO_USAGE_STATS": "1", **os.environ})


@ion.command()
@shared.out
@click.option("--quick", is_flag=True, help="A few minutes on a CPU: the 135M model, 600 rows and a small evaluation.")
@shared.data
@shared.train
@shared.evaluate
@shared.allow_failed
@judge_option
@threshold_option
@shared.seed
@click.pass_context
def run(context: click.Context, /, **options: Any) -> None:
    """Data, train, eval and ship, in turn."""
    require_extra("train", "usvt ion run")
    from .shipping import checked_adapter, make_bundle

    if options["quick"]:
        options |= {k: v for k, v in _QUICK.items() if context.get_parameter_source(k) is ParameterSource.DEFAULT}
    if options["model"] and kind_of(options["model"]) != "local":
        raise click.UsageError("--model is trained in this process. Name it as hf:NAME or hf:DIR.")
    _data(options)
    _train(options)
    _evaluate(options)
    space = _space(options["work"])
    bundle = make_bundle(space, checked_adapter(space, None, options["allow_failed"]), None)
    _describe(bundle)
    click.echo(f"Use it: usvt serve --action reroute --adapter {shlex.quote(str(bundle.folder))}", err=True)


def _data(options: Json) -> None:
    from ..audit.plan import Pace, Plan
    from ..audit.prompts import STEMS, Prompts
    from .data import DataBuilder, Helpers
    from .dataset import ROWS
    from .sources import read_source, starter_pairs
    from .teacher import Teacher

    if options["generator"] and (options["sources"] or not options["teacher"]):
        raise click.UsageError("--generator needs a --teacher to rewrite its sentences, and takes no --from.")
    sources = [read_source(path) for path in options["sources"]]
    prompts = Prompts.load(options["prompts"], options["personas"])
    if not (options["prompts"] or options["personas"]):
        prompts = next((used for _, used in sources if used), prompts)
    limits, teacher, generator = Limits(options["concurrency"], retries=5), None, None
    if options["teacher"]:
        teacher = Teacher(open_backend(options["teacher"], limits, os.environ.get("USVT_TEACHER_KEY")), options["rpm"])
    if teacher and not sources:
        model = (options["generator"] or options.get("model") or EMBEDDED_MODEL,)
        plan = Plan(model, 0, seed=options["seed"], base_models=model if options["base_generator"] else ())
        (generator,) = plan.samplers(Pace(limits, options["rpm"]))
    space, helpers = _space(options["work"]), Helpers(load_judge(options["judge"], limits=limits), teacher, generator)
    with space.locked():
        builder = DataBuilder(space.data, prompts, _settings(DataSettings, options), helpers)
        for pairs, used in sources:
            builder.add(pairs, by_cell=used is not None)
        if generator:
            builder.generate()
        if options["with_starter"] or not (teacher or sources):
            builder.add([pair for pair in starter_pairs() if pair.persona in prompts.personas])
    counts = builder.counts()
    for persona, side in dict.fromkeys([*((name, side) for name in prompts.personas for side in STEMS), *counts]):
        _say(f"{counts[persona, side]:7,}  {persona}, {side or 'no side'}")
    for reason, count in Counter(pair.review or pair.dropped for pair in builder.pairs if not pair.usable).items():
        _say(f"{count:7,}  left out: {reason or 'no rewrite'}")
    if not counts:
        raise UsvtError(
            f"No row is fit to train on. Lower --threshold, add --with-starter, or see {space.data / ROWS}."
        )
    short = f", of {options['rows']:,} asked for; nothing is padded" if counts.total() < options["rows"] else ""
    click.echo(f"Rows: {counts.total():,}{short}. Review them in {space.data / ROWS}")


def _train(options: Json) -> None:
    from . import training

    space = _space(options["work"])
    earlier = next((f"hf:{record['base']['name']}" for record in space.trained().values()), EMBEDDED_MODEL)
    model, settings = options["model"] or earlier, _settings(TrainSettings, options)
    training.train(space, model, options["recipe"], options["methods"], settings, options["restart"])


def _evaluate(options: Json) -> bool:
    from . import evaluation

    space = _space(options["work"])
    results = evaluation.evaluate(space, load_judge(options["judge"]), _settings(EvalSettings, options))
    for name, verdict in results["adapters"].items():
        click.echo(f"\nAdapter {name}: {'passed' if verdict['passed'] else 'FAILED'}")
        for check in verdict["checks"]:
            if name == results["headline"] or (check["required"] and not check["met"]):
                result = "met" if check["met"] else "FAILED" if check["required"] else "missed"
                wanted = f"{'needs' if check['required'] else 'target:'} {check['wanted']}"
                click.echo(f"  {result:7}{check['name']:27}{check['found']:36}{wanted}")
    click.echo(f"\nReport: {space.evaluation / 'report.html'}")
    return bool(results["adapters"][results["headline"]]["passed"])


def _describe(bundle: Bundle) -> None:
    _say(f"Bundle {bundle.version} for {bundle.base.spelling}: {bundle.folder}", err=True)
    if not bundle.manifest.get("evaluation", {}).get("passed"):
        click.echo("It failed its evaluation.", err=True)


def _say(text: str, err: bool = False) -> None:
    click.echo("".join(character if character.isprintable() else "\ufffd" for character in text), err=err)


def _space(folder: Path) -> "Workspace":
    from .workspace import Workspace

    return Workspace(folder)


def _settings(kind: Any, options: Json) -> Any:
    return kind(**{field.name: options[field.name] for field in fields(kind)})
