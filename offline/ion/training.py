"""Trains the arms of Table 4: SFT, DPO, and ION, which is DPO on top of the SFT arm's adapter."""

import math
import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import click
import torch
from accelerate import PartialState
from peft import LoraConfig, PeftModel, get_peft_model, get_peft_model_state_dict
from safetensors.torch import save_file
from transformers import set_seed
from transformers.pytorch_utils import Conv1D

from ...adapters import Base
from ...adapters.bundle import pretty_json, version_of
from ...adapters.local import CONFIG, WEIGHTS
from ...backends import Json, UsvtError
from ...backends.decoding import LocalModel
from .dataset import Dataset
from .recipes import dpo_examples, in_runs, sft_examples
from .settings import STAGES, TrainSettings, arm_name
from .trainers import make_trainer
from .workspace import TRAINING, Workspace, read_record, write_record

_PLAN = "plan.json"
_ONLY_FOR_DPO = ("dpo_learning_rate", "beta", "pairs")
_LIBRARIES = ("usvt", "torch", "transformers", "peft", "trl")


def train(
    space: Workspace, model: str, recipe: str, methods: Sequence[str], settings: TrainSettings, restart: bool = False
) -> None:
    """Skips what is finished and resumes what is not. Under `accelerate launch`, every process calls it."""
    processes = PartialState(cpu=not torch.cuda.is_available())
    data = Dataset.open(space.data)
    with space.locked() if processes.is_main_process else nullcontext():
        base = _base(space, model)
        for method in (method for method in STAGES if method in methods or (method == "sft" and "ion" in methods)):
            start, stage = STAGES[method]
            arm, origin = arm_name(recipe, method), space.adapter(arm_name(recipe, start)) if start else None
            plan = {
                "base": vars(base),
                "recipe": recipe,
                "method": method,
                "data": data.digest,
                "start": origin and version_of(origin),
                "settings": {k: v for k, v in vars(settings).items() if stage == "dpo" or k not in _ONLY_FOR_DPO},
            }
            folder = space.adapter(arm)
            stale = _is_stale(folder, plan, processes.num_processes, restart)
            processes.wait_for_everyone()
            if processes.is_main_process:
                if stale:
                    shutil.rmtree(folder)
                if not (folder / TRAINING).exists():
                    write_record({**plan, "processes": processes.num_processes}, folder / _PLAN)
            processes.wait_for_everyone()
            if not (folder / TRAINING).exists():
                _train_arm(folder, plan, data, origin, settings, processes)
            processes.wait_for_everyone()
            if processes.is_main_process:
                click.echo(f"Adapter {arm}: {folder}")


def _base(space: Workspace, model: str) -> Base:
    """All arms in a folder share one model, at one revision."""
    base = Base.pin(model)
    for record in space.trained().values():
        if record["base"]["name"] != base.name:
            raise UsvtError(
                f"{space.folder} holds adapters for hf:{record['base']['name']}. Name that --model, or copy "
                f"{space.data} into a new folder and train there."
            )
        base = Base(**record["base"])
    return base


def _is_stale(folder: Path, plan: Json, processes: int, restart: bool) -> bool:
    if (folder / TRAINING).exists():
        saved = read_record(folder / TRAINING)
    elif _checkpoint(folder):
        saved, plan = read_record(folder / _PLAN), {**plan, "processes": processes}
    else:
        return False
    changed = [name for name in plan if saved[name] != plan[name]]
    if changed and not restart:
        raise UsvtError(
            f"{folder} was trained with a different {' and '.join(changed)}. Repeat its command to keep it, or add "
            "--restart to replace it."
        )
    return bool(changed)


def _checkpoint(folder: Path) -> Path | None:
    """The latest that a kill did not cut short: the trainer writes its state last."""
    whole = [
        path.parent
        for path in folder.glob("checkpoints/checkpoint-*/trainer_state.json")
        if path.read_bytes().rstrip(b"\r\n").endswith(b"\n}")
    ]
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


def _train_arm(
    folder: Path, plan: Json, data: Dataset, origin: Path | None, settings: TrainSettings, processes: Any
) -> None:
    base, stage = Base(**plan["base"]), STAGES[plan["method"]][1]
    local = base.load()
    set_seed(settings.seed)
    model = with_adapter(local, settings, origin)
    if stage == "sft":
        examples = sft_examples(data, plan["recipe"], local.is_chat)
        ordered = [each for epoch in range(settings.epochs) for each in in_runs(examples, settings.seed + epoch)]
    else:
        ordered = examples = dpo_examples(data, plan["recipe"], local.is_chat, settings.pairs, settings.seed)
    trainer = make_trainer(stage, local, model, ordered, settings, folder / "checkpoints")
    if (checkpoint := _checkpoint(folder)) and processes.is_main_process:
        click.echo(f"Resuming from {checkpoint}", err=True)
    try:
        trainer.train(resume_from_checkpoint=checkpoint and str(checkpoint))
    except torch.OutOfMemoryError:
        raise UsvtError("The GPU ran out of memory. Lower --batch-size and add --restart.") from None
    if not processes.is_main_process:
        return
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    _export(model, base, folder)
    record = {
        **plan,
        "earlier_stages": [read_record(origin / TRAINING)] if origin else [],
        "data_facts": {
            "sources": Counter(pair.source or "added by hand" for pair in data.train.pairs),
            **{name: data.header[name] for name in ("judge", "threshold", "teachers")},
        },
        "chat": local.is_chat,
        "model_type": local.model.config.model_type,
        "examples": Counter(example.task for example in examples),
        "processes": processes.num_processes,
        "device": local.device.type,
        "steps": trainer.state.global_step,
        "first_loss": losses[0],
        "last_loss": sum(losses[-10:]) / len(losses[-10:]),
        "versions": {library: version(library) for library in _LIBRARIES},
    }
    write_record(record, folder / TRAINING)
    shutil.rmtree(folder / "checkpoints", ignore_errors=True)
    (folder / _PLAN).unlink()


def with_adapter(local: LocalModel, settings: TrainSettings, origin: Path | None = None) -> Any:
    if origin:
        return PeftModel.from_pretrained(local.model, origin, is_trainable=True)
    head, depth = local.model.get_output_embeddings(), local.model.config.get_text_config().num_hidden_layers
    linear = {n: m for n, m in local.model.named_modules() if isinstance(m, torch.nn.Linear | Conv1D) and m is not head}
    config = LoraConfig(
        task_type="CAUSAL_LM",
        r=settings.rank,
        lora_alpha=2 * settings.rank,
        target_modules=sorted({name.rpartition(".")[2] for name in linear}),
        layers_to_transform=list(range(depth - math.ceil(depth * settings.layers), depth)),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear.values()),
    )
    return get_peft_model(local.model, config)


def _export(model: Any, base: Base, folder: Path) -> None:
    """Only `default`, not DPO's frozen reference; in bfloat16, which halves the file and is how it is served."""
    weights = get_peft_model_state_dict(model, adapter_name="default", save_embedding_layers=False)
    if not all(math.isfinite(tensor.abs().max()) for tensor in weights.values()):
        raise UsvtError("Training diverged. Lower the learning rate and add --restart.")
    save_file({name: tensor.to("cpu", torch.bfloat16) for name, tensor in weights.items()}, folder / WEIGHTS)
    config = model.peft_config["default"].to_dict()
    config |= {"base_model_name_or_path": base.name, "revision": base.revision, "inference_mode": True}
    config["target_modules"] = sorted(config["target_modules"])
    (folder / CONFIG).write_bytes(pretty_json(config))
