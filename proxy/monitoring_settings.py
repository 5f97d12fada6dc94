"""The settings of what watches the proxy. `Settings` inherits them."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import AfterValidator, BaseModel, Field, SecretStr

from .rules import Key

_SHORTEST_TOKEN = 16


def _long_enough(token: SecretStr) -> SecretStr:
    if len(token) < _SHORTEST_TOKEN:
        raise ValueError(f"it must have at least {_SHORTEST_TOKEN} characters")
    return token


Token = Annotated[Key, AfterValidator(_long_enough)]


class MonitoringSettings(BaseModel):
    home: Path = Field(default_factory=lambda: user_data_path("usvt", appauthor=False))
    store: Key | None = None  # a Postgres URL, an SQLite file, or "off"
    retention_days: int = Field(30, ge=1, le=3650)
    store_context: bool = False
    store_prompts: bool = False
    store_replies: bool = False

    admin_token: Token | None = None
    metrics_token: Token | None = None
    drain_seconds: int = Field(60, ge=1)
