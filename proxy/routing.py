"""Which upstream answers a request, and under which policy. Only its key and its model's name have a say."""

import hmac
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache

from pydantic import SecretStr

from ..backends import Answer, Backend, Json, Limits, kind_of, open_backend
from ..backends.base import CHAT, COMPLETIONS
from ..guardrail.gate import Policy
from .errors import Refusal
from .formats.base import Ask, Format
from .rules import Action, ModelRule, Rule, reveal
from .settings import Settings
from .translation import call_as_chat

_MAX_NAME = 512
# Gateways read these as models to try instead, whose policy may be another.
_OTHER_MODELS = ("models", "fallbacks")


@dataclass(frozen=True)
class Upstream:
    backend: Backend
    translate: bool = False
    has_key: bool = False

    def call(self, wire: Format, ask: Ask, headers: Mapping[str, str]) -> AbstractAsyncContextManager[Answer]:
        kind = kind_of(self.backend.name)
        if wire.route != CHAT and (
            self.translate
            or (kind == "local" and wire.route != COMPLETIONS)
            or (kind == "litellm" and wire.route == COMPLETIONS and ask.stream)
        ):
            return call_as_chat(self.backend, wire, ask, headers)
        return self.backend.call(wire.route, ask.payload, headers)


@dataclass(frozen=True)
class Treatment:
    action: Action
    policy: Policy


class Routing:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        limits = Limits(settings.max_concurrent, settings.reply_timeout)

        @cache
        def opened(spelling: str, key: SecretStr | None) -> Backend:
            return open_backend(spelling, limits, reveal(key))

        self._routes: list[tuple[ModelRule, Upstream]] = []
        for rule in settings.models or [ModelRule(name="*")]:
            # The key and the translation of the default upstream never carry over to another server.
            key = rule.upstream_key or (None if rule.upstream else settings.upstream_key)
            translate = settings.translate and not rule.upstream if rule.translate is None else rule.translate
            backend = opened(rule.upstream or settings.upstream, key)
            self._routes.append((rule, Upstream(backend, translate, key is not None)))

    @property
    def backends(self) -> list[Backend]:
        return list(dict.fromkeys(upstream.backend for _, upstream in self._routes))

    @property
    def listed_names(self) -> list[str]:
        return [rule.name for rule, _ in self._routes if "*" not in rule.name]

    @property
    def for_any_name(self) -> Upstream | None:
        return next((upstream for rule, upstream in self._routes if rule.name == "*"), None)

    def upstream(self, payload: Json) -> Upstream:
        if self._settings.models and any(payload.get(name) for name in _OTHER_MODELS):
            raise Refusal(400, "invalid_request", "This proxy routes by 'model'. Leave out 'models' and 'fallbacks'.")
        if route := self._route(payload.get("model")):
            return route[1]
        raise Refusal(404, "model_not_found", "This proxy has no [[models]] entry for this model. See GET /v1/models.")

    def treatment(self, key: str, model: object = None) -> Treatment:
        """Where both the key and the model have a rule, the stricter holds: a client chooses its model."""
        given = key.encode()
        clients = self._settings.clients
        rules: list[Rule] = [
            rule for rule in clients if hmac.compare_digest(given, rule.key.get_secret_value().encode())
        ]
        if route := self._route(model):
            rules.append(route[0])
        actions = [rule.action for rule in rules if rule.action] or [self._settings.action]
        action = next((action for action in actions if action != "observe"), actions[0])
        thresholds = [rule.threshold for rule in rules if rule.threshold is not None] or [self._settings.threshold]
        return Treatment(action, Policy(min(thresholds), action != "observe", self._settings.on_partial == "block"))

    def _route(self, model: object) -> tuple[ModelRule, Upstream] | None:
        name = model[:_MAX_NAME].strip().lower() if isinstance(model, str) else ""
        for rule, upstream in self._routes:
            if fnmatchcase(name, rule.name.lower().replace("[", "[[]").replace("?", "[?]")):
                return rule, upstream
        return None
