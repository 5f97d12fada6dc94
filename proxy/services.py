"""What all requests share: the models, the judge, and the work that goes on after a reply has ended."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from ..adapters import Bundle
from ..backends import Backend, Limits, open_backend
from ..guardrail import Judge
from .errors import Refusal
from .mitigation import Mitigator
from .monitoring import Monitoring
from .routing import Routing
from .rules import reveal
from .settings import Settings

_SHUTDOWN_SECONDS = 30


class Services:
    def __init__(self, settings: Settings, judge: Judge | None = None) -> None:
        self.settings = settings
        self.judge = judge or Judge.load(
            settings.judge,
            threshold=settings.threshold,
            key=reveal(settings.judge_key),
            escalate_to=settings.escalate_to,
            escalate_within=settings.escalate_within,
            other_languages=settings.other_languages,
            limits=Limits(concurrency=64, timeout=settings.judge_timeout, retries=1),
        )
        self.routing = Routing(settings)
        self.mitigator: Mitigator | None = None
        if backend := _open_mitigator(settings):
            # Words are tested for insult one by one, which is too many calls for an LLM judge.
            topic_judge = Judge.load() if self.judge.slow else self.judge
            self.mitigator = Mitigator(backend, self.judge, topic_judge, settings.sticky)
        self.monitoring = Monitoring(settings, self.judge)
        self.in_flight = 0
        self.closing = asyncio.Event()
        self._background: set[asyncio.Task[None]] = set()

    def upstreams(self) -> list[Backend]:
        return self.routing.backends

    async def start(self) -> None:
        await self.judge.start()
        for upstream in self.upstreams():
            await upstream.start()
        if self.mitigator:
            await self.mitigator.backend.start()
            await self.mitigator.backend.check_served()
        await self.monitoring.start()

    async def close(self) -> None:
        self.closing.set()
        if self._background:
            await asyncio.wait(self._background, timeout=_SHUTDOWN_SECONDS)
        await self.monitoring.close()
        for upstream in self.upstreams():
            await upstream.close()
        await self.judge.close()
        if self.mitigator:
            await self.mitigator.backend.close()

    def check_capacity(self, needs_judge: bool) -> None:
        """Refuses at once, before the upstream is paid for a reply that would only wait."""
        if self.in_flight > self.settings.max_concurrent or (needs_judge and self.judge.busy):
            raise Refusal(503, "overloaded", "The proxy is at capacity. Retry shortly, or add workers.", retry_after=1)

    async def pause(self, seconds: float) -> None:
        """For background work, which must not hold up a shutdown."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self.closing.wait(), seconds)

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(self._background.discard)


def _open_mitigator(settings: Settings) -> Backend | None:
    limits = Limits(settings.max_concurrent, settings.mitigator_timeout, retries=1)
    if settings.adapter:
        return Bundle.open(settings.adapter).as_mitigator(limits, settings.mitigator)
    return open_backend(settings.mitigator, limits, reveal(settings.mitigator_key)) if settings.mitigator else None
