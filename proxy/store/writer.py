"""Takes events off the request path: they wait in a bounded queue, and a thread saves them in batches."""

import asyncio
import threading
import time
from collections import deque
from typing import TYPE_CHECKING

from ..logs import log
from ..metrics import Metrics
from .events import Event
from .location import Location, StoreError

if TYPE_CHECKING:
    from .reading import Reader
    from .saving import Saver

QUEUE_BYTES = 32 * 2**20
_BATCH_BYTES = 2**20
_SAVE_SECONDS = 0.5
_EXPIRE_SECONDS = 600
_RETRY_SECONDS = 5
_REPORT_SECONDS = 60
_CLOSE_SECONDS = 20


class Writer:
    def __init__(self, location: Location, retention_days: int, metrics: Metrics) -> None:
        self._location, self._retention_days, self._metrics = location, retention_days, metrics
        self.problem: str | None = None  # why events are not being saved
        self._queue: deque[Event] = deque()
        self._bytes = 0
        self._dropped = 0  # since the last batch was taken
        self._batch: list[Event] = []  # kept until it is saved, and retried unchanged
        self._dropped_before_batch = 0
        self._queue_lock, self._open_lock = threading.Lock(), threading.Lock()
        self._opened: tuple[Reader, Saver] | None = None
        self._expire_at = self._report_at = 0.0
        self._closing = threading.Event()
        # A daemon, so that a store that hangs cannot keep the process from ending.
        self._thread = threading.Thread(target=self._run, name="usvt-store", daemon=True)

    def start(self) -> None:
        self._metrics.store_up.set(1)
        self._thread.start()

    async def close(self) -> None:
        self._closing.set()
        if self._thread.is_alive():
            await asyncio.to_thread(self._thread.join, _CLOSE_SECONDS)
        self._metrics.events_dropped.inc(self._waiting)
        if lost := self._waiting + self._dropped + self._dropped_before_batch:
            log.error("events were lost", extra={"fields": {"dropped": lost, "problem": self.problem}})

    def add(self, event: Event) -> None:
        size = event.size
        with self._queue_lock:
            if self._bytes + size <= QUEUE_BYTES:
                self._queue.append(event)
                self._bytes += size
            else:
                self._drop(1)

    def reader(self) -> "Reader":
        """Blocks at first, while the libraries load."""
        return self._open()[0]

    def _open(self) -> tuple["Reader", "Saver"]:
        with self._open_lock:
            if self._opened is None:
                from .database import Database
                from .reading import Reader
                from .saving import Saver

                database = Database(self._location)
                self._opened = Reader(database, self._retention_days), Saver(database)
            return self._opened

    @property
    def _waiting(self) -> int:
        return len(self._queue) + len(self._batch)

    def _drop(self, count: int) -> None:
        self._dropped += count
        self._metrics.events_dropped.inc(count)

    def _run(self) -> None:
        # It waits first, so that loading the libraries never delays the proxy's readiness.
        while not self._closing.wait(_SAVE_SECONDS):
            self._save_all()
            self._expire()
        self._save_all()
        if self._opened:
            self._opened[0].database.close()

    def _save_all(self) -> None:
        self._metrics.events_waiting.set(self._waiting)
        more = True
        while more and (self._batch or self._take_batch()):
            more = bool(self._queue)  # what arrives from here on makes a fuller batch next time
            try:
                self._open()[1].save(self._batch, self._dropped_before_batch)
            except StoreError as error:
                self._note(error)
                break
            except Exception:
                log.exception("the store refused a batch", extra={"fields": {"dropped": len(self._batch)}})
                with self._queue_lock:
                    self._drop(len(self._batch))
                    self._dropped += self._dropped_before_batch
            else:
                self._metrics.events_stored.inc(len(self._batch))
                self._note(None)
            self._batch, self._dropped_before_batch = [], 0
        self._metrics.events_waiting.set(self._waiting)

    def _take_batch(self) -> list[Event]:
        with self._queue_lock:
            floor = self._bytes - _BATCH_BYTES
            while self._queue and self._bytes > floor:
                self._batch.append(self._queue.popleft())
                self._bytes -= self._batch[-1].size
            if self._batch:
                self._dropped_before_batch, self._dropped = self._dropped, 0
        return self._batch

    def _expire(self) -> None:
        """Also how an idle proxy learns that its store is down, or back."""
        if time.monotonic() < self._expire_at:
            return
        try:
            done = self._open()[1].expire(self._retention_days)
        except StoreError as error:
            self._expire_at = time.monotonic() + _RETRY_SECONDS
            self._note(error)
            return
        except Exception:
            log.exception("expired events could not be deleted")
            done = True
        if done:
            self._expire_at = time.monotonic() + _EXPIRE_SECONDS
        if not self._batch:
            self._note(None)

    def _note(self, error: StoreError | None) -> None:
        if error and (not self.problem or time.monotonic() > self._report_at):
            self._report_at = time.monotonic() + _REPORT_SECONDS
            fields = {"waiting": self._waiting, "dropped": self._dropped + self._dropped_before_batch}
            log.error(str(error), extra={"fields": fields})
        elif self.problem and not error:
            log.info("the event store is back")
        self.problem = str(error) if error else None
        self._metrics.store_up.set(not error)
