"""The admin token, and the browser session that it opens."""

import hmac
import secrets

from starlette.requests import Request
from starlette.responses import Response

from ...backends import UsvtError
from ..access import presented_key
from ..settings import Settings

PATH = "/dashboard"


def new_token() -> str:
    return secrets.token_hex(20)


def dashboard_link(settings: Settings, token: str | None = None) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    address = f"[{host}]" if ":" in host else host
    return f"http://{address}:{settings.port}{PATH}" + (f"?token={token}" if token else "")


class Admin:
    def __init__(self, settings: Settings) -> None:
        if settings.admin_token in (*settings.accepted_keys, settings.metrics_token) and settings.admin_token:
            raise UsvtError("admin_token is also a client key or the metrics_token. Give it a value of its own.")
        self._token = (settings.admin_token.get_secret_value() if settings.admin_token else new_token()).encode()
        # Derived, not stored, so that every worker and replica accepts it. Browsers share cookies between ports.
        self._session = hmac.new(self._token, b"dashboard session", "sha256").hexdigest()
        self._cookie = f"usvt_admin_{settings.port}"

    def admits(self, request: Request) -> bool:
        tokens = presented_key(request.headers), request.query_params.get("token", "")
        session = request.cookies.get(self._cookie, "")
        return any(hmac.compare_digest(token.encode(), self._token) for token in tokens) or hmac.compare_digest(
            session.encode(), self._session.encode()
        )

    def sign_in(self, request: Request, response: Response) -> None:
        secure = request.headers.get("x-forwarded-proto", request.url.scheme) == "https"
        response.set_cookie(self._cookie, self._session, path=PATH, secure=secure, httponly=True, samesite="lax")

    def sign_out(self, response: Response) -> None:
        response.delete_cookie(self._cookie, path=PATH)
