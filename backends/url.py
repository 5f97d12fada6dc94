"""An OpenAI-compatible server at a URL. JSON goes through as it is."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp
import orjson
from yarl import URL

from .base import MESSAGES, MODERATIONS, Answer, Backend, Json, Limits
from .errors import ModelError, UsvtError

_CONNECT_SECONDS = 10
# Below uvicorn's 5 s, so that a request never meets a connection that the server is closing.
_KEEPALIVE_SECONDS = 4


class UrlBackend(Backend):
    def __init__(self, spelling: str, limits: Limits, key: str | None = None) -> None:
        try:
            url = URL(spelling)
        except ValueError:
            url = URL()
        if not url.host:
            raise UsvtError("A model URL is not valid. Write it as http://host:8000/v1 or http://host:8000/v1#name.")
        if url.user or url.password:
            raise UsvtError(f"The URL for {url.host} holds a password. Give the key in its own setting instead.")
        super().__init__(str(url.with_query(None)), limits)
        self.model = url.fragment or None
        self.url = url.with_fragment(None)
        self._key = key
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None
        await super().close()

    async def check_served(self) -> None:
        names = [model["id"] for model in await self.served_models()]
        if self.model not in names:
            problem = f"has no model '{self.model}'" if self.model else "is named without a model"
            raise UsvtError(
                f"{self.url.with_query(None)} {problem}. After '#' in the URL, put one of: {', '.join(names)}."
            )

    @asynccontextmanager
    async def _open(self, route: str, payload: Json | None, headers: Mapping[str, str]) -> AsyncIterator[Answer]:
        headers = dict(headers)
        if self._key:
            headers.pop("api-key", None)
            headers["authorization"] = f"Bearer {self._key}"
            if route.startswith(MESSAGES) or "anthropic-version" in headers:
                headers["x-api-key"] = self._key  # Anthropic reads this one, and vLLM the other
        if payload is not None:
            headers["content-type"] = "application/json"
            if self.model and route != MODERATIONS:
                payload = {**payload, "model": self.model}
        try:
            async with self._connect().request(
                "GET" if payload is None else "POST",
                (self.url / route).with_query(self.url.query),
                data=None if payload is None else orjson.dumps(payload),
                headers=headers,
                allow_redirects=False,  # a redirect would carry the key to another server
            ) as response:
                answered = {name.lower(): value for name, value in response.headers.items()}
                yield Answer(response.status, answered, response.content.iter_any())
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            message = f"Cannot connect to {self.name} ({type(error).__name__}). Check the URL and that it is running."
            raise ModelError(message, code="upstream_unreachable") from None
        except aiohttp.ClientError as error:
            raise ModelError(f"The connection to {self.name} broke ({type(error).__name__}).") from None

    def _connect(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEPALIVE_SECONDS),
                timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),  # one caller's cookies must not reach the next
            )
        return self._session
