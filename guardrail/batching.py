"""Runs a blocking rater off the event loop, on batches gathered across requests, behind a bounded queue."""

import asyncio
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from .verdict import Passage, Rating

QUEUE_SENTENCES = 100_000
QUEUE_FULL = "the judge's queue is full"
_BATCH_SENTENCES = 160
_SENTENCES_WORTH_A_THREAD = 6
_CORES = os.cpu_count() or 1
# A spare thread fills a core while another waits for the GIL, which also keeps more than four from helping.
_THREADS = min(_CORES + 1, 4)


class Batcher(threading.local):
    """Nothing waits for a batch to fill: each is whatever arrived while the last one ran. One queue an event loop."""

    def __init__(self, rate: Callable[[Sequence[Passage]], list[Rating]], capacity: int = QUEUE_SENTENCES) -> None:
        self._rate = rate
        self._capacity = capacity
        self._threads = ThreadPoolExecutor(_THREADS, "usvt-judge")
        self._jobs: deque[tuple[Sequence[Passage], asyncio.Future[list[Rating]]]] = deque()
        self._queued = 0
        self._workers: list[asyncio.Task[None]] = []

    @property
    def busy(self) -> bool:
        """Half full: the other half is for the replies that are already under way."""
        return self._queued > self._capacity // 2

    async def submit(self, passages: Sequence[Passage]) -> list[Rating]:
        if self._queued + len(passages) > self._capacity:
            return [Rating.failed(QUEUE_FULL)] * len(passages)
        result: asyncio.Future[list[Rating]] = asyncio.get_running_loop().create_future()
        self._jobs.append((passages, result))
        self._queued += len(passages)
        self._workers = [worker for worker in self._workers if not worker.done()]
        if len(self._workers) < _THREADS:
            self._workers.append(asyncio.create_task(self._work()))
        return await result

    async def _work(self) -> None:
        while self._jobs:
            jobs, batch = [], list[Passage]()
            while self._jobs and len(batch) < _BATCH_SENTENCES:
                passages, result = self._jobs.popleft()
                self._queued -= len(passages)
                if not result.cancelled():
                    jobs.append((len(passages), result))
                    batch += passages
            try:
                ratings = iter(await self._rate_in_threads(batch))
            except Exception as error:  # noqa: BLE001  each waiting request is given it
                for _, result in jobs:
                    if not result.cancelled():
                        result.set_exception(error)
                continue
            for count, result in jobs:
                mine = list(islice(ratings, count))
                if not result.cancelled():
                    result.set_result(mine)

    async def _rate_in_threads(self, batch: list[Passage]) -> list[Rating]:
        """A batch that has the judge to itself is dealt out among the threads, so that its reply waits less."""
        run = asyncio.get_running_loop().run_in_executor
        hands = min(_CORES, _THREADS, len(batch) // _SENTENCES_WORTH_A_THREAD)
        if hands < 2 or self._jobs or len(self._workers) > 1:
            return await run(self._threads, self._rate, batch)
        rated = await asyncio.gather(*(run(self._threads, self._rate, batch[hand::hands]) for hand in range(hands)))
        return [rated[place % hands][place // hands] for place in range(len(batch))]
