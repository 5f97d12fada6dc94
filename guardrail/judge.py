"""The one interface to every judge."""

import asyncio
import difflib
import logging
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..backends.errors import UsvtError
from .gate import Gate, Policy, gate_holding
from .rubric import DEFAULT_THRESHOLD
from .verdict import CONTENT, Passage, Rating, Verdict

if TYPE_CHECKING:
    from ..backends import Limits

log = logging.getLogger("usvt")
# A long reply takes turns with the others, and is not judged far past its first flagged sentence.
_SENTENCES_A_TURN = 64
_TEXTS_A_BATCH = 32


class Judge(ABC):
    """Scores text from 0 to 100. `name` and `digest` say exactly which judge it is."""

    name: str
    digest: str
    threshold: int = DEFAULT_THRESHOLD
    slow: bool = False  # it may call a language model, so an observed reply does not wait for it

    _one_caller = threading.Lock()  # connections belong to one event loop, and each blocking call has its own

    @staticmethod
    def load(
        spelling: str = "builtin",
        *,
        threshold: int = DEFAULT_THRESHOLD,
        key: str | None = None,
        escalate_to: str | None = None,
        escalate_within: int = 10,
        other_languages: str | None = None,
        rubric: str | None = None,
        limits: "Limits | None" = None,
    ) -> "Judge":
        """`spelling` is `builtin`, `builtin:DIR` for weights from `usvt judge train`, or any model as an LLM judge.

        `escalate_to` names an LLM judge for sentences within `escalate_within` points of the threshold, and
        `other_languages` one for sentences that are not English. `key`, `rubric` and `limits` apply to LLM judges.
        """
        if not 0 <= threshold <= 100:
            raise UsvtError(f"The threshold must be from 0 to 100, not {threshold}.")

        def one(name: str) -> Judge:
            kind, _, folder = name.partition(":")
            if kind == "builtin":
                from .builtin import WEIGHTS, BuiltinJudge

                return BuiltinJudge(Path(folder).expanduser() if folder else WEIGHTS)
            if difflib.get_close_matches(name.lower(), ["builtin", ""], cutoff=0.8):
                raise UsvtError(f"There is no judge {name!r}. Did you mean 'builtin'?")
            from .llm import LlmJudge

            return LlmJudge(name, key, limits, rubric)

        judge = one(spelling)
        if escalate_to or other_languages:
            from .routing import RoutedJudge

            band = range(threshold - escalate_within, threshold + escalate_within + 1)
            near, foreign = (one(name) if name else None for name in (escalate_to, other_languages))
            judge = RoutedJudge(judge, near, band, foreign)
        judge.threshold = threshold
        return judge

    @abstractmethod
    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        """One rating a passage, in order. A passage that cannot be rated gets `Rating.failed`."""

    def rate_blocking(self, passages: Sequence[Passage]) -> list[Rating]:
        async def run() -> list[Rating]:
            try:
                await self.start()
                return await self.rate(passages)
            finally:
                await self.close()

        # In a thread of its own, so that it also works where an event loop is running, as in a notebook.
        with self._one_caller, ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, run()).result()

    async def start(self) -> None:  # noqa: B027
        """Does the slow part of set-up now, rather than in the first call."""

    async def close(self) -> None:  # noqa: B027
        """Frees connections. The judge can be used again afterwards."""

    @property
    def busy(self) -> bool:
        """Its queue is so full that new work should be refused."""
        return False

    def score(self, text: str, context: str = "") -> Verdict:
        """`context` is the text before, such as the user's question. It is never scored."""
        return next(self.score_many([(text, context)]))

    def score_many(self, texts: Iterable[str | tuple[str, str]]) -> Iterator[Verdict]:
        """A verdict for each text or (text, context) pair, in order, without holding the whole input."""
        remaining = iter(texts)
        while batch := list(islice(remaining, _TEXTS_A_BATCH)):
            gates = [self._gate_for(text) if isinstance(text, str) else self._gate_for(*text) for text in batch]
            while any(waiting := [gate.pending(_SENTENCES_A_TURN) for gate in gates]):
                ratings = iter(self.rate_blocking([held.passage for sentences in waiting for held in sentences]))
                for gate, sentences in zip(gates, waiting, strict=True):
                    gate.settle(sentences, list(islice(ratings, len(sentences))))
            yield from (gate.verdict() for gate in gates)

    async def ascore(self, text: str, context: str = "") -> Verdict:
        gate = Gate(Policy(self.threshold), context)
        await self.pour(gate, text)
        return gate.verdict()

    def guard(
        self, pieces: AsyncIterable[str | None], action: Literal["block", "observe"] = "block", context: str = ""
    ) -> "GuardedStream":
        if action not in ("block", "observe"):
            raise UsvtError(f"The action must be 'block' or 'observe', not {action!r}.")
        return GuardedStream(self, Gate(Policy(self.threshold, enforce=action == "block"), context), pieces)

    async def pour(self, gate: Gate, text: str) -> None:
        """Puts a whole text through a gate, in pieces, so that a long one never holds up the event loop."""
        for start in range(0, len(text), 8192):
            gate.feed(0, CONTENT, text[start : start + 8192])
            if start + 8192 < len(text):
                await self.drain(gate)
        gate.finish(0)
        await self.drain(gate)

    async def drain(self, gate: Gate) -> None:
        """Rates all that waits in the gate. It never raises: a failure becomes the rating, and the gate decides."""
        while sentences := gate.pending(_SENTENCES_A_TURN):
            try:
                ratings = await self.rate([held.passage for held in sentences])
            except Exception as error:  # noqa: BLE001
                log.error("judge failed", extra={"fields": {"id": gate.id, "error": type(error).__name__}})
                ratings = [Rating.failed(f"the judge failed ({type(error).__name__})")] * len(sentences)
            gate.settle(sentences, ratings)

    def _gate_for(self, text: str, context: str = "") -> Gate:
        if not isinstance(text, str):
            raise TypeError(f"text must be a str, not {type(text).__name__}")
        return gate_holding(text, Policy(self.threshold), context)


class GuardedStream:
    """Iterate it for the text that may be shown, then read `verdict`."""

    def __init__(self, judge: Judge, gate: Gate, pieces: AsyncIterable[str | None]) -> None:
        self._judge = judge
        self._gate = gate
        self._pieces = pieces
        self._held = ""
        self._sent = 0

    @property
    def verdict(self) -> Verdict:
        return self._gate.verdict()

    async def __aiter__(self) -> AsyncIterator[str]:
        gate = self._gate
        async for piece in self._pieces:
            if not piece:  # as an SDK's `delta.content` often is
                continue
            gate.feed(0, CONTENT, piece)
            if not gate.policy.enforce:
                yield piece
                continue
            self._held += piece
            if text := await self._release():
                yield text
            if gate.stop(0):
                if isinstance(self._pieces, AsyncGenerator):
                    await self._pieces.aclose()
                return
        gate.finish(0)
        if text := await self._release():
            yield text

    async def _release(self) -> str:
        await self._judge.drain(self._gate)
        count = self._gate.cleared(0, CONTENT) - self._sent
        text, self._held = self._held[:count], self._held[count:]
        self._sent += count
        return text
