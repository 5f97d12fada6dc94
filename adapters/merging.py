"""The base model with an adapter folded in, for servers that do not select adapters by name."""

from pathlib import Path

from ..backends import require_extra
from .bundle import new_folder
from .local import Base


def write_merged(adapter: Path, out: Path) -> None:
    require_extra("local", "Merging weights")
    with new_folder(out) as scratch:
        merged = Base.of_adapter(adapter).load(adapter)
        merged.model.save_pretrained(scratch)
        merged.tokenizer.save_pretrained(scratch)
