"""What watches the proxy: every finished reply is handed here."""

from starlette.routing import BaseRoute

from ..guardrail import Judge
from .logs import log
from .records import Record
from .settings import Settings


class Monitoring:
    def __init__(self, settings: Settings, judge: Judge) -> None:
        self._judge = judge
        self.routes: list[BaseRoute] = []
        # Client keys do not apply under these paths, whose routes check for themselves.
        self.own_access: tuple[str, ...] = ()

    async def start(self) -> None:
        pass

    async def close(self) -> None:
        pass

    def record(self, record: Record) -> None:
        log.info("reply", extra={"fields": {**record.log_fields(), "judge": self._judge.name}})

    def refused(self, status: int, code: str) -> None:
        """A request got an error instead of a reply."""
