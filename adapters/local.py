"""An adapter on its base model in this process, at the revision that it was trained on."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import orjson

from ..backends import Backend, Json, Limits, UsvtError, kind_of, open_backend
from ..backends.local import LocalBackend

if TYPE_CHECKING:
    from ..backends.decoding import LocalModel

CONFIG, WEIGHTS = ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors")
_MODEL_FILES = ["*config.json", "*token*", "vocab.*", "merges.txt", "*.jinja", "model*.safetensors*"]


@dataclass(frozen=True)
class Base:
    """`name` is a Hugging Face name, with the commit as `revision`, or a folder."""

    name: str
    revision: str | None = None

    @classmethod
    def pin(cls, spelling: str) -> Self:
        """The model as it is today."""
        if kind_of(spelling) != "local":
            raise UsvtError("An adapter is trained in this process. Name its model as hf:NAME or hf:DIR.")
        name = spelling.removeprefix("hf:")
        return cls(str(Path(name).resolve())) if Path(name).is_dir() else cls(name, _download(name, None).name)

    @classmethod
    def of_adapter(cls, folder: Path) -> Self:
        config = read_config(folder)
        if not isinstance(name := config.get("base_model_name_or_path"), str) or not name:
            raise UsvtError(f"{folder / CONFIG} names no base model. Set its base_model_name_or_path.")
        return cls(name, config.get("revision"))

    @property
    def spelling(self) -> str:
        return f"hf:{self.name}"

    def source(self) -> str:
        """What to hand to `from_pretrained`. It downloads the model if need be."""
        return str(_download(self.name, self.revision)) if self.revision else self.name

    def load(self, adapter: Path | None = None) -> "LocalModel":
        from ..backends.decoding import LocalModel

        return LocalModel(self.source(), adapter)

    def open(self, limits: Limits | None = None, adapter: Path | None = None) -> LocalBackend:
        return _PinnedBackend(self, open_backend(self.spelling, limits).limits, adapter)


class _PinnedBackend(LocalBackend):
    def __init__(self, base: Base, limits: Limits, adapter: Path | None) -> None:
        super().__init__(base.name, limits, adapter)
        self._base = base

    @property
    def model(self) -> "LocalModel":
        if self._model is None:
            self._model = self._base.load(self._adapter)
        return self._model


def open_adapted(adapter: Path, limits: Limits | None = None, model: str | None = None) -> Backend:
    """The adapter on its own base model, or on `model`, such as a copy of that base in a folder."""
    if model is None or model == f"hf:{read_config(adapter).get('base_model_name_or_path')}":
        return Base.of_adapter(adapter).open(limits, adapter)
    return open_backend(model, limits, adapter=adapter)


def read_config(folder: Path) -> Json:
    try:
        return dict(orjson.loads((folder / CONFIG).read_bytes()))
    except (ValueError, TypeError):
        raise UsvtError(f"{folder / CONFIG} is damaged. Copy or train the adapter again.") from None


def _download(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError
    from huggingface_hub.utils import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(name, revision=revision, allow_patterns=_MODEL_FILES, ignore_patterns="*/*"))
    except (OSError, HFValidationError) as error:
        cause = str(error).partition("\n")[0]
        raise UsvtError(f"Cannot load hf:{name}. Check the name or folder, and the network. ({cause})") from None
