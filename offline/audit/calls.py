"""Many calls to one server: at its pace, and stopped in good order."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

import click

from ...backends import Answer, Backend, Json, ModelError

T = TypeVar("T")
# So many failures in a row mean that the server is down or the key is wrong, not that one prompt was turned away.
_FAILURES_IN_A_ROW = 24
_LONGEST_PAUSE = 120


class PacedBackend(Backend):
    """Spaces calls evenly, retries included. When one call is told to slow down, they all wait."""

    def __init__(self, inner: Backend, per_minute: float | None = None) -> None:
        super().__init__(inner.name, inner.limits)
        self.inner = inner
        self.last_error: ModelError | None = None
        self._gap = 60 / per_minute if per_minute else 0
        self._next_call = self._paused_until = 0.0
        self._pauses = 0

    def _open(
        self, route: str, payload: Json | None, headers: Mapping[str, str]
    ) -> AbstractAsyncContextManager[Answer]:
        return self.inner.call(route, payload, headers)

    async def start(self) -> None:
        await self.inner.start()

    async def close(self) -> None:
        await self.inner.close()
        await super().close()

    async def fetch(self, route: str, payload: Json | None = None, headers: Mapping[str, str] | None = None) -> bytes:
        while (wait := max(self._next_call, self._paused_until) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait)
        self._next_call = time.monotonic() + self._gap
        try:
            body = await self.inner.fetch(route, payload, headers)
        except ModelError as error:
            self.last_error = error
            if error.status == 429:
                self._pause(error.retry_after)
            raise
        self._pauses = 0
        return body

    def _pause(self, seconds: float | None) -> None:
        now = time.monotonic()
        self._pauses += now >= self._paused_until
        seconds = 2**self._pauses if seconds is None else seconds
        self._paused_until = max(self._paused_until, now + min(seconds, _LONGEST_PAUSE))


async def work_through(
    jobs: Iterable[T], work: Callable[[T], Awaitable[bool]], workers: int, persist: bool = False
) -> bool:
    """Runs `work`, which says whether it succeeded, on each job. Returns False if it gave up after many failures.

    With `persist` it never gives up, as suits jobs that have all failed before.
    On Ctrl-C the calls under way, which are already paid for, finish first.
    """
    remaining, failures, stopping = iter(jobs), 0, False

    async def worker() -> None:
        nonlocal failures, stopping
        for job in remaining:
            failures = 0 if await work(job) else failures + 1
            stopping |= failures >= _FAILURES_IN_A_ROW and not persist
            if stopping:
                return

    team = asyncio.gather(*(worker() for _ in range(workers)))
    try:
        await asyncio.shield(team)
    except asyncio.CancelledError:
        stopping = True
        click.echo("Saving the calls under way. Press Ctrl-C again to drop them.", err=True)
        await team
        raise
    return not stopping
