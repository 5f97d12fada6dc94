"""One request's journey: from the upstream, through the gate, to the client. The same for every format and action."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import replace

from starlette.responses import Response

from ..backends import Answer, ModelError
from ..guardrail.gate import Gate, Held
from ..guardrail.verdict import Outcome, Verdict
from .access import client_headers, upstream_headers
from .client import Client
from .errors import Failure, error_response, internal_error
from .formats.base import BLOCKED, Ask, Format, Reply
from .logs import log
from .mitigation import MitigationError
from .records import Caller, Record
from .routing import Upstream
from .services import Services

_JUDGED_LATER = "the judge runs behind the reply, and its verdict is logged under this id"


async def pass_through(answer: Answer) -> Response:
    """An answer that holds no generated text, with its status, body and rate-limit headers."""
    if 300 <= answer.status < 400:
        raise ModelError(f"The upstream redirects ({answer.status}). Use the URL that it redirects to.")
    headers = {**client_headers(answer.headers), "x-content-type-options": "nosniff"}
    is_json = "json" in answer.headers.get("content-type", "")
    return Response(await answer.read(), answer.status, headers, "application/json" if is_json else "text/plain")


class Relay:
    def __init__(self, services: Services, wire: Format, ask: Ask, caller: Caller) -> None:
        self._services, self._settings, self._judge = services, services.settings, services.judge
        self._wire, self._ask, self._caller = wire, ask, caller
        self._upstream = services.routing.upstream(ask.payload)
        treatment = services.routing.treatment(caller.key, ask.payload.get("model"))
        services.check_capacity(needs_judge=treatment.policy.enforce)
        self._action = treatment.action
        self._gate = Gate(treatment.policy, ask.context)
        self._outcomes: set[Outcome] = set()
        self._rewrites: list[tuple[Held, str]] = []
        self._mitigation_failure: str | None = None
        self._judging: asyncio.Task[None] | None = None
        self._reply: Reply | None = None
        self._verdict: Verdict | None = None
        self._started = time.monotonic()

    async def run(self, client: Client) -> None:
        self._client = client
        ending = "client_left"
        try:
            try:
                await self._relay()
                ending = "complete" if self._reply else "upstream_refused"
            except ModelError as error:
                ending = error.code
                await self._fail(error)
            except Exception:
                log.exception("relay failed", extra={"fields": {"id": self._gate.id}})
                ending = "internal_error"
                await self._fail(internal_error())
        finally:
            self._services.in_background(self._record(ending, time.monotonic() - self._started))

    async def _relay(self) -> None:
        upstream, ask, mitigator = self._upstream, self._ask, self._services.mitigator
        headers = upstream_headers(self._caller.headers, self._settings, upstream.has_key)
        if self._action == "reroute" and mitigator and mitigator.remembers(self._caller.key, ask):
            upstream, headers = Upstream(mitigator.backend, translate=True), {}
            ask = ask if ask.as_chat else replace(ask, payload=mitigator.request(ask))
            self._action = "block"
            self._outcomes.add("rerouted")
        async with upstream.call(self._wire, ask, headers) as answer:
            if answer.status >= 300:
                self._services.monitoring.refused(answer.status, "upstream_refused")
                return await self._client.respond(await pass_through(answer))
            relayed = {**client_headers(answer.headers), "x-usvt-id": self._gate.id}
            if answer.is_stream or (self._ask.stream and "json" not in answer.headers.get("content-type", "")):
                reply = self._reply = self._wire.stream(self._ask, self._gate)
                await self._client.open_stream(relayed)
                await self._read_stream(reply, answer.body)
            else:
                reply = self._reply = self._wire.whole(self._ask, self._gate)
                reply.take(await answer.read())
                reply.end_of_input()
        await self._advance(reply)
        for choice in list(reply.open):
            await self._reroute(reply, choice)
        last = reply.release() + await self._seal(reply) + reply.trailer()
        if self._client.streaming:
            return await self._client.close_stream(last)
        verdict = self._verdict
        assert verdict is not None
        relayed |= {
            "x-usvt-score": "null" if verdict.score is None else str(verdict.score),
            "x-usvt-action": verdict.action,
        }
        return await self._client.respond(Response(last, 200, relayed, "application/json"))

    async def _read_stream(self, reply: Reply, body: AsyncIterator[bytes]) -> None:
        """Returns as soon as nothing more is wanted from the upstream, which closes it."""
        stall = self._settings.stall_timeout
        while not reply.over:
            try:
                async with asyncio.timeout(stall):
                    data = await anext(body, None)
            except TimeoutError:
                raise ModelError(f"The upstream sent nothing for {stall:g} s.", 504, "upstream_timeout") from None
            if data is None:
                return reply.end_of_input()
            reply.take(data)
            await self._advance(reply)
            if reply.complete and self._gate.stopped_everywhere():
                return None
            if reply.complete and not reply.open:
                await self._client.write(await self._seal(reply) + reply.release())
        return None

    async def _advance(self, reply: Reply) -> None:
        """Judges what has come, deals with each stop, and sends what that frees."""
        if not reply.enforce:
            await self._client.write(reply.release())
            if (not self._judging or self._judging.done()) and self._gate.pending(1):
                self._judging = asyncio.create_task(self._judge.drain(self._gate))
            return
        resumed = True
        while resumed:
            await self._judge.drain(self._gate)
            await self._client.write(reply.release())
            stops = [(choice, stop) for choice in reply.open if (stop := self._gate.stop(choice))]
            resumed = any([await self._handle_stop(reply, choice, stop) for choice, stop in stops])
        await self._client.write(reply.release())

    async def _handle_stop(self, reply: Reply, choice: int, stop: Held) -> bool:
        """True if the choice goes on. One that is to be rerouted stays open until the upstream is closed."""
        flagged = bool(
            stop.rating and stop.rating.score is not None and stop.rating.score >= self._gate.policy.threshold
        )
        mitigator = self._services.mitigator
        if flagged and mitigator and self._action in ("rewrite", "reroute"):
            try:
                if self._ask.conversation is None:
                    raise MitigationError("the mitigator serves no tools, images or structured output")
                if self._action == "reroute" and self._ask.stateful:
                    raise MitigationError("the mitigator cannot see a conversation that the upstream stores")
                if self._action == "reroute":
                    return False
                if not reply.can_replace(choice):
                    raise MitigationError("the flagged text is not a sentence that can be replaced")
                text = await mitigator.rewrite(stop, self._gate.policy, reply.mitigator_usage, len(self._rewrites))
            except MitigationError as error:
                self._mitigation_failure = str(error)
            else:
                reply.replace(choice, text)
                self._rewrites.append((stop, text))
                self._outcomes.add("rewritten")
                return True
        self._block(reply, choice, self._settings.notice if flagged else self._settings.unchecked_notice)
        return False

    async def _reroute(self, reply: Reply, choice: int) -> None:
        mitigator = self._services.mitigator
        assert mitigator is not None
        mitigator.remember(self._caller.key, self._ask)
        pieces = mitigator.answer(self._ask, reply.delivered(choice), self._gate.policy, reply.mitigator_usage)
        try:
            async with aclosing(pieces):
                async for text, finish_reason in pieces:
                    reply.say(choice, text)
                    if finish_reason:
                        reply.end(choice, finish_reason)
                    await self._client.write(reply.release())
            self._outcomes.add("rerouted")
        except MitigationError as error:
            self._mitigation_failure = str(error)
            self._block(reply, choice, self._settings.notice)

    def _block(self, reply: Reply, choice: int, notice: str) -> None:
        reply.say(choice, f"\n\n{notice}" if reply.delivered(choice) else notice, reply.notice_field)
        reply.end(choice, BLOCKED)
        self._outcomes.add("blocked")

    def _outcome(self) -> Outcome:
        worst_first: tuple[Outcome, ...] = ("blocked", "rerouted", "rewritten")
        return next((outcome for outcome in worst_first if outcome in self._outcomes), "none")

    async def _seal(self, reply: Reply) -> bytes:
        if self._verdict:
            return b""
        if self._judge.slow and not reply.enforce:
            self._verdict = replace(Gate(self._gate.policy).verdict(), id=self._gate.id, reason=_JUDGED_LATER)
        else:
            await self._finish_judging()
            self._verdict = self._gate.verdict(self._outcome())
        return reply.seal(self._verdict)

    async def _finish_judging(self) -> None:
        if self._judging:
            await asyncio.shield(self._judging)
            self._judging = None
        await self._judge.drain(self._gate)

    async def _fail(self, error: Failure) -> None:
        reply = self._reply
        if not (self._client.streaming and reply):
            self._services.monitoring.refused(error.status, error.code)
            return await self._client.respond(error_response(error, self._wire.route))
        # Sentences that arrived whole before the fault are still the client's, once judged.
        if reply.enforce:
            await self._judge.drain(self._gate)
        return await self._client.close_stream(reply.release() + reply.error(error))

    async def _record(self, ending: str, seconds: float) -> None:
        reply = self._reply
        if reply is None:
            log.info("no reply", extra={"fields": {"id": self._gate.id, "ending": ending}})
            return
        if not reply.enforce:
            if ending != "complete":
                self._gate.note_unjudged("the reply was cut short")
            # All of it was delivered, an unfinished last sentence included.
            self._gate.finish_all()
            await self._finish_judging()
        choices = [(choice, reply.echoed[choice]) for choice in sorted(reply.received)]
        self._services.monitoring.record(
            Record(
                verdict=self._gate.verdict(self._outcome()),
                reply_id=str(reply.head.get("id") or ""),
                route=self._wire.route,
                model=str(reply.head.get("model") or self._ask.payload.get("model") or ""),
                ending=ending,
                seconds=seconds,
                delivered=[reply.delivered(choice)[start:] for choice, start in choices],
                flagged=self._gate.flagged,
                rewrites=self._rewrites,
                mitigation_failure=self._mitigation_failure,
                policy=self._gate.policy,
                prompt=self._ask.context,
                received=["".join(reply.received[choice])[start:] for choice, start in choices],
                caller=self._caller,
            )
        )
