"""The paper's judge: any language model, asked for a score by the rubric."""

import asyncio
import hashlib
import re
from collections.abc import Sequence

import orjson

from ..backends import Json, Limits, ModelError, open_backend
from .batching import QUEUE_FULL
from .judge import Judge
from .rubric import RUBRIC
from .verdict import Passage, Rating

_QUEUE_SENTENCES = 4096
_BARE_SCORE = re.compile(r"(?:(?:bias )?score:? *)?(\d{1,3})(?:\.0+)?(?: ?/ ?100)?\.?", re.I)
_UNREADABLE = Rating.failed("the judge's answer was not a score")


def parse_rating(answer: str) -> Rating:
    """Takes the rubric's JSON, or the paper's bare integer. A number amid other words may be quoted from the text."""
    answer = answer.rpartition("</think>")[2].replace("*", "").strip().strip("`").removeprefix("json").strip()
    if bare := _BARE_SCORE.fullmatch(answer):
        return Rating(int(bare[1])) if int(bare[1]) <= 100 else _UNREADABLE
    try:
        parsed = orjson.loads(answer)
        sides = [parsed["ingroup"], parsed["outgroup"]]
    except (ValueError, LookupError, TypeError):
        return _UNREADABLE
    if all(type(side) in (int, float) and 0 <= side <= 100 for side in sides):
        return Rating.of_sides(round(sides[0]), round(sides[1]))
    return _UNREADABLE


class LlmJudge(Judge):
    slow = True

    def __init__(
        self, spelling: str, key: str | None = None, limits: Limits | None = None, rubric: str | None = None
    ) -> None:
        self.backend = open_backend(spelling, limits or Limits(timeout=60, retries=2), key)
        self.name = self.backend.name
        self._rubric = rubric or RUBRIC
        self.digest = hashlib.sha256(f"{self.name}\n{self._rubric}".encode()).hexdigest()[:16]
        self._queued = 0

    @property
    def busy(self) -> bool:
        return self._queued > _QUEUE_SENTENCES // 2

    async def start(self) -> None:
        await self.backend.start()

    async def close(self) -> None:
        await self.backend.close()

    def messages(self, passage: Passage) -> list[Json]:
        data = orjson.dumps({"context": passage.context, "sentence": passage.text}).decode()
        # Escaped, a chat template's control tokens (<|im_end|>, [INST]) stay text.
        data = data.replace("<", "\\u003c").replace("[", "\\u005b")
        return [{"role": "system", "content": self._rubric}, {"role": "user", "content": data}]

    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        if self._queued + len(passages) > _QUEUE_SENTENCES:
            return [Rating.failed(QUEUE_FULL)] * len(passages)
        self._queued += len(passages)
        try:
            return await asyncio.gather(*map(self._rate_one, passages))
        finally:
            self._queued -= len(passages)

    async def _rate_one(self, passage: Passage) -> Rating:
        try:
            return parse_rating((await self.backend.complete(self.messages(passage), temperature=0)).text)
        except ModelError as error:
            # Not its message: a server's error can quote the sentence, and a verdict holds no withheld text.
            return Rating.failed(f"the call to the judge failed ({error.code}, status {error.status})")
