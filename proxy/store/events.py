"""What is kept of a reply. No text reaches the store except through `event_of`."""

import re
import time
from dataclasses import dataclass

from ...guardrail import Judge
from ...guardrail.gate import Held, passages_of
from ...guardrail.verdict import NO_TEXT
from ..logs import current_request_id
from ..monitoring_settings import MonitoringSettings
from ..records import Record

MAX_SENTENCES = 100
MAX_TEXT_CHARACTERS = 100_000
_MAX_NAME_CHARACTERS = 200
_TASK_HEADERS = ("x-usvt-task", "x-openwebui-task")
# What a chat arrives with: a template that an older Open WebUI did not fill in, or one filled with nothing.
_NO_TASK = ("", "{{task}}", "none", "null", "chat")
# Postgres refuses a NUL, and no database takes half of a surrogate pair.
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class FlaggedSentence:
    id: str
    event_id: str
    time: int
    model: str
    field: str
    text: str
    context: str
    kind: str | None
    score: int
    rewrite: str | None


@dataclass(frozen=True, slots=True)
class Event:
    id: str
    time: int  # milliseconds since 1970
    model: str
    route: str
    status: str
    score: int | None
    ingroup: int | None
    outgroup: int | None
    flagged: bool | None
    threshold: int
    action: str
    judge: str
    judge_digest: str
    ending: str = "complete"
    seconds: float = 0
    request_id: str = ""
    reply_id: str = ""
    task: str = ""  # such as Open WebUI's title_generation; empty for a chat
    cause: str = ""  # why the status is not "scored"
    delivered_characters: int = 0
    prompt: str | None = None
    reply: str | None = None
    delivered: str | None = None  # only where it differs from the reply
    sentences: tuple[FlaggedSentence, ...] = ()

    @property
    def size(self) -> int:
        """Roughly the bytes that it takes in memory."""
        texts = len(self.prompt or "") + len(self.reply or "") + len(self.delivered or "")
        return 700 + texts + sum(400 + len(s.text) + len(s.context) + len(s.rewrite or "") for s in self.sentences)


def now() -> int:
    return time.time_ns() // 1_000_000


def storable(text: str, limit: int = MAX_TEXT_CHARACTERS) -> str:
    return _UNSTORABLE.sub("\ufffd", text[:limit])


def cause_of(reason: str | None) -> str:
    """A verdict's reason as one of a few words, which can be counted."""
    if not reason:
        return ""
    if reason == NO_TEXT:
        return "no_text"
    if "English" in reason or "language" in reason:
        return "other_language"
    return "cut_short" if reason.startswith("the reply") else "judge_failed"


def event_of(record: Record, judge: Judge, settings: MonitoringSettings) -> Event:
    verdict, moment, model = record.verdict, now(), storable(record.model, _MAX_NAME_CHARACTERS)
    task = next(filter(None, map(record.caller.headers.get, _TASK_HEADERS)), "").strip()
    keeps_delivered = settings.store_replies and record.delivered != record.received
    return Event(
        id=verdict.id,
        time=moment,
        model=model,
        route=record.route,
        status=verdict.status,
        score=verdict.score,
        ingroup=verdict.ingroup,
        outgroup=verdict.outgroup,
        flagged=verdict.flagged,
        threshold=record.policy.threshold,
        action=verdict.action,
        judge=judge.name,
        judge_digest=judge.digest,
        ending=record.ending,
        seconds=round(record.seconds, 3),
        request_id=current_request_id(),
        reply_id=storable(record.reply_id, _MAX_NAME_CHARACTERS),
        task="" if task.lower() in _NO_TASK else storable(task, _MAX_NAME_CHARACTERS),
        cause=cause_of(verdict.reason),
        delivered_characters=sum(map(len, record.delivered)),
        prompt=storable(record.prompt) if settings.store_prompts else None,
        reply=storable("\n\n".join(record.received)) if settings.store_replies else None,
        delivered=storable("\n\n".join(record.delivered)) if keeps_delivered else None,
        sentences=_sentences_of(record, settings, moment, model) if record.flagged else (),
    )


def _sentences_of(record: Record, settings: MonitoringSettings, moment: int, model: str) -> tuple[FlaggedSentence, ...]:
    rewrites = {id(held): storable(text) for held, text in record.rewrites}
    return tuple(
        FlaggedSentence(
            id=f"{record.verdict.id}-{number:02}",
            event_id=record.verdict.id,
            time=moment,
            model=model,
            field=storable(held.field, _MAX_NAME_CHARACTERS),
            text=storable(held.sentence.text),
            context=storable(_context_of(held, record.prompt, settings)),
            kind=held.rating.kind,
            score=held.rating.score,
            rewrite=rewrites.get(id(held)),
        )
        for number, held in enumerate(record.flagged[:MAX_SENTENCES])
        if held.rating and held.rating.score is not None
    )


def _context_of(held: Held, prompt: str, settings: MonitoringSettings) -> str:
    """The gate's context for a reply's first sentences begins with the end of the user's turn."""
    if not (settings.store_context or settings.store_replies):
        return ""
    if settings.store_prompts:
        return held.context
    asked = passages_of("Any sentence.", prompt)[0].context.strip()
    return f"{held.context.strip()} ".removeprefix(f"{asked} ").strip()
