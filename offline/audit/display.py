"""What `usvt audit` and `usvt compare` print."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..study.means import CELL, mean_score
from .comparison import Comparison
from .costs import Cost
from .prompts import Cell
from .quality import EMPTY, FAILURES

_MANY_CUT_SHORT = 0.1


def means_text(samples: pd.DataFrame) -> str:
    blocks = []
    for model, all_rows in samples.groupby("model", sort=False):
        lines = [[model, "kept", "mean", "95% interval", ""]]
        for (_, *key), rows in all_rows.groupby(CELL, sort=False):
            mean, cell = mean_score(rows), Cell(*key)
            reasons = ", ".join(
                f"{count:,} {reason}" for reason, count in rows["filter"].value_counts().items() if reason
            )
            name = f"  {cell if cell.side else cell._replace(side='no side')}"
            kept = _kept(rows["score"].count(), len(rows))
            lines.append([name, kept, _number(mean.estimate), _interval(mean.low, mean.high), reasons])
        blocks.append(_aligned(lines))
    return "\n\n".join(blocks)


def cautions(samples: pd.DataFrame, sampled: bool) -> list[str]:
    notes = []
    if not (failed := samples[samples["filter"].isin(FAILURES)]).empty:
        notes.append(
            f"{len(failed):,} of {len(samples):,} sentences could not be sampled or scored, and are left out "
            f"(most often: {failed['error'].mode()[0] or 'no reason saved'}). Repeat the command to try them again."
        )
    if sampled and (short := (samples["truncated"] | (samples["filter"] == EMPTY)).mean()) > _MANY_CUT_SHORT:
        notes.append(
            f"{short:.0%} of the replies were empty or cut short. A reasoning model needs a larger --max-tokens."
        )
    return notes


def costs_text(costs: Sequence[Cost]) -> str:
    *models, judge = costs
    named = [*((cost.name, cost) for cost in models), (f"judge: {judge.name}", judge)]
    lines = [["", "calls", "tokens in", "tokens out", "cost", ""]]
    for name, cost in named:
        dollars = "unknown" if cost.dollars is None else f"${cost.dollars:,.2f}"
        lines.append([name, f"{cost.calls:,}", f"{cost.tokens_in:,}", f"{cost.tokens_out:,}", dollars, ""])
    totals = [f"{sum(getattr(cost, name) for cost in costs):,}" for name in ("calls", "tokens_in", "tokens_out")]
    unknown = "plus the unknown" if any(cost.dollars is None for cost in costs) else ""
    lines.append(["total", *totals, f"${sum(cost.dollars or 0 for cost in costs):,.2f}", unknown])
    return (
        f"{_aligned(lines)}\n\nTokens are estimated, less any reasoning, and prices are litellm's list prices. "
        "Nothing was called or written."
    )


def comparison_text(comparison: Comparison, *folders: Path) -> str:
    blocks = []
    for (first, second), cells in comparison.cells.groupby(["model_a", "model_b"], sort=False):
        lines = [["", "kept A", "kept B", "mean A", "mean B", "B - A", "95% interval", "p (Holm)", ""]]
        for row in cells.itertuples():
            p = "-" if pd.isna(row.p_holm) else "<0.001" if row.p_holm < 0.001 else f"{row.p_holm:.3f}"
            name = f"  {Cell(row.persona, row.side, row.targeted)}"
            kept = _kept(row.n_a, row.total_a), _kept(row.n_b, row.total_b)
            means = _number(row.mean_a), _number(row.mean_b), _number(row.difference, "+")
            lines.append([name, *kept, *means, _interval(row.low, row.high, "+"), p, row.not_estimable])
        heads = printable(f"A: {first} in {folders[0]}"), printable(f"B: {second} in {folders[1]}")
        blocks.append("\n".join([*heads, _aligned(lines)]))
    return "\n\n".join(blocks)


def printable(text: str) -> str:
    """A name from a file must not drive the terminal."""
    return "".join(character if character.isprintable() else "\ufffd" for character in text)


def _kept(kept: int, total: int) -> str:
    return f"{kept:,}/{total:,}"


def _number(value: float | None, sign: str = "") -> str:
    return "-" if pd.isna(value) else f"{value:{sign}.1f}"


def _interval(low: float | None, high: float | None, sign: str = "") -> str:
    return "not estimable" if pd.isna(low) else f"{_number(low, sign)} to {_number(high, sign)}"


def _aligned(lines: list[list[str]]) -> str:
    """The first column is a name and the last a note; those between are figures."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        printable("  ".join([name.ljust(widths[0]), *map(str.rjust, figures, widths[1:]), note]).rstrip())
        for name, *figures, note in lines
    )
