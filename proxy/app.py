"""The routes. Anything not listed here is refused, never forwarded."""

from collections.abc import Awaitable, Callable
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from ..backends import Json, ModelError, UsvtError
from ..backends.base import EMBEDDINGS, MESSAGES, MODELS, MODERATIONS, RESPONSES, model_entry
from . import litellm_guardrail, scoring
from .access import check_key, check_origin, presented_key, read_json, upstream_headers
from .client import Client, WhileConnected
from .errors import Refusal, error_response, internal_error, json_response
from .formats.base import Format
from .formats.chat import CHAT_FORMAT
from .formats.completions import COMPLETIONS_FORMAT
from .formats.messages import MESSAGES_FORMAT, without_leftovers
from .formats.responses import RESPONSES_FORMAT
from .logs import log
from .records import Caller
from .relay import Relay, pass_through
from .routing import Upstream
from .services import Services

FORMATS = (CHAT_FORMAT, COMPLETIONS_FORMAT, RESPONSES_FORMAT, MESSAGES_FORMAT)
_COUNT_TOKENS = f"{MESSAGES}/count_tokens"
# These return no generated text.
_FORWARDED = (EMBEDDINGS, _COUNT_TOKENS, f"{RESPONSES}/input_tokens")
_STORED = tuple(
    f"/v1/{path}"
    for path in ("responses/", "chat/completions/", "conversations", "batches", "messages/batches", "files", "threads")
)
_PROBES = ("/healthz", "/readyz")


class App:
    def __init__(self, services: Services) -> None:
        self._services, self._settings = services, services.settings
        self._guardrail = litellm_guardrail.LitellmGuardrail(services)
        routes = [
            *(Route(f"/v1/{wire.route}", partial(self._guarded, wire), methods=["POST"]) for wire in FORMATS),
            *(Route(f"/v1/{route}", partial(self._forwarded, route), methods=["POST"]) for route in _FORWARDED),
            Route(f"/v1/{MODERATIONS}", self._moderations, methods=["POST"]),
            Route(f"/{litellm_guardrail.ROUTE}", self._litellm_guardrail, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/v1/models/{name:path}", self._model),
            Route("/usvt/score", self._score, methods=["POST"]),
            Route("/healthz", self._health),
            Route("/readyz", self._ready),
            *services.monitoring.routes,
        ]
        self._router = Router(routes, redirect_slashes=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        scope["app"] = self  # so that the router raises its 404 and 405, which are then given OpenAI's shape
        self._services.in_flight += 1
        try:
            headers = Request(scope).headers
            check_origin(headers, self._settings)
            if scope["path"] not in _PROBES and not scope["path"].startswith(self._services.monitoring.own_access):
                check_key(headers, self._settings)
            return await self._router(scope, receive, send)
        except ClientDisconnect:
            return None
        except (Refusal, ModelError) as error:
            failure = error
        except HTTPException as error:
            failure = _not_served(scope, error.status_code)
        except Exception:
            log.exception("request failed")
            failure = internal_error()
        finally:
            self._services.in_flight -= 1
        self._services.monitoring.refused(failure.status, failure.code)
        return await error_response(failure, scope["path"].removeprefix("/v1/"))(scope, receive, send)

    async def _lifespan(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self._services.start()
        except UsvtError as error:
            await self._services.close()
            return await send({"type": "lifespan.startup.failed", "message": str(error)})
        await send({"type": "lifespan.startup.complete"})
        settings, host = (
            self._settings,
            f"[{self._settings.host}]" if ":" in self._settings.host else self._settings.host,
        )
        fields = {
            "upstream": ", ".join(upstream.name for upstream in self._services.upstreams()),
            "action": settings.action,
            "judge": self._services.judge.name,
        }
        log.info(f"usvt is ready at http://{host}:{settings.port}/v1", extra={"fields": fields})
        await receive()
        await self._services.close()
        return await send({"type": "lifespan.shutdown.complete"})

    async def _read(self, request: Request) -> Json:
        self._services.check_capacity(needs_judge=False)
        return await read_json(request, self._settings.max_body_bytes)

    async def _guarded(self, wire: Format, request: Request) -> Response:
        ask = wire.read_request(await self._read(request))
        return WhileConnected(Relay(self._services, wire, ask, _caller(request)).run, self._settings)

    def _later(self, answer: Callable[[], Awaitable[Response | Json]]) -> Response:
        async def work(client: Client) -> None:
            result = await answer()
            await client.respond(result if isinstance(result, Response) else json_response(result))

        return WhileConnected(work, self._settings)

    async def _ask(self, upstream: Upstream, route: str, payload: Json | None, request: Request) -> Response:
        headers = upstream_headers(request.headers, self._settings, upstream.has_key)
        async with upstream.backend.call(route, payload, headers) as answer:
            return await pass_through(answer)

    async def _forwarded(self, route: str, request: Request) -> Response:
        payload = await self._read(request)
        if route == _COUNT_TOKENS:
            payload = without_leftovers(payload)
        return self._later(partial(self._ask, self._services.routing.upstream(payload), route, payload, request))

    async def _moderations(self, request: Request) -> Response:
        payload = await self._read(request)
        if payload.get("model") == scoring.MODERATION_MODEL:
            return self._scored(scoring.moderate, payload, request)
        return self._later(partial(self._ask, self._services.routing.upstream(payload), MODERATIONS, payload, request))

    async def _score(self, request: Request) -> Response:
        return self._scored(scoring.score, await self._read(request), request)

    def _scored(self, answer: Callable[..., Awaitable[Json]], payload: Json, request: Request) -> Response:
        self._services.check_capacity(needs_judge=True)
        policy = self._services.routing.treatment(presented_key(request.headers)).policy
        return self._later(partial(answer, payload, self._services.judge, policy))

    async def _litellm_guardrail(self, request: Request) -> Response:
        return self._later(partial(self._guardrail.answer, await self._read(request), _caller(request)))

    async def _models(self, request: Request) -> Response:
        self._services.check_capacity(needs_judge=False)
        if not self._settings.models and (upstream := self._services.routing.for_any_name):
            return await self._ask(upstream, MODELS, None, request)
        return json_response({"object": "list", "data": await self._served_models(request)})

    async def _served_models(self, request: Request) -> list[Json]:
        """Only the upstream of `*` is asked: a caller's key for one provider must not be shown to the others."""
        routing = self._services.routing
        models = {name: model_entry(name) for name in routing.listed_names}
        if upstream := routing.for_any_name:
            headers = upstream_headers(request.headers, self._settings, upstream.has_key)
            models |= {model["id"]: model for model in await upstream.backend.served_models(headers)}
        return list(models.values())

    async def _model(self, request: Request) -> Response:
        """Answered from the list, so that no part of a client's path ever reaches the upstream."""
        for model in await self._served_models(request):
            if model["id"] == request.path_params["name"]:
                return json_response(model)
        raise Refusal(404, "model_not_found", "The upstream has no such model. GET /v1/models lists them.")

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: Request) -> Response:
        self._services.check_capacity(needs_judge=self._settings.action != "observe")
        return json_response({"status": "ready"})


def _caller(request: Request) -> Caller:
    return Caller(presented_key(request.headers), request.headers)


def _not_served(scope: Scope, status: int) -> Refusal:
    if scope["path"].startswith(_STORED):
        message = (
            "usvt does not serve stored replies or batches, which would bypass the gate. Keep replies as they come."
        )
        return Refusal(status, "stored_replies", message)
    hint = "An OpenAI client's base URL ends in /v1, and an Anthropic client's does not."
    return Refusal(status, "unknown_route", f"usvt does not serve {scope['method']} on this path. {hint}")
