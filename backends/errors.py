"""The one exception tree. Every message names a cause and, where there is one, a fix."""

from importlib.util import find_spec

_EXTRAS = {
    "local": ("torch", "transformers", "peft"),
    "audit": ("pandas", "statsmodels", "sklearn", "matplotlib", "sentence_transformers", "allotax", "wordshift"),
    "postgres": ("psycopg",),
    "train": ("torch", "transformers", "trl", "peft", "datasets", "accelerate", "onnx", "pandas", "sklearn"),
}


class UsvtError(Exception):
    """A failure that the user can act on; the command line shows it without a traceback."""


class ModelError(UsvtError):
    """A call to a model failed. `status` and `code` are what an HTTP client should be told."""

    def __init__(
        self, message: str, status: int = 502, code: str = "upstream_error", retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status in (408, 409, 429) or self.status >= 500


def require_extra(extra: str, purpose: str) -> None:
    if not all(find_spec(module) for module in _EXTRAS[extra]):
        raise UsvtError(f"{purpose} needs the [{extra}] extra. In the usvt checkout, run: pip install '.[{extra}]'")
