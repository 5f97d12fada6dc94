"""Where vectors come from: a sentence encoder, whose input embeddings double as word vectors, or a GloVe file."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from ...backends.errors import UsvtError

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_MAX_LINE_BYTES = 2**20


class Encoder(Protocol):
    name: str

    def sentences(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text."""

    def words(self, words: Sequence[str]) -> np.ndarray:
        """A vector for each word; zeros for a word that has none."""


class SentenceEncoder:
    """Loads on first use, so that a run too small for embeddings never waits for torch."""

    def __init__(self, name: str = ENCODER) -> None:
        self.name = name

    @cached_property
    def model(self) -> Any:
        import transformers
        from sentence_transformers import SentenceTransformer

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        try:
            return SentenceTransformer(self.name)
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise UsvtError(
                f"Cannot load {self.name}, which the report needs. Check the network and run this again. ({cause})"
            ) from None

    def sentences(self, texts: Sequence[str]) -> np.ndarray:
        return self.model.encode(list(texts), normalize_embeddings=True, show_progress_bar=False)

    def words(self, words: Sequence[str]) -> np.ndarray:
        table = self.model[0].auto_model.get_input_embeddings().weight.detach().float().cpu().numpy()
        tokenizer = self.model.tokenizer
        vectors = np.zeros((len(words), table.shape[1]), dtype=np.float32)
        for row, pieces in enumerate(tokenizer(list(words), add_special_tokens=False, truncation=True)["input_ids"]):
            if known := [piece for piece in pieces if piece != tokenizer.unk_token_id]:
                vectors[row] = table[known].mean(axis=0)
        return vectors


def read_glove(path: Path, words: Sequence[str]) -> np.ndarray:
    """The vectors of `words` from lines of "word 0.1 0.2 …", with zeros for the rest. A word2vec header is skipped."""
    wanted = {word.encode(): row for row, word in enumerate(words)}
    vectors: np.ndarray | None = None
    try:
        with path.open("rb") as file:
            for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
                fields = line.removeprefix(b"\xef\xbb\xbf").split(maxsplit=1 if vectors is not None else -1)
                if not fields or (vectors is None and len(fields) == 2 and b"".join(fields).isdigit()):
                    continue
                if vectors is None:
                    vectors = np.zeros((len(words), len(_numbers(fields[1:], path, number))), dtype=np.float32)
                # More fields than usual mean a phrase such as "at name@domain.com", which some GloVe files hold.
                if fields[0] in wanted and len(values := line.split()[1:]) <= vectors.shape[1]:
                    vectors[wanted.pop(fields[0])] = _numbers(values, path, number, vectors.shape[1])
    except OSError as error:
        raise UsvtError(f"Cannot read {path}: {error.strerror}.") from None
    if vectors is None:
        raise UsvtError(f"{path} holds no vectors. Give a GloVe text file.")
    return vectors


def _numbers(fields: list[bytes], path: Path, line: int, at_least: int = 2) -> np.ndarray:
    try:
        values = np.array([float(field) for field in fields])
    except ValueError:
        values = np.array([])
    if len(values) < at_least or not (np.abs(values) < 1e6).all():
        raise UsvtError(f"{path}, line {line} is not a word and its numbers. Give an unzipped GloVe text file.")
    return values
