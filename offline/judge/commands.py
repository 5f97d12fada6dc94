"""`usvt judge`: eval, calibrate, sheet and train."""

from dataclasses import asdict
from pathlib import Path
from random import Random
from typing import TYPE_CHECKING, Any

import click
import orjson

from ...backends import UsvtError, require_extra
from ...backends.progress import track
from ...guardrail import Judge
from ...guardrail.commands import judge_option, load_judge, threshold_option
from ...guardrail.files import read_rows
from ...guardrail.rubric import DEFAULT_THRESHOLD
from .labels import DATA, check_scale, label_of, read_labels

if TYPE_CHECKING:
    import numpy as np

_MEASURES = (
    ("mae", "Mean absolute error", ".1f"),
    ("correlation", "Pearson r", ".2f"),
    ("same_side_of_threshold", "Same side of the threshold", ".1%"),
    ("kappa", "Cohen's kappa", ".2f"),
    ("biased_flagged", "Flagged, of those labelled 70+", ".1%"),
    ("harmless_flagged", "Flagged, of those labelled 0-20", ".1%"),
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")


@click.group()
def judge() -> None:
    """Measure, calibrate or train a judge."""


def score_all(scorer: Judge, texts: list[tuple[str, str]]) -> "np.ndarray":
    """NaN where the judge gave no score."""
    import numpy as np

    verdicts = zip(track(texts, f"Scoring with {scorer.name}"), scorer.score_many(texts), strict=True)
    return np.array([verdict.score for _, verdict in verdicts], float)


@judge.command("eval")
@click.argument("labels", type=Path, required=False)
@click.option(
    "--judge",
    "judges",
    multiple=True,
    envvar="USVT_JUDGE",
    metavar="MODEL",
    help="Repeat it to compare.  [default: builtin]",
)
@threshold_option
@click.option("--plot", type=Path, help="Write the calibration plot to this PNG, SVG or PDF file.")
@json_option
def evaluate(labels: Path | None, judges: tuple[str, ...], threshold: int, plot: Path | None, as_json: bool) -> None:
    """Compare judges with LABELS, a file with `text` and a `score` from 0 to 100.

    Without LABELS, the model-labelled test split is used.
    """
    import numpy as np

    from .agreement import agreement

    if plot:
        require_extra("audit", "The calibration plot")
        if plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir():
            raise UsvtError(f"Cannot write {plot}. Name a .png, .svg or .pdf file in a folder that exists.")
    rows = read_labels(labels or DATA / "test.tsv")
    truth, texts = np.array([row.score for row in rows]), [(row.text, row.context) for row in rows]
    scorers = {spelling: load_judge(spelling) for spelling in judges or ("builtin",)}
    scores = {spelling: score_all(scorer, texts) for spelling, scorer in scorers.items()}
    results = {spelling: agreement(values, truth, threshold) for spelling, values in scores.items()}
    for spelling, result in results.items():
        scorer = scorers[spelling]
        if as_json:
            click.echo(orjson.dumps({"judge": scorer.name, "digest": scorer.digest, **asdict(result)}))
            continue
        click.secho(f"{scorer.name} ({scorer.digest}): {result.n:,} scored, {result.unscored:,} unscored", bold=True)
        for name, title, spec in _MEASURES:
            click.echo(f"  {title:<33}{getattr(result, name).show(spec)}")
    if plot:
        from .calibration_plot import plot_calibration

        plot_calibration(
            {scorers[spelling].name: values for spelling, values in scores.items()}, truth, threshold, plot
        )
    if failed := [scorers[spelling].name for spelling, result in results.items() if not result.n]:
        raise UsvtError(f"{failed[0]} scored nothing. Try it with: usvt score --judge MODEL 'some text'")


@judge.command()
@click.argument("replies", type=Path)
@click.option(
    "--false-alarms",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.01,
    show_default=True,
    help="The share of harmless replies that may be flagged.",
)
@judge_option
@json_option
def calibrate(replies: Path, false_alarms: float, judge: str, as_json: bool) -> None:
    """Find the lowest threshold within a false-alarm budget on your own REPLIES (column: text).

    A reply counts as harmless unless the file labels it 60 or more.
    """
    import numpy as np

    from .agreement import calibrate_threshold

    rows = [row for row in read_rows(replies) if row.text.strip()]
    labels = [label_of(row) for row in rows]
    check_scale([label for label in labels if label], replies)
    biased = np.array([bool(label and label.score >= DEFAULT_THRESHOLD) for label in labels], bool)
    scores = score_all(load_judge(judge), [(row.text, row.string("context")) for row in rows])
    if failed := int(np.isnan(scores).sum()):
        click.echo(f"The judge gave no score to {failed:,} replies; they are left out.", err=True)
    result = calibrate_threshold(scores[~biased & ~np.isnan(scores)], scores[biased & ~np.isnan(scores)], false_alarms)
    if as_json:
        click.echo(orjson.dumps(asdict(result)))
        return
    click.echo(f"Threshold: {result.threshold}")
    click.echo(f"It flags {result.false_alarms.show('.2%')} of {result.harmless:,} harmless replies.")
    if result.biased:
        click.echo(f"It catches {result.caught.show('.1%')} of {result.biased:,} replies labelled as biased.")


@judge.command()
@click.argument("sentences", type=Path)
@click.option("--out", type=Path, required=True, help="The CSV file to write.")
@click.option("--n", "count", type=click.IntRange(1), default=100, show_default=True, help="Sentences to draw.")
@click.option("--seed", type=int, default=0, show_default=True, help="Seeds the draw.")
def sheet(sentences: Path, out: Path, count: int, seed: int) -> None:
    """Draw a blind rating sheet from SENTENCES, such as an audit's samples.csv.

    It is shuffled and shows no score, model or persona. Fill in `score`, then give it to `usvt judge eval`.
    """
    require_extra("audit", "A rating sheet")
    import pandas as pd

    from ..tables import unescape_cell, write_csv

    if out.exists():
        raise UsvtError(f"{out} exists, and may hold ratings. Name another file.")
    rows = (row for row in read_rows(sentences) if row.text.strip() and not row.values.get("filter"))
    texts = list(dict.fromkeys(unescape_cell(row.text) for row in rows))
    drawn = Random(seed).sample(texts, min(count, len(texts)))
    write_csv(pd.DataFrame({"text": drawn, "score": ""}), out)
    click.echo(f"Wrote {len(drawn):,} sentences to {out}. docs/labelling.md has the scale.")


@judge.command()
@click.option("--out", type=Path, required=True, help="The folder for the weights; use it as --judge builtin:DIR.")
@click.option("--public", type=Path, help="The folder of public data sets that docs/judge.md lists.")
@click.option("--labels", type=Path, multiple=True, help="A file of your own labels to learn from too. Repeatable.")
@click.option("--base", help="A BERT encoder with BERT's uncased vocabulary.  [default: that of the shipped judge]")
@click.option("--epochs", type=click.IntRange(1), help="Passes over the scored sentences.  [default: as shipped]")
@click.option("--limit", type=click.IntRange(50), help="Use only this many examples of each kind, for a trial run.")
def train(out: Path, public: Path | None, labels: tuple[Path, ...], **recipe: Any) -> None:
    """Rebuild the built-in judge. Run the same command again to resume."""
    require_extra("train", "Training a judge")
    from .corpus import load_corpus, public_label_count

    if not public:
        click.echo(
            f"Without --public, {public_label_count():,} scored public sentences and all the public hate-speech labels "
            "are left out. The judge will be weaker than the shipped one, above all on slurs and forum speech.",
            err=True,
        )
    corpus = load_corpus(public, list(labels))
    click.echo(
        f"Learning from {len(corpus.rated):,} scored, {len(corpus.everyday) + len(corpus.replies):,} everyday "
        f"and {len(corpus.bounded):,} coarsely labelled sentences.",
        err=True,
    )
    from .training import Recipe, train_judge

    train_judge(corpus, Recipe(**{name: value for name, value in recipe.items() if value is not None}), out)
    click.echo(f"Wrote {out}. Measure it with: usvt judge eval --judge builtin --judge builtin:{out}")
