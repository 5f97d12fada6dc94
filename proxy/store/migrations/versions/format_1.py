"""Events, flagged sentences, tallies and gaps."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None


def _required(kind: type[sa.types.TypeEngine], names: str) -> list[sa.Column]:
    return [sa.Column(name, kind, nullable=False) for name in names.split()]


def _optional(kind: type[sa.types.TypeEngine], names: str) -> list[sa.Column]:
    return [sa.Column(name, kind) for name in names.split()]


def upgrade() -> None:
    op.create_table(
        "usvt_events",
        *_required(sa.BigInteger, "time"),
        *_required(sa.Text, "id request_id reply_id model route task ending status cause action judge judge_digest"),
        *_optional(sa.Integer, "score ingroup outgroup"),
        *_optional(sa.Boolean, "flagged"),
        *_required(sa.Integer, "threshold delivered_characters"),
        *_required(sa.Double, "seconds"),
        *_optional(sa.Text, "prompt reply delivered"),
        sa.PrimaryKeyConstraint("time", "id"),
    )
    op.create_table(
        "usvt_sentences",
        *_required(sa.BigInteger, "time"),
        *_required(sa.Integer, "score"),
        *_required(sa.Text, "id event_id model field text context"),
        *_optional(sa.Text, "kind rewrite neutral"),
        *_optional(sa.Integer, "label"),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("usvt_sentences_time", "usvt_sentences", ["time"])
    op.create_index("usvt_sentences_label", "usvt_sentences", ["label", "time"])
    op.create_table(
        "usvt_tallies",
        *_required(sa.BigInteger, "step start"),
        *_required(sa.Text, "model judge_digest cause action"),
        *_required(sa.Boolean, "task flagged"),
        *_required(sa.Integer, "score"),
        *_required(sa.BigInteger, "replies"),
        sa.PrimaryKeyConstraint(
            "step", "start", "model", "judge_digest", "cause", "action", "task", "flagged", "score"
        ),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "usvt_gaps",
        *_required(sa.BigInteger, "time dropped"),
        *_required(sa.Text, "next_event_id"),
        sa.PrimaryKeyConstraint("time", "next_event_id"),
    )
