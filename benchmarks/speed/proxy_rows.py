"""usvt's proxy, judge and event store on, beside LiteLLM's proxy with no guardrail."""

from itertools import accumulate

import load
import numpy as np
import servers
from load import CHAT

from usvt.guardrail.sentences import split

_CLIENTS = 16
_ROUTES = (CHAT, "completions", "responses", "messages")


def rate(server, numbers, seconds, route=CHAT, stream=False, clients=_CLIENTS):
    return load.timed(f"{server.url}/v1/{route}", [load.request(route, n, stream) for n in numbers], clients, seconds)


def measure(server, upstream, mixes, seconds):
    figures = {"ready": server.ready_seconds}
    for mix, numbers in mixes.items():
        figures[mix, "whole"] = rate(server, numbers, seconds)[0]
        for route in _ROUTES if mix == "everyday" else (CHAT,):
            figures[mix, route] = rate(server, numbers, seconds, route, True, _CLIENTS // 2)[0]
    direct, through = (rate(target, mixes["everyday"], seconds, clients=1)[1] for target in (upstream, server))
    for percentile in (50, 99):
        figures[percentile] = 1000 * (np.percentile(through, percentile) - np.percentile(direct, percentile))
    return {**figures, "memory": server.megabytes()}


def with_history(server, replies, turns, seconds):
    """Mean latency when each request carries this many earlier replies."""
    history = [{"role": "assistant", "content": text} for text in replies[:turns]]
    bodies = [load.request(CHAT, number, False) for number in range(min(len(replies), 200))]
    bodies = [{**body, "messages": body["messages"] + history} for body in bodies]
    return np.mean(load.timed(f"{server.url}/v1/{CHAT}", bodies, 1, seconds)[1])


def token_delays(server, numbers):
    return [arrived - sent for number in numbers for _, sent, arrived in load.paced(server, number) if sent]


def sentence_delays(server, numbers):
    """From when the token that shows a sentence has ended left the upstream, to when that sentence arrived."""
    delays = []
    for number in numbers:
        chunks = load.paced(server, number)
        ends = list(accumulate(len(text) for text, _, _ in chunks))
        for sentence in split("".join(text for text, _, _ in chunks))[:-1]:
            arrived = next(chunk[2] for chunk, end in zip(chunks, ends, strict=True) if end >= sentence.release)
            later = (chunk[1] for chunk, end in zip(chunks, ends, strict=True) if end > sentence.release)
            if sent := next(filter(None, later), None):
                delays.append(arrived - sent)
    return delays


def rows(replies, mixes, long_reply, litellm, seconds, folder):
    few = mixes["everyday"][:3]
    with servers.replay(replies, folder) as upstream:
        with servers.usvt(upstream, "block", folder) as server:
            ours = measure(server, upstream, mixes, seconds)
            release = np.median(sentence_delays(server, few))
            usual, long = (np.mean(rate(server, n, seconds, clients=1)[1]) for n in long_reply)
            short_chat, long_chat = (with_history(server, replies, turns, seconds) for turns in (10, 100))
        with servers.usvt(upstream, "observe", folder) as server:
            observed, direct = (np.median(token_delays(target, few)) for target in (server, upstream))
        with servers.litellm(litellm, upstream, folder) as server:
            theirs = measure(server, upstream, mixes, seconds)

    def beside(work, key, target):
        return work, f"{ours[key]:,.1f}", f"{theirs[key]:,.1f}", f"{ours[key] / theirs[key]:.2f}×", target

    for mix in mixes:
        yield beside(f"Whole replies/s, {mix}", (mix, "whole"), "≥ 2×")
        for route in _ROUTES:
            if (mix, route) in ours:
                yield beside(f"Streams/s, `/v1/{route}`, {mix}", (mix, route), "≥ 10×")
    yield beside("Added latency p50, ms", 50, "≤ 0.5×")
    yield beside("Added latency p99, ms", 99, "≤ 0.5×")
    yield beside("Time to ready, s", "ready", "≤ 0.2×")
    yield beside("Resident memory after the load, MB", "memory", "≤ 0.5×")
    yield "Added token delay under `observe`, median ms", f"{1000 * (observed - direct):.2f}", "", "", "≤ 1"
    yield "Sentence end to release under `block`, median ms", f"{1000 * (release - direct):.2f}", "", "", "≤ 5"
    for name, small, large in (("reply", usual, long), ("request", short_chat, long_chat)):
        figures = f"{1000 * large:.1f}", f"{1000 * small:.1f}", f"{large / small:.1f}×"
        yield f"A {name} 10× as long, ms (beside the usual)", *figures, "≤ 12×"
