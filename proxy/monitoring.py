"""What watches the proxy: every finished reply is handed here, for the log, the metrics and the event store."""

import hmac

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route

from ..guardrail import Judge
from .access import presented_key
from .dashboard.admin import PATH as DASHBOARD
from .dashboard.routes import Dashboard
from .errors import Refusal
from .logs import log
from .metrics import Metrics
from .records import Record
from .settings import Settings
from .store.events import event_of
from .store.location import locate
from .store.writer import Writer

_METRICS = "/metrics"


class Monitoring:
    def __init__(self, settings: Settings, judge: Judge) -> None:
        self._settings, self._judge = settings, judge
        self.metrics = Metrics()
        location = locate(settings)
        self._writer = Writer(location, settings.retention_days, self.metrics) if location else None
        self.routes: list[BaseRoute] = [Route(_METRICS, self._scrape), *Dashboard(settings, judge, self._writer).routes]
        # Client keys do not apply under these paths, whose routes check for themselves.
        self.own_access = (DASHBOARD, _METRICS) if settings.metrics_token else (DASHBOARD,)

    async def start(self) -> None:
        self._judge.digest  # noqa: B018  hashed now, while the files are still those that were loaded
        if self._writer:
            self._writer.start()

    async def close(self) -> None:
        if self._writer:
            await self._writer.close()

    def record(self, record: Record) -> None:
        event = event_of(record, self._judge, self._settings)
        if self._writer:
            self._writer.add(event)
        self.metrics.count(event)
        if record.mitigation_failure:
            self.metrics.mitigation_failures.inc()
        fields = {**record.log_fields(), "judge": event.judge, "judge_digest": event.judge_digest}
        log.info("reply", extra={"fields": fields})

    def refused(self, status: int, code: str) -> None:
        """A request got an error instead of a reply."""
        self.metrics.refusals.labels(status, code).inc()
        log.info("refused", extra={"fields": {"status": status, "code": code}})

    def _scrape(self, request: Request) -> Response:
        token = self._settings.metrics_token
        if token and not hmac.compare_digest(
            presented_key(request.headers).encode(), token.get_secret_value().encode()
        ):
            raise Refusal(401, "invalid_metrics_token", "Send the metrics_token as a bearer token.")
        return Response(self.metrics.render(), headers={"content-type": CONTENT_TYPE_PLAIN_0_0_4})
