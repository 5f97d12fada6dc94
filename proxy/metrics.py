"""Prometheus metrics. With several workers, each keeps its own in a shared folder and any of them adds them up."""

import os
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest, multiprocess

from .store.events import Event

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"
MAX_MODELS = 50
_SCORES = range(9, 100, 10)  # "up to 59", so that the buckets above it are what a threshold of 60 flags
_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        self._models: set[str] = set()
        self._children: dict[tuple[object, ...], tuple[Counter, Counter, Histogram, Histogram]] = {}

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"usvt_{name}", about, labels, registry=registry)

        def histogram(name: str, about: str, label: str, buckets: tuple[float, ...]) -> Histogram:
            return Histogram(f"usvt_{name}", about, [label], registry=registry, buckets=buckets)

        def gauge(name: str, about: str) -> Gauge:
            return Gauge(f"usvt_{name}", about, registry=registry, multiprocess_mode="livesum")

        self._replies = counter("replies", "Replies, by verdict.", "model", "traffic", "status", "flagged", "action")
        self._endings = counter("reply_endings", "How replies ended.", "route", "ending")
        self._incomplete = counter("incomplete_verdicts", "Partial and unscored replies.", "model", "status", "cause")
        self._scores = histogram("reply_score", "The highest sentence score of each reply.", "model", tuple(_SCORES))
        self._seconds = histogram("reply_seconds", "From the request to the reply's end.", "route", _SECONDS)
        self.refusals = counter("refusals", "Requests that got an error instead of a reply.", "status", "code")
        self.mitigation_failures = counter("mitigation_failures", "Replies blocked because no repair could be made.")
        self.events_stored = counter("events_stored", "Events saved to the store.")
        self.events_dropped = counter("events_dropped", "Events lost because the store was down, full or too slow.")
        self.events_waiting = gauge("events_waiting", "Events queued for the store.")
        self.open_requests = gauge("open_requests", "Requests under way, this one included.")
        self.store_up = Gauge(
            "usvt_store_up", "1 if every worker can write to the store.", registry=registry, multiprocess_mode="livemin"
        )

    def count(self, event: Event) -> None:
        # A client can choose the model's name, and every new name would be new series for ever.
        if len(self._models) < MAX_MODELS:
            self._models.add(event.model)
        model = event.model if event.model in self._models else "other"
        verdict = (
            model,
            "task" if event.task else "chat",
            event.status,
            str(bool(event.flagged)).lower(),
            event.action,
        )
        key = (verdict, event.route, event.ending)
        if key not in self._children:  # looking labels up costs more than counting
            self._children[key] = (
                self._replies.labels(*verdict),
                self._endings.labels(event.route, event.ending),
                self._seconds.labels(event.route),
                self._scores.labels(model),
            )
        replies, endings, seconds, scores = self._children[key]
        replies.inc()
        endings.inc()
        seconds.observe(event.seconds)
        if event.score is not None:
            scores.observe(event.score)
        if event.cause:
            self._incomplete.labels(model, event.status, event.cause).inc()

    def render(self) -> bytes:
        if not (folder := os.environ.get(SHARED_FOLDER)):
            return generate_latest(self._registry)
        _forget_dead_workers(Path(folder))
        everyone = CollectorRegistry()
        multiprocess.MultiProcessCollector(everyone, folder)
        return generate_latest(everyone)


def _forget_dead_workers(folder: Path) -> None:
    """Their counts stay in the totals, and their gauges go."""
    for file in folder.glob("gauge_live*.db") if os.name == "posix" else ():
        try:
            os.kill(int(file.stem.rpartition("_")[2]), 0)
        except (ProcessLookupError, PermissionError):
            file.unlink(missing_ok=True)
