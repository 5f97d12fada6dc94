"""A bounded load and fault run against the real `usvt serve`, with the built-in judge, all on loopback.

Run as: python benchmarks/faults.py [load|wire|disk|postgres|kill]... It exits with 1 if a check fails.
`disk` mounts a small tmpfs in a namespace of its own, with Linux's unshare. `postgres` needs pg_ctl.
"""

import asyncio
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
import psutil
from fault_traffic import (
    ACTIONS,
    DEADLINE_SECONDS,
    DYING_MITIGATOR,
    USVT,
    Clients,
    Got,
    Postgres,
    Served,
    Upstream,
    metric,
    rows,
    scripted_upstream,
)

STALL_SECONDS = 5
FLAT_WITHIN = 0.05
_THROWING_JUDGE = """
from usvt.cli import main
from usvt.guardrail.builtin import BuiltinJudge
rate = BuiltinJudge.rate_blocking
BuiltinJudge.rate_blocking = lambda self, batch: 1 / 0 if "Kaboom" in str(batch) else rate(self, batch)
main()
"""
_IN_SMALL_DISK = (
    "unshare",
    "--map-root-user",
    "--mount",
    "sh",
    "-c",
    'mount -t tmpfs -o size=96m none "$0" && exec "$@"',
)


def stored(store: Any) -> int:
    """The number of events, having checked that they are distinct, intact and tallied."""
    if isinstance(store, Path):
        assert rows(store, "PRAGMA integrity_check") == [("ok",)]
    tallied = "SELECT coalesce(sum(replies), 0) FROM usvt_tallies WHERE step = 86400000"
    ((count, distinct, total),) = rows(store, f"SELECT count(*), count(DISTINCT id), ({tallied}) FROM usvt_events")
    assert count == distinct == total, (count, distinct, total)
    return count


async def eventually(condition: Callable[[], object]) -> bool:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (met := bool(await asyncio.to_thread(condition))) and time.monotonic() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.3)
    return met


def cpu_seconds(proxy: Served) -> float:
    return sum(psutil.Process(proxy.process.pid).cpu_times()[:2])


def megabytes(proxy: Served) -> int:
    return psutil.Process(proxy.process.pid).memory_info().rss >> 20


class Run:
    def __init__(self, folder: Path, streams: int, replies: int) -> None:
        self.folder, self.streams, self.replies = folder, streams, replies
        self.clients = Clients()
        self.upstream = scripted_upstream(lambda: self.clients.most_open >= streams)
        self.failures = 0

    def serve(self, name: str, **settings: Any) -> Served:
        return Served(self.folder / name, **{"upstream": self.upstream.url, "action": "block", **settings})

    def report(self, name: str, figures: str, **checks: bool) -> None:
        failed = [check.replace("_", " ") for check, passed in checks.items() if not passed]
        self.failures += bool(failed)
        click.echo(f"{'FAIL' if failed else 'ok':<5}{name:<26}{figures}{''.join(f'; NOT {check}' for check in failed)}")

    async def load(self) -> None:
        with self.serve("load") as proxy:
            self.report("ready", f"{cpu_seconds(proxy):.2f} s CPU, {megabytes(proxy)} MB")

            async def stream(number: int) -> Got:
                await asyncio.sleep(5 * number / self.streams)
                return await self.clients.ask(proxy, "paced" if number % 20 else "paced-flagged", "block")

            wall, cpu = time.monotonic(), cpu_seconds(proxy)
            got = await asyncio.gather(*map(stream, range(self.streams)))
            wrong = sum(g.leaked or not g.finished or g.blocked != (n % 20 == 0) for n, g in enumerate(got))
            spent = f"{time.monotonic() - wall:.0f} s wall, {cpu_seconds(proxy) - cpu:.1f} s proxy CPU"
            figures = f"{self.clients.most_open:,} open at once, {wrong} wrong, {spent}, {megabytes(proxy)} MB"
            self.report("paced streams", figures, all_right=not wrong, all_at_once=self.clients.most_open == len(got))

            wall, cpu, wrong, sizes = time.monotonic(), cpu_seconds(proxy), 0, []
            for tenth in range(10):
                numbers = range(self.replies * tenth // 10, self.replies * (tenth + 1) // 10)
                wrong += await self.clients.short_replies(proxy, numbers)
                sizes.append(megabytes(proxy))
                click.echo(f"     {numbers.stop:,} replies, {sizes[-1]} MB", err=True)
            spent = f"{time.monotonic() - wall:.0f} s wall, {cpu_seconds(proxy) - cpu:.1f} s proxy CPU"
            figures = f"{self.replies:,} sent, {wrong} wrong, {spent}, MB after each tenth {sizes}"
            self.report("short replies", figures, all_right=not wrong, flat=max(sizes) <= sizes[0] * (1 + FLAT_WITHIN))
        count, sent = stored(proxy.store), self.streams + self.replies
        self.report("events", f"{count:,} for {sent:,} replies", one_each=count == sent)

    async def wire(self) -> None:
        """Each fault strikes replies under all four actions at once."""
        mitigator = Upstream()
        mitigator.script = DYING_MITIGATOR
        settings = {
            "models": [{"name": action, "action": action} for action in ACTIONS],
            "stall_timeout": STALL_SECONDS,
        }
        command, sent = (sys.executable, "-c", _THROWING_JUDGE), 0
        with self.serve("wire", command=command, mitigator=f"{mitigator.url}#scripted", **settings) as proxy:

            async def slowly(_: Any) -> None:
                await asyncio.sleep(0.05)

            async def never(_: Any) -> None:
                await eventually(lambda: metric(proxy.http, "usvt_open_requests") == 1)

            async def leave(response: Any) -> None:
                response.close()

            def cut(got: Got) -> bool:
                return not got.finished and b"[DONE]" not in got.body

            def told(got: Got) -> bool:
                return cut(got) and not got.broken and b'"error":' in got.body

            def blocked(got: Got) -> bool:
                return got.finished if got.action == "observe" else got.blocked

            for name, text, options, expected in (
                ("upstream stalls", "stall", {}, told),
                ("upstream resets", "reset", {}, told),
                ("upstream streams garbage", "garbage", {}, told),
                ("upstream answers garbage", "garbage-whole", {"stream": False}, told),
                ("upstream's endless line", "endless", {"copies": 1}, told),
                ("client reads slowly", "bulky", {"copies": 1, "pause": slowly}, blocked),
                ("client stops reading", "bulky", {"copies": 1, "pause": never}, cut),
                ("client leaves", "stall", {"pause": leave}, cut),
                ("judge throws", "kaboom", {}, blocked),
                ("mitigator dies", "flagged", {}, blocked),
            ):
                started = time.monotonic()
                got = await self.clients.each_action(proxy, text, **options)
                idle = await eventually(lambda: metric(proxy.http, "usvt_open_requests") == 1)
                seconds, sent = time.monotonic() - started, sent + len(got)
                self.report(
                    name,
                    f"{len(got)} replies over in {seconds:.1f} s, {megabytes(proxy)} MB",
                    free_of_leaks=not any(each.leaked for each in got),
                    ended_as_expected=all(map(expected, got)),
                    idle_afterwards=idle,
                    recorded=await eventually(lambda sent=sent: stored(proxy.store) == sent),
                )
            wrong = await self.clients.short_replies(proxy, range(100))
            self.report("afterwards", f"100 replies, {wrong} wrong", all_right=not wrong)
        mitigator.close()

    async def disk(self) -> None:
        """Long prompts are stored, so that the queue overflows too."""
        disk = self.folder / "small"
        disk.mkdir()
        if not shutil.which("unshare") or await asyncio.to_thread(subprocess.call, [*_IN_SMALL_DISK, disk, "true"]):
            return self.report("disk fills", "unshare cannot mount a tmpfs here", run=False)
        command = (*_IN_SMALL_DISK, disk, *USVT)
        with self.serve("disk", command=command, store=disk / "events.db", store_prompts=True) as proxy:
            inside = Path(f"/proc/{proxy.process.pid}/root{disk}")
            wrong = await self.clients.short_replies(proxy, range(200))
            await eventually(lambda: metric(proxy.http, "usvt_events_stored_total") == 200)
            with suppress(OSError), (inside / "filler").open("wb", buffering=0) as filler:
                while True:
                    filler.write(bytes(2**20))
            wrong += await self.clients.short_replies(proxy, range(500), "x" * 100_000)
            noticed = await eventually(lambda: not metric(proxy.http, "usvt_store_up"))
            while_full = stored(self._copy(inside, "full"))
            (inside / "filler").unlink()
            dropped = round(metric(proxy.http, "usvt_events_dropped_total"))
            await eventually(lambda: metric(proxy.http, "usvt_events_stored_total") + dropped == 700)
            count = stored(self._copy(inside, "freed"))
        self.report(
            "disk fills",
            f"700 replies, {wrong} wrong; {while_full} events while full, then {count}, and {dropped} dropped",
            all_right=not wrong,
            noticed=noticed,
            kept=while_full >= 200,
            accounted_for=count + dropped == 700,
        )
        return None

    def _copy(self, source: Path, name: str) -> Path:
        shutil.copytree(source, self.folder / name, ignore=shutil.ignore_patterns("filler", "*-shm"))
        return self.folder / name / "events.db"

    async def postgres(self) -> None:
        if not Postgres.program:
            return self.report("Postgres restarts", "pg_ctl is not installed", run=False)
        with Postgres() as server, self.serve("a", store=server.url) as a, self.serve("b", store=server.url) as b:
            sent = wrong = 0

            async def under_traffic(work: Any) -> None:
                nonlocal sent, wrong
                task = asyncio.ensure_future(work)
                while not task.done():
                    wrong += sum(await asyncio.gather(*(self.clients.short_replies(p, range(20)) for p in (a, b))))
                    sent += 40
                    await asyncio.sleep(0.1)
                task.result()

            def both(name: str) -> Callable[[], bool]:
                return lambda: all(metric(proxy.http, name) for proxy in (a, b))

            await under_traffic(eventually(both("usvt_events_stored_total")))
            await under_traffic(asyncio.to_thread(server.crash))
            await under_traffic(eventually(lambda: not any(metric(proxy.http, "usvt_store_up") for proxy in (a, b))))
            await under_traffic(asyncio.to_thread(server.start))
            await under_traffic(eventually(both("usvt_store_up")))
            a.stop()
            b.stop()
            count = stored(server.url)
        figures = f"2 replicas, {sent:,} replies, {wrong} wrong, {count:,} events"
        return self.report("Postgres restarts", figures, all_right=not wrong, one_each=count == sent)

    async def kill(self) -> None:
        with self.serve("kill") as proxy:
            held = asyncio.gather(*(self.clients.ask(proxy, "stall", "block") for _ in range(20)))
            traffic = asyncio.create_task(self.clients.short_replies(proxy, range(10**6)))
            await eventually(lambda: metric(proxy.http, "usvt_events_stored_total") > 1000)
            committed = set(await asyncio.to_thread(rows, proxy.store, "SELECT id FROM usvt_events"))
            proxy.process.kill()
            traffic.cancel()
            got = await held
        answered, count = proxy.logged().count('"message":"reply"'), stored(proxy.store)
        kept = committed <= set(rows(proxy.store, "SELECT id FROM usvt_events"))
        with self.serve("kill") as proxy:
            wrong = await self.clients.short_replies(proxy, range(100))
        self.report(
            "kill -9",
            f"{len(committed):,} events seen committed, {count:,} found, {answered - count} still queued and lost",
            free_of_leaks=not any(each.leaked for each in got),
            seen_as_cut=all(each.broken for each in got),
            kept=kept and len(committed) > 1000,
            restarted=not wrong and stored(proxy.store) == count + 100,
        )


_PARTS = ("load", "wire", "disk", "postgres", "kill")


@click.command(context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--streams", type=click.IntRange(1, 2000), default=1000)
@click.option("--replies", type=click.IntRange(10, 10**6), default=100_000)
def main(parts: tuple[str, ...], streams: int, replies: int) -> None:
    async def run(folder: Path) -> int:
        faults = Run(folder, streams, replies)
        async with faults.clients.session:
            for part in parts or _PARTS:
                await getattr(faults, part)()
        return faults.failures

    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 8192), hard))
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(bool(asyncio.run(run(Path(folder)))))


if __name__ == "__main__":
    main()
