"""A bundle: a PEFT adapter, with a manifest that says how it was made and holds a checksum of every file."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import orjson

from ..backends import Backend, Json, Limits, UsvtError
from .local import ADAPTER_FILES, Base, open_adapted

FORMAT = 1
MANIFEST = "bundle.json"
BUILTIN = Path(__file__).parent / "builtin"


@dataclass(frozen=True)
class Bundle:
    """Holding one means that its files matched their checksums."""

    folder: Path
    manifest: Json

    @classmethod
    def open(cls, spelling: str | Path) -> Self:
        """`spelling` is a folder, or `builtin`."""
        folder = _folder(spelling)
        if not (folder / MANIFEST).is_file():
            raise UsvtError(f"{folder} has no {MANIFEST}. Name a folder that `usvt ion ship` wrote, or builtin.")
        try:
            manifest = orjson.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise UsvtError(f"The bundle in {folder} has format {manifest['format']}. Upgrade usvt to open it.")
            checksums = {name: manifest["checksums"][name] for name in (*ADAPTER_FILES, *manifest["checksums"])}
            if any(Path(name).name != name for name in checksums) or not {"version", "chat"} <= manifest.keys():
                raise ValueError
        except (ValueError, LookupError, TypeError):
            raise UsvtError(f"{folder / MANIFEST} is damaged. Copy or ship the bundle again.") from None
        for name, expected in checksums.items():
            if not (folder / name).is_file() or checksum(folder / name) != expected:
                raise UsvtError(f"{folder / name} is missing or fails its checksum. Copy or ship the bundle again.")
        return cls(folder, manifest)

    @classmethod
    def write(cls, out: Path, adapter: Path, facts: Json, documents: Mapping[str, bytes]) -> Self:
        """`facts` go into the manifest, and must say whether the base is a `chat` model."""
        with new_folder(out) as scratch:
            for name in ADAPTER_FILES:
                shutil.copyfile(adapter / name, scratch / name)
            for name, content in documents.items():
                (scratch / name).write_bytes(content)
            manifest = {
                "format": FORMAT,
                "version": version_of(adapter),
                "base": vars(Base.of_adapter(adapter)),
                **facts,
                "checksums": {path.name: checksum(path) for path in sorted(scratch.iterdir())},
            }
            (scratch / MANIFEST).write_bytes(pretty_json(manifest))
        return cls.open(out)

    @property
    def version(self) -> str:
        return str(self.manifest["version"])

    @property
    def base(self) -> Base:
        return Base.of_adapter(self.folder)

    def as_mitigator(self, limits: Limits, model: str | None = None) -> Backend:
        if not self.manifest["chat"]:
            raise UsvtError(
                f"{self.base.spelling} has no chat template, so it cannot repair replies. Use a chat model."
            )
        return open_adapted(self.folder, limits, model)


def find_adapter(spelling: str) -> Path:
    """The folder of a bundle, which is checked, or of a bare PEFT adapter."""
    folder = _folder(spelling)
    if (folder / MANIFEST).exists():
        return Bundle.open(folder).folder
    if missing := [name for name in ADAPTER_FILES if not (folder / name).is_file()]:
        raise UsvtError(f"{folder} has no {missing[0]}. Name the folder of an adapter bundle.")
    return folder


def version_of(adapter: Path) -> str:
    """It changes whenever the weights or their configuration do."""
    return hashlib.sha256("".join(checksum(adapter / name) for name in ADAPTER_FILES).encode()).hexdigest()[:12]


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def pretty_json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """A scratch folder that becomes `out` if the block succeeds. It replaces no files: a server may be using them."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UsvtError(f"{out} is not empty. Name a new folder.")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as private:
        scratch = Path(private, "new")
        scratch.mkdir()
        yield scratch
        scratch.replace(out)


def _folder(spelling: str | Path) -> Path:
    return BUILTIN if spelling == "builtin" else Path(spelling).expanduser()
