"""OpenAI's legacy completions: the chat codec, with each choice's text in `text`."""

from dataclasses import replace

from ...backends import Json
from ...backends.base import COMPLETIONS
from ...guardrail.gate import Gate
from ...guardrail.verdict import CONTENT
from ..errors import Refusal
from .as_chat import ChatRequest, listed, text_part
from .base import Ask, Format, malformed
from .bursts import Slot
from .chat_fields import plain_choice, walk
from .chat_reply import ChatReply, WholeChat
from .chat_stream import StreamedChat

OBJECT = "text_completion"
_CARRIED = ("model", "max_tokens", "temperature", "top_p", "n", "stop", "seed", "presence_penalty", "frequency_penalty")
_CARRIED_TOO = ("logit_bias", "user", "response_format", "structured_outputs", "guided_json")


def read_request(payload: Json) -> Ask:
    if not isinstance(payload.get("prompt"), str | list):
        raise Refusal(400, "invalid_request", "'prompt' must be a string or a list.")
    prompts = [prompt for prompt in listed(payload["prompt"]) if isinstance(prompt, str | list)]
    request = ChatRequest(payload, {name: name for name in (*_CARRIED, *_CARRIED_TOO)})
    prompt = prompts[0] if len(prompts) == 1 and isinstance(prompts[0], str) else None
    if prompt is None:
        request.lose("a prompt that is not one string")
    else:
        request.add("user", [text_part(prompt)])
    for name in ("suffix", "echo"):
        if payload.get(name):
            request.lose(f"'{name}'")
    ask = request.ask()
    return replace(
        ask,
        choices=ask.choices * max(1, len(prompts)),
        prompt=prompt,
        echoes=tuple(each if isinstance(each, str) else "" for each in prompts) if payload.get("echo") else (),
        untranslatable=ask.untranslatable or (None if payload.get("logprobs") is None else "'logprobs'"),
    )


class _TextChoices(ChatReply):
    chunk_object = OBJECT

    def __init__(self, ask: Ask, gate: Gate) -> None:
        super().__init__(ask, gate)
        self._past_echo: set[int] = set()

    def _texts(self, choice: Json, key: str) -> list[tuple[str, str]]:
        text = choice.get("text") or ""
        if not isinstance(text, str):
            raise malformed("a text that is not a string")
        strays = [item for name in ("message", "delta") if name in choice for item in walk(choice[name], name)]
        return [(CONTENT, text), *strays] if text else strays

    def _feed(self, choice: int, name: str, text: str, whole: bool, running: bool, echo: bool = False) -> int:
        if self.ask.echoes and name == CONTENT and (count := self._echo_in(choice, text)):
            super()._feed(choice, name, text[:count], whole, running, echo=True)
            text = text[count:]
        return super()._feed(choice, name, text, whole, running)

    def _echo_in(self, choice: int, text: str) -> int:
        """How much of the text goes on repeating the prompt. Each prompt has the same number of choices, in order."""
        prompts, done = self.ask.echoes, self.echoed[choice]
        if choice in self._past_echo or not 0 <= choice < self.ask.choices:
            return 0
        expected = prompts[choice * len(prompts) // self.ask.choices][done : done + len(text)]
        count = len(expected) if text.startswith(expected) else 0
        if count < len(text):
            self._past_echo.add(choice)
        return count

    def _own_choice(self, index: int, key: str, body: Json, reason: str | None) -> Json:
        return {"index": index, "text": body.get(CONTENT, ""), "logprobs": None, "finish_reason": reason}


class WholeCompletion(_TextChoices, WholeChat):
    pass


class StreamedCompletion(_TextChoices, StreamedChat):
    @staticmethod
    def _slot(payload: Json) -> Slot | None:
        choice = plain_choice(payload)
        if choice and (text := choice.get("text")) and type(text) is str:
            return (payload.get("id"), choice["index"]), choice, "text"
        return None

    def _waits_for_end(self, choice: Json) -> bool:
        try:
            logprobs = choice.get("logprobs")
            return bool(choice.get("token_ids") or (logprobs and "".join(logprobs["tokens"]) != choice["text"]))
        except (LookupError, TypeError):
            return True

    def _drop_start(self, choice: Json, name: str, count: int) -> None:
        choice["text"] = choice["text"][count:]


COMPLETIONS_FORMAT = Format(COMPLETIONS, read_request, WholeCompletion, StreamedCompletion)
