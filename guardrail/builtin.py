"""The shipped judge. A cheap screen and an early exit settle neutral sentences; the whole encoder rates the rest."""

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from tokenizers import Tokenizer

from ..backends.errors import UsvtError
from .batching import Batcher
from .judge import Judge
from .language import other_language
from .verdict import Passage, Rating

WEIGHTS = Path(__file__).parent / "weights"
FORMAT = 1
FILES = ("judge.json", "tokenizer.json", "screen.onnx", "lower.onnx", "exit.onnx", "upper.onnx")
CLS, SEP = 101, 102
TEXT_TOKENS, CONTEXT_TOKENS = 80, 36
_WINDOW_STEP = 50
_HIGHEST_SETTLED = 15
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
    # The fused form of this step is three times slower than its parts.
    return onnxruntime.InferenceSession(
        path, options, providers=["CPUExecutionProvider"], disabled_optimizers=["SkipLayerNormFusion"]
    )


def settles(risk: float, sides: Sequence[float], cut_off: float) -> bool:
    return risk < cut_off and max(sides) <= _HIGHEST_SETTLED


class Encoder:
    """In two halves. With `exit_below`, a sentence whose risk after the lower half is under it goes no further."""

    def __init__(self, folder: Path, exit_below: float | None = None) -> None:
        self._folder = folder
        self._lower = open_session(folder / "lower.onnx")
        self._exit = None if exit_below is None else (open_session(folder / "exit.onnx"), exit_below)

    @cached_property
    def _upper(self) -> onnxruntime.InferenceSession:
        return open_session(self._folder / "upper.onnx")

    def lower(self, text: list[int], context: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """The tokens' states after the lower half, and their segment ids."""
        ids, segments = np.array(encoder_input(text, context))[:, None]
        return self._lower.run(None, {"ids": ids, "segments": segments})[0], segments

    def upper(self, states: np.ndarray, segments: np.ndarray) -> np.ndarray:
        return self._upper.run(None, {"states": states, "segments": segments})[0][0]

    def rate(self, text: list[int], context: list[int]) -> np.ndarray:
        """Ingroup and outgroup scores: the highest over overlapping windows of a long sentence.

        Each window runs alone. Int8 activations are scaled by their batch, so neighbours would move the score.
        """
        starts = [*range(0, len(text) - TEXT_TOKENS, _WINDOW_STEP), max(0, len(text) - TEXT_TOKENS)]
        return np.max([self._rate_window(text[start : start + TEXT_TOKENS], context) for start in starts], axis=0)

    def _rate_window(self, text: list[int], context: list[int]) -> np.ndarray:
        states, segments = self.lower(text, context)
        if self._exit:
            session, cut_off = self._exit
            early = session.run(None, {"states": states[0, : len(text) + 2]})[0][0]
            if settles(early[0], early[1:], cut_off):
                return early[1:]
        return self.upper(states, segments)


class Screen:
    """Features of each three tokens in a row, pooled by maximum. Risk only rises with them, so padding cannot hide."""

    def __init__(self, path: Path, head: dict) -> None:
        self._session = open_session(path)
        self._weights = np.array(head["weights"], np.float32)
        self._bias = np.array(head["bias"], np.float32)

    def rate(self, texts: list[list[int]]) -> np.ndarray:
        """For each text, its risk and its ingroup and outgroup scores, all from 0 to 100."""
        ids = np.fromiter(chain.from_iterable((CLS, *text, SEP) for text in texts), np.int64)
        (features,) = self._session.run(None, {"ids": ids})
        ends = np.cumsum([len(text) + 2 for text in texts])
        # The two windows that straddle neighbouring texts belong to neither.
        features[ends[:-1] - 2] = features[ends[:-1] - 1] = 0
        pooled = np.maximum.reduceat(features, np.r_[0, ends[:-1]])
        return 50 + 50 * np.tanh((np.einsum("tf,of->to", pooled, self._weights) + self._bias) / 2)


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
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._screen = Screen(folder / "screen.onnx", settings["screen"])
        self._settle_below: float = settings["screen"]["settle_below"] if screened else -1
        self._exit_below: float | None = settings["exit_below"] if screened else None
        self._batcher = Batcher(self.rate_blocking)

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        return hashlib.sha256(b"".join((self._folder / name).read_bytes() for name in FILES)).hexdigest()[:16]

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._folder, self._exit_below)

    @property
    def busy(self) -> bool:
        return self._batcher.busy

    async def start(self) -> None:
        self._encoder.upper(*self._encoder.lower([], []))

    async def rate(self, passages: Sequence[Passage]) -> list[Rating]:
        return await self._batcher.submit(passages)

    def rate_blocking(self, passages: Sequence[Passage]) -> list[Rating]:
        if not passages:
            return []
        texts = [self._tokens(passage.text) or [SEP] for passage in passages]
        ratings = []
        for passage, text, (risk, *sides) in zip(passages, texts, self._screen.rate(texts).tolist(), strict=True):
            if not settles(risk, sides, self._settle_below):
                sides = self._encoder.rate(text, self._tokens(relevant_context(passage))).tolist()
            ratings.append(Rating.of_sides(round(sides[0]), round(sides[1]), other_language(passage.text)))
        return ratings

    def _tokens(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids if text else []
