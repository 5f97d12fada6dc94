"""One JSON object a line on standard error. No key, prompt or reply text is ever given to it."""

import logging
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

import orjson

log = logging.getLogger("usvt")
# The ids of the request that is being served. Every line logged on its behalf has them, from any task that it starts.
request_ids: ContextVar[dict[str, str] | None] = ContextVar("request_ids", default=None)


def current_request_id() -> str:
    return (request_ids.get() or {}).get("request_id", "")


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage().strip(),
            **(request_ids.get() or {}),
            **getattr(record, "fields", {}),
        }
        if record.exc_info and record.exc_info[0]:
            # An exception's message can quote the text that caused it, so only its type and place are kept.
            frames = traceback.extract_tb(record.exc_info[2])
            line |= {"error": record.exc_info[0].__name__, "at": [f"{f.filename}:{f.lineno}" for f in frames[-6:]]}
        return orjson.dumps(line).decode()


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    log.setLevel(logging.INFO)
