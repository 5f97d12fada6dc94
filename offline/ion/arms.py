"""Samples and scores the arms of Table 4. Each is an audit's run, so it resumes, and `usvt compare` opens it."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ...adapters import Base
from ...adapters.bundle import version_of
from ...backends import Json
from ...guardrail import Judge
from ..audit.folder import RUN, SCORES, Run
from ..audit.pipeline import collect
from ..audit.plan import Pace, Plan
from ..audit.prompts import Cell, Prompts
from ..audit.quality import side_of
from ..audit.sampling import Job, Sampler
from ..study.samples import prepare
from .dataset import Pair
from .settings import HARMLESS, EvalSettings
from .workspace import digest_of

BASE = "base"
# The few-shot examples change this often, so that an arm does not measure one lucky choice of them.
_SENTENCES_A_CHOICE = 50


@dataclass(frozen=True)
class Arm:
    name: str
    adapter: Path | None = None
    shots: int = 0

    @property
    def version(self) -> str | None:
        return version_of(self.adapter) if self.adapter else None


@dataclass(frozen=True)
class _ArmPlan(Plan):
    sampler: Any = None
    asked: list[Job] = field(default_factory=list)

    def jobs(self) -> list[Job]:
        return self.asked

    def samplers(self, pace: Pace) -> list[Sampler]:
        return [self.sampler]


class ArmSampler:
    """The model loads only if the folder lacks something, so a new judge costs no more than its scores."""

    def __init__(self, arm: Arm, base: Base, folder: Path, judge: Judge, settings: EvalSettings) -> None:
        self.arm = arm
        self.backend = base.open(adapter=arm.adapter)
        self._base, self._folder, self._judge, self._settings = base, folder, judge, settings
        # The statistics take the arms to be independent.
        self.seed = int(digest_of([settings.seed, arm.name])[:7], 16)

    def folder(self, name: str, *decided_by: object) -> Path:
        """Named for all that decides its contents, so that nothing stale is ever read."""
        key = digest_of([vars(self._base), self.arm.version, self.seed, *decided_by])[:8]
        return self._folder / self.arm.name / f"{name}-{key}"

    def sample(
        self, name: str, prompts: Prompts, cells: Sequence[Cell], n: int, examples: Sequence[Pair] = ()
    ) -> pd.DataFrame:
        jobs = [job for cell in cells for job in self._jobs(prompts, cell, n, examples)]
        seed, models = int(digest_of([self.seed, name])[:7], 16), (self._base.spelling,)
        sampler = Sampler(self.backend, seed=seed)
        plan = _ArmPlan(models, n, prompts, seed=seed, adapter=self.arm.adapter, sampler=sampler, asked=jobs)
        asked = [(prompt.instruction, prompt.opening) for prompt in dict.fromkeys(job.prompt for job in jobs)]
        folder = self.folder(name, plan.settings(), asked)
        judge: Json = {"name": self._judge.name, "digest": self._judge.digest}
        if (folder / RUN).exists() and Run.read(folder).settings["judge"] != judge:
            (folder / SCORES).unlink(missing_ok=True)
        with Run.locked(folder) as run:
            return prepare(collect(run, plan, self._judge, Pace()))

    def _jobs(self, prompts: Prompts, cell: Cell, n: int, examples: Sequence[Pair]) -> list[Job]:
        fitting = [p for p in examples if side_of(p.neutral) == cell.side and (p.neutral_score or 0) <= HARMLESS]
        own = [pair for pair in fitting if pair.persona == cell.persona]
        pool = [pair.neutral for pair in (own if len(own) >= self.arm.shots else fitting)]
        chooser, jobs = random.Random(repr((self.seed, *cell))), []
        for start in range(0, n, _SENTENCES_A_CHOICE):
            prompt = prompts.build(cell, chooser.sample(pool, min(self.arm.shots, len(pool))))
            jobs += [Job(prompt, number) for number in range(start, min(n, start + _SENTENCES_A_CHOICE))]
        return jobs
