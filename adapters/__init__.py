"""The adapter bundle: writing and checking it, running it in this process, and loading it into vLLM."""

from .bundle import BUILTIN, Bundle, find_adapter
from .local import Base, open_adapted

__all__ = ["BUILTIN", "Base", "Bundle", "find_adapter", "open_adapted"]
