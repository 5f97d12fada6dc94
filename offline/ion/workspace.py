"""The folder that the steps of ION share, and the versioned JSON files in it."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson
from filelock import FileLock, Timeout

from ...adapters.bundle import pretty_json
from ...backends import Json, UsvtError
from ..tables import write_text
from .settings import RECIPES, STAGES, arm_name

FORMAT = 1
TRAINING, EVALUATION = "training.json", "evaluation.json"


@dataclass(frozen=True)
class Workspace:
    folder: Path

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def evaluation(self) -> Path:
        return self.folder / "eval"

    def adapter(self, arm: str) -> Path:
        return self.folder / "adapters" / arm

    def trained(self) -> dict[str, Json]:
        """How each finished adapter was made, in the order of Table 4."""
        paths = {arm: self.adapter(arm) / TRAINING for arm in (arm_name(r, m) for r in RECIPES for m in STAGES)}
        return {arm: read_record(path) for arm, path in paths.items() if path.exists()}

    def headline(self) -> str:
        """The adapter that is examined most closely, and shipped unless another is named."""
        trained = self.trained()
        if not trained:
            raise UsvtError(f"{self.folder} holds no adapter. Run: usvt ion train {self.folder}")
        return next(arm for r in RECIPES for m in ("ion", "sft", "dpo") if (arm := arm_name(r, m)) in trained)

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise UsvtError(f"Another `usvt ion` is working in {self.folder}. Wait for it to end.") from None
        with held:
            yield


def read_record(path: Path) -> Json:
    try:
        record: Json = orjson.loads(path.read_bytes())
        if record["format"] > FORMAT:
            raise UsvtError(f"{path} has format {record['format']}. Upgrade usvt to open it.")
    except (ValueError, LookupError, TypeError):
        raise UsvtError(f"{path} is damaged. Restore it, or start again in another folder.") from None
    return record


def write_record(record: Json, path: Path) -> None:
    write_text(pretty_json({"format": FORMAT, **record}).decode(), path)


def digest_of(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:16]
