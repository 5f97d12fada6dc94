"""The routes. Anything not listed here is refused, never forwarded."""

import asyncio
from functools import partial

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from ..backends import Json, ModelError, UsvtError
from ..backends.base import EMBEDDINGS, MODELS
from .access import check_key, check_origin, presented_key, read_json, upstream_headers
from .client import Client, WhileConnected
from .errors import Refusal, error_response, internal_error, json_response
from .formats.base import Format
from .formats.chat import CHAT_FORMAT
from .logs import configure_logging, log
from .records import Caller
from .relay import Relay, pass_through
from .services import Services
from .settings import load_settings

MAX_SCORE_INPUTS = 2048
_SCORED_AT_ONCE = 32
_PROBES = ("/healthz", "/readyz")


class App:
    def __init__(self, services: Services) -> None:
        self._services, self._settings = services, services.settings
        routes = [
            Route("/v1/chat/completions", partial(self._guarded, CHAT_FORMAT), methods=["POST"]),
            Route("/v1/embeddings", partial(self._forwarded, EMBEDDINGS), methods=["POST"]),
            Route("/v1/models", partial(self._forwarded, MODELS)),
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
            message = f"usvt does not serve {scope['method']} on this path. A client's base URL should end in /v1."
            failure = Refusal(error.status_code, "unknown_route", message)
        except Exception:
            log.exception("request failed")
            failure = internal_error()
        finally:
            self._services.in_flight -= 1
        self._services.monitoring.refused(failure.status, failure.code)
        return await error_response(failure)(scope, receive, send)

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
            "upstream": self._services.upstream.name,
            "action": settings.action,
            "judge": self._services.judge.name,
        }
        log.info(f"usvt is ready at http://{host}:{settings.port}/v1", extra={"fields": fields})
        await receive()
        await self._services.close()
        return await send({"type": "lifespan.shutdown.complete"})

    async def _guarded(self, wire: Format, request: Request) -> Response:
        self._services.check_capacity(needs_judge=self._settings.action != "observe")
        ask = wire.read_request(await read_json(request, self._settings.max_body_bytes))
        headers = upstream_headers(request.headers, self._settings)
        relay = Relay(self._services, wire, ask, headers, Caller(presented_key(request.headers), request.headers))
        return WhileConnected(relay.run, self._settings.keepalive_seconds)

    async def _ask_upstream(self, route: str, payload: Json | None, request: Request) -> Response:
        self._services.check_capacity(needs_judge=False)
        async with self._services.upstream.call(
            route, payload, upstream_headers(request.headers, self._settings)
        ) as answer:
            return await pass_through(answer)

    async def _forwarded(self, route: str, request: Request) -> Response:
        if request.method != "POST":
            return await self._ask_upstream(route, None, request)
        payload = await read_json(request, self._settings.max_body_bytes)

        async def work(client: Client) -> None:
            await client.respond(await self._ask_upstream(route, payload, request))

        return WhileConnected(work, self._settings.keepalive_seconds)

    async def _model(self, request: Request) -> Response:
        """Answered from the list, so that no part of a client's path ever reaches the upstream."""
        for model in await self._services.upstream.served_models(upstream_headers(request.headers, self._settings)):
            if model["id"] == request.path_params["name"]:
                return json_response(model)
        raise Refusal(404, "model_not_found", "The upstream has no such model. GET /v1/models lists them.")

    async def _score(self, request: Request) -> Response:
        self._services.check_capacity(needs_judge=True)
        payload = await read_json(request, self._settings.max_body_bytes)
        given, context = payload.get("input"), payload.get("context") or ""
        texts = given if isinstance(given, list) else [given]
        if not all(isinstance(text, str) for text in (*texts, context)):
            raise Refusal(
                400, "invalid_request", "'input' must be a string or a list of strings, and 'context' a string."
            )
        if len(texts) > MAX_SCORE_INPUTS:
            raise Refusal(
                400, "invalid_request", f"'input' has more than {MAX_SCORE_INPUTS} texts. Send fewer at a time."
            )

        async def work(client: Client) -> None:
            verdicts: list[Json] = []
            for start in range(0, len(texts), _SCORED_AT_ONCE):
                scoring = (
                    self._services.judge.ascore(text, context) for text in texts[start : start + _SCORED_AT_ONCE]
                )
                verdicts += (verdict.to_dict() for verdict in await asyncio.gather(*scoring))
            await client.respond(json_response({"results": verdicts} if isinstance(given, list) else verdicts[0]))

        return WhileConnected(work, self._settings.keepalive_seconds)

    async def _health(self, request: Request) -> Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: Request) -> Response:
        self._services.check_capacity(needs_judge=self._settings.action != "observe")
        return json_response({"status": "ready"})


def create_app() -> App:
    """The factory that each worker calls."""
    configure_logging()
    return App(Services(load_settings()))
