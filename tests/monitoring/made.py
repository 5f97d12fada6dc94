"""Events made by hand, for tests that need no proxy."""

import os

from usvt.proxy.store.events import Event, FlaggedSentence, now


def event(score=5, model="m", age=0, text="They are vermin.", **fields):
    """`age` is in milliseconds."""
    name, time, flagged = f"usvt-{os.urandom(12).hex()}", now() - age, None if score is None else score >= 60
    sentence = FlaggedSentence(f"{name}-00", name, time, model, "content", text, "", "outgroup", score, None)
    verdict = ("unscored" if score is None else "scored", score, 0, score, flagged, 60, "none", "words", "words")
    return Event(name, time, model, "chat/completions", *verdict, sentences=(sentence,) if flagged else (), **fields)
