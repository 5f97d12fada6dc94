"""The proxy's own errors, in OpenAI's shape."""

from typing import Any

import orjson
from starlette.responses import Response

from ..backends import Json, ModelError, UsvtError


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


def json_response(payload: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(orjson.dumps(payload), status, headers, "application/json")


def error_response(error: Failure) -> Response:
    headers = {"retry-after": f"{error.retry_after:.0f}"} if error.retry_after else {}
    return json_response(error_body(error), error.status, headers)
