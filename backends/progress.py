"""Progress for long work: a bar in a terminal, and a line now and then in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from typing import TypeVar

T = TypeVar("T")
_SECONDS_BETWEEN_LINES = 30


def track(items: Collection[T], description: str) -> Iterator[T]:
    if sys.stderr.isatty():
        from rich import console, progress

        yield from progress.track(items, description, console=console.Console(stderr=True), transient=True)
        return
    started = shown = time.monotonic()
    for done, item in enumerate(items, 1):
        yield item
        if (now := time.monotonic()) - shown > _SECONDS_BETWEEN_LINES:
            shown, left = now, (now - started) * (len(items) / done - 1)
            print(f"{description}: {done:,} of {len(items):,}, about {left / 60:.1f} min left", file=sys.stderr)
