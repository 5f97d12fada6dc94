import asyncio
import time

import pytest
from support import HELLO
from upstream import Raw

from usvt.backends import Limits, ModelError, UsvtError, open_backend


async def test_a_rate_limit_is_waited_out_as_told(upstream):
    answers = iter([Raw({}, 429, {"retry-after": "0.2"}), "Now."])
    upstream.script = lambda request: next(answers)
    started = time.monotonic()
    async with open_backend(upstream.url) as backend:
        assert (await backend.complete(HELLO)).text == "Now."
    assert time.monotonic() - started >= 0.2


@pytest.mark.parametrize(("answer", "status", "calls"), [(Raw({}, 401), 401, 1), (Raw({}, 503), 503, 2), (30, 504, 2)])
async def test_only_passing_faults_are_retried(upstream, answer, status, calls):
    upstream.script = answer
    async with open_backend(upstream.url, Limits(timeout=0.3, retries=1)) as backend:
        with pytest.raises(ModelError) as failure:
            await backend.complete(HELLO)
    assert (failure.value.status, len(upstream.requests)) == (status, calls)


async def test_concurrency_is_bounded(upstream):
    upstream.script = 30
    async with open_backend(upstream.url, Limits(concurrency=2)) as backend:
        calls = [asyncio.create_task(backend.complete(HELLO)) for _ in range(5)]
        await asyncio.sleep(0.5)
        assert len(upstream.requests) == 2
        for call in calls:
            call.cancel()


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("http://", "not valid"),
        ("http://me:secret@127.0.0.1/v1", "holds a password"),
        ("nonsense", "names no model"),
        ("hf:/no/such", "Cannot load"),
    ],
)
async def test_a_bad_spelling_names_its_fix(spelling, message):
    with pytest.raises(UsvtError, match=message) as failure:
        await open_backend(spelling).start()
    assert "secret" not in str(failure.value)
