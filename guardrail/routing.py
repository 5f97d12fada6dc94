"""A judge that hands its close calls, and text in other languages, to second judges."""

import asyncio
import hashlib
from collections.abc import Sequence

from .judge import Judge
from .verdict import Passage, Rating


class RoutedJudge(Judge):
    slow = True

    def __init__(self, first: Judge, near: Judge | None, band: range, foreign: Judge | None) -> None:
        self._first, self._near, self._band, self._foreign = first, near, band, foreign
        self._judges = [judge for judge in (first, near, foreign) if judge]
        self.name = " + ".join(judge.name for judge in self._judges)
        recipe = (first.digest, near and (near.digest, band), foreign and foreign.digest)
        self.digest = hashlib.sha256(repr(recipe).encode()).hexdigest()[:16]

    @property
    def busy(self) -> bool:
        return any(judge.busy for judge in self._judges)

    async def start(self) -> None:
        await asyncio.gather(*(judge.start() for judge in self._judges))

    async def close(self) -> None:
        await asyncio.gather(*(judge.close() for judge in self._judges))

    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        ratings = await self._first.rate(passages)
        return await asyncio.gather(*map(self._second_opinion, passages, ratings))

    async def _second_opinion(self, passage: Passage, rating: Rating) -> Rating:
        if rating.score is None:
            return rating
        if rating.reason and self._foreign:
            return (await self._foreign.rate([passage]))[0]
        if self._near and rating.score in self._band:
            return (await self._near.rate([passage]))[0]
        return rating
