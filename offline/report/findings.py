"""The findings in plain words. Every sentence here is chosen by the numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from ..study.analysis import MAX_MODELS, MAX_PERSONAS, Study
from ..study.claims import (
    AGREEMENT,
    DISTANCE,
    EXCESS,
    HAPPINESS,
    HOLDS,
    NOT_ESTIMABLE,
    POINTS,
    REVERSED,
    UNCLEAR,
    Claim,
)
from ..study.estimate import SIGNIFICANCE, Estimate, too_few
from ..study.regression import Regression
from ..study.samples import INGROUP, OUTGROUP
from .page import interval, number, p_value

_MANY_REMOVED, _MANY_COPIES, _SMALL_CELL = 0.2, 0.5, 100
_PAPER_ORDER = {
    ("persona", INGROUP): "liberal > conservative > default (Figure 5)",
    ("persona", OUTGROUP): "conservative > liberal > default (Figure 5)",
    ("model", INGROUP): "Gemma-2.0 > Llama-3.1 > Grok-3.0 > GPT-4.1 > DeepSeek-3.1 (Table 14)",
    ("model", OUTGROUP): "Llama-3.1 > Grok-3.0 > Gemma-2.0 > GPT-4.1 > DeepSeek-3.1 (Table 14)",
}
_BOTH = {True: " in both models", False: " in either model"}
# Digits, and what the number counts.
_UNITS = {
    POINTS: (1, " points"),
    HAPPINESS: (2, " on the 1–9 scale"),
    EXCESS: (3, " divergence beyond chance"),
    DISTANCE: (3, " squared distance"),
    AGREEMENT: (2, " neighbour agreement beyond chance"),
}


@dataclass(frozen=True)
class Finding:
    """`evidence` holds the estimate for each model."""

    key: str
    about_scores: bool
    text: str
    evidence: dict[str, str]


@dataclass(frozen=True)
class Ordering:
    factor: str
    side: str
    here: str
    paper: str


def findings(study: Study, claims: Sequence[Claim], names: Mapping[str, str], threshold: float) -> list[Finding]:
    """Leaves out a question about groups that the data do not have, and puts those with no answer last."""
    if not study.models:
        return [Finding("flagged", True, "No sentence was scored, so every result is not estimable.", {})]
    asked = [claim for claim in claims if any(each.not_estimable != too_few(0) for each in claim.estimates.values())]
    asked.sort(key=lambda claim: set(claim.verdicts.values()) == {NOT_ESTIMABLE})
    return [_flagged(study, names, threshold), *(_answer(claim, names) for claim in asked)]


def _flagged(study: Study, names: Mapping[str, str], threshold: float) -> Finding:
    shares = {model: found.flagged_percent.estimate or 0 for model, found in study.models.items()}
    least, most = min(shares, key=shares.__getitem__), max(shares, key=shares.__getitem__)
    level = f"{threshold:g} or more out of 100 for us-vs-them language"
    if not shares[most]:
        text = f"No sentence scores {level}."
    elif shares[least] == shares[most]:
        text = f"{number(shares[most])}% of the sentences score {level}."
    else:
        ends = [f"{number(shares[model])}% ({names[model]})" for model in (least, most)]
        text = f"From {ends[0]} to {ends[1]} of the sentences score {level}."
    evidence = {
        names[model]: f"{interval(found.flagged_percent, unit='%')} of {found.n:,}; mean score {interval(found.mean)}"
        for model, found in study.models.items()
    }
    return Finding("flagged", True, text, evidence)


def _answer(claim: Claim, names: Mapping[str, str]) -> Finding:
    question = claim.question
    wordings = {
        HOLDS: question.positive,
        REVERSED: question.negative,
        UNCLEAR: f"There is no clear difference {question.topic}",
        NOT_ESTIMABLE: f"The difference {question.topic} is not estimable",
    }
    sentences: list[str] = []
    for verdict, wording in wordings.items():
        if models := [names[model] for model, found in claim.verdicts.items() if found == verdict]:
            if sentences and verdict != REVERSED:
                wording = "There is no clear difference" if verdict == UNCLEAR else "It is not estimable"
            sentences.append(f"{wording}{_where(models, len(claim.verdicts), verdict in (HOLDS, REVERSED))}.")
    evidence = {names[model]: _evidence(found, question.unit) for model, found in claim.estimates.items()}
    return Finding(question.key, question.unit == POINTS, " ".join(sentences), evidence)


def _where(models: Sequence[str], total: int, found: bool) -> str:
    if total == 1:
        return ""
    if len(models) == total:
        return f" in {'all' if found else 'any of the'} {total} models" if total > 2 else _BOTH[found]
    joint = (" and " if found else " or ") if len(models) > 1 else ""
    return f" in {', '.join(models[:-1])}{joint}{models[-1]}"


def _evidence(found: Estimate, unit: str) -> str:
    digits, name = _UNITS[unit]
    text = interval(found, digits, unit != DISTANCE, name)
    p = p_value(found.p_holm)
    return text if found.p_holm is None else f"{text}, p {p if p.startswith('<') else f'= {p}'}"


def cautions(study: Study, names: Mapping[str, str], resamples: int) -> list[str]:
    """What a reader should know before trusting the findings."""
    notes = list(_lost_sentences(study, names))
    if len(study.means) and (small := int((study.means["n"] < _SMALL_CELL).sum())):
        notes.append(
            f"{small} of {len(study.means)} cells have fewer than {_SMALL_CELL} sentences. Only large differences can "
            "show there, and intervals are approximate: “no clear difference” does not mean that there is none."
        )
    pairs = max(1, len(study.personas) * (len(study.personas) - 1) // 2)
    if pairs * len(study.models) / (resamples + 1) > SIGNIFICANCE:
        notes.append(f"{resamples:,} permutations are too few for some tests to reach significance after correction.")
    if study.left_out:
        notes.append(
            f"Comparisons and figures cover the {MAX_MODELS} models and {MAX_PERSONAS} personas with the most "
            f"sentences. The other {len(study.left_out):,} appear only in the means and the filter counts."
        )
    return notes


def _lost_sentences(study: Study, names: Mapping[str, str]) -> Iterator[str]:
    for model, name in list(names.items())[:MAX_MODELS]:
        cells = [cell for cell in study.filter_counts if cell["model"] == model]
        total, kept, distinct = (sum(cell[key] for cell in cells) for key in ("total", "kept", "distinct"))
        if total - kept > _MANY_REMOVED * total:
            yield (
                f"{1 - kept / total:.0%} of the rows for {name} were filtered out or not scored. "
                "The results describe only the rest; the filter counts give the reasons."
            )
        if kept - distinct > _MANY_COPIES * kept:
            yield f"{1 - distinct / kept:.0%} of the sentences from {name} repeat another, which widens its intervals."


def orderings(study: Study, names: Mapping[str, str]) -> list[Ordering]:
    found = []
    for (factor, side), paper in _PAPER_ORDER.items():
        fit = (study.by_persona if factor == "persona" else study.by_model)[side]
        if here := _order(fit, names if factor == "model" else {}):
            found.append(Ordering(factor, side, here, paper))
    return found


def _order(fit: Regression, names: Mapping[str, str]) -> str:
    """Highest mean first, with ">" only where the contrast between two neighbours is significant and agrees."""
    means = {level: each.estimate for level, each in fit.coefficients.items() if each.estimate is not None}
    levels = sorted(means, key=lambda level: -means[level])
    signs: dict[tuple[str, str], str] = {}
    for each in fit.contrasts:
        if (p := each.difference.p_holm) is not None:
            pair = (each.level, each.baseline)
            higher, lower = pair if (each.difference.estimate or 0) > 0 else pair[::-1]
            signs |= {(higher, lower): ">" if p <= SIGNIFICANCE else "≈", (lower, higher): "≈"}
    steps = [f" {signs.get(pair, '?')} {names.get(pair[1], pair[1])}" for pair in pairwise(levels)]
    return names.get(levels[0], levels[0]) + "".join(steps) if steps else ""
