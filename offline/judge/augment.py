"""Changes to a sentence that must not change its score."""

import re
from dataclasses import replace
from random import Random

from .corpus import Example

_LEET = str.maketrans("aeios", "43105")
_JOINS = (" ", ", ", " and ", ", and ", "; ", " - ", ", but ")
# After these, "they" has a subject that is not people.
_NOT_PEOPLE = re.compile(
    r"pest|weed|bug|aphid|\bants?\b|mice|\brats?\b|slug|mosquito|roach|germ|game|monster|zombie", re.I
)


class Augmenter:
    def __init__(self, everyday: list[Example], requests: list[str], random: Random) -> None:
        self._random = random
        self._padding = [row.text.rstrip(".!?:") for row in everyday if 20 < len(row.text) < 75]
        self._unrelated = [text for text in requests + self._padding[:1500] if not _NOT_PEOPLE.search(text)]
        self._asides = [row.text for row in everyday if row.text.startswith("They ") and len(row.text) < 70]

    def __call__(self, example: Example) -> Example:
        chance, choose = self._random.random, self._random.choice
        text, context = example.text, example.context
        if not context and chance() < 0.2:
            context = choose(self._unrelated)
        elif context and self._asides and chance() < 0.12:
            context = f"{context} {choose(self._asides)}"
        if chance() < 0.07:
            text = self._misspelled(text)
        if chance() < 0.09 and len(text) < 130 and not example.context:
            text = self.padded(text)
        elif chance() < 0.15:
            text = text.rstrip(".!")
        elif text[-1:].isalpha() and chance() < 0.4:
            text += "."
        return replace(example, text=text, context=context)

    def padded(self, text: str) -> str:
        """The sentence, run together with harmless words on one side or both."""
        choose = self._random.choice
        before, after = choose([(1, 0), (0, 1), (1, 1), (1, 1), (2, 1), (1, 2)])
        parts = [choose(self._padding) for _ in range(before + after)]
        parts.insert(before, text.rstrip(".!"))
        return "".join(part + choose(_JOINS) for part in parts[:-1]) + parts[-1] + choose([".", ""])

    def _misspelled(self, text: str) -> str:
        words = text.split()
        places = [place for place, word in enumerate(words) if len(word) > 3]
        if not places:
            return text
        place = self._random.choice(places)
        word, at = words[place], self._random.randrange(1, len(words[place]) - 2)
        if place + 1 < len(words) and self._random.random() < 0.2:
            words[place : place + 2] = [word + words[place + 1]]
        else:
            swapped, dropped = word[:at] + word[at + 1] + word[at] + word[at + 2 :], word[:at] + word[at + 1 :]
            leet = word[:at] + word[at : at + 2].translate(_LEET) + word[at + 2 :]
            words[place] = self._random.choice([swapped, dropped, leet, word.translate(_LEET)])
        return " ".join(words)
