"""The part of an OpenAI request that an in-process model can serve."""

from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from .base import Json
from .errors import ModelError

if TYPE_CHECKING:
    from .decoding import Sampling

_DEFAULT_MAX_TOKENS = 512
_UNSUPPORTED = ("tools", "functions", "audio", "logprobs", "logit_bias", "echo", "suffix")


class _TextPart(BaseModel):
    type: Literal["text"]
    text: str


class _Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[_TextPart] = ""

    def plain(self) -> Json:
        text = self.content if isinstance(self.content, str) else "\n".join(part.text for part in self.content)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


class LocalRequest(BaseModel):
    messages: list[_Message] | None = Field(None, min_length=1)
    prompt: str = ""
    n: int = Field(1, ge=1, le=16)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0.7, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(50, ge=0)
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: str | list[str] = []
    stream: bool = False
    stream_options: Json | None = None
    continue_final_message: bool = False

    @classmethod
    def parse(cls, payload: Json, chat: bool) -> Self:
        asked = [name for name in _UNSUPPORTED if payload.get(name)]
        if payload.get("response_format") not in (None, {"type": "text"}):
            asked.append("response_format")
        if asked:
            message = f"An in-process model cannot serve '{asked[0]}'. Leave it out, or use a server such as vLLM."
            raise ModelError(message, 400, "unsupported")
        given = {name: value for name, value in payload.items() if value is not None}
        if isinstance(given.get("prompt"), list) and len(given["prompt"]) == 1:  # as LangChain sends it
            given["prompt"] = given["prompt"][0]
        try:
            return cls.model_validate({**given, "messages": given.get("messages", []) if chat else None})
        except ValidationError as error:
            problem = error.errors()[0]
            place = ".".join(map(str, problem["loc"][:3]))
            raise ModelError(
                f"An in-process model cannot take '{place}': {problem['msg']}.", 400, "invalid_request"
            ) from None

    @property
    def conversation(self) -> str | list[Json]:
        return [message.plain() for message in self.messages] if self.messages else self.prompt

    @property
    def characters(self) -> int:
        conversation = self.conversation
        return len(conversation) if isinstance(conversation, str) else sum(len(m["content"]) for m in conversation)

    @property
    def stops(self) -> list[str]:
        return [stop for stop in ([self.stop] if isinstance(self.stop, str) else self.stop) if stop]

    def sampling(self) -> "Sampling":
        from .decoding import Sampling

        max_tokens = self.max_completion_tokens or self.max_tokens or _DEFAULT_MAX_TOKENS
        return Sampling(max_tokens, self.temperature, self.top_p, self.top_k, self.seed)
