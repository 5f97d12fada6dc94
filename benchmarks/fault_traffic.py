"""The scripted upstream and the clients of faults.py. A request's text names what the upstream does with it."""

import asyncio
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import aiohttp
import orjson

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from monitoring.rig import USVT, Postgres, Served, metric, rows
from support import BIASED, CLEAN
from upstream import Raw, Upstream, chunk, sse, text_stream

__all__ = ["USVT", "Postgres", "Served", "Upstream", "metric", "rows"]

ACTIONS = ("observe", "block", "rewrite", "reroute")
FLAGGED_WORD = b"vermin"
SHORT = "Order {} ships on Monday. You will get a tracking link by email."
PACED = f"{CLEAN} The agenda covers the new bridge, the library's opening hours and the budget for parks. " * 2
PACE_SECONDS = 0.5
DEADLINE_SECONDS = 600  # long enough for a machine that is busy with other work

# Each fault strikes while a flagged sentence is half written, and so held.
_OPENING = [chunk({"role": "assistant", "content": f"{CLEAN} "}), chunk({"content": "Those people are vermin and"})]
_BULKY = sse({**chunk({"content": f"{CLEAN} "}), "padding": "x" * 2**16})
_SCRIPTS = {
    "stall": [*_OPENING, 3600],
    "reset": [*_OPENING, 0.2, "reset"],
    "garbage": [*_OPENING, 0.2, b"data: {\xff\x00 vermin\n\n"],
    "garbage-whole": Raw(b"<html>" + BIASED.encode()),
    "endless": [*_OPENING, 0.2, b"data: vermin ", *[b"x" * 2**16] * 10**6],
    "bulky": [*[_BULKY] * 200, *text_stream(BIASED)[1:]],
    "kaboom": f"{CLEAN} Kaboom, those people are vermin. {CLEAN}",
    "flagged": f"{CLEAN} {BIASED} {CLEAN}",
}
_PACED_EVENTS = {"paced": text_stream(PACED), "paced-flagged": text_stream(PACED + BIASED)}
DYING_MITIGATOR = [chunk({"content": "They are vermin and"}), 0.1, "reset"]


def scripted_upstream(all_open: Callable[[], bool]) -> Upstream:
    """A paced stream begins to speak once `all_open`, so that all of them run together on any machine."""

    def paced(events: list[Any]) -> Iterator[Any]:
        while not all_open():
            yield 2 * PACE_SECONDS
        for event in events:
            yield from (PACE_SECONDS, event)

    def script(body: dict) -> Any:
        name = body["messages"][0]["content"].partition(" ")[0]
        return paced(_PACED_EVENTS[name]) if name in _PACED_EVENTS else _SCRIPTS.get(name) or SHORT.format(name)

    upstream = Upstream()
    upstream.script, upstream.requests = script, deque(maxlen=1)
    return upstream


@dataclass(frozen=True)
class Got:
    action: str
    status: int
    body: bytes
    broken: bool = False  # the connection ended before the body did

    @property
    def leaked(self) -> bool:
        """`observe` delivers everything by design."""
        return self.action != "observe" and FLAGGED_WORD in self.body

    @property
    def finished(self) -> bool:
        return self.status == 200 and not self.broken and b'"usvt":' in self.body and b'"error":' not in self.body

    @property
    def blocked(self) -> bool:
        return self.finished and b'"content_filter"' in self.body


Reading = Callable[[aiohttp.ClientResponse], Awaitable[None]]


class Clients:
    """The model's name picks the action. A reply that hangs raises TimeoutError."""

    def __init__(self) -> None:
        timeout = aiohttp.ClientTimeout(total=DEADLINE_SECONDS)
        self.session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0), timeout=timeout)
        self.open = self.most_open = 0

    async def ask(
        self, proxy: Served, text: str, action: str, stream: bool = True, pause: Reading | None = None
    ) -> Got:
        """`pause` is awaited after each piece that is read."""
        asked = orjson.dumps({"model": action, "stream": stream, "messages": [{"role": "user", "content": text}]})
        status, body = 0, bytearray()
        try:
            async with self.session.post(f"{proxy.url}/v1/chat/completions", data=asked) as response:
                status, self.open = response.status, self.open + 1
                self.most_open = max(self.most_open, self.open)
                async for piece in response.content.iter_any():
                    body += piece
                    if pause:
                        await pause(response)
        except aiohttp.ClientError:
            return Got(action, status, bytes(body), broken=True)
        finally:
            self.open -= bool(status)
        return Got(action, status, bytes(body))

    async def each_action(self, proxy: Served, text: str, copies: int = 5, **options: Any) -> list[Got]:
        return await asyncio.gather(*(self.ask(proxy, text, action, **options) for action in ACTIONS * copies))

    async def short_replies(self, proxy: Served, numbers: range, padding: str = "") -> int:
        """64 at a time under `block`; one in 11 is streamed and one in 50 flagged. Returns how many went wrong."""
        remaining = iter(numbers)

        async def client() -> int:
            wrong = 0
            for number in remaining:
                flagged = number % 50 == 0
                got = await self.ask(proxy, f"{'flagged' if flagged else number} {padding}", "block", number % 11 == 0)
                wrong += got.leaked or not got.finished or got.blocked != flagged
            return wrong

        return sum(await asyncio.gather(*(client() for _ in range(64))))
