"""The processes behind `usvt serve`."""

import ctypes
import gc
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from asyncio import Transport
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ..backends import UsvtError
from .app import App
from .logs import configure_logging
from .metrics import SHARED_FOLDER
from .services import Services
from .settings import Settings, load_settings
from .tracing import Traced

_MEMORY_DISK = "/dev/shm"
_SPARE_FILES = 256
_M_ARENA_MAX = -8


class _Connection(HttpToolsProtocol):
    """On Linux, the kernel drops a client that takes no data for `patience` seconds. Closing waits for ever."""

    def __init__(self, patience: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._patience = min(round(patience * 1000), 2**31 - 1)

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        with suppress(AttributeError, OSError):
            transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, self._patience)


def create_worker() -> Traced:
    """The factory that each worker calls."""
    configure_logging()
    # The judge's threads need the GIL briefly and often. By default each wait behind the event loop is 5 ms.
    sys.setswitchinterval(0.0002)
    # A held stream is thousands of small objects without cycles, which the default would have scanned again and again.
    gc.set_threshold(50_000)
    # glibc gives each thread a heap of its own, and none of them can use what loading the judge left free in another.
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_follow, args=(parent,), daemon=True).start()
    services = Services(load_settings())
    return Traced(App(services), services.monitoring.metrics)


def _follow(parent: multiprocessing.process.BaseProcess) -> None:
    """A worker whose parent was killed would keep the port from the next proxy."""
    parent.join()
    os.kill(os.getpid(), signal.SIGTERM)


def run(settings: Settings, app: Traced) -> None:
    """Until SIGTERM or SIGINT. Open replies then have `drain_seconds` to end."""
    raise_file_limit(settings)
    with ExitStack() as stack:
        if settings.workers > 1:
            # In memory where possible: a write to a mapped file on a full disk kills the process.
            place = _MEMORY_DISK if os.access(_MEMORY_DISK, os.W_OK) else None
            os.environ[SHARED_FOLDER] = stack.enter_context(tempfile.TemporaryDirectory(prefix="usvt-", dir=place))
        uvicorn.run(
            app if settings.workers == 1 else f"{__name__}:create_worker",
            factory=settings.workers > 1,
            host=settings.host,
            port=settings.port,
            workers=settings.workers,
            http=partial(_Connection, settings.stall_timeout),  # type: ignore[arg-type]
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,  # a query string can hold a key
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=75,  # longer than a load balancer keeps an idle connection
            timeout_worker_healthcheck=30,  # a worker that is only busy must not be killed with its streams
            timeout_graceful_shutdown=settings.drain_seconds,
        )


def raise_file_limit(settings: Settings) -> int:
    """A stream takes two sockets, and the usual limit is 1,024. Returns how many replies now fit at once."""
    if os.name != "posix":
        return settings.max_concurrent
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = max(soft, 4 * settings.max_concurrent + _SPARE_FILES)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
    return (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES) // 2


def check_port(host: str, port: int) -> None:
    """Before any model is loaded, which can take minutes."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UsvtError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
