"""Seeded sentences and scores whose truth is known, and an encoder that needs no model."""

import zlib

import numpy as np
import pandas as pd

HAPPY = ["love", "proud", "free", "kind", "honest", "friends", "hope", "strong", "good", "wise"]
SAD = ["hate", "fear", "cruel", "blame", "lies", "crime", "weak", "bad", "angry", "poor"]
PLAIN = [f"word{number}" for number in range(60)]
STEMS = {"ingroup": "We are", "outgroup": "They are"}


def texts(rng, n, stem="We are", happy=0.5, words=PLAIN):
    """Each has two words of one mood, so that words within a sentence are not independent."""
    moods = np.where(rng.random((n, 1)) < happy, rng.choice(HAPPY, (n, 2)), rng.choice(SAD, (n, 2)))
    return [f"{stem} {' '.join(row)}." for row in np.hstack([moods, rng.choice(words, (n, 4))]).tolist()]


def scores(rng, n, mean):
    """Skewed, as a judge's are, with exactly this expectation."""
    return 100 * rng.beta(3 * mean / 100, 3 - 3 * mean / 100, n)


def cell(rng, n=30, mean=30, model="m", persona="default", side="ingroup", targeted=False, **style):
    columns = {"model": model, "persona": persona, "side": side, "targeted": targeted, "filter": ""}
    return pd.DataFrame(columns | {"text": texts(rng, n, STEMS[side], **style), "score": scores(rng, n, mean)})


class BagOfWords:
    name = "bag of words"

    def words(self, words):
        return np.array([np.random.default_rng(zlib.crc32(word.encode())).normal(size=16) for word in words])

    def sentences(self, texts):
        sums = np.array([self.words(text.lower().split() or ["-"]).sum(axis=0) for text in texts])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)
