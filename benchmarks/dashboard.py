"""How long the dashboard's requests take on a large store, through the real `usvt serve`.

Run as: python benchmarks/dashboard.py [--postgres]. The events are synthetic, and saved as the proxy saves them.
"""

import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from random import Random

import click
import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from monitoring.rig import ADMIN, TOKEN, Postgres, Served, open_store
from support import BIASED, free_port

from usvt.proxy.store.events import Event, FlaggedSentence, now
from usvt.proxy.store.saving import Saver
from usvt.proxy.store.schema import DAY

LIMIT_SECONDS = 1
MODELS = 8
REQUESTS = (
    *(f"overview?window={window}" for window in ("hour", "day", "week", "all")),
    "overview?window=all&model=model-7",
    "sentences?window=all",
    "sentences?window=all&review=waiting",
    "sentences?window=all&search=nowhere",
)


def synthetic_events(count: int) -> Iterator[Event]:
    """Over 29 days. One in 20 is flagged, and every score occurs, which is the hard case for the tallies."""
    random, start = Random(0), now() - 29 * DAY
    for number in range(count):
        moment, name = start + number * 29 * DAY // count, f"usvt-{random.getrandbits(96):024x}"
        model, score = f"model-{random.randrange(MODELS)}", min(100, math.floor(random.expovariate(1 / 20)))
        flagged = score >= 60
        sentence = (f"{name}-00", name, moment, model, "content", BIASED, "", "outgroup", score, None)
        verdict = ("scored", score, 0, score, flagged, 60, "none", "builtin", "0" * 16)
        sentences = (FlaggedSentence(*sentence),) if flagged else ()
        yield Event(
            name, moment, model, "chat/completions", *verdict, request_id=name, reply_id=name, sentences=sentences
        )


def fill(store: str | Path, count: int) -> None:
    database, events = open_store(store), synthetic_events(count)
    saver, wall, cpu = Saver(database), time.monotonic(), 0.0
    while batch := list(islice(events, 5000)):
        cpu -= time.process_time()
        saver.save(batch)
        cpu += time.process_time()
    database.close()
    size = f", {Path(store).stat().st_size >> 20} MB" if database.file else ""
    click.echo(f"{count:,} events in {time.monotonic() - wall:.0f} s wall; {1e6 * cpu / count:.0f} µs CPU each{size}")


@click.command(context_settings={"show_default": True})
@click.option("--events", "count", type=click.IntRange(1, 10**7), default=1_000_000)
@click.option("--postgres", is_flag=True, help="Use a Postgres server. Its own CPU time is not counted.")
@click.option("--file", type=Path, help="Keep the SQLite store here, and only measure if it exists.")
def main(count: int, postgres: bool, file: Path | None) -> None:
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        store = stack.enter_context(Postgres()).url if postgres else (file or home / "events.db").absolute()
        if postgres or not Path(store).exists():
            fill(store, count)
        proxy = stack.enter_context(
            Served(home, upstream=f"http://127.0.0.1:{free_port()}/v1", store=store, admin_token=TOKEN)
        )
        process, slowest = psutil.Process(proxy.process.pid), 0.0
        proxy.http.get("/dashboard/api/sentences/none/texts", headers=ADMIN)  # the proxy opens its store
        click.echo(f"{'The slowest of 3, the first included':<42}{'wall ms':>9}{'proxy CPU ms':>14}")
        for request in REQUESTS:
            timings = []
            for _ in range(3):
                wall, cpu = time.monotonic(), sum(process.cpu_times()[:2])
                answer = proxy.http.get(f"/dashboard/api/{request}", headers=ADMIN).raise_for_status()
                timings.append((time.monotonic() - wall, sum(process.cpu_times()[:2]) - cpu))
            if request == "overview?window=all":
                assert answer.json()["total"]["replies"] == count
            wall, cpu = map(max, zip(*timings, strict=True))
            slowest = max(slowest, wall)
            click.echo(f"{request:<42}{1000 * wall:>9.0f}{1000 * cpu:>14.0f}")
    sys.exit(slowest > LIMIT_SECONDS)


if __name__ == "__main__":
    main()
