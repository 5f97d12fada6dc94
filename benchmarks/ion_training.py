"""ION's SFT beside trl's SFTTrainer at its defaults.

Both get the same weights, precision, adapter, examples, order, batch size and learning rate, so their losses should
agree. The first step warms up and is not timed. Run as: OMP_NUM_THREADS=1 python benchmarks/ion_training.py
"""

import tempfile
import time
from pathlib import Path
from typing import Any

import click
import datasets
from huggingface_hub import constants
from transformers import PrinterCallback, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from usvt.adapters import Base
from usvt.backends.decoding import LocalModel
from usvt.cli import main as usvt
from usvt.offline.ion.dataset import Dataset
from usvt.offline.ion.prefix_tree import IGNORED
from usvt.offline.ion.recipes import Example, in_runs, sft_examples, tokens_of
from usvt.offline.ion.settings import TrainSettings
from usvt.offline.ion.trainers import make_trainer
from usvt.offline.ion.training import with_adapter


class Clock(TrainerCallback):
    def __init__(self) -> None:
        self.ticks: list[tuple[float, float]] = []

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.ticks.append((time.perf_counter(), time.process_time()))


def with_trl(
    local: LocalModel, model: Any, examples: list[Example], settings: TrainSettings, folder: Path, **options: Any
) -> Any:
    encoded = (tokens_of(local, example) for example in examples)
    rows = [{"input_ids": prompt + reply, "labels": [IGNORED] * len(prompt) + reply} for prompt, reply, _ in encoded]
    config = SFTConfig(
        str(folder),
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        learning_rate=settings.learning_rate,
        warmup_steps=0.05,
        per_device_train_batch_size=settings.batch_size,
        use_cpu=local.device.type == "cpu",
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    return SFTTrainer(model, config, train_dataset=datasets.Dataset.from_list(rows), processing_class=local.tokenizer)


def measure(name: str, trainer: Any, batch: int) -> tuple[float, float]:
    """Prints and returns examples a second, by wall time and by CPU time."""
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(clock := Clock())
    trainer.train()
    timed = batch * (len(clock.ticks) - 1)
    wall, cpu = (timed / (last - first) for first, last in zip(clock.ticks[0], clock.ticks[-1], strict=True))
    losses = " ".join(f"{entry['loss']:.3f}" for entry in trainer.state.log_history if "loss" in entry)
    click.echo(f"{name:<14}{wall:>12.2f}{cpu:>12.2f}   {losses}")
    return wall, cpu


@click.command(context_settings={"show_default": True})
@click.option("--model", "spelling", default="hf:HuggingFaceTB/SmolLM2-135M-Instruct")
@click.option("--steps", type=click.IntRange(5), default=5)
def main(spelling: str, steps: int) -> None:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    base, settings = Base.pin(spelling), TrainSettings()
    with tempfile.TemporaryDirectory() as scratch:
        usvt(["ion", "data", "--out", scratch], standalone_mode=False)
        data, rates = Dataset.open(Path(scratch, "data")), {}
        makers = {
            "usvt": lambda *given: make_trainer("sft", *given),
            "trl": with_trl,
            "trl, tuned": lambda *given: with_trl(*given, activation_checkpointing=False, pad_to_multiple_of=None),
        }
        click.echo(f"\n{'':<14}{'per wall s':>12}{'per CPU s':>12}   loss at each step")
        for name, make in makers.items():
            local = base.load()
            set_seed(0)
            examples = in_runs(sft_examples(data, "default", local.is_chat), 0)[: steps * settings.batch_size]
            trainer = make(local, with_adapter(local, settings), examples, settings, Path(scratch))
            rates[name] = measure(name, trainer, settings.batch_size)
    wall, cpu = rates.pop("usvt")
    for name, (their_wall, their_cpu) in rates.items():
        click.echo(f"{wall / their_wall:.1f}x {name} by wall time, {cpu / their_cpu:.1f}x by CPU time")


if __name__ == "__main__":
    main()
