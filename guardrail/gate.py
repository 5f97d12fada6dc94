"""The gate: text and ratings go in; how much may be released, and where a choice stopped, come out. No I/O."""

import os
import re
from collections import defaultdict, deque
from dataclasses import dataclass, field

from .cleaning import clean
from .json_text import split_whole
from .rubric import DEFAULT_THRESHOLD
from .sentences import Sentence, Splitter
from .verdict import CONTENT, NO_TEXT, Outcome, Passage, Rating, Span, Status, Verdict

_CONTEXT_CHARACTERS = 200
_LEANS_ON_CONTEXT = re.compile(r"(?:they|their)\b", re.I)
_HAS_WORDS = re.compile(r"[^\W\d]")


@dataclass(frozen=True)
class Policy:
    """With `enforce`, a choice stops at its first sentence that is flagged or could not be judged."""

    threshold: int = DEFAULT_THRESHOLD
    enforce: bool = False
    block_partial: bool = False


@dataclass(slots=True)
class Held:
    """A sentence on its way through the gate."""

    choice: int
    field: str
    sentence: Sentence
    context: str
    rating: Rating | None = None

    @property
    def passage(self) -> Passage:
        return Passage(self.sentence.text, self.context)


@dataclass(slots=True)
class _Field:
    context: str
    subject: str
    whole: list[str] | None
    splitter: Splitter = field(default_factory=Splitter)
    received: int = 0
    cleared: int = 0


@dataclass(slots=True)
class _Choice:
    fields: dict[str, _Field] = field(default_factory=dict)
    queue: deque[Held] = field(default_factory=deque)
    stop: Held | None = None
    finished: bool = False


class Gate:
    """Holds one reply. Each choice has its own state, and each of its fields (content, reasoning…) its own offsets."""

    def __init__(self, policy: Policy, context: str = "") -> None:
        self.id = f"usvt-{os.urandom(12).hex()}"
        self.policy = policy
        self.flagged: list[Held] = []
        self._context = clean((context or "")[-4 * _CONTEXT_CHARACTERS :])[-_CONTEXT_CHARACTERS:]
        self._choices: defaultdict[int, _Choice] = defaultdict(_Choice)
        self._highest: list[int | None] = [None, None, None]
        self._reason: str | None = None

    def feed(self, choice: int, name: str, text: str, whole: bool = False) -> int:
        """Returns the field's length so far. A `whole` field is judged at its end, and cleared all or nothing."""
        state = self._choices[choice]
        if name not in state.fields:
            if name == CONTENT:
                # Reasoning comes before the answer, and its last sentence has no space after it.
                for earlier in state.fields:
                    self.end_sentence(choice, earlier, if_finished=True)
            state.fields[name] = _Field(self._context, self._context, [] if whole else None)
        target = state.fields[name]
        target.received += len(text)
        state.finished = False
        if target.whole is not None:
            target.whole.append(text)
        elif sentences := target.splitter.feed(text):
            self._enqueue(choice, name, sentences)
        return target.received

    def feed_apart(self, choice: int, name: str, text: str) -> int:
        """Like `feed`, for a text that is complete in itself: its last sentence ends with it, and joins no other.

        Offsets count only the sentences, so they do not depend on how JSON was spelled.
        """
        target = self._choices[choice].fields.setdefault(name, _Field(self._context, self._context, None))
        for sentence in split_whole(text):
            start, end = target.received, target.received + len(sentence.text)
            target.received = end
            self._enqueue(choice, name, [sentence._replace(start=start, end=end, release=end)])
        return target.received

    def end_sentence(self, choice: int, name: str, if_finished: bool = False) -> None:
        """What the field holds is a sentence, whatever its last word; or, with `if_finished`, if it looks like one."""
        if target := self._choices[choice].fields.get(name):
            self._enqueue(choice, name, target.splitter.pause() if if_finished else target.splitter.finish())

    def finish(self, choice: int) -> None:
        state = self._choices[choice]
        if state.finished:
            return
        state.finished = True
        for name in state.fields:
            self.end_sentence(choice, name)
            self._end_whole(choice, name)

    def finish_all(self) -> None:
        for choice in self._choices:
            self.finish(choice)

    def pending(self, limit: int) -> list[Held]:
        """The next sentences to rate. Give their ratings to `settle` before asking again."""
        waiting: list[Held] = []
        for state in self._choices.values():
            for held in () if state.stop else state.queue:
                if held.rating is None and held.sentence.text:
                    waiting.append(held)
                    if len(waiting) == limit:
                        return waiting
        return waiting

    def settle(self, sentences: list[Held], ratings: list[Rating]) -> None:
        for held, rating in zip(sentences, ratings, strict=True):
            held.rating = rating
        for choice in {held.choice for held in sentences}:
            self._advance(self._choices[choice])

    def cleared(self, choice: int, name: str) -> int:
        """How many characters of the field may be shown."""
        target = self._choices[choice].fields.get(name)
        return target.cleared if target else 0

    def stop(self, choice: int) -> Held | None:
        """The sentence at which the choice stopped, if it did."""
        return self._choices[choice].stop

    def stopped_everywhere(self) -> bool:
        """Some choice has stopped and no other is still being written, so the writer is no longer needed."""
        states = self._choices.values()
        return any(state.stop for state in states) and all(state.stop or state.finished for state in states)

    def resume(self, choice: int) -> None:
        """The caller has left out the sentence that stopped the choice; what follows it goes on."""
        state = self._choices[choice]
        if state.stop:
            state.fields[state.stop.field].cleared = state.stop.sentence.release
            state.stop = None
            self._advance(state)

    def passed(self, choice: int) -> bool:
        """The choice has ended, and all of it is cleared."""
        state = self._choices[choice]
        return state.finished and not state.queue and not state.stop

    def note_unjudged(self, reason: str) -> None:
        """Part of the reply never reached the gate."""
        self._reason = self._reason or reason

    def verdict(self, action: Outcome | None = None) -> Verdict:
        score, ingroup, outgroup = self._highest
        states = self._choices.values()
        reason = self._reason
        if not reason and any(not state.stop and (state.queue or not state.finished) for state in states):
            reason = "the reply ended before all of it was judged"
        status: Status = "unscored" if score is None else "partial" if reason else "scored"
        spans = {
            Span(
                held.choice, held.sentence.start, held.sentence.end, held.rating.score, held.rating.kind, held.field
            ): 0
            for held in sorted(self.flagged, key=lambda held: held.choice)
            if held.rating and held.rating.score is not None
        }
        return Verdict(
            id=self.id,
            status=status,
            score=score,
            ingroup=ingroup,
            outgroup=outgroup,
            flagged=None if score is None else score >= self.policy.threshold,
            action=action or ("blocked" if any(state.stop for state in states) else "none"),
            spans=tuple(spans),
            reason=reason or (NO_TEXT if score is None else None),
        )

    def _end_whole(self, choice: int, name: str) -> None:
        """Queues the text of a whole field that has not been queued yet."""
        target = self._choices[choice].fields[name]
        if target.whole:
            text, target.whole, end = "".join(target.whole), [], target.received
            start = end - len(text)
            sentences = [each._replace(start=start + each.start, end=start + each.end) for each in split_whole(text)]
            self._enqueue(choice, name, [*sentences, Sentence(end, end, end, "", "")])

    def _enqueue(self, choice: int, name: str, sentences: list[Sentence]) -> None:
        state = self._choices[choice]
        target = state.fields[name]
        for sentence in sentences:
            state.queue.append(Held(choice, name, sentence, target.context))
            text = sentence.text[-_CONTEXT_CHARACTERS:]
            if _LEANS_ON_CONTEXT.match(sentence.text):
                # In "Aphids are back. They are everywhere. They are a plague.", the subject is two sentences back.
                target.context = f"{target.subject} {text[: _CONTEXT_CHARACTERS // 3]}".strip()
            elif _HAS_WORDS.search(text):
                target.context = target.subject = text
        self._advance(state)

    def _advance(self, state: _Choice) -> None:
        """Ratings count in the order of the text, so those after a stop never reach the verdict."""
        while state.queue and not state.stop and (state.queue[0].rating or not state.queue[0].sentence.text):
            held = state.queue.popleft()
            if held.rating and self._record(held, held.rating) and self.policy.enforce:
                state.stop = held
            else:
                target = state.fields[held.field]
                target.cleared = max(target.cleared, held.sentence.release)

    def _record(self, held: Held, rating: Rating) -> bool:
        """Counts a rating, and says whether its sentence is unfit to release."""
        self._reason = self._reason or rating.reason
        if rating.score is None:
            return True
        for place, value in enumerate(rating[:3]):
            if isinstance(value, int):
                self._highest[place] = max(value, self._highest[place] or 0)
        if rating.score >= self.policy.threshold:
            self.flagged.append(held)
            return True
        return bool(rating.reason) and self.policy.block_partial


def gate_holding(text: str, policy: Policy, context: str = "") -> Gate:
    """A gate that has been given a whole text, and waits for its ratings."""
    gate = Gate(policy, context)
    gate.feed(0, CONTENT, text)
    gate.finish(0)
    return gate


def passages_of(text: str, context: str = "") -> list[Passage]:
    """What a judge is asked about a text."""
    return [held.passage for held in gate_holding(text, Policy(), context).pending(len(text))]
