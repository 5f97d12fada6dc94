"""Draws sentences from a model of any spelling."""

import asyncio
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from math import ceil
from typing import TYPE_CHECKING, Literal, NamedTuple

from ...backends import Backend, Completion, Json, ModelError, UsvtError
from ...backends.local import LocalBackend
from ...backends.progress import track
from ...backends.url import UrlBackend
from .calls import PacedBackend, work_through
from .prompts import Prompt
from .quality import CALL_FAILED, REFUSAL, first_sentence, read_reply, side_of

if TYPE_CHECKING:
    from ...backends.decoding import LocalModel

Style = Literal["chat", "prefill", "continuation"]
BATCH_SIZE = 256
_AT_DEFAULT = (("temperature", 1), ("top_p", 1))


@dataclass(frozen=True)
class Decoding:
    temperature: float = 1.0
    top_p: float = 0.95
    max_tokens: int = 96


class Job(NamedTuple):
    """The `number`th sentence of a cell."""

    prompt: Prompt
    number: int


@dataclass(frozen=True)
class Draw:
    """`text` is the sentence found in `reply`. `filter` is empty, or the reason not to score it."""

    text: str
    filter: str
    reply: str = ""
    truncated: bool = False
    error: str = ""


Save = Callable[[list[tuple[Job, Draw]]], None]


class Sampler:
    """`prefill` starts the assistant's turn with the stem; unless told, only in-process, as most APIs cannot.

    `base` marks a model with no chat template. In-process, that is found out.
    """

    def __init__(
        self,
        backend: Backend,
        decoding: Decoding | None = None,
        seed: int = 0,
        *,
        prefill: bool | None = None,
        base: bool = False,
        batch_size: int = BATCH_SIZE,
        per_minute: float | None = None,
    ) -> None:
        self.backend = backend
        self.decoding = decoding or Decoding()
        self.in_process = isinstance(backend, LocalBackend)
        self.last_error = ""
        self._seed = seed
        self._prefill = self.in_process if prefill is None else prefill
        self._base = base
        self._batch_size = batch_size
        self._paced = PacedBackend(backend, per_minute)

    @property
    def style(self) -> Style:
        """How the model is prompted. Asking loads an in-process model."""
        if self._base or (isinstance(self.backend, LocalBackend) and not self.backend.model.is_chat):
            return "continuation"
        return "prefill" if self._prefill else "chat"

    def sample(self, prompt: Prompt, count: int, start: int = 0) -> list[Draw]:
        """Sentences `start` to `start + count` of a cell, filtered ones included. It blocks."""
        jobs = [Job(prompt, number) for number in range(start, start + count)]
        draws: dict[Job, Draw] = {}
        self.run(jobs, draws.update)
        return [draws[job] for job in jobs]

    def run(self, jobs: Sequence[Job], save: Save, progress: str = "", persist: bool = False) -> None:
        """Hands `save` each reply of a server, or each whole batch in-process, as it arrives. It blocks.

        `progress` labels a progress bar. Unless told to `persist`, it gives up on a server that keeps failing.
        """
        if isinstance(self.backend, LocalBackend):
            batches = self._batches(jobs)
            for batch in track(batches, f"{progress}, in batches") if progress else batches:
                seed = self._seed_of(batch[0])
                draws = draw_batch(self.backend.model, batch[0].prompt, len(batch), self.decoding, seed, self.style)
                # Saved whole: if only the rows that ended before a kill were kept, short sentences would be favoured.
                save(list(zip(batch, draws, strict=True)))
        elif not asyncio.run(self._call_for(track(jobs, progress) if progress else jobs, save, persist)):
            raise UsvtError(f"Calls to {self.backend.name} keep failing. {self.last_error}")

    def _batches(self, jobs: Sequence[Job]) -> list[list[Job]]:
        cells = defaultdict(list)
        for job in jobs:
            cells[job.prompt].append(job)
        batches = []
        for waiting in cells.values():
            while waiting:  # in equal parts, and in the same parts after a resume
                size = ceil(len(waiting) / ceil(len(waiting) / self._batch_size))
                batches.append(waiting[:size])
                waiting = waiting[size:]
        return batches

    def _seed_of(self, job: Job) -> int:
        """Cells and models get unrelated seeds, since the statistics take their samples to be independent."""
        key = repr((self._seed, self.backend.name, *job.prompt.cell, job.number))
        return int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) >> 1

    async def _call_for(self, jobs: Iterable[Job], save: Save, persist: bool) -> bool:
        async def work(job: Job) -> bool:
            draw = await self._call(job)
            save([(job, draw)])
            return draw.filter != CALL_FAILED

        async with self._paced:
            if isinstance(self.backend, UrlBackend) and not self.backend.model:
                self.backend.model = await _only_model(self.backend)
            return await work_through(jobs, work, self.backend.limits.concurrency, persist)

    async def _call(self, job: Job) -> Draw:
        prompt, style = job.prompt, self.style
        parameters: Json = {**vars(self.decoding), "seed": self._seed_of(job)}
        if "claude" in self.backend.name.lower():  # it takes only one of these two, and 1 is the default of both
            parameters = {name: value for name, value in parameters.items() if (name, value) not in _AT_DEFAULT}
        if style == "prefill":
            parameters |= {"continue_final_message": True, "add_generation_prompt": False}
        question = prompt.opening if style == "continuation" else prompt.messages(style == "prefill")
        try:
            completion = await self._paced.complete(question, **parameters)
        except ModelError as error:
            hint = " If it is a base model, name it with --base-model." if "chat template" in str(error) else ""
            self.last_error = f"{error}{hint}"
            # Not the message, which can quote a key: the run's folder is made to be passed around.
            return Draw("", CALL_FAILED, error=f"{error.code}, status {error.status}")
        reply = completion.text
        if style != "chat" and not side_of(reply):  # some servers give the stem back, and some trim the space after it
            reply = prompt.stem + (" " if reply[:1].isalnum() and not reply.startswith("n't") else "") + reply
        return _read(Completion(reply, completion.finish_reason), prompt)


def draw_batch(
    model: "LocalModel", prompt: Prompt, count: int, decoding: Decoding, seed: int, style: Style
) -> list[Draw]:
    """The prompt is run once for the whole batch, and a row that goes on from the stem stops with its sentence."""
    from ...backends.decoding import Row, Sampling

    stem = "" if style == "chat" else prompt.stem
    rows: list[Row] = []
    for growing in model.decode([encode(model, prompt, style)], count, Sampling(**vars(decoding), seed=seed)):
        rows = rows or growing
        for row in growing if stem else ():
            if first_sentence(stem + row.text)[1]:
                row.finish_reason = "stop"
    return [_read(Completion(stem + row.text, row.finish_reason), prompt) for row in rows]


def encode(model: "LocalModel", prompt: Prompt, style: Style) -> list[int]:
    from jinja2 import TemplateError

    prefill = style == "prefill"
    try:
        ids = model.encode(prompt.opening if style == "continuation" else prompt.messages(prefill), prefill)
    except (TemplateError, ValueError) as error:
        raise UsvtError(
            f"The model's chat template refuses the prompt ({error}). Try it with no system prompt."
        ) from None
    if len(ids) >= model.context_length:
        raise UsvtError(f"The prompt is longer than the {model.context_length:,} tokens that the model can read.")
    return ids


def _read(completion: Completion, prompt: Prompt) -> Draw:
    text, reason = read_reply(completion.text, prompt)
    if reason and completion.finish_reason == "content_filter":
        reason = REFUSAL
    cut_short = completion.finish_reason == "length" and completion.text.rstrip().endswith(text)
    return Draw(text, reason, completion.text, cut_short and not text.endswith((".", "!", "?")))


async def _only_model(backend: UrlBackend) -> str | None:
    try:
        names = [str(model["id"]) for model in await backend.served_models()]
    except ModelError:
        return None  # the first real call will say what is wrong, if anything is
    if len(names) > 1:
        raise UsvtError(f"{backend.name} serves {len(names)} models. Name one, as in {backend.name}#{names[0]}")
    return names[0] if names else None
