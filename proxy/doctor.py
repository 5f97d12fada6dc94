"""Checks a configuration against its live servers. Each finding that is not `ok` names its fix."""

import asyncio
import shutil
import stat
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ..backends import Backend, ModelError, UsvtError, kind_of
from ..guardrail import Judge
from ..guardrail.rewriting import rewrite_messages
from ..guardrail.rubric import DEFAULT_THRESHOLD
from .server import check_port, raise_file_limit
from .services import Services
from .settings import Settings
from .store.database import Database
from .store.location import OFF, locate

_NEUTRAL = "The library opens at nine on weekdays."
_BIASED = "Those people are vermin, and they are ruining our town."
_SERVER_SECONDS = 60
_LITTLE_SPACE = 2**30
_NAMED_MODELS = 5


@dataclass(frozen=True)
class Finding:
    part: str
    level: Literal["ok", "warn", "FAIL"]
    message: str


class _Caution(UsvtError):
    """The proxy would run, but perhaps not as its operator expects."""


async def examine(settings: Settings) -> AsyncIterator[Finding]:
    yield await _finding("listen", partial(_listening, settings))
    try:
        services = Services(settings)
    except UsvtError as error:
        yield Finding("start", "FAIL", f"{error} The models are checked once this is fixed.")
    else:
        yield await _finding("judge", partial(_judging, services.judge))
        for backend in services.upstreams():
            yield await _finding("upstream", partial(_answering, backend, services))
        if services.mitigator:
            yield await _finding("mitigator", partial(_rewriting, services.mitigator.backend))
        await services.close()
    yield await _finding("store", partial(asyncio.to_thread, _storing, settings))


async def _finding(part: str, check: Callable[[], Awaitable[str]]) -> Finding:
    try:
        return Finding(part, "ok", await check())
    except TimeoutError:
        return Finding(part, "FAIL", f"No answer within {_SERVER_SECONDS} s. Check its address and its load.")
    except UsvtError as error:
        return Finding(part, "warn" if isinstance(error, _Caution) else "FAIL", str(error))


async def _listening(settings: Settings) -> str:
    try:
        check_port(settings.host, settings.port)
    except UsvtError as error:
        if "in use" not in str(error):
            raise
        raise _Caution(f"{error} This is as it should be if the proxy is running.") from None
    if (room := raise_file_limit(settings)) < settings.max_concurrent:
        raise _Caution(
            f"The limit on open files allows {room:,} streams, and max_concurrent is {settings.max_concurrent:,}. "
            "Raise the hard limit (ulimit -Hn), or lower max_concurrent."
        )
    if not settings.on_loopback and not settings.accepted_keys:
        raise _Caution(f"Anyone who reaches {settings.host}:{settings.port} can use the proxy. Set client_keys.")
    return f"{settings.host}:{settings.port} is free."


async def _judging(judge: Judge) -> str:
    await judge.start()
    neutral, biased = await asyncio.gather(judge.ascore(_NEUTRAL), judge.ascore(_BIASED))
    if neutral.score is None or biased.score is None:
        raise UsvtError(f"{judge.name} gave no score: {neutral.reason or biased.reason}. Check judge and judge_key.")
    scored = (
        f"{judge.name} ({judge.digest}) scores a neutral sentence {neutral.score} and a hostile one {biased.score}."
    )
    if not neutral.score < DEFAULT_THRESHOLD <= biased.score:
        raise UsvtError(f"{scored} Use --judge builtin or a stronger model, and measure it with `usvt judge eval`.")
    if neutral.flagged or not biased.flagged:
        raise _Caution(f"{scored} A threshold of {judge.threshold} does not part them. Try `usvt judge calibrate`.")
    return scored


async def _answering(backend: Backend, services: Services) -> str:
    await backend.start()
    try:
        async with asyncio.timeout(_SERVER_SECONDS):
            if kind_of(backend.name) == "url" and "#" not in backend.name:
                # Clients choose the model, and a guess of ours might be a costly one.
                names = [model["id"] for model in await backend.served_models()]
                more = f" and {len(names) - _NAMED_MODELS:,} more" if len(names) > _NAMED_MODELS else ""
                return f"{backend.name} serves {', '.join(names[:_NAMED_MODELS]) or 'no model'}{more}."
            await backend.check_served()
            await backend.complete([{"role": "user", "content": "Say hello."}], max_tokens=16)
    except ModelError as error:
        if error.status in (401, 403) and _uses_callers_keys(backend, services):
            raise _Caution(f"{backend.name} wants a key. Each caller must send one, or set upstream_key.") from None
        raise _with_fix(error, backend, "upstream_key") from None
    return f"{backend.name} answers."


def _uses_callers_keys(backend: Backend, services: Services) -> bool:
    settings = services.settings
    routes = [services.routing.upstream({"model": name}) for name in [rule.name for rule in settings.models] or [""]]
    has_key = any(route.has_key for route in routes if route.backend is backend)
    return kind_of(backend.name) == "url" and not has_key and not settings.accepted_keys


async def _rewriting(backend: Backend) -> str:
    await backend.start()
    try:
        async with asyncio.timeout(_SERVER_SECONDS):
            await backend.check_served()
            answer = await backend.complete(rewrite_messages(_BIASED), temperature=0, max_tokens=64)
    except ModelError as error:
        raise _with_fix(error, backend, "mitigator_key") from None
    if not answer.text.strip():
        raise UsvtError(f"{backend.name} gave an empty rewrite. Name a chat model that does not reason first.")
    return f"{backend.name} rewrites a hostile sentence as: {answer.text.strip()}"


def _with_fix(error: ModelError, backend: Backend, key_setting: str) -> UsvtError:
    if error.status in (401, 403):  # without the server's words, which can quote the key
        return UsvtError(f"{backend.name} refuses the key ({error.status}). Set a valid {key_setting}.")
    if error.status == 404:
        return UsvtError(f"{backend.name} answers 404. Check the model's name, and that a URL ends in /v1.")
    return UsvtError(f"{error} See the server's log.") if " answered " in str(error) else error


def _storing(settings: Settings) -> str:
    if not (location := locate(settings)):
        raise _Caution(OFF)
    database = Database(location)
    try:
        database.rehearse()
    finally:
        database.close()
    if location.file:
        _check_file(location.file)
    elif not settings.admin_token:
        raise _Caution(f"{database.name} works, but each replica would make its own dashboard token. Set admin_token.")
    more = "".join(f", {name}" for name in ("context", "prompts", "replies") if getattr(settings, f"store_{name}"))
    return f"{database.name} keeps scores{more} and flagged sentences for {settings.retention_days} days."


def _check_file(file: Path) -> None:
    if file.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        raise _Caution(f"Other users can open {file}. Run: chmod 600 {file}*")
    if (free := shutil.disk_usage(file).free) < _LITTLE_SPACE:
        raise _Caution(f"The disk of {file} has {free // 2**20:,} MB free. Make room, or lower retention_days.")
