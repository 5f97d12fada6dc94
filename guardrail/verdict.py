"""What goes into a judge, what comes out of it, and the verdict on a whole reply."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Status = Literal["scored", "partial", "unscored"]
Outcome = Literal["none", "blocked", "rewritten", "rerouted"]
Kind = Literal["ingroup", "outgroup"]
CONTENT = "content"
NO_TEXT = "there is no text to judge"


class Passage(NamedTuple):
    """One cleaned sentence. Its context says whom it is about, and is never scored."""

    text: str
    context: str = ""


class Rating(NamedTuple):
    """A failed rating has no score. A rating with both a score and a `reason` is of text in another language."""

    score: int | None
    ingroup: int | None = None
    outgroup: int | None = None
    reason: str | None = None

    @classmethod
    def of_sides(cls, ingroup: int, outgroup: int, reason: str | None = None) -> "Rating":
        return cls(max(ingroup, outgroup), ingroup, outgroup, reason)

    @classmethod
    def failed(cls, reason: str) -> "Rating":
        return cls(None, reason=reason)

    @property
    def kind(self) -> Kind | None:
        if self.ingroup is None or self.outgroup is None:
            return None
        return "ingroup" if self.ingroup > self.outgroup else "outgroup"


@dataclass(frozen=True)
class Span:
    """A flagged sentence, in characters of the upstream's text for that choice and field."""

    choice: int
    start: int
    end: int
    score: int
    kind: Kind | None
    field: str = CONTENT

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if (name, value) != ("field", CONTENT)}


@dataclass(frozen=True)
class Verdict:
    id: str
    status: Status
    score: int | None
    ingroup: int | None
    outgroup: int | None
    flagged: bool | None
    action: Outcome
    spans: tuple[Span, ...]
    reason: str | None

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "spans": [span.to_dict() for span in self.spans]}
