"""The tables as they are now. A change needs a file in migrations/versions/, and FORMAT raised to its revision."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, MetaData, Table, Text

FORMAT = 1
FORMAT_TABLE = "usvt_format"
NO_SCORE = -1  # a key cannot be null
DAY = 86_400_000
# The dashboard's periods: the milliseconds in a step, and how many steps. "all" is as long as the retention.
WINDOWS = {"hour": (120_000, 30), "day": (3_600_000, 24), "week": (21_600_000, 28), "all": (DAY, None)}

metadata = MetaData()

# Keyed by time first, so that writing and expiring touch only the two ends of the table.
events = Table(
    "usvt_events",
    metadata,
    Column("time", BigInteger, primary_key=True),
    Column("id", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("request_id", "reply_id", "model", "route", "task", "ending")),
    *(Column(name, Text, nullable=False) for name in ("status", "cause", "action", "judge", "judge_digest")),
    *(Column(name, Integer) for name in ("score", "ingroup", "outgroup")),
    Column("flagged", Boolean),
    Column("threshold", Integer, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("delivered_characters", Integer, nullable=False),
    *(Column(name, Text) for name in ("prompt", "reply", "delivered")),
)

sentences = Table(
    "usvt_sentences",
    metadata,
    Column("id", Text, primary_key=True),
    Column("time", BigInteger, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("event_id", "model", "field", "text", "context")),
    Column("kind", Text),
    Column("score", Integer, nullable=False),
    Column("rewrite", Text),
    # The reviewer's score and wording.
    Column("label", Integer),
    Column("neutral", Text),
    Index("usvt_sentences_time", "time"),
    Index("usvt_sentences_label", "label", "time"),
)

# Replies counted by step of each window, in the transaction that stores them. The statistics read nothing else.
tallies = Table(
    "usvt_tallies",
    metadata,
    *(Column(name, BigInteger, primary_key=True) for name in ("step", "start")),
    *(Column(name, Text, primary_key=True) for name in ("model", "judge_digest", "cause", "action")),
    *(Column(name, Boolean, primary_key=True) for name in ("task", "flagged")),
    Column("score", Integer, primary_key=True),
    Column("replies", BigInteger, nullable=False),
)

# Events that were lost while the store was down.
gaps = Table(
    "usvt_gaps",
    metadata,
    Column("time", BigInteger, primary_key=True),
    Column("next_event_id", Text, primary_key=True),
    Column("dropped", BigInteger, nullable=False),
)
