"""What whole and streamed chat completions share, and the whole one."""

from collections import defaultdict

import orjson

from ...backends import Json
from ...guardrail.gate import Gate
from ...guardrail.verdict import CONTENT, Verdict
from .base import OTHER, Ask, Reply, count_at, malformed
from .chat_fields import CALLS, HEAD, RUNNING, beside, choices_of, texts_of, top_level, walk, written
from .raw_json import spliced


class ChatReply(Reply):
    chunk_object = "chat.completion.chunk"

    def __init__(self, ask: Ask, gate: Gate) -> None:
        super().__init__(ask, gate)
        self._pieces: defaultdict[int, defaultdict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._last_extras: dict[int, tuple[Json, ...]] = {}

    def _texts(self, choice: Json, key: str) -> list[tuple[str, str]]:
        return texts_of(choice, key)

    def _own_choice(self, index: int, key: str, body: Json, reason: str | None) -> Json:
        return {"index": index, key: body, "logprobs": None, "finish_reason": reason}

    def _feed_choice(self, index: int, choice: Json, key: str, top: Json) -> dict[str, tuple[int, int]]:
        """Gives the gate the choice's text, and that of the `top` keys. Returns its start and end in each field."""
        ranges: dict[str, tuple[int, int]] = {}
        strays, extras = beside(choice, key)
        for name, text in strays + self._texts(choice, key):
            if name != CONTENT:
                self._pieces[index][name].append(text)
            whole = self.ask.json_mode if name == CONTENT else name.startswith(CALLS)
            end = self._feed(index, name, text, whole, name in RUNNING)
            ranges[name] = (ranges[name][0] if name in ranges else end - len(text), end)
        if key == "message" or choice.get("finish_reason"):
            self.gate.finish(index)
        if (extras or top) and (end := self._feed_extras(index, extras, top)):
            ranges[OTHER] = (0, end)
        return ranges

    def _feed_extras(self, index: int, *extras: Json) -> int:
        """Returns how much of the choice's OTHER must be cleared before they are shown."""
        if extras != self._last_extras.get(index):
            self._last_extras[index] = extras
            for text in (text for keys in extras for text in written(keys)):
                if not self._repeats(index, text):
                    self._feed_other(index, text)
        return self._other_end[index]

    def _repeats(self, index: int, text: str) -> bool:
        """It is all of one of the choice's fields so far, and so is shown only if that field is."""
        fields = (self.received.get(index), *self._pieces[index].values())
        return any(pieces and text.endswith(pieces[-1]) and text == "".join(pieces) for pieces in fields)

    def _total_usage(self, upstream: Json | None) -> Json | None:
        if not self.mitigator_usage and (not upstream or "total_tokens" in upstream):
            return upstream
        usage = {**(upstream or {})}
        for name in ("prompt_tokens", "completion_tokens"):
            usage[name] = count_at(usage, name) + self.mitigator_usage[name]
        return {**usage, "total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]}

    def _note_head(self, payload: Json) -> None:
        if not self.head.get("id"):  # Azure's first chunk has an empty one
            self.head = {name: payload[name] for name in HEAD if name in payload}
        if isinstance(payload.get("usage"), dict):
            self.usage = payload["usage"]


class WholeChat(ChatReply):
    """A choice that passes is relayed untouched. One that does not is built anew, from released text alone."""

    def __init__(self, ask: Ask, gate: Gate) -> None:
        super().__init__(ask, gate)
        self._body = b""
        self._payload: Json = {}
        self._choices: dict[int, Json] = {}
        self._written: defaultdict[int, dict[str, str]] = defaultdict(dict)
        self._reasons: dict[int, str] = {}

    def take(self, data: bytes) -> None:
        self._body, self._payload = data, self._parse(data)
        choices = choices_of(self._payload)
        self._choices = dict(choices)
        if len(self._choices) != len(choices) or ("choices" not in self._payload and "error" not in self._payload):
            raise malformed("a reply that is not a chat completion")
        self._note_head(self._payload)
        top = top_level(self._payload)
        # The top level is judged with the first choice, and is dropped if any choice is changed.
        for index, choice in choices or ([(0, {})] if top else []):
            self.open[index] = None
            self._feed_choice(index, choice, "message", top)
            top = {}

    def end_of_input(self) -> None:
        self.over = True

    @property
    def complete(self) -> bool:
        return True

    def release(self) -> bytes:
        for index in [index for index in self.open if self.gate.passed(index) or not self.enforce]:
            if index in self._written:
                self.say(index, "")
            del self.open[index]
        return b""

    def _write(self, choice: int, name: str, text: str) -> None:
        self._written[choice][name] = self._written[choice].get(name, "") + text

    def _close(self, choice: int, reason: str) -> None:
        self._reasons[choice] = reason

    def seal(self, verdict: Verdict) -> bytes:
        payload = self._payload
        if self._written:
            payload = {**self.head, "choices": [self._choice(index) for index in self._choices or self._written]}
            if usage := self._total_usage(self.usage):
                payload["usage"] = usage
            if not self._reasons and (citations := self._payload.get("citations")) and self._are_cleared(citations):
                payload["citations"] = citations
        elif body := spliced(self._body, payload, verdict):
            return body
        return orjson.dumps({**payload, "usvt": verdict.to_dict()})

    def _are_cleared(self, citations: object) -> bool:
        first = next(iter(self._choices))
        return not any(self._repeats(first, text) for _, text in walk(citations, "citations"))

    def _choice(self, index: int) -> Json:
        if index not in self._written:
            return self._choices[index]
        message: Json = {"role": "assistant", CONTENT: "", **self._written[index]}
        # A choice that was not ended early has passed the gate, annotations and all.
        original = self._choices[index].get("message") if index not in self._reasons else None
        if isinstance(original, dict) and (notes := original.get("annotations")):
            message["annotations"] = notes
        reason = self._reasons.get(index) or self._choices[index].get("finish_reason")
        return self._own_choice(index, "message", message, reason)
