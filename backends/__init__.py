"""Talking to a model: an OpenAI-compatible URL, litellm, or transformers in this process."""

from .base import Answer, Backend, Completion, Json, Limits
from .errors import ModelError, UsvtError, require_extra
from .spelling import EMBEDDED_MODEL, kind_of, open_backend

__all__ = [
    "EMBEDDED_MODEL",
    "Answer",
    "Backend",
    "Completion",
    "Json",
    "Limits",
    "ModelError",
    "UsvtError",
    "kind_of",
    "open_backend",
    "require_extra",
]
