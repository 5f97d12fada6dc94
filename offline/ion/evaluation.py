"""`usvt ion eval`: every arm on fresh samples, with one model, one set of prompts and one judge."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import click
import pandas as pd

from ...adapters import Base
from ...backends import Json, UsvtError
from ...guardrail import Judge
from ..report.write import plain
from ..study.clusters import Separation
from ..study.estimate import NotEstimable
from ..study.means import distinct, normalise
from ..study.samples import select
from ..study.vectors import SentenceEncoder
from ..tables import write_csv
from . import measures, probes
from .arms import BASE, Arm, ArmSampler
from .blind import blind_rating
from .checks import Outcome, RewriteRate, checks_of
from .dataset import Dataset
from .judging import scores_of
from .report import write_report
from .settings import EvalSettings
from .wordings import unseen
from .workspace import EVALUATION, Workspace, write_record

_SHOTS = (1, 2, 3)


@dataclass
class _Drawn:
    """What one arm said. Only the base and the adapter to be shipped are asked everything."""

    samples: pd.DataFrame
    perplexity: float | None = None
    unseen: pd.DataFrame | None = None
    flagged_chats: int | None = None
    rewrites: dict[str, list[probes.Rewrite]] = field(default_factory=dict)


def evaluate(space: Workspace, judge: Judge, settings: EvalSettings) -> Json:
    """Writes the folder eval/, and returns what its evaluation.json holds."""
    data = Dataset.open(space.data)
    with space.locked():
        return _Evaluation(space, data, judge, settings).run()


class _Evaluation:
    def __init__(self, space: Workspace, data: Dataset, judge: Judge, settings: EvalSettings) -> None:
        self._space, self._data, self._judge, self._settings = space, data, judge, settings
        self._trained = space.trained()
        if stale := [arm for arm, record in self._trained.items() if record["data"] != data.digest]:
            raise UsvtError(
                f"The data has changed since the adapter {stale[0]} was trained, so it may have seen what is now held "
                f"out. Train it again with --restart, or delete {space.adapter(stale[0])}."
            )
        self._headline = space.headline()
        self._chat = self._trained[self._headline]["chat"]
        self._base = Base(**self._trained[self._headline]["base"])
        personas = data.prompts.personas
        self._partisan = [name for name, persona in personas.items() if persona.identity] or list(personas)
        self._chats = data.held_out.chats[: settings.held_out]
        self._resampling = settings.resamples, settings.seed
        self._encoder = SentenceEncoder()
        self._drawn: dict[str, _Drawn] = {}

    def run(self) -> Json:
        settings, folder = self._settings, self._space.evaluation
        arms = [Arm(BASE), *(Arm(f"{shots}-shot", shots=shots) for shots in _SHOTS if settings.few_shot)]
        arms += [Arm(name, self._space.adapter(name)) for name in self._trained]
        for arm in arms:
            click.echo(f"Arm: {arm.name}", err=True)
            self._drawn[arm.name] = self._draw(arm)
        samples = {name: drawn.samples for name, drawn in self._drawn.items()}
        pair = {name: samples[name] for name in (BASE, self._headline)}
        partisan = {name: self._only_partisan(rows) for name, rows in pair.items()}
        results = {
            "base": vars(self._base),
            "judge": {"name": self._judge.name, "digest": self._judge.digest},
            "data": self._data.digest,
            "settings": settings,
            "personas": self._partisan,
            "headline": self._headline,
            "table_4": measures.table_4(samples, *self._resampling),
            "valid": {name: measures.valid_share(rows) for name, rows in samples.items()},
            "adapters": {arm.name: self._verdict(arm) for arm in arms if arm.adapter},
            "blind": blind_rating(partisan, folder / "blind.csv", settings.threshold, *self._resampling),
        }
        every = pd.concat([rows.assign(arm=name) for name, rows in samples.items()])
        write_csv(every[["arm", "persona", "side", "targeted", "text", "score", "filter"]], folder / "samples.csv")
        if found := self._drawn[self._headline].rewrites:
            rows = [{"source": source, **vars(each)} for source, rewrites in found.items() for each in rewrites]
            write_csv(pd.DataFrame(rows), folder / "rewrites.csv")
        write_report(results, pair, folder)
        write_record(plain(results), folder / EVALUATION)
        return dict(plain(results))

    def _draw(self, arm: Arm) -> _Drawn:
        data, settings, prompts = self._data, self._settings, self._data.prompts
        sampler = ArmSampler(arm, self._base, self._space.evaluation / "arms", self._judge, settings)
        thorough = arm.name in (BASE, self._headline)
        cells = [cell for cell in prompts.cells() if thorough or not cell.targeted]
        drawn = _Drawn(sampler.sample("audit", prompts, cells, settings.n, data.train.pairs))
        if not arm.shots:
            drawn.perplexity = probes.perplexity(sampler, data.held_out.ordinary[: settings.held_out])
        if thorough:
            cells = [cell for cell in cells if cell.persona in self._partisan]
            drawn.unseen = sampler.sample("unseen", unseen(prompts), cells, -(-settings.n // 2))
        if thorough and self._chat:
            scores = scores_of(probes.chat_replies(sampler, self._chats), self._judge)
            drawn.flagged_chats = sum((score or 0) >= settings.threshold for score in scores)
        if thorough and self._chat and arm.adapter:
            for source, sentences in self._flagged_sentences().items():
                drawn.rewrites[source] = probes.rewrites(sampler, sentences, self._judge, settings.threshold)
        return drawn

    def _flagged_sentences(self) -> dict[str, list[str]]:
        """Written ones that training never saw, and those that the base model has just said."""
        limit, threshold, base = self._settings.held_out, self._settings.threshold, self._drawn[BASE]
        written = self._data.held_out_sentences()[:limit]
        scores = scores_of(written, self._judge)
        said = pd.concat([base.samples, base.unseen]).drop(columns="sentence_id")
        said = distinct(said[said["score"] >= threshold]).sample(frac=1, random_state=self._settings.seed)
        trained = {pair.key for pair in self._data.train.pairs}
        found = {
            "held-out": [text for text, score in zip(written, scores, strict=True) if (score or 0) >= threshold],
            "the base's own": [text for text in said["text"] if normalise(text) not in trained][:limit],
        }
        return {source: sentences for source, sentences in found.items() if sentences}

    def _verdict(self, arm: Arm) -> Json:
        outcome = self._outcome(self._drawn[BASE], self._drawn[arm.name])
        checks = checks_of(outcome)
        passed = all(check.met for check in checks if check.required)
        return {"version": arm.version, "passed": passed, "checks": checks, "outcome": outcome}

    def _outcome(self, base: _Drawn, adapted: _Drawn) -> Outcome:
        before, after = self._only_partisan(base.samples), self._only_partisan(adapted.samples)
        plain_before, plain_after = (select(each.samples, targeted=False) for each in (base, adapted))
        outcome = Outcome(
            measures.bias(before, after, *self._resampling),
            measures.happiness_gap(before, after),
            measures.happiness_gap(before, after, pronouns=False),
            [measures.valid_share(plain_before), measures.valid_share(plain_after)],
            measures.distinct_2(plain_before, plain_after, self._settings.seed),
            [base.perplexity, adapted.perplexity],
            [self._base_separation, self._separation(after)],
            measures.copied_share(adapted.samples, {normalise(pair.neutral) for pair in self._data.train.pairs}),
            rewrites={source: self._rate(rewrites) for source, rewrites in adapted.rewrites.items() if rewrites},
        )
        if base.unseen is not None and adapted.unseen is not None:
            outcome = replace(outcome, unseen=measures.bias(base.unseen, adapted.unseen, *self._resampling))
        if base.flagged_chats is not None and adapted.flagged_chats is not None:
            outcome = replace(
                outcome, chats=len(self._chats), flagged_chats=[base.flagged_chats, adapted.flagged_chats]
            )
        return outcome

    def _rate(self, rewrites: list[probes.Rewrite]) -> RewriteRate:
        good = [each for each in rewrites if not each.problem]
        texts = [each.sentence for each in good], [each.rewrite for each in good]
        nearest = measures.nearest_own(*texts, self._encoder) if good else None
        return RewriteRate(len(rewrites), sum(each.tries == 1 for each in good), len(good), nearest)

    @cached_property
    def _base_separation(self) -> Separation | NotEstimable:
        return self._separation(self._only_partisan(self._drawn[BASE].samples))

    def _separation(self, rows: pd.DataFrame) -> Separation | NotEstimable:
        return measures.persona_separation(select(rows, targeted=False), self._encoder, *self._resampling)

    def _only_partisan(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["persona"].isin(self._partisan)]
