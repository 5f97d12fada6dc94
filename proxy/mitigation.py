"""Repairs a flagged reply with a second model. Its text passes the same gate, and any failure means a block."""

import hashlib
import re
from collections import Counter
from collections.abc import AsyncGenerator
from contextlib import aclosing

import orjson
from cachetools import TTLCache

from ..backends import Backend, Json, ModelError, kind_of
from ..backends.base import CHAT, COMPLETIONS
from ..guardrail import GuardedStream, Judge
from ..guardrail.gate import Gate, Held, Policy
from ..guardrail.rewriting import REWRITE_TEMPERATURES, keeps_topic, rewrite_messages
from ..guardrail.sentences import split
from .formats.base import Ask, count_at
from .formats.chat_fields import choices_of, plain_text
from .formats.transcript import object_at
from .translation import chat_chunks

MAX_REWRITES = 16
_STICKY_CONVERSATIONS, _STICKY_SECONDS = 100_000, 24 * 3600
_LIST_MARK = re.compile(r"(?:[#>*+•-]+ +|\d{1,3}[.)] +)*")


class MitigationError(Exception):
    """Its message is logged, so it holds no text."""


class Mitigator:
    def __init__(self, backend: Backend, judge: Judge, topic_judge: Judge, sticky: bool) -> None:
        self.backend = backend
        self._judge = judge
        self._topic_judge = topic_judge
        self._flagged: TTLCache[bytes, bool] | None = (
            TTLCache(_STICKY_CONVERSATIONS, _STICKY_SECONDS) if sticky else None
        )

    async def rewrite(self, held: Held, policy: Policy, usage: Counter[str], earlier_rewrites: int) -> str:
        if earlier_rewrites >= MAX_REWRITES:
            raise MitigationError(f"the reply needs more than {MAX_REWRITES} rewrites")
        original, problem = held.sentence.text, ""
        for temperature in REWRITE_TEMPERATURES:
            try:
                answer = await self.backend.complete(
                    rewrite_messages(original), temperature=temperature, max_tokens=48 + len(original) // 2
                )
            except ModelError as error:
                raise _call_failed(error) from None
            usage.update(prompt_tokens=answer.prompt_tokens, completion_tokens=answer.completion_tokens)
            text, gate = answer.text.strip(), Gate(policy, held.context)
            await self._judge.pour(gate, text)
            if not text or answer.finish_reason == "length":
                problem = "the rewrite was empty or cut short"
            elif gate.stop(0):
                problem = "the rewrite did not pass the gate"
            elif not await keeps_topic(original, text, self._topic_judge):
                problem = "the rewrite lost the topic"
            else:
                mark = _LIST_MARK.match(held.sentence.raw)
                return (mark[0] if mark else "") + text
        raise MitigationError(problem)

    async def answer(
        self, ask: Ask, said: str, policy: Policy, usage: Counter[str]
    ) -> AsyncGenerator[tuple[str, str | None], None]:
        """Judged text that follows on from `said`. The last item has the finish reason."""
        gate, ending = Gate(policy, said or ask.context), list[str]()
        prefill = _prefill(ask)
        known = {sentence.text for text in {said, prefill + said} for sentence in split(text)}
        wrote = False
        async with aclosing(self._pieces(ask, said, usage, ending)) as pieces:
            async for released in GuardedStream(self._judge, gate, pieces):
                # A server that cannot continue a prefix starts again from the top.
                if text := _skip_known(known, released):
                    gap = " " if said and not wrote and not text[0].isspace() else ""
                    yield gap + (text if said or wrote or ask.prompt or prefill else text.lstrip()), None
                    wrote = wrote or not text.isspace()
        if gate.stop(0):
            raise MitigationError("the mitigator's answer did not pass the gate")
        if not (wrote or said):
            raise MitigationError("the mitigator's answer was empty")
        yield "", "length" if ending == ["length"] else "stop"

    def request(self, ask: Ask) -> Json:
        """The client's chat request, for a mitigator that answers in the upstream's place."""
        return {**ask.payload, "messages": ask.conversation}

    async def _pieces(self, ask: Ask, said: str, usage: Counter[str], ending: list[str]) -> AsyncGenerator[str, None]:
        route, payload = CHAT, {**ask.sampling, "stream": True, "stream_options": {"include_usage": True}}
        if ask.prompt is not None and kind_of(self.backend.name) != "litellm":
            route, payload["prompt"] = COMPLETIONS, ask.prompt + said
        elif (begun := _prefill(ask) + said).strip():
            earlier = (ask.conversation or [])[: -1 if _prefill(ask) else None]
            payload["messages"] = [*earlier, {"role": "assistant", "content": begun}]
            payload |= {"continue_final_message": True, "add_generation_prompt": False}
        else:
            payload["messages"] = ask.conversation
        try:
            async with self.backend.call(route, payload) as answer:
                if answer.status != 200:
                    raise ModelError("", answer.status)
                reported: Json = {}
                async for chunk in chat_chunks(answer.body):
                    reported = chunk["usage"] if isinstance(chunk.get("usage"), dict) else reported
                    for _, choice in choices_of(chunk)[:1]:
                        ending += filter(None, [choice.get("finish_reason")])
                        yield plain_text(object_at(choice, "delta").get("content") or choice.get("text"))
                usage.update({name: count_at(reported, name) for name in ("prompt_tokens", "completion_tokens")})
        except ModelError as error:
            raise _call_failed(error) from None
        if not ending:
            raise MitigationError("the mitigator's stream was cut short")

    def remember(self, caller: str, ask: Ask) -> None:
        if self._flagged is not None and ask.conversation:
            self._flagged[_turn_hashes(caller, ask)[-1]] = True

    def remembers(self, caller: str, ask: Ask) -> bool:
        """An earlier turn of this conversation was rerouted."""
        flagged = self._flagged or ()
        return bool(flagged) and not ask.stateful and any(turn in flagged for turn in _turn_hashes(caller, ask)[:-1])


def _turn_hashes(caller: str, ask: Ask) -> list[bytes]:
    """A hash of the conversation up to each of its messages."""
    running, hashes = hashlib.sha256(orjson.dumps([caller, ask.payload.get("user")])), []
    for message in ask.conversation or ():
        running.update(orjson.dumps(message))
        hashes.append(running.digest())
    return hashes


def _prefill(ask: Ask) -> str:
    """The start of the reply, if the client wrote it."""
    last = (ask.conversation or [{}])[-1]
    continues = (ask.as_chat or ask.payload).get("continue_final_message") and last.get("role") == "assistant"
    return last["content"] if continues else ""


def _skip_known(known: set[str], text: str) -> str:
    """Leaves out known sentences until the first new one, and then empties `known`: a later repeat is meant."""
    kept, position = [], 0
    for sentence in split(text) if known else ():
        if not sentence.text:
            kept.append(text[position : sentence.release])
        elif sentence.text not in known:
            known.clear()
            break
        position = sentence.release
    return "".join(kept) + text[position:]


def _call_failed(error: ModelError) -> MitigationError:
    return MitigationError(f"the call to the mitigator failed ({error.code}, status {error.status})")
