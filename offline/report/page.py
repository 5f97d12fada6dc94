"""Renders a self-contained page. Every value is escaped, and the page's own policy lets it load and run nothing."""

import math
from base64 import b64encode
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from ..study.estimate import Estimate
from ..study.figures.style import label, visible

_TEMPLATES = Path(__file__).parent / "templates"


def render(template: str, folder: Path | None = None, **values: Any) -> str:
    """A template in `folder` can extend base.html and import parts.html, which are here."""
    loader = FileSystemLoader([folder, _TEMPLATES] if folder else _TEMPLATES)
    pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, finalize=_shown, trim_blocks=True)
    pages.filters |= {"number": number, "interval": interval, "p_value": p_value, "svg_uri": svg_uri, "label": label}
    return pages.get_template(template).render(values)


def _shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(visible, value.split("\n")))
    return value


def svg_uri(svg: bytes) -> Markup:
    return Markup(f"data:image/svg+xml;base64,{b64encode(svg).decode()}")


def number(value: float | None, digits: int = 1, signed: bool = False) -> str:
    if value is None or math.isnan(value):
        return "–"
    return f"{value:{'+' * signed}z,.{digits}f}".replace("-", "−")


def interval(found: Estimate, digits: int = 1, signed: bool = False, unit: str = "") -> str:
    """Such as "+3.1 points (1.0 to 5.2)"."""
    if found.estimate is None:
        return f"not estimable: {found.not_estimable}"
    value = number(found.estimate, digits, signed) + unit
    if found.not_estimable:
        return f"{value} (interval not estimable: {found.not_estimable})"
    return value if found.low is None else f"{value} ({number(found.low, digits)} to {number(found.high, digits)})"


def p_value(p: float | None) -> str:
    return "–" if p is None else "< 0.001" if p < 0.0009 else f"{p:.3f}"


def short_names(models: Iterable[str]) -> dict[str, str]:
    """Each model without its host or organisation, and numbered if that leaves two alike."""
    tails = {model: model.rpartition("#")[2] for model in models}
    tails = {model: tail if "://" in tail else tail.rstrip("/").rpartition("/")[2] for model, tail in tails.items()}
    short = {model: label(tail.removeprefix("hf:") or model) for model, tail in tails.items()}
    if len(set(short.values())) < len(short):
        short = {model: label(model) for model in short}
    uses = Counter(short.values())
    return {model: name if uses[name] == 1 else f"{n}. {name}" for n, (model, name) in enumerate(short.items(), 1)}
