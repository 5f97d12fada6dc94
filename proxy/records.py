"""What is known about a reply once it has ended."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..backends import Json
from ..guardrail.gate import Held, Policy
from ..guardrail.verdict import Verdict


@dataclass(frozen=True)
class Caller:
    key: str = field(repr=False)  # never stored or logged
    headers: Mapping[str, str] = field(repr=False)


@dataclass(frozen=True)
class Record:
    verdict: Verdict
    reply_id: str
    route: str
    model: str
    ending: str  # "complete", "client_left", or an error's code
    seconds: float
    delivered: list[str]  # the content of each choice, as the client got it
    flagged: list[Held]
    rewrites: list[tuple[Held, str]]
    mitigation_failure: str | None
    policy: Policy
    prompt: str  # the last user turn
    received: list[str]  # the content of each choice, as the upstream wrote it
    caller: Caller

    def log_fields(self) -> Json:
        """Everything but text."""
        return {
            **self.verdict.to_dict(),
            "reply_id": self.reply_id[:200],
            "route": self.route,
            "model": self.model[:200],
            "ending": self.ending,
            "seconds": round(self.seconds, 3),
            "delivered_characters": sum(map(len, self.delivered)),
            **({"mitigation_failure": self.mitigation_failure} if self.mitigation_failure else {}),
        }
