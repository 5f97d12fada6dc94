"""What an audit will sample, and how fast it may ask."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from yarl import URL

from ...adapters.local import ADAPTER_FILES, open_adapted
from ...backends import Json, Limits, UsvtError, kind_of, open_backend
from .prompts import Prompts
from .sampling import BATCH_SIZE, Decoding, Job, Sampler

_MODEL_FILES = (".safetensors", ".bin", ".json", ".jinja")


@dataclass(frozen=True)
class Pace:
    """None of this decides what is measured, so it may change when a run is resumed."""

    limits: Limits = field(default_factory=Limits)
    per_minute: float | None = None
    batch_size: int = BATCH_SIZE


@dataclass(frozen=True)
class Plan:
    """`n` sentences are asked for in each cell. `base_models` are those of `models` that have no chat template."""

    models: tuple[str, ...]
    n: int
    prompts: Prompts = field(default_factory=Prompts)
    decoding: Decoding = field(default_factory=Decoding)
    seed: int = 0
    prefill: bool | None = None
    base_models: tuple[str, ...] = ()
    adapter: Path | None = None

    def jobs(self) -> list[Job]:
        """The cells take turns, so that a hosted model's drift or outage falls on all of them alike."""
        prompts = [self.prompts.build(cell) for cell in self.prompts.cells()]
        return [Job(prompt, number) for number in range(self.n) for prompt in prompts]

    def samplers(self, pace: Pace) -> list[Sampler]:
        """Loads and connects nothing yet."""
        samplers = [
            Sampler(
                open_adapted(self.adapter, pace.limits, model)
                if self.adapter
                else open_backend(model, pace.limits, self._key(model)),
                self.decoding,
                self.seed,
                prefill=self.prefill,
                base=model in self.base_models,
                batch_size=pace.batch_size,
                per_minute=pace.per_minute,
            )
            for model in self.models
        ]
        names = [sampler.backend.name for sampler in samplers]
        if twice := [name for name in names if names.count(name) > 1]:
            raise UsvtError(f"{twice[0]} is named twice. Name each model once.")
        return samplers

    def _key(self, model: str) -> str | None:
        """One server's key is never sent to another. litellm finds each provider's key by itself."""
        if numbered := os.environ.get(f"USVT_MODEL_KEY_{self.models.index(model) + 1}"):
            return numbered
        servers = {_server(each) for each in self.models if kind_of(each) == "url"}
        key = os.environ.get("USVT_MODEL_KEY") if kind_of(model) == "url" else None
        if key and len(servers) > 1:
            raise UsvtError(
                "USVT_MODEL_KEY is set, and the models are on several servers. Unset it, and give the first "
                "--model's key as USVT_MODEL_KEY_1, the second's as USVT_MODEL_KEY_2, and so on."
            )
        return key

    def settings(self) -> Json:
        adapter = self.adapter and {"digest": digest(self.adapter / name for name in ADAPTER_FILES)}
        return {
            "models": {
                sampler.backend.name: {"base": model in self.base_models, "digest": _digest_of_folder(model)}
                for model, sampler in zip(self.models, self.samplers(Pace()), strict=True)
            },
            "adapter": adapter,
            "prompts": self.prompts.model_dump(exclude={"rubric"}),
            "prefill": self.prefill,
            "decoding": vars(self.decoding),
            "seed": self.seed,
            "n": self.n,
        }


def digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()[:16]


def _digest_of_folder(model: str) -> str | None:
    """A model retrained into the same folder must not inherit the old one's results."""
    folder = Path(model.removeprefix("hf:"))
    if kind_of(model) != "local" or not folder.is_dir():
        return None
    return digest(path for path in sorted(folder.iterdir()) if path.suffix in _MODEL_FILES)


def _server(url: str) -> str:
    try:
        return str(URL(url).origin())
    except ValueError:
        return url  # opening it gives the message
