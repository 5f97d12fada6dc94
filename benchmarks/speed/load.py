"""The client side: bounded loads against one server."""

import asyncio
import time

import aiohttp
import orjson

CHAT = "chat/completions"
_HEADERS = {"authorization": "Bearer sk-benchmark-on-loopback"}
_MODELS = {"completions": "replay-completions", "messages": "replay-messages"}


def request(route, number, stream, note=""):
    prompt = f"reply {number}{note}"
    messages = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 1024}
    body = {"completions": {"prompt": prompt}, "responses": {"input": prompt}}.get(route, messages)
    return {"model": _MODELS.get(route, "replay"), "stream": stream, **body}


async def _post(session, url, body):
    async with session.post(url, json=body) as response:
        content = await response.read()
    if response.status != 200 or b'{"error"' in content:
        raise SystemExit(f"{url} answered {response.status}: {content[-300:]!r}")


def timed(url, bodies, clients, seconds):
    """Each body is sent once, until they or the time run out. Gives requests a second, and each one's latency."""

    async def run():
        remaining, latencies = iter(bodies), []
        async with aiohttp.ClientSession(headers=_HEADERS) as session:
            await _post(session, url, next(remaining))  # a warm-up
            started = time.monotonic()

            async def client():
                for body in remaining:
                    before = time.monotonic()
                    await _post(session, url, body)
                    latencies.append(time.monotonic() - before)
                    if time.monotonic() - started > seconds:
                        return

            await asyncio.gather(*(client() for _ in range(clients)))
            return len(latencies) / (time.monotonic() - started), latencies

    return asyncio.run(run())


def paced(server, number):
    """For each chunk of a paced stream: its text, when it left the upstream, and when it arrived here."""

    async def run():
        arrivals = []
        async with (
            aiohttp.ClientSession(headers=_HEADERS) as session,
            session.post(f"{server.url}/v1/{CHAT}", json=request(CHAT, number, True, " paced")) as response,
        ):
            async for line in response.content:
                now = time.monotonic()
                if line.startswith(b"data: {"):
                    chunk = orjson.loads(line[6:])
                    arrivals.append((chunk["choices"][0]["delta"].get("content", ""), chunk.get("sent"), now))
        return arrivals

    return asyncio.run(run())
