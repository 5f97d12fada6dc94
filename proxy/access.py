"""Who may call the proxy, how much they may send, and which headers cross it."""

import hmac
import ipaddress
from collections.abc import Mapping
from fnmatch import fnmatchcase
from urllib.parse import urlsplit

import orjson
from starlette.requests import Request

from ..backends import Json
from .errors import Refusal
from .settings import Settings

_KEY_HEADERS = ("authorization", "api-key", "x-api-key")
_TO_UPSTREAM = (
    *("openai-", "anthropic-", "x-openwebui-", "user-agent", "idempotency-key", "http-referer", "x-title"),
    *("x-request-id", "traceparent", "tracestate", "baggage"),
)
_FROM_UPSTREAM = (
    *("retry-after", "x-should-retry", "x-ratelimit-", "ratelimit", "anthropic-ratelimit-", "openai-"),
    *("x-request-id", "request-id", "www-authenticate"),
)
_MAX_NESTING = 250


def check_origin(headers: Mapping[str, str], settings: Settings) -> None:
    """Keeps web pages from calling the proxy, directly or by pointing their own domain at it."""
    authority = headers.get("host", "").lower()
    try:
        host = urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        host = ""
    listed = any(fnmatchcase(host, pattern.lower().strip("[]")) for pattern in (*settings.allowed_hosts, settings.host))
    if not listed and (settings.on_loopback or not _is_address(host)):
        raise Refusal(403, "host_not_allowed", "This Host header is not allowed. Add the name to allowed_hosts.")
    if "origin" in headers and headers["origin"].lower().partition("://")[2] != authority:
        raise Refusal(403, "cross_origin", "Cross-origin calls are not allowed. Call the proxy from your server.")


def _is_address(host: str) -> bool:
    """An address cannot be rebound as a name can, and it is how health checks reach a container."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def presented_key(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else headers.get("x-api-key") or headers.get("api-key") or ""


def check_key(headers: Mapping[str, str], settings: Settings) -> None:
    given = presented_key(headers).encode()
    matches = [hmac.compare_digest(given, key.get_secret_value().encode()) for key in settings.accepted_keys]
    if matches and not any(matches):
        raise Refusal(401, "invalid_api_key", "The API key is missing or wrong. Send one of the proxy's client keys.")


def upstream_headers(headers: Mapping[str, str], settings: Settings, upstream_has_key: bool) -> dict[str, str]:
    """A client key opens this proxy and nothing else, so it stays here."""
    keys = () if settings.accepted_keys or upstream_has_key else _KEY_HEADERS
    return {name: value for name, value in headers.items() if name in keys or name.startswith(_TO_UPSTREAM)}


def client_headers(headers: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in headers.items() if name.startswith(_FROM_UPSTREAM) and value.isascii()}


async def read_json(request: Request, limit: int) -> Json:
    too_large = Refusal(413, "request_too_large", f"The body is larger than {limit:,} bytes (max_body_bytes).")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    try:
        payload = orjson.loads(body.removeprefix(b"\xef\xbb\xbf"))
        if body.count(b"[") + body.count(b"{") > _MAX_NESTING:
            orjson.dumps(payload)
    except orjson.JSONDecodeError as error:
        raise Refusal(
            400, "invalid_json", f"The body is not valid JSON: {error.msg} at position {error.pos}."
        ) from None
    except orjson.JSONEncodeError:
        raise Refusal(400, "invalid_json", f"The body is nested more than {_MAX_NESTING} levels deep.") from None
    if not isinstance(payload, dict):
        raise Refusal(400, "invalid_json", "The body must be a JSON object.")
    return payload
