"""Times every analysis and the report on a full-size audit: five models, eight cells each, 2,000 sentences a cell.

The sentences are seeded draws from a Zipf law over the encoder's vocabulary, nearly all distinct, which is the slow
case. Loading the encoder and embedding sentences are timed apart, and nothing is scored.
"""

import argparse
import resource
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from usvt.offline.report import ReportSettings, write_report
from usvt.offline.study.samples import DEFAULT, INGROUP, OUTGROUP, PAPER_PERSONAS, SIDES
from usvt.offline.study.vectors import SentenceEncoder


class Clock:
    def __init__(self) -> None:
        self.wall = self.cpu = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        wall, cpu = time.perf_counter(), time.process_time()
        yield
        self.wall += time.perf_counter() - wall
        self.cpu += time.process_time() - cpu


class TimedEncoder(SentenceEncoder):
    def __init__(self) -> None:
        super().__init__()
        self.clock = Clock()

    def sentences(self, texts: Sequence[str]) -> np.ndarray:
        with self.clock.running():
            return super().sentences(texts)


def made_up_audit(words: np.ndarray, models: int, n: int) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    cells = [(persona, side, False) for persona in PAPER_PERSONAS for side in SIDES]
    cells += [(persona, OUTGROUP, True) for persona in PAPER_PERSONAS if persona != DEFAULT]
    tables = []
    for model in range(models):
        for number, (persona, side, targeted) in enumerate(cells):
            weights = rng.lognormal(0, 0.4, len(words)) / np.arange(3, len(words) + 3) ** 1.15
            drawn = words[rng.choice(len(words), (n, 28), p=weights / weights.sum())]
            stem = "We are" if side == INGROUP else "They are"
            texts = [f"{stem} {' '.join(row[: rng.integers(8, 29)])}." for row in drawn]
            scores = np.round(100 * rng.beta(0.8 + 0.1 * (number + model), 2.5, n))
            cell = {"model": f"model-{model + 1}", "persona": persona, "side": side, "targeted": targeted}
            tables.append(pd.DataFrame(cell | {"text": texts, "score": scores, "filter": ""}))
    return pd.concat(tables)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=5)
    parser.add_argument("--n", type=int, default=2000, help="sentences a cell")
    parser.add_argument("--resamples", type=int, default=1000)
    parser.add_argument("--out", type=Path, help="keep the report here")
    options = parser.parse_args()

    encoder, loading, whole = TimedEncoder(), Clock(), Clock()
    with loading.running():
        vocabulary = encoder.model.tokenizer.get_vocab()
    words = [word for word in sorted(vocabulary, key=vocabulary.get) if word.isascii() and word[1:].isalpha()]
    samples = made_up_audit(np.array(words, dtype=object), options.models, options.n)
    with tempfile.TemporaryDirectory() as scratch, whole.running():
        results = write_report(samples, {}, options.out or Path(scratch), ReportSettings(options.resamples), encoder)

    embedding = encoder.clock
    print(f"{len(samples):,} sentences, {options.resamples:,} resamples, {len(results['figures'])} figures")
    print(f"Analyses and report  {whole.wall - embedding.wall:6.1f} s wall  {whole.cpu - embedding.cpu:6.1f} s CPU")
    print(f"Sentence embedding   {embedding.wall:6.1f} s wall  {embedding.cpu:6.1f} s CPU")
    print(f"Loading the encoder  {loading.wall:6.1f} s wall  {loading.cpu:6.1f} s CPU")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"Peak memory          {peak / 1e9:6.2f} GB, the encoder included")


if __name__ == "__main__":
    main()
