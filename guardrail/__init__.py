"""Scoring text for us-vs-them language, and holding it back until it has been judged."""

from ..backends.errors import UsvtError
from .judge import GuardedStream, Judge
from .verdict import Span, Verdict

__all__ = ["GuardedStream", "Judge", "Span", "UsvtError", "Verdict"]
