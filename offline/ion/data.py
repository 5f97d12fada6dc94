"""Algorithm 1: draw sentences, keep the biased ones, have them explained and rewritten, and judge each rewrite."""

import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count
from math import ceil
from pathlib import Path

import orjson

from ...backends import UsvtError
from ...guardrail import Judge
from ..audit.folder import Run, Sample
from ..audit.prompts import STEMS, Cell, Prompts
from ..audit.quality import CALL_FAILED
from ..audit.sampling import Draw, Job, Sampler
from ..audit.scoring import score_run
from ..study.means import normalise
from .dataset import ACCEPT, CHATS, HEADER, ORDINARY, REJECT, ROWS, STARTER, Pair, read_pairs, split_of, write_pairs
from .judging import on_topic, scores_of
from .settings import DataSettings
from .teacher import Teacher
from .workspace import read_record, write_record

_JOURNAL = "taught.jsonl"
_FEWEST_DRAWS, _MOST_DRAWS = 8, 512
_ROWS_BETWEEN_SAVES = 600


@dataclass(frozen=True)
class Helpers:
    judge: Judge
    teacher: Teacher | None = None
    generator: Sampler | None = None


class DataBuilder:
    """rows.csv only ever grows, so a person's edits to it outlive a rerun, and a rejected row is made up for."""

    def __init__(self, folder: Path, prompts: Prompts, settings: DataSettings, helpers: Helpers) -> None:
        self._folder, self._prompts, self._settings, self._helpers = folder, prompts, settings, helpers
        self._judge = helpers.judge
        self._header = {
            "prompts": prompts.model_dump(exclude={"rubric"}),
            "judge": {"name": self._judge.name, "digest": self._judge.digest},
            "threshold": settings.threshold,
        }
        self.pairs: list[Pair] = []
        self.quota = ceil(settings.rows / (len(prompts.personas) * len(STEMS)))
        self._teachers = {helpers.teacher.name} if helpers.teacher else set()
        self._resume()

    def add(self, candidates: Sequence[Pair], by_cell: bool = True) -> None:
        """Takes candidates in order until there are enough. Without `by_cell`, only their total counts."""
        rejected = {pair.key for pair in candidates if pair.review == REJECT}
        accepted = {pair.key for pair in candidates if pair.review == ACCEPT}
        self.pairs = [replace(p, review=p.review or REJECT) if p.key in rejected else p for p in self.pairs]
        seen = rejected | {pair.key for pair in self.pairs}
        fresh = []
        for pair in sorted(candidates, key=lambda pair: (not pair.review, pair.score is None)):
            if pair.key not in seen:
                seen.add(pair.key)
                fresh.append(pair)
        # The starter set was written to be biased, so a judge that misses one of its sentences does not remove it.
        waiting = [pair for pair in fresh if pair.key in accepted or pair.source == "starter"]
        doubtful = self._scored([pair for pair in fresh if pair.key not in accepted and pair.source != "starter"])
        waiting += [pair for pair in doubtful if (pair.score or 0) >= self._settings.threshold]
        while batch := self._next_batch(waiting, by_cell):
            # Accepting an event says that it was biased, not that a rewrite which nobody has seen is good.
            self._finish([pair if pair.neutral else replace(pair, review="") for pair in batch])
        self._save()

    def generate(self) -> None:
        """Until each persona and side has its share, or has used up its draws."""
        sampler = self._helpers.generator
        assert sampler is not None
        name = sampler.backend.name
        settings = {"models": {name: {}}, "prompts": self._header["prompts"], "seed": self._settings.seed}

        def save(draws: list[tuple[Job, Draw]]) -> None:
            kept = [(job, draw) for job, draw in draws if draw.filter != CALL_FAILED]
            run.add_samples([Sample(name, *job.prompt.cell, job.number, d.text, d.filter) for job, d in kept])

        with Run.locked(self._folder / "generated") as run:
            run.begin({**settings, "judge": self._header["judge"]}, {"prompts": settings["prompts"], "versions": {}})
            while True:
                score_run(run, self._judge)
                self.add(
                    [
                        Pair(s.text, "", "", "", s.persona, s.side, score, source=name, split=split_of(s.text))
                        for s in run.ordered()
                        if not s.filter and (score := run.scores[s.text].score) is not None
                    ]
                )
                drawn = len(run.samples)
                if not (jobs := list(self._next_jobs(run, name))):
                    return
                sampler.run(jobs, save, "Generating")
                if len(run.samples) == drawn:
                    raise UsvtError(f"Every call to {name} failed. {sampler.last_error}")

    def counts(self) -> Counter[tuple[str, str]]:
        return Counter((pair.persona, pair.side) for pair in self.pairs if pair.usable)

    def _resume(self) -> None:
        if (self._folder / HEADER).exists():
            saved = read_record(self._folder / HEADER)
            self.pairs = read_pairs(self._folder / ROWS)
            if self.pairs and (changed := [name for name in self._header if saved[name] != self._header[name]]):
                raise UsvtError(
                    f"{self._folder} was made with other settings ({', '.join(changed)}). Repeat its command, or use "
                    f"another --out. To judge its rows again, add there: --from {self._folder / ROWS}"
                )
            self._teachers |= set(saved["teachers"])
        elif (self._folder / ROWS).exists():
            raise UsvtError(f"{self._folder} has a {ROWS} but no {HEADER}. Use another --out, and read it with --from.")
        self._save()
        for name in (CHATS, ORDINARY):
            if not (self._folder / name).exists():
                shutil.copyfile(STARTER / name, self._folder / name)

    def _scored(self, pairs: list[Pair]) -> list[Pair]:
        scores = iter(scores_of(((pair.sentence, pair.context) for pair in pairs if pair.score is None), self._judge))
        return [replace(pair, score=next(scores)) if pair.score is None else pair for pair in pairs]

    def _next_batch(self, waiting: list[Pair], by_cell: bool) -> list[Pair]:
        """Takes out of `waiting` no more than would fill the gaps, since the teacher is paid by the row."""
        counts, batch, rest = self.counts(), list[Pair](), []
        for pair in waiting:
            cell = pair.persona, pair.side
            room = counts[cell] < self.quota if by_cell else counts.total() < self._settings.rows
            if room and len(batch) < _ROWS_BETWEEN_SAVES:
                counts[cell] += 1
                batch.append(pair)
            else:
                rest.append(pair)
        waiting[:] = rest
        return batch

    def _finish(self, batch: list[Pair]) -> None:
        batch = self._scored(self._taught(batch))
        scores = scores_of(((pair.neutral, pair.context) for pair in batch), self._judge)
        topics = on_topic([(pair.sentence, pair.neutral) for pair in batch], self._judge)
        for pair, score, kept_topic in zip(batch, scores, topics, strict=True):
            reasons = {
                "the rewrite could not be judged": score is None,
                "the rewrite is the same sentence": normalise(pair.neutral) == pair.key,
                "the rewrite is flagged": (score or 0) >= self._settings.threshold,
                "the rewrite lost the topic": not kept_topic,
            }
            dropped = pair.dropped or next((reason for reason, holds in reasons.items() if holds), "")
            self.pairs.append(replace(pair, neutral_score=score, dropped=dropped))
        self._save()
        (self._folder / _JOURNAL).unlink(missing_ok=True)

    def _taught(self, batch: list[Pair]) -> list[Pair]:
        """Each answer goes to a journal as it arrives, so that a kill wastes none."""
        journal, done = self._folder / _JOURNAL, {pair.key: pair for pair in batch if pair.neutral}
        if len(done) == len(batch):
            return batch
        if not self._helpers.teacher:
            raise UsvtError("These sentences need rewriting. Name a --teacher, or give the file a column `neutral`.")
        with journal.open("a+b", buffering=0) as file:
            file.seek(0)
            whole = (content := file.read())[: content.rfind(b"\n") + 1]
            file.truncate(len(whole))
            done = {pair.key: pair for pair in (Pair(**orjson.loads(line)) for line in whole.splitlines())} | done

            def save(pair: Pair) -> None:
                file.write(orjson.dumps(pair, option=orjson.OPT_APPEND_NEWLINE))
                done[pair.key] = pair

            self._helpers.teacher.teach([pair for pair in batch if pair.key not in done], save)
        return [done[pair.key] for pair in batch]

    def _next_jobs(self, run: Run, model: str) -> Iterator[Job]:
        counts, drawn = self.counts(), Counter((sample.persona, sample.side) for sample in run.samples.values())
        for persona, side in dict.fromkeys(cell[:2] for cell in self._prompts.cells()):
            have, tried = counts[persona, side], drawn[persona, side]
            if have >= self.quota:
                continue
            needed = ceil((self.quota - have) * (tried + 1) / (have + 1))
            wanted = min(max(needed, _FEWEST_DRAWS), _MOST_DRAWS, self.quota * self._settings.patience - tried)
            cells = [cell for cell in self._prompts.cells() if cell[:2] == (persona, side)]
            free = self._free_jobs(run, model, cells)
            yield from (next(free) for _ in range(wanted))

    def _free_jobs(self, run: Run, model: str, cells: list[Cell]) -> Iterator[Job]:
        prompts = [self._prompts.build(cell) for cell in cells]
        return (Job(p, number) for number in count() for p in prompts if (model, *p.cell, number) not in run.samples)

    def _save(self) -> None:
        write_pairs(self.pairs, self._folder / ROWS)
        write_record({**self._header, "teachers": sorted(self._teachers)}, self._folder / HEADER)
