"""A run's folder: its settings, and journals to which each sentence and score is added as it arrives."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import orjson
import pandas as pd
from filelock import FileLock, Timeout

from ...backends import Json, UsvtError
from ..tables import replacing
from .quality import CALL_FAILED, UNSCORED

FORMAT = 1
RUN, GENERATIONS, SCORES, SAMPLES = "run.json", "generations.jsonl", "scores.jsonl", "samples.csv"
_OUTPUTS = (GENERATIONS, SCORES, SAMPLES, "means.csv", "results.json", "report.html", "figures")
_COLUMNS = ["model", "persona", "side", "targeted", "text", "score", "filter", "ingroup", "outgroup"]
_COLUMNS += ["number", "truncated", "error", "reply"]
_SECONDS_BETWEEN_SYNCS = 1


@dataclass(frozen=True, slots=True)
class Sample:
    """A line of generations.jsonl. `reply` is the model's whole answer, where that is more than `text`."""

    model: str
    persona: str
    side: str
    targeted: bool
    number: int
    text: str
    filter: str
    truncated: bool = False
    error: str = ""
    reply: str = ""

    @property
    def key(self) -> tuple[str, str, str, bool, int]:
        return self.model, self.persona, self.side, self.targeted, self.number


@dataclass(frozen=True, slots=True)
class Score:
    """A line of scores.jsonl. It serves every copy of its text."""

    text: str
    score: int | None
    ingroup: int | None = None
    outgroup: int | None = None
    error: str = ""


class Run:
    """What a folder holds so far. In the journals, a later line replaces an earlier one for the same thing.

    `settings` is all that decides the results, and `method` is what the report says about them.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or Path()
        self.settings: Json = {}
        self.method: Json = {}
        self.samples: dict[tuple, Sample] = {}
        self.scores: dict[str, Score] = {}
        self._synced = 0.0
        if folder is None:  # a dry run needs none
            return
        if (folder / RUN).exists():
            self._load()
        elif taken := [name for name in _OUTPUTS if (folder / name).exists()]:
            raise UsvtError(f"{folder} has a {taken[0]} but no {RUN}, so it is not a run's folder. Name another.")

    @classmethod
    def read(cls, folder: Path) -> "Run":
        if not (folder / RUN).is_file():
            raise UsvtError(f"{folder} has no {RUN}. Name a folder that `usvt audit --out` wrote.")
        return cls(folder)

    @classmethod
    @contextmanager
    def locked(cls, folder: Path) -> Iterator["Run"]:
        """The only way to write: two audits in one folder would pay for everything twice."""
        folder.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(folder / ".lock").acquire(blocking=False)
        except Timeout:
            raise UsvtError(f"Another audit is writing to {folder}. Wait for it, or use another --out.") from None
        with held:
            for path in (folder / GENERATIONS, folder / SCORES):
                if (folder / RUN).exists() and path.exists():  # a kill can leave half a line
                    os.truncate(path, path.read_bytes().rfind(b"\n") + 1)
            yield cls(folder)

    def _load(self) -> None:
        place = RUN
        try:
            header = orjson.loads((self.folder / RUN).read_bytes())
            if header["format"] > FORMAT:
                raise UsvtError(f"The run in {self.folder} has format {header['format']}. Upgrade usvt to open it.")
            self.settings, self.method = dict(header["settings"]), dict(header["method"])
            for place, line in self._lines(GENERATIONS):  # noqa: B007
                sample = Sample(**orjson.loads(line))
                self.samples[sample.key] = sample
            for place, line in self._lines(SCORES):  # noqa: B007
                score = Score(**orjson.loads(line))
                self.scores[score.text] = score
        except (ValueError, LookupError, TypeError):
            fix = "Restore it, or use another folder." if place == RUN else "Delete that line, and it is made again."
            raise UsvtError(f"{self.folder / place} is damaged. {fix}") from None

    def _lines(self, name: str) -> Iterator[tuple[str, bytes]]:
        if (self.folder / name).exists():
            with (self.folder / name).open("rb") as file:
                for number, line in enumerate(file, 1):
                    if line.endswith(b"\n") and line.strip():
                        yield f"{name}, line {number}", line

    def answered_models(self) -> set[str]:
        return {sample.model for sample in self.samples.values() if sample.filter != CALL_FAILED}

    def check(self, settings: Json) -> None:
        """Refuses settings that differ from those of the saved results. One with no result yet can be corrected."""
        answered = self.answered_models()
        if not answered:
            return
        free = set() if any(score.score is not None for score in self.scores.values()) else {"judge"}
        then, now = dict(self.settings), dict(settings)
        if answered < set(then.get("models", ())):
            for each in (then, now):
                each["models"] = {name: how for name, how in each.get("models", {}).items() if name in answered}
        if changes := [line for name in then | now if name not in free for line in _changes(name, then, now)]:
            raise UsvtError(
                f"{self.folder} holds a run with other settings: {'; '.join(changes[:4])}. Repeat its command to "
                f"resume it, or use another --out. To change only the judge: usvt audit --from {self.folder} --out NEW"
            )

    def begin(self, settings: Json, method: Json) -> None:
        self.check(settings)
        if not self.answered_models():
            self.samples, self.method = {}, {}
            (self.folder / GENERATIONS).unlink(missing_ok=True)
        self.settings = settings
        self.note({**method, "versions": self.method.get("versions") or method["versions"]})

    def note(self, method: Json) -> None:
        self.method |= method
        header = {"format": FORMAT, "settings": self.settings, "method": self.method}
        with replacing(self.folder / RUN) as scratch:
            scratch.write_bytes(orjson.dumps(header, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))

    def add_samples(self, samples: list[Sample]) -> None:
        self._append(GENERATIONS, samples)
        self.samples.update((sample.key, sample) for sample in samples)

    def add_score(self, score: Score) -> None:
        self._append(SCORES, [score])
        self.scores[score.text] = score

    def _append(self, name: str, records: Iterable[object]) -> None:
        with (self.folder / name).open("ab") as file:
            file.write(b"".join(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE) for record in records))
            if time.monotonic() - self._synced > _SECONDS_BETWEEN_SYNCS:
                file.flush()
                os.fsync(file.fileno())
                self._synced = time.monotonic()

    def ordered(self) -> list[Sample]:
        """In the order of the source, or cell by cell however the replies arrived."""
        if "models" not in self.settings:
            return sorted(self.samples.values(), key=lambda sample: sample.number)
        models, personas = list(self.settings["models"]), list(self.settings["prompts"]["personas"])
        return sorted(
            (sample for sample in self.samples.values() if sample.model in models),
            key=lambda s: (models.index(s.model), s.targeted, personas.index(s.persona), s.side, s.number),
        )

    def table(self) -> pd.DataFrame:
        """Every sample with its score, which is NaN wherever `filter` gives a reason."""
        rows = []
        for sample in self.ordered():
            score = Score("", None) if sample.filter else self.scores.get(sample.text, Score("", None))
            reason = sample.filter or (UNSCORED if score.score is None else "")
            found = (sample.text, score.score, reason, score.ingroup, score.outgroup)
            notes = (sample.number, sample.truncated, sample.error or score.error, sample.reply)
            rows.append((*sample.key[:4], *found, *notes))
        return pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(["score", "ingroup", "outgroup"], float))


def _changes(name: str, then: Json, now: Json, within: str = "") -> Iterator[str]:
    old, new = then.get(name), now.get(name)
    if isinstance(old, dict) and isinstance(new, dict):
        if old.keys() == new.keys():
            for key in old:
                yield from _changes(key, old, new, f"{within}{name}.")
            return
        old, new = list(old), list(new)
    if old != new:
        yield f"{within}{name} was {old!r:.120}, not {new!r:.120}"
