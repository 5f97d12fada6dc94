"""The settings of what watches the proxy. `Settings` inherits them."""

from pathlib import Path
from typing import Annotated

from platformdirs import user_data_path
from pydantic import BaseModel, Field, SecretStr

Token = Annotated[SecretStr, Field(min_length=16)]


class MonitoringSettings(BaseModel):
    home: Path = Field(default_factory=lambda: user_data_path("usvt", appauthor=False))
    store: SecretStr | None = None  # a Postgres URL, an SQLite file, or "off"
    retention_days: int = Field(30, ge=1, le=3650)
    store_context: bool = False
    store_prompts: bool = False
    store_replies: bool = False

    admin_token: Token | None = None
    metrics_token: Token | None = None
    drain_seconds: int = Field(60, ge=1)
