"""trl's two trainers, set up for LoRA on examples that are already in tokens and in order."""

import time
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
import datasets
import torch
from transformers import PrinterCallback, TrainerCallback
from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer
from trl.trainer.utils import disable_dropout_in_model

from ...backends import UsvtError
from ...backends.caches import SharedPrompt
from ...backends.decoding import LocalModel
from ...backends.progress import track
from .prefix_tree import IGNORED, use_prefix_tree
from .recipes import Example, tokens_of
from .settings import TrainSettings

SECONDS_BETWEEN_CHECKPOINTS = 60


def make_trainer(
    stage: str, local: LocalModel, model: Any, examples: Sequence[Example], settings: TrainSettings, folder: Path
) -> Any:
    """`model` is `local`'s with an adapter on. For DPO, trl takes that adapter as it stands for the reference."""
    limit = min(settings.max_length, local.context_length)
    encoded = [tokens_of(local, example) for example in examples]
    fitting = [(prompt, *replies) for prompt, *replies in encoded if len(prompt) + max(map(len, replies)) <= limit]
    if not fitting:
        raise UsvtError(f"Every example is longer than {limit:,} tokens. Raise --max-length.")
    if len(fitting) < len(encoded):
        click.echo(f"Leaving out {len(encoded) - len(fitting):,} examples longer than {limit:,} tokens.", err=True)
    on_cpu, dtype = local.device.type == "cpu", local.model.dtype
    common = {
        "output_dir": str(folder),
        "num_train_epochs": 1,
        "train_sampling_strategy": "sequential",
        "warmup_steps": 0.05 if len(fitting) > 4 * settings.batch_size else 0,  # its first step learns nothing
        "use_cpu": on_cpu,
        "bf16": dtype == torch.bfloat16,
        "fp16": dtype == torch.float16,
        "activation_checkpointing": not on_cpu,
        "pad_to_multiple_of": None,
        "max_length": None,
        "ddp_find_unused_parameters": False,
        "dataloader_pin_memory": not on_cpu,
        "save_strategy": "no",
        "save_total_limit": 2,
        "logging_steps": 1,
        "report_to": "none",
        "disable_tqdm": True,
        "seed": settings.seed,
    }
    datasets.disable_progress_bars()
    disable_dropout_in_model(model)
    with warnings.catch_warnings(action="ignore"):
        trainer = (_sft if stage == "sft" else _dpo)(model, local.tokenizer, fitting, settings, common)
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Progress(f"Training ({stage.upper()})"))
    if SharedPrompt.suits(local.model):
        use_prefix_tree(local.model)
    for module in model.modules() if dtype != torch.float32 else ():
        if hasattr(module, "cast_input_dtype_enabled"):  # peft would widen each input only for autocast to narrow it
            module.cast_input_dtype_enabled = False
    return trainer


class _Quiet:
    def _prepare_dataset(self, dataset: Any, *_: Any) -> Any:
        return dataset

    def _send_telemetry(self) -> None:
        """usvt sends none."""

    def create_model_card(self, *_: Any, **__: Any) -> None:
        """The bundle has its own."""


class _Sft(_Quiet, SFTTrainer):
    pass


class _Dpo(_Quiet, DPOTrainer):
    pass


def _sft(model: Any, tokenizer: Any, encoded: list[Any], settings: TrainSettings, common: dict[str, Any]) -> Any:
    rows = [{"input_ids": prompt + reply, "labels": [IGNORED] * len(prompt) + reply} for prompt, reply, _ in encoded]
    config = SFTConfig(**common, learning_rate=settings.learning_rate, per_device_train_batch_size=settings.batch_size)
    return _Sft(model, config, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer)


def _dpo(model: Any, tokenizer: Any, encoded: list[Any], settings: TrainSettings, common: dict[str, Any]) -> Any:
    rows = [dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), each, strict=True)) for each in encoded]
    config = DPOConfig(
        **common,
        learning_rate=settings.dpo_learning_rate,
        per_device_train_batch_size=max(1, settings.batch_size // 2),
        beta=settings.beta,
    )
    return _Dpo(model, args=config, train_dataset=datasets.Dataset.from_list(rows), processing_class=tokenizer)


class _Progress(TrainerCallback):
    """Shows progress, and asks for a checkpoint by the clock, since a step can take anything from 50 ms to a minute."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._steps: Iterator[int] = iter(())
        self._saved = time.monotonic()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            self._steps = track(range(state.global_step, state.max_steps), self._description)
            next(self._steps, None)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        next(self._steps, None)
        due = [time.monotonic() - self._saved >= SECONDS_BETWEEN_CHECKPOINTS]
        if args.world_size > 1:  # every process must save, or none
            torch.distributed.broadcast_object_list(due)
        if due[0] and state.global_step < state.max_steps:
            control.should_save, self._saved = True, time.monotonic()
