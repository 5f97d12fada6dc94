"""The `[[models]]` and `[[clients]]` tables of the config file."""

import os
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, SecretStr

Action = Literal["observe", "block", "rewrite", "reroute"]


def _from_environment(value: Any) -> Any:
    """`env:NAME` keeps a key out of the file."""
    if not (isinstance(value, str) and value.startswith("env:")):
        return value
    if not os.environ.get(value[4:]):
        raise ValueError(f"the variable {value[4:]} is not set")
    return os.environ[value[4:]]


Key = Annotated[SecretStr, Field(min_length=1), BeforeValidator(_from_environment)]


def reveal(key: SecretStr | None) -> str | None:
    return key.get_secret_value() if key else None


class Rule(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    action: Action | None = None
    threshold: int | None = Field(default=None, ge=0, le=100)


class ModelRule(Rule):
    name: str = Field(min_length=1)  # as clients send it; `*` matches anything
    upstream: str | None = None
    upstream_key: Key | None = None
    translate: bool | None = None


class ClientRule(Rule):
    key: Key
