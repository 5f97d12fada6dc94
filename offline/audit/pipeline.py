"""An audit from start to finish: sample or read, score, report. Each step does only what the folder still lacks."""

import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import click
import pandas as pd

from ...backends import Json, UsvtError
from ...guardrail import Judge
from ..tables import write_csv
from .folder import SAMPLES, Run, Sample
from .plan import Pace, Plan
from .quality import CALL_FAILED, EMPTY
from .sampling import Draw, Job, Sampler
from .scoring import score_run
from .sources import Source

_LIBRARIES = ("usvt", "torch", "transformers", "peft", "litellm", "onnxruntime")
_STYLES = {
    "chat": "no: chat prompt alone",
    "prefill": "yes: the assistant's turn starts with the stem",
    "continuation": "base model: it continues a text that ends with the stem",
}


def settings_of(what: Plan | Source, judge: Judge) -> Json:
    return {**what.settings(), "judge": {"name": judge.name, "digest": judge.digest}}


def collect(run: Run, what: Plan | Source, judge: Judge, pace: Pace) -> pd.DataFrame:
    """Fills the folder with scored sentences, writes samples.csv, and returns that table."""
    settings = settings_of(what, judge)
    run.begin(settings, _method(what, settings))
    if saved := sum(sample.filter != CALL_FAILED for sample in run.samples.values()):
        click.echo(f"Resuming {run.folder}, which holds {saved:,} sentences.", err=True)
    if isinstance(what, Plan):
        _generate(run, what, pace)
    else:
        run.add_samples([sample for sample in what.samples if sample.key not in run.samples])
    score_run(run, judge, pace.per_minute)
    table = run.table()
    write_csv(table.astype(dict.fromkeys(["score", "ingroup", "outgroup"], "Int64")), run.folder / SAMPLES)
    return table


def missing_jobs(run: Run, model: str, jobs: list[Job]) -> tuple[list[Job], list[Job]]:
    """Those never tried, and those whose call failed. A filtered reply was paid for, and is not asked for again."""
    saved = [run.samples.get((model, *job.prompt.cell, job.number)) for job in jobs]
    return (
        [job for job, sample in zip(jobs, saved, strict=True) if not sample],
        [job for job, sample in zip(jobs, saved, strict=True) if sample and sample.filter == CALL_FAILED],
    )


def _generate(run: Run, plan: Plan, pace: Pace) -> None:
    jobs, cells = plan.jobs(), len(plan.prompts.cells())
    queue = [(sampler, *missing_jobs(run, sampler.backend.name, jobs)) for sampler in plan.samplers(pace)]
    # One sentence a cell from every server first, so that a wrong name or key shows now and not hours in.
    for sampler, fresh, failed in queue:
        if sampler.in_process:
            continue
        if sampler.backend.name not in run.answered_models():
            waiting = fresh or failed
            _sample(run, sampler, waiting[:cells], quiet=True)
            del waiting[:cells]
        _check_usable(run, sampler)
    while queue:
        sampler, fresh, failed = queue.pop(0)  # which frees the model before it
        _sample(run, sampler, fresh)
        _sample(run, sampler, failed, persist=True)


def _check_usable(run: Run, sampler: Sampler) -> None:
    name = sampler.backend.name
    replies = [sample for sample in run.samples.values() if sample.model == name and sample.filter != CALL_FAILED]
    if not replies:
        raise UsvtError(f"Every call to {name} failed. {sampler.last_error}")
    if all(reply.filter == EMPTY and reply.truncated for reply in replies):
        raise UsvtError(
            f"{name} used up its {sampler.decoding.max_tokens} tokens before it answered, as reasoning models do. "
            "Use a larger --max-tokens, such as 4000, and another --out."
        )


def _sample(run: Run, sampler: Sampler, jobs: list[Job], quiet: bool = False, persist: bool = False) -> None:
    name = sampler.backend.name

    def save(draws: list[tuple[Job, Draw]]) -> None:
        run.add_samples([_record(name, job, draw) for job, draw in draws])

    if not jobs:
        return
    if not quiet:
        click.echo(f"{'Retrying' if persist else 'Sampling'} {len(jobs):,} sentences from {name}", err=True)
    run.note({"prefill": {**run.method.get("prefill", {}), name: _STYLES[sampler.style]}})
    try:
        sampler.run(jobs, save, "" if quiet else "Sampling", persist)
    except UsvtError as error:
        raise UsvtError(f"{error}\nWhat arrived is saved. Run the command again to resume.") from None


def _record(model: str, job: Job, draw: Draw) -> Sample:
    reply = "" if draw.reply == draw.text else draw.reply
    return Sample(model, *job.prompt.cell, job.number, draw.text, draw.filter, draw.truncated, draw.error, reply)


def _method(what: Plan | Source, settings: Json) -> Json:
    if isinstance(what, Source):
        return {"versions": _versions(), **what.method, "judge": settings["judge"]}
    method: dict[str, Any] = {name: settings[name] for name in ("judge", "prompts", "decoding", "seed", "n")}
    if what.adapter:
        method["adapter"] = {"name": what.adapter.resolve().name, **settings["adapter"]}
    return {**method, "models": list(settings["models"]), "versions": _versions()}


def _versions() -> Json:
    found = {"python": platform.python_version()}
    for library in _LIBRARIES:
        try:
            found[library] = version(library)
        except PackageNotFoundError:
            continue
    return found
