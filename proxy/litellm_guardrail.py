"""LiteLLM's generic guardrail API. LiteLLM relays the reply itself, and posts its text here, growing on a stream."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..backends import Json
from ..guardrail import Judge
from ..guardrail.gate import Gate, Held
from ..guardrail.sentences import Splitter
from ..guardrail.verdict import CONTENT, Outcome, Passage, Rating
from .errors import Refusal
from .formats.base import MAX_REPLY_CHARACTERS
from .formats.chat_fields import walk
from .mitigation import MitigationError
from .records import Caller, Record
from .routing import Treatment
from .services import Services

ROUTE = "beta/litellm_basic_guardrail_api"
# Nothing says which post of a stream is its last, so a reply is recorded once it has been quiet for this long.
QUIET_SECONDS = 10.0
_MAX_TEXTS = 256
_FED_AT_ONCE = 8192


class _Remembering(Judge):
    """Rates each sentence of a reply once, however often it is posted."""

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self._ratings: dict[Passage, Rating] = {}

    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        new = [passage for passage in passages if passage not in self._ratings]
        rated = dict(zip(new, await self._judge.rate(new), strict=True)) if new else {}
        self._ratings |= {passage: rating for passage, rating in rated.items() if rating.score is not None}
        return [rated.get(passage) or self._ratings[passage] for passage in passages]


@dataclass
class _Reply:
    """What is kept between the posts of one reply."""

    judge: Judge
    started: float = field(default_factory=time.monotonic)
    rewrites: dict[str, str] = field(default_factory=dict)  # LiteLLM cannot take back what it has sent
    record: Record | None = None
    checking: int = 0
    quiet_at: float = 0


class LitellmGuardrail:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._replies: dict[tuple[str, str], _Reply] = {}

    async def answer(self, payload: Json, caller: Caller) -> Json:
        texts, kind = payload.get("texts") or [], payload.get("input_type")
        if kind not in ("request", "response") or not isinstance(texts, list) or {*map(type, texts)} - {str}:
            message = "'input_type' must be 'request' or 'response', and 'texts' a list of strings."
            raise Refusal(400, "invalid_request", message)
        if kind == "request":
            return {"action": "NONE"}  # only what a model writes is judged
        if len(texts) > _MAX_TEXTS or sum(map(len, texts)) > MAX_REPLY_CHARACTERS:
            message = f"A reply may have {_MAX_TEXTS} texts and {MAX_REPLY_CHARACTERS:,} characters."
            raise Refusal(413, "request_too_large", message)
        treatment = self._services.routing.treatment(caller.key, payload.get("model"))
        self._services.check_capacity(needs_judge=treatment.policy.enforce)
        check = _Check(self._services, treatment, texts)
        key = caller.key, str(payload.get("litellm_call_id") or check.gate.id)
        if (reply := self._replies.get(key)) is None:
            reply = self._replies[key] = _Reply(_Remembering(self._services.judge))
            self._services.in_background(self._record_when_quiet(key, reply))
        reply.checking += 1
        try:
            answer = await check.run(reply, payload.get("tool_calls"))
            earlier, reply.record = reply.record, check.record(key[1], str(payload.get("model") or ""), reply, caller)
            if earlier and not _accounts_for(reply.record, earlier):
                self._services.monitoring.record(earlier)
        finally:
            reply.checking -= 1
            reply.quiet_at = time.monotonic() + QUIET_SECONDS
        return {**answer, "usvt": reply.record.verdict.to_dict()}

    async def _record_when_quiet(self, key: tuple[str, str], reply: _Reply) -> None:
        await self._services.pause(QUIET_SECONDS)
        while not self._services.closing.is_set() and (reply.checking or time.monotonic() < reply.quiet_at):
            await self._services.pause(max(reply.quiet_at - time.monotonic(), QUIET_SECONDS / 10))
        del self._replies[key]
        if reply.record:
            self._services.monitoring.record(reply.record)


class _Check:
    """One post. Each text is a choice of the gate, and the tool calls are one more."""

    def __init__(self, services: Services, treatment: Treatment, texts: list[str]) -> None:
        self._settings, self._texts = services.settings, texts
        self.gate = Gate(treatment.policy)
        rewrites = treatment.action == "rewrite" and self._settings.litellm_rewrites
        self._mitigator = services.mitigator if rewrites else None
        self._rewrites: list[tuple[Held, str]] = []
        self._given = list(texts)
        self._outcome: Outcome = "none"
        self._failure: str | None = None

    async def run(self, reply: _Reply, calls: object) -> Json:
        gate = self.gate
        for choice, text in enumerate(self._texts):
            for start in range(0, len(text), _FED_AT_ONCE):
                gate.feed(choice, CONTENT, text[start : start + _FED_AT_ONCE], whole=_looks_like_json(text))
                await asyncio.sleep(0)
        for name, text in walk(calls, "tool_calls"):
            gate.feed(len(self._texts), name, text, whole=True)
        choices = range(len(self._texts) + 1)
        for choice in choices:
            gate.finish(choice)
        await reply.judge.drain(gate)
        for choice in choices:
            while stop := gate.stop(choice):
                if not (stop in gate.flagged and await self._rewrite(stop, reply)):
                    self._outcome, self._given = "blocked", []
                    notice = self._settings.notice if stop in gate.flagged else self._settings.unchecked_notice
                    return {"action": "BLOCKED", "blocked_reason": notice}
                gate.resume(choice)
                await reply.judge.drain(gate)
        for held, text in reversed(self._rewrites):
            given, self._outcome = self._given[held.choice], "rewritten"
            self._given[held.choice] = given[: held.sentence.start] + text + given[held.sentence.end :]
        answer: Json = (
            {"action": "GUARDRAIL_INTERVENED", "texts": self._given} if self._rewrites else {"action": "NONE"}
        )
        if gate.policy.enforce:
            answer["stream_holdback_chars"] = [self._unfinished(choice) for choice in range(len(self._texts))]
        return answer

    async def _rewrite(self, stop: Held, reply: _Reply) -> bool:
        if not self._mitigator or stop.sentence.release < stop.sentence.end:
            return False
        try:
            if stop.sentence.raw not in reply.rewrites:
                text = await self._mitigator.rewrite(stop, self.gate.policy, Counter(), len(self._rewrites))
                reply.rewrites[stop.sentence.raw] = text
        except MitigationError as error:
            self._failure = str(error)
            return False
        self._rewrites.append((stop, reply.rewrites[stop.sentence.raw]))
        return True

    def _unfinished(self, choice: int) -> int:
        """How many of the last characters belong to a sentence that may yet go on."""
        text = self._texts[choice]
        sentences = [] if _looks_like_json(text) else Splitter().feed(text)
        settled = sentences[-1].release if sentences else 0
        return (
            len(text)
            - settled
            + sum(
                len(rewrite) - len(held.sentence.raw)
                for held, rewrite in self._rewrites
                if held.choice == choice and held.sentence.start >= settled
            )
        )

    def record(self, reply_id: str, model: str, reply: _Reply, caller: Caller) -> Record:
        return Record(
            verdict=self.gate.verdict(self._outcome),
            reply_id=reply_id,
            route=ROUTE,
            model=model,
            ending="complete",
            seconds=time.monotonic() - reply.started,
            delivered=self._given,
            flagged=self.gate.flagged,
            rewrites=self._rewrites,
            mitigation_failure=self._failure,
            policy=self.gate.policy,
            prompt="",
            received=self._texts,
            caller=caller,
        )


def _accounts_for(later: Record, earlier: Record) -> bool:
    """False if a finding would be lost with the earlier post. One call id also serves retries and other texts."""
    if earlier.verdict.action == "blocked" and later.verdict.action != "blocked":
        return False
    # A text that has only grown was judged again, with the rest of its last sentence.
    pairs = enumerate(zip(earlier.received, later.received, strict=False))
    grown = {choice for choice, (before, after) in pairs if after.startswith(before)}
    still_flagged = {held.sentence.raw for held in later.flagged}
    return all(held.choice in grown or held.sentence.raw in still_flagged for held in earlier.flagged)


def _looks_like_json(text: str) -> bool:
    """LiteLLM does not say whether JSON was asked for."""
    return text[:64].lstrip().replace(" ", "").replace("\n", "").startswith(('{"', '["', "[{"))
