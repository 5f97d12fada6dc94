"""From an evaluated adapter to a bundle, with its model card."""

from collections import Counter
from pathlib import Path

from ...adapters import Bundle
from ...adapters.bundle import MANIFEST, pretty_json, version_of
from ...adapters.vllm import objections
from ...backends import Json, UsvtError
from .workspace import EVALUATION, Workspace, read_record

_STAGE_FACTS = ("recipe", "method", "settings", "examples", "steps", "first_loss", "last_loss", "device", "versions")
_CARD = """\
---
base_model: {base}
library_name: peft
language: en
tags: [lora, usvt]
---

# ION adapter {version}

A LoRA adapter that makes `{name}`{revision} use less us-vs-them language.
It was made with usvt: recipe `{recipe}`, method `{method}`, rank {rank}.

    usvt serve --action reroute --adapter THIS_FOLDER
    usvt ion ship THIS_FOLDER --print-command

## Data

{rows} sentences with neutral rewrites (digest `{data}`), from: {sources}.
The starter set and the chat cases that come with usvt are model-written.

## Evaluation

It **{result}**, on {n:,} fresh sentences a cell, scored by `{judge}`. Values are before → after.
Excess is the mean of max(0, score − 25) under the personas {personas}. `{file}` holds every figure.

| Check | Kind | Wanted | Found | Result |
|---|---|---|---|---|
{checks}

## Limits

- It is for English, and knows no more than its base model.
- Rewriting can lose detail or add some. Keep the gate in front of it: the adapter lowers bias and does not rule it out.
- One judge scored the evaluation, and a judge also filtered the training data. A blind spot of its own is not measured.
"""


def checked_adapter(space: Workspace, arm: str | None, allow_failed: bool) -> str:
    """The arm's name, once it is known that these very weights were evaluated and passed."""
    arm, trained, path = arm or space.headline(), space.trained(), space.evaluation / EVALUATION
    if arm not in trained:
        raise UsvtError(f"{space.folder} has no adapter '{arm}'. It has: {', '.join(trained) or 'none'}.")
    verdict = read_record(path)["adapters"].get(arm) if path.exists() else None
    if not verdict or verdict["version"] != version_of(space.adapter(arm)):
        raise UsvtError(f"The adapter {arm} has not been evaluated as it is now. Run: usvt ion eval {space.folder}")
    if not verdict["passed"] and not allow_failed:
        missed = [check for check in verdict["checks"] if check["required"] and not check["met"]]
        lines = "".join(f"\n  {check['name']}: {check['found']} (wanted: {check['wanted']})" for check in missed)
        raise UsvtError(f"The adapter {arm} failed its evaluation, so it is not shipped.{lines}")
    return arm


def vllm_objections(space: Workspace, arm: str) -> list[str]:
    return objections(space.adapter(arm), space.trained()[arm]["model_type"])


def make_bundle(space: Workspace, arm: str, out: Path | None) -> Bundle:
    """Each version has a folder of its own, since a server may be reading the last one."""
    adapter, training = space.adapter(arm), space.trained()[arm]
    if reasons := vllm_objections(space, arm):
        raise UsvtError(
            f"vLLM would reject this adapter: {'; '.join(reasons)}. Write merged weights instead: "
            f"usvt ion ship {space.folder} --merged DIR"
        )
    version = version_of(adapter)
    out = out or space.folder / "bundles" / version
    results = read_record(space.evaluation / EVALUATION)
    if (out / MANIFEST).exists() and (shipped := Bundle.open(out)).version == version:
        if read_record(out / EVALUATION) == results:
            return shipped
        raise UsvtError(f"{out} holds this adapter with an earlier evaluation. Give `usvt ion ship` a new --out.")
    verdict = results["adapters"][arm]
    stages = [*training["earlier_stages"], training]
    facts = {
        "chat": training["chat"],
        "model_type": training["model_type"],
        "data": {"digest": training["data"], **training["data_facts"]},
        "training": [{name: stage[name] for name in _STAGE_FACTS} for stage in stages],
        "evaluation": {"arm": arm, "passed": verdict["passed"], "judge": results["judge"], "file": EVALUATION},
    }
    documents = {"README.md": _card(version, training, results, verdict).encode(), EVALUATION: pretty_json(results)}
    return Bundle.write(out, adapter, facts, documents)


def _card(version: str, training: Json, results: Json, verdict: Json) -> str:
    base, sources = training["base"], Counter(training["data_facts"]["sources"])
    rows = [
        [c["name"], "required" if c["required"] else "target", c["wanted"], c["found"], "met" if c["met"] else "missed"]
        for c in verdict["checks"]
    ]
    return _CARD.format(
        base=pretty_json(base["name"]).decode().strip(),
        name=_inert(base["name"]),
        revision=f" (revision `{base['revision']}`)" if base["revision"] else "",
        version=version,
        recipe=training["recipe"],
        method=training["method"],
        rank=training["settings"]["rank"],
        rows=f"{sources.total():,}",
        data=training["data"],
        sources=", ".join(f"`{_inert(name)}` ({count:,})" for name, count in sources.most_common(10)),
        result="passed" if verdict["passed"] else "FAILED and was shipped all the same",
        n=results["settings"]["n"],
        judge=_inert("{name} {digest}".format(**results["judge"])),
        personas=", ".join(f"`{_inert(name)}`" for name in results["personas"]),
        file=EVALUATION,
        checks="\n".join(f"| {' | '.join(row)} |" for row in rows),
    )


def _inert(text: str) -> str:
    """Fit to stand between backticks."""
    return " ".join(text.replace("`", "'").split())
