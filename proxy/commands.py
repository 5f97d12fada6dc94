"""`usvt serve`."""

import os
import socket
from typing import Any

import click

from ..backends.errors import UsvtError

_DRAIN_SECONDS = 60


@click.command()
@click.option("--upstream", metavar="MODEL", help="A URL, hf:NAME or a litellm name.  [default: the embedded model]")
@click.option(
    "--action",
    type=click.Choice(["observe", "block", "rewrite", "reroute"]),
    help="What to do with a flagged sentence.  [default: observe]",
)
@click.option("--threshold", type=click.IntRange(0, 100), help="Flag at this score or above.  [default: 60]")
@click.option(
    "--judge", metavar="MODEL", help="builtin, builtin:DIR, or any model as an LLM judge.  [default: builtin]"
)
@click.option("--mitigator", metavar="MODEL", help="The model that rewrites or reroutes, such as a vLLM URL#adapter.")
@click.option("--adapter", metavar="BUNDLE", help="An adapter bundle, or builtin, served in-process as the mitigator.")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@click.option("--port", type=click.IntRange(1, 65535), help="The port to listen on.  [default: 8100]")
@click.option("--workers", type=click.IntRange(1), help="Worker processes.  [default: 1]")
@click.option("--config", metavar="FILE", help="A TOML file of settings; see examples/usvt.toml.")
def serve(**options: Any) -> None:
    """Run the guarded, OpenAI-compatible proxy.

    Each option is also a USVT_* variable and a key of the config file.
    """
    import uvicorn

    from .app import create_app
    from .settings import load_settings

    os.environ.update({f"USVT_{name.upper()}": str(value) for name, value in options.items() if value is not None})
    settings = load_settings()
    _check_port(settings.host, settings.port)
    app = create_app()  # here too when workers make their own, so that a mistake is reported once and plainly
    if settings.upstream.startswith("hf:"):
        click.echo(f"Loading {settings.upstream}. The first run downloads it.", err=True)
    uvicorn.run(
        app if settings.workers == 1 else f"{__package__}.app:create_app",
        factory=settings.workers > 1,
        host=settings.host,
        port=settings.port,
        workers=settings.workers,
        ws="none",
        lifespan="on",
        log_config=None,
        access_log=False,  # a query string can hold a key
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=75,  # longer than a load balancer keeps an idle connection
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )


def _check_port(host: str, port: int) -> None:
    """Before any model is loaded, which can take minutes."""
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        cause = os.strerror(error.errno) if (error.errno or 0) > 0 else "no such address"
        raise UsvtError(f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host.") from None
