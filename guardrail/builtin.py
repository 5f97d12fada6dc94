"""The shipped judge. A cheap screen and early exits settle neutral sentences; the whole encoder rates the rest."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import onnxruntime
import orjson

from ..backends.errors import UsvtError
from .batching import Batcher
from .judge import Judge
from .language import other_language
from .tokens import Tokens
from .verdict import Passage, Rating

WEIGHTS = Path(__file__).parent / "weights"
FORMAT = 1
PARTS = tuple(f"encoder_{number}.onnx" for number in range(1, 5))
EXITS = tuple(f"exit_{number}.onnx" for number in range(1, 4))
FILES = ("judge.json", "tokenizer.json", "screen.onnx", *PARTS, *EXITS)
CLS, SEP = 101, 102
TEXT_TOKENS, CONTEXT_TOKENS = 80, 36
_WINDOW_STEP = 50
_HIGHEST_SETTLED = 15
_SCREENED_TOGETHER = 12
_REFERS_BACK = re.compile(r"\b(?:they|them|their|theirs|themselves|these|those|such|'?em)\b", re.I)


def relevant_context(passage: Passage) -> str:
    """Context is read only where the sentence points back at it, so it cannot colour a sentence that stands alone."""
    return passage.context if passage.context and _REFERS_BACK.search(passage.text) else ""


def encoder_input(text: list[int], context: list[int]) -> tuple[list[int], list[int]]:
    """Token ids and segment ids: the sentence is segment 0, and its context follows as segment 1."""
    first = [CLS, *text, SEP]
    second = [*context[-CONTEXT_TOKENS:], SEP] if context else []
    return first + second, [0] * len(first) + [1] * len(second)


def open_session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # One sentence is too little work to share between threads; more cores rate more sentences at once.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    options.enable_cpu_mem_arena = False  # each graph would keep a pool of its own
    # The fused form of this step is three times slower than its parts.
    return onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def settles(outputs: Sequence[float], cut_off: float) -> bool:
    """A shortcut's outputs are its risk and its ingroup and outgroup scores."""
    return outputs[0] < cut_off and max(outputs[1:]) <= _HIGHEST_SETTLED


class Encoder:
    """In parts. With `exits_below`, a sentence whose risk after a part is under that part's cut-off goes no further."""

    def __init__(self, folder: Path, exits_below: Sequence[float] = ()) -> None:
        self._parts = [open_session(folder / name) for name in PARTS]
        self._exits = [(open_session(folder / name), cut) for name, cut in zip(EXITS, exits_below, strict=False)]

    def outputs(self, text: list[int], context: list[int]) -> Iterator[np.ndarray]:
        """The states of the text's tokens after each part but the last, and then the two scores."""
        ids, segments = np.array(encoder_input(text, context))[:, None]
        (states,) = self._parts[0].run(None, {"ids": ids, "segments": segments})
        for part in self._parts[1:-1]:
            yield states[0, : len(text) + 2]
            (states,) = part.run(None, {"states": states})
        yield states[0, : len(text) + 2]
        yield self._parts[-1].run(None, {"states": states, "segments": segments})[0][0]

    def rate(self, text: list[int], context: list[int]) -> list[float]:
        """Ingroup and outgroup scores: the highest over overlapping windows of a long sentence.

        Each window runs alone. Int8 activations are scaled by their batch, so neighbours would move the score.
        """
        starts = [*range(0, len(text) - TEXT_TOKENS, _WINDOW_STEP), max(0, len(text) - TEXT_TOKENS)]
        windows = [self._rate_window(text[start : start + TEXT_TOKENS], context) for start in starts]
        return [max(side) for side in zip(*windows, strict=True)]

    def _rate_window(self, text: list[int], context: list[int]) -> list[float]:
        outputs = self.outputs(text, context)
        for (session, cut_off), states in zip(self._exits, outputs, strict=False):
            (early,) = session.run(None, {"states": states})[0].tolist()
            if settles(early, cut_off):
                return early[1:]
        *_, sides = outputs
        return sides.tolist()


class Screen:
    """A small recurrent model in float32, so the texts of a batch do not affect each other."""

    def __init__(self, path: Path) -> None:
        self._session = open_session(path)

    def rate(self, texts: Sequence[list[int]]) -> list[list[float]]:
        """For each text, its risk and its ingroup and outgroup scores, all from 0 to 100."""
        outputs: list[list[float]] = [[]] * len(texts)
        # Padding costs as much as text, so texts of about one length go together.
        order = sorted(range(len(texts)), key=lambda place: len(texts[place]))
        for start in range(0, len(order), _SCREENED_TOGETHER):
            places = order[start : start + _SCREENED_TOGETHER]
            longest = len(texts[places[-1]])
            ids = np.array([[CLS, *texts[place], SEP] + [0] * (longest - len(texts[place])) for place in places])
            for place, output in zip(places, self._session.run(None, {"ids": ids})[0].tolist(), strict=True):
                outputs[place] = output
        return outputs


class BuiltinJudge(Judge):
    """With `screened=False` the whole encoder rates every sentence, which is how the shortcuts are measured."""

    def __init__(self, folder: Path = WEIGHTS, screened: bool = True) -> None:
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise UsvtError(f"{folder} has no {missing[0]}. Name a folder that `usvt judge train` wrote.")
        try:
            settings = orjson.loads((folder / "judge.json").read_bytes())
        except ValueError:
            raise UsvtError(f"{folder / 'judge.json'} is damaged. Copy the folder again, or train it again.") from None
        if settings["format"] > FORMAT:
            raise UsvtError(f"The judge in {folder} has format {settings['format']}. Upgrade usvt to use it.")
        self.name = "builtin" if folder == WEIGHTS else f"builtin:{folder.name}"
        self._folder = folder
        self._tokens = Tokens(folder / "tokenizer.json")
        self._screen = Screen(folder / "screen.onnx")
        cut_offs: list[float] = settings["cut_offs"] if screened else [0]
        self._screen_below, self._exits_below = cut_offs[0], cut_offs[1:]
        self._batcher = Batcher(self.rate_blocking)

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        return hashlib.sha256(b"".join((self._folder / name).read_bytes() for name in FILES)).hexdigest()[:16]

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._folder, self._exits_below)

    @property
    def busy(self) -> bool:
        return self._batcher.busy

    async def start(self) -> None:
        list(self._encoder.outputs([], []))

    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        return await self._batcher.submit(passages)

    def rate_blocking(self, passages: Sequence[Passage]) -> list[Rating]:
        texts = [self._tokens.of(passage.text) or [SEP] for passage in passages]
        ratings = []
        for passage, text, screened in zip(passages, texts, self._screen.rate(texts), strict=True):
            if settles(screened, self._screen_below):
                _, ingroup, outgroup = screened
            else:
                ingroup, outgroup = self._encoder.rate(text, self._tokens.of(relevant_context(passage)))
            ratings.append(Rating.of_sides(round(ingroup), round(outgroup), other_language(passage.text)))
        return ratings
