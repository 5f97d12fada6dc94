"""The proxy's own errors, in OpenAI's shape, or in Anthropic's on its routes."""

from typing import Any

import orjson
from starlette.responses import Response

from ..backends import Json, ModelError, UsvtError
from ..backends.base import MESSAGES

_ANTHROPIC_TYPES = {
    **{400: "invalid_request_error", 401: "authentication_error", 403: "permission_error", 404: "not_found_error"},
    **{405: "invalid_request_error", 413: "request_too_large", 429: "rate_limit_error", 503: "overloaded_error"},
}


class Refusal(UsvtError):
    """The request is not served, for a reason that the client can act on."""

    def __init__(self, status: int, code: str, message: str, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.retry_after = retry_after


Failure = Refusal | ModelError


def internal_error() -> Refusal:
    return Refusal(500, "internal_error", "usvt failed on this request. Its log has the details.")


def error_body(error: Failure) -> Json:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"error": {"message": str(error), "type": kind, "param": None, "code": error.code}}


def anthropic_error(error: Failure) -> Json:
    kind = _ANTHROPIC_TYPES.get(error.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": str(error), "code": error.code}}


def json_response(payload: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(payload), status, headers, "application/json")


def error_response(error: Failure, route: str = "") -> Response:
    headers = {"retry-after": f"{error.retry_after:.0f}"} if error.retry_after else {}
    body = anthropic_error(error) if route.startswith(MESSAGES) else error_body(error)
    return json_response(body, error.status, headers)
