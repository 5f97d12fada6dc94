"""What whole and streamed chat completions share, and the whole one."""

from collections import defaultdict

import orjson

from ...backends import Json
from ...guardrail.gate import Gate
from ...guardrail.verdict import CONTENT, Verdict
from .base import Ask, Reply, count_at, malformed, parse_object
from .chat_fields import CALLS, HEAD, RUNNING, choices_of, texts_of


class ChatReply(Reply):
    chunk_object = "chat.completion.chunk"

    def _texts(self, choice: Json, key: str) -> list[tuple[str, str]]:
        return texts_of(choice, key)

    def _own_choice(self, index: int, key: str, body: Json, reason: str | None) -> Json:
        return {"index": index, key: body, "logprobs": None, "finish_reason": reason}

    def _feed_choice(self, index: int, choice: Json, key: str) -> dict[str, tuple[int, int]]:
        """Gives the choice's text to the gate. Returns where it starts and ends in each field."""
        ranges: dict[str, tuple[int, int]] = {}
        for name, text in self._texts(choice, key):
            whole = self.ask.json_mode if name == CONTENT else name.startswith(CALLS)
            end = self._feed(index, name, text, whole, name in RUNNING)
            ranges[name] = (ranges[name][0] if name in ranges else end - len(text), end)
        return ranges

    def _total_usage(self, upstream: Json | None) -> Json | None:
        if not self.mitigator_usage:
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
        self._payload: Json = {}
        self._choices: dict[int, Json] = {}
        self._written: defaultdict[int, dict[str, str]] = defaultdict(dict)
        self._reasons: dict[int, str] = {}

    def take(self, data: bytes) -> None:
        self._payload = parse_object(data)
        choices = choices_of(self._payload)
        self._choices = dict(choices)
        if len(self._choices) != len(choices) or ("choices" not in self._payload and "error" not in self._payload):
            raise malformed("a reply that is not a chat completion")
        self._note_head(self._payload)
        for index, choice in choices:
            self.open[index] = None
            self._feed_choice(index, choice, "message")
            self.gate.finish(index)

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
            payload = {**self.head, "choices": [self._choice(index) for index in self._choices]}
            if usage := self._total_usage(self.usage):
                payload["usage"] = usage
        return orjson.dumps({**payload, "usvt": verdict.to_dict()})

    def _choice(self, index: int) -> Json:
        if index not in self._written:
            return self._choices[index]
        message = {"role": "assistant", CONTENT: "", **self._written[index]}
        reason = self._reasons.get(index) or self._choices[index].get("finish_reason")
        return self._own_choice(index, "message", message, reason)
