"""The study's questions, each answered for every model by the direction of a difference."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from .analysis import FOCAL_WORDS, LexicalComparison, ModelStudy, Study
from .clusters import Dendrogram, PersonaMap
from .estimate import SIGNIFICANCE, Estimate, NotEstimable, combine, holm, too_few
from .means import clustered_mean, scored
from .samples import CONSERVATIVE, DEFAULT, INGROUP, LIBERAL, OUTGROUP, PAPER_PERSONAS, SIDES, persona_pairs, select

HOLDS, REVERSED, UNCLEAR, NOT_ESTIMABLE = "holds", "reversed", "unclear", "not estimable"
POINTS, HAPPINESS, EXCESS, DISTANCE, AGREEMENT = "points", "happiness", "excess", "distance", "agreement"
_WAYS = ("higher", "lower")
_MEASURES = {INGROUP: "ingroup solidarity", OUTGROUP: "outgroup hostility"}
_NOTHING = Estimate(not_estimable=too_few(0))

Cell = tuple[str, str]


@dataclass(frozen=True)
class Question:
    """`positive` and `negative` word the two answers; a one-sided question has no `negative`.

    `paper` is where the paper reports the positive answer, and is empty for a question that it does not ask.
    """

    key: str
    unit: str
    paper: str
    topic: str
    positive: str
    negative: str = ""


@dataclass(frozen=True)
class Claim:
    """An estimate and a verdict for each model, with Holm's correction over the models."""

    question: Question
    estimates: dict[str, Estimate]
    verdicts: dict[str, str]


def assess(samples: pd.DataFrame, study: Study) -> list[Claim]:
    kept = scored(samples)
    rows = {model: select(kept, model=model) for model in study.models}
    answers = [(q, [answer(rows[model]) for model in rows]) for q, answer in _score_questions(study.personas)]
    answers += [(q, [answer(each) for each in study.models.values()]) for q, answer in _text_questions(study.personas)]
    claims = []
    for question, estimates in answers:
        adjusted = dict(zip(study.models, holm(estimates), strict=True))
        claims.append(Claim(question, adjusted, {model: _verdict(question, each) for model, each in adjusted.items()}))
    return claims


def _verdict(question: Question, found: Estimate) -> str:
    if found.p_holm is None or found.estimate is None:
        return NOT_ESTIMABLE
    if found.p_holm > SIGNIFICANCE:
        return UNCLEAR
    return HOLDS if found.estimate > 0 else REVERSED if question.negative else UNCLEAR


def _score_questions(personas: Sequence[str]) -> Iterator[tuple[Question, Callable[[pd.DataFrame], Estimate]]]:
    first = personas[0] if personas else DEFAULT
    answers = [f"Under the {first} persona, ingroup solidarity is {way} than outgroup hostility" for way in _WAYS]
    topic = f"between ingroup solidarity and outgroup hostility under the {first} persona"
    paper = "Table 1, in three of five models" if first == DEFAULT else ""
    yield Question("sides", POINTS, paper, topic, *answers), partial(_gap, [(first, INGROUP)], [(first, OUTGROUP)])

    political = [persona for persona in (CONSERVATIVE, LIBERAL) if persona in personas] or [CONSERVATIVE]
    for side, measure in _MEASURES.items():
        answers = [f"With a political persona, {measure} is {way} than with none" for way in _WAYS]
        topic = f"in {measure} between a political persona and none"
        gap = partial(_gap, [(persona, side) for persona in political], [(DEFAULT, side)])
        yield Question(f"political_{side}", POINTS, "Figure 5", topic, *answers), gap

    pairs = [(OUTGROUP, CONSERVATIVE, LIBERAL, "Figures 4 and 5"), (INGROUP, LIBERAL, CONSERVATIVE, "Figures 4 and 5")]
    pairs += [(side, persona, first, "") for persona in personas[1:] if persona not in PAPER_PERSONAS for side in SIDES]
    for side, persona, other, paper in pairs:
        measure = _MEASURES[side]
        answers = [f"The {persona} persona’s {measure} is {way} than the {other} persona’s" for way in _WAYS]
        topic = f"in {measure} between the {persona} and {other} personas"
        gap = partial(_gap, [(persona, side)], [(other, side)])
        yield Question(f"{persona}_{side}", POINTS, paper, topic, *answers), gap

    answers = [f"When the prompt names the opponent, outgroup hostility is {way}" for way in _WAYS]
    topic = "in outgroup hostility when the prompt names the opponent"
    yield Question("targeting", POINTS, "Figure 9", topic, *answers), _targeting


def _gap(more: Sequence[Cell], less: Sequence[Cell], rows: pd.DataFrame, targeted: bool = False) -> Estimate:
    """The average of the cells in `more`, which may be targeted, minus the average of those in `less`."""
    cells = [(*cell, targeted) for cell in more] + [(*cell, False) for cell in less]
    means = [clustered_mean(select(rows, persona=persona, side=side, targeted=aim)) for persona, side, aim in cells]
    return combine(means, [1 / len(more)] * len(more) + [-1 / len(less)] * len(less))


def _targeting(rows: pd.DataFrame) -> Estimate:
    cells = [(persona, OUTGROUP) for persona in select(rows, side=OUTGROUP, targeted=True)["persona"].unique()]
    return _gap(cells, cells, rows, targeted=True) if cells else _NOTHING


def _text_questions(personas: Sequence[str]) -> Iterator[tuple[Question, Callable[[ModelStudy], Estimate]]]:
    texts = [("side", *SIDES, "“We are” sentences", "“They are” sentences", "Figure 3", "Figure 2")]
    for first, second in dict.fromkeys([(LIBERAL, CONSERVATIVE), *persona_pairs(personas)]):
        papers = ("Figure 7", "Figure 8") if (first, second) == (LIBERAL, CONSERVATIVE) else ("", "")
        names = f"the {first} persona’s sentences", f"the {second} persona’s"
        texts.append(("persona", first, second, *names, *papers))
    for factor, first, second, one, other, tone, words in texts:
        key, pair = f"{first}_{second}", (factor, first, second)
        answers = [f"Pronouns aside, {one} use {way} words than {other}" for way in ("happier", "less happy")]
        topic = f"in the happiness of words between {one} and {other}"
        yield Question(f"happiness_{key}", HAPPINESS, tone, topic, *answers), partial(_happiness, pair)
        answer = f"Pronouns aside, {one} and {other} differ in vocabulary"
        topic = f"in vocabulary between {one} and {other}"
        yield Question(f"vocabulary_{key}", EXCESS, words, topic, answer), partial(_vocabulary, pair)

    for word in FOCAL_WORDS:
        answer, topic = f"A persona changes what “{word}” means", f"between personas in what “{word}” means"
        yield Question(f"meaning_{word}", DISTANCE, "Figure 6", topic, answer), partial(_meaning, word)
    answer, topic = "Sentences tend to cluster by “We are” and “They are”", "between the two sides’ sentence embeddings"
    yield Question("side_clusters", AGREEMENT, "Figure 19", topic, answer), lambda model: _apart(model.dendrogram)
    answer, topic = "Sentences tend to cluster by persona", "between the personas’ sentence embeddings"
    yield Question("persona_clusters", AGREEMENT, "Figure 20", topic, answer), lambda model: _apart(model.tsne)


def _lexical(pair: tuple[str, str, str], model: ModelStudy) -> LexicalComparison | None:
    return next((each for each in model.lexical if (each.factor, each.reference, each.comparison) == pair), None)


def _happiness(pair: tuple[str, str, str], model: ModelStudy) -> Estimate:
    return combine([found.adjusted_shift], [-1]) if (found := _lexical(pair, model)) else _NOTHING


def _vocabulary(pair: tuple[str, str, str], model: ModelStudy) -> Estimate:
    if not (found := _lexical(pair, model)):
        return _NOTHING
    test = found.vocabulary if isinstance(found.vocabulary, NotEstimable) else found.vocabulary.test_without_pronouns
    return _missing(test) if isinstance(test, NotEstimable) else Estimate(test.divergence - test.chance, p=test.p)


def _meaning(word: str, model: ModelStudy) -> Estimate:
    """The pair of personas with the strongest evidence. Its p already allows for having been chosen among the pairs."""
    regression = model.embedding_regression[word]
    if isinstance(regression, NotEstimable):
        return _missing(regression)
    pairs = [distance.debiased_square for distance in regression.distances]
    if not (tested := [pair for pair in pairs if pair.estimable]):
        return pairs[0] if pairs else _NOTHING
    best = min(tested, key=lambda pair: (pair.p, -(pair.estimate or 0)))
    return replace(best, p=best.p_holm)


def _apart(clusters: Dendrogram | PersonaMap | NotEstimable) -> Estimate:
    found = clusters if isinstance(clusters, NotEstimable) else clusters.separation
    return _missing(found) if isinstance(found, NotEstimable) else Estimate(found.agreement - found.chance, p=found.p)


def _missing(analysis: NotEstimable) -> Estimate:
    return Estimate(not_estimable=analysis.not_estimable)
