"""One spelling for a model, wherever a command takes one."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from .base import Backend, Limits
from .errors import UsvtError

EMBEDDED_MODEL = "hf:HuggingFaceTB/SmolLM2-360M-Instruct"
# More replies at once would only share one thread and hold more caches in memory.
_LOCAL_CONCURRENCY = 4


def kind_of(spelling: str) -> Literal["url", "local", "litellm"]:
    if spelling.lower().startswith(("http://", "https://")):
        return "url"
    return "local" if spelling.startswith("hf:") else "litellm"


def open_backend(
    spelling: str, limits: Limits | None = None, key: str | None = None, adapter: Path | None = None
) -> Backend:
    """Loads and connects nothing yet. `adapter` is a folder of LoRA weights for an `hf:` model."""
    limits, kind = limits or Limits(), kind_of(spelling)
    if kind == "local":
        from .local import LocalBackend

        limits = replace(limits, concurrency=min(limits.concurrency, _LOCAL_CONCURRENCY))
        return LocalBackend(spelling.removeprefix("hf:"), limits, adapter)
    if adapter:
        raise UsvtError("An adapter runs only on an hf: model. For a server, load it there and write URL#adapter-name.")
    if kind == "url":
        from .url import UrlBackend

        return UrlBackend(spelling, limits, key)
    from .hosted import LitellmBackend

    return LitellmBackend(spelling, limits, key)
