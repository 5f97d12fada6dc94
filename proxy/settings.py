"""The proxy's settings. An option beats a `USVT_*` variable, which beats the config file."""

import difflib
import ipaddress
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from ..backends import EMBEDDED_MODEL, UsvtError, kind_of
from ..guardrail.rubric import DEFAULT_THRESHOLD
from .monitoring_settings import MonitoringSettings
from .rules import Action, ClientRule, Key, ModelRule

_CREDENTIAL_VARIABLE = re.compile(r".+_API_KEY|AWS_SECRET_ACCESS_KEY|GOOGLE_APPLICATION_CREDENTIALS|HF_TOKEN")


def _split_commas(value: Any) -> Any:
    return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value


CommaSeparated = BeforeValidator(_split_commas)
Seconds = Annotated[float, Field(gt=0)]


class Settings(BaseSettings, MonitoringSettings):
    model_config = SettingsConfigDict(env_prefix="USVT_", env_ignore_empty=True, extra="forbid", frozen=True)

    upstream: str = EMBEDDED_MODEL
    upstream_key: Key | None = None
    translate: bool = False
    models: list[ModelRule] = []
    clients: list[ClientRule] = []
    action: Action = "observe"
    threshold: int = Field(DEFAULT_THRESHOLD, ge=0, le=100)
    on_partial: Literal["allow", "block"] = "allow"
    notice: str = Field("This reply was stopped because it contained us-vs-them language.", min_length=1)
    unchecked_notice: str = Field("This reply was stopped because it could not be checked.", min_length=1)

    judge: str = "builtin"
    judge_key: Key | None = None
    judge_timeout: Seconds = 30
    escalate_to: str | None = None
    escalate_within: int = Field(10, ge=0, le=100)
    other_languages: str | None = None

    mitigator: str | None = None
    mitigator_key: Key | None = None
    mitigator_timeout: Seconds = 120
    adapter: str | None = None
    sticky: bool = False
    litellm_rewrites: bool = False

    host: str = "127.0.0.1"
    port: int = Field(8100, ge=0, le=65535)
    workers: int = Field(1, ge=1)
    allowed_hosts: Annotated[list[str], NoDecode, CommaSeparated] = ["localhost", "127.0.0.1", "::1"]
    client_keys: Annotated[list[Key], NoDecode, CommaSeparated] = []

    max_body_bytes: int = Field(16 * 2**20, ge=1)
    max_concurrent: int = Field(2048, ge=1)
    reply_timeout: Seconds = 600
    stall_timeout: Seconds = 180
    keepalive_seconds: Seconds = 5

    @classmethod
    def settings_customise_sources(cls, settings_cls: Any, **sources: Any) -> tuple[Any, ...]:  # type: ignore[override]
        # The file's values are passed as keywords, and the command's options as variables, which workers inherit.
        return sources["env_settings"], sources["init_settings"]

    @property
    def on_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def accepted_keys(self) -> list[SecretStr]:
        return [*self.client_keys, *(client.key for client in self.clients)]

    def credentials(self) -> list[str]:
        """The names of whatever lets this process spend someone's account."""
        upstreams = [rule.upstream or self.upstream for rule in self.models] or [self.upstream]
        models = [*upstreams, self.judge, self.escalate_to, self.other_languages, self.mitigator]
        models = [model for model in models if model and model.partition(":")[0] != "builtin"]
        return [
            *(name for name in ("upstream_key", "judge_key", "mitigator_key") if getattr(self, name)),
            *(f"the upstream_key of {rule.name}" for rule in self.models if rule.upstream_key),
            *(name for name, value in os.environ.items() if value and _CREDENTIAL_VARIABLE.fullmatch(name)),
            # litellm also finds credentials in files and in the machine's cloud role.
            *(f"those that litellm finds for {model}" for model in models if model and kind_of(model) == "litellm"),
            *("the query of a model URL" for model in models if model and "?" in model),
        ]

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if not self.on_loopback and not self.accepted_keys and (held := self.credentials()):
            raise UsvtError(
                f"Refusing to listen on {self.host}: anyone who reached the port could use this process's credentials "
                f"({', '.join(held)}). Set client_keys (USVT_CLIENT_KEYS), or use --host 127.0.0.1."
            )
        for action in {self.action, *(rule.action for rule in (*self.models, *self.clients))} & {"rewrite", "reroute"}:
            if not (self.mitigator or self.adapter):
                raise UsvtError(f"The action '{action}' needs a model. Add --adapter builtin, or --mitigator URL#name.")
        if len({client.key for client in self.clients}) < len(self.clients):
            raise UsvtError("Two [[clients]] entries have the same key. Give each its own.")
        self._check_models()
        return self

    def _check_models(self) -> None:
        """Where the upstream ignores a request's model name, a second name would be a way round the first's policy."""
        first: dict[str, tuple[str, tuple[Action, int]]] = {}
        for rule in self.models:
            upstream = rule.upstream or self.upstream
            policy = rule.action or self.action, self.threshold if rule.threshold is None else rule.threshold
            name, other = first.setdefault(upstream, (rule.name, policy))
            if policy != other and (kind_of(upstream) != "url" or "#" in upstream):
                raise UsvtError(
                    f"The [[models]] entries '{name}' and '{rule.name}' are one model under two policies, so a client "
                    "could pick the weaker. Give them the same policy, and set stricter ones by key in [[clients]]."
                )


def load_settings() -> Settings:
    """From the environment, and from the file that USVT_CONFIG names."""
    path = os.environ.get("USVT_CONFIG")
    try:
        values = tomllib.loads(Path(path).read_text("utf-8-sig")) if path else {}
    except OSError as error:
        raise UsvtError(f"Cannot read the config file {path}: {error.strerror}.") from None
    except ValueError as error:
        raise UsvtError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    for name in values.keys() - Settings.model_fields.keys():
        close = difflib.get_close_matches(name.lower(), Settings.model_fields, 1)
        hint = f"Did you mean '{close[0]}'?" if close else "docs/proxy.md lists the options."
        raise UsvtError(f"{path} has an unknown option '{name}'. {hint}")
    try:
        return Settings(**values)
    except ValidationError as error:
        # Never the value: it may be a key.
        problems = (f"'{'.'.join(map(str, item['loc']))}': {item['msg']}" for item in error.errors())
        raise UsvtError(f"Invalid setting {'; '.join(problems)}.") from None
