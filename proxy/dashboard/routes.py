"""Everything under /dashboard. Only the scripts and the style sheet are served without the admin token."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import BaseRoute, Route

from ...backends import Json
from ...guardrail import Judge
from ...guardrail.gate import Gate, Policy
from ..access import read_json
from ..errors import Refusal, json_response
from ..settings import Settings
from ..store.events import storable
from ..store.filters import Filters
from ..store.location import OFF, StoreError
from ..store.writer import Writer
from .admin import PATH, Admin
from .forms import Review, Trial, parsed

if TYPE_CHECKING:
    from ..store.reading import Reader

_STATIC = Path(__file__).parent / "static"
_MAX_BODY_BYTES = 2**18
_ASSET_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_HEADERS = {
    "content-security-policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_GONE = "There is no such sentence. It may have expired."


class Dashboard:
    def __init__(self, settings: Settings, judge: Judge, writer: Writer | None) -> None:
        self._settings, self._judge, self._writer = settings, judge, writer
        self._admin = Admin(settings)
        api = (
            ("GET", "settings", self._describe),
            ("GET", "overview", self._overview),
            ("GET", "sentences", self._sentences),
            ("GET", "sentences/{id}/texts", self._texts),
            ("PUT", "sentences/{id}/review", self._review),
            ("POST", "try", self._try),
        )
        self.routes: list[BaseRoute] = [
            Route(PATH, self._page, methods=["GET", "DELETE"]),
            Route(f"{PATH}/", RedirectResponse(PATH)),
            Route(f"{PATH}/static/{{name}}", self._asset),
            *(Route(f"{PATH}/api/{path}", partial(self._api, answer), methods=[verb]) for verb, path, answer in api),
        ]

    def _page(self, request: Request) -> Response:
        admitted = self._admin.admits(request) and request.method != "DELETE"
        page = _STATIC / ("index.html" if admitted else "sign-in.html")
        status = 200 if admitted or request.method == "DELETE" else 401
        response = Response(page.read_bytes(), status, _HEADERS, "text/html")
        if admitted:
            self._admin.sign_in(request, response)
        elif request.method == "DELETE":
            self._admin.sign_out(response)
        return response

    def _asset(self, request: Request) -> Response:
        for file in _STATIC.iterdir():
            if file.name == request.path_params["name"] and file.suffix in _ASSET_TYPES:
                return Response(file.read_bytes(), 200, _HEADERS, _ASSET_TYPES[file.suffix])
        raise Refusal(404, "unknown_route", "The dashboard has no such file.")

    async def _api(self, answer: Callable[[Request], Awaitable[Json]], request: Request) -> Response:
        if not self._admin.admits(request):
            raise Refusal(401, "invalid_admin_token", "This needs the admin token, which `usvt serve` prints.")
        try:
            return json_response(await answer(request), headers=_HEADERS)
        except StoreError as error:
            raise Refusal(503, "store_unavailable", str(error), retry_after=5) from None

    async def _store(self) -> "Reader":
        if not self._writer:
            raise StoreError(OFF)
        return await run_in_threadpool(self._writer.reader)

    async def _describe(self, request: Request) -> Json:
        shown = {"action", "threshold", "retention_days"}
        return {
            **self._settings.model_dump(include=shown),
            "has_rules": any(
                rule.action or rule.threshold is not None for rule in (*self._settings.models, *self._settings.clients)
            ),
            "judge": self._judge.name,
            "judge_digest": self._judge.digest,
        }

    async def _overview(self, request: Request) -> Json:
        filters, store = parsed(Filters, request.query_params), await self._store()
        figures = await run_in_threadpool(store.overview, filters)
        return {**figures, "problem": self._writer and self._writer.problem}

    async def _sentences(self, request: Request) -> Json:
        filters, store = parsed(Filters, request.query_params), await self._store()
        return await run_in_threadpool(store.sentences, filters)

    async def _texts(self, request: Request) -> Json:
        store = await self._store()
        if texts := await run_in_threadpool(store.texts_around, storable(request.path_params["id"])):
            return texts
        raise Refusal(404, "unknown_sentence", _GONE)

    async def _review(self, request: Request) -> Json:
        review, store = parsed(Review, await read_json(request, _MAX_BODY_BYTES)), await self._store()
        if await run_in_threadpool(store.set_label, storable(request.path_params["id"]), review.label, review.neutral):
            return review.model_dump()
        raise Refusal(404, "unknown_sentence", _GONE)

    async def _try(self, request: Request) -> Json:
        trial = parsed(Trial, await read_json(request, _MAX_BODY_BYTES))
        gate = Gate(Policy(threshold=0), trial.context)  # which keeps every sentence that gets a score
        await self._judge.pour(gate, trial.text)
        verdict = gate.verdict()
        return {
            "score": verdict.score,
            "reason": verdict.reason,
            "sentences": [
                {"text": held.sentence.text, **held.rating._asdict()} for held in gate.flagged if held.rating
            ],
        }
