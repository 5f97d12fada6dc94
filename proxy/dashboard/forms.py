"""What the dashboard's pages may send."""

from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import Field, ValidationError

from ..errors import Refusal
from ..store.filters import Form, Line, Score


class Review(Form):
    label: Score | None
    neutral: Line = ""


class Trial(Form):
    text: str = Field(max_length=20_000)
    context: str = Field("", max_length=20_000)


F = TypeVar("F", bound=Form)


def parsed(form: type[F], values: Mapping[str, Any]) -> F:
    try:
        return form.model_validate(dict(values))
    except ValidationError as error:
        problem = error.errors()[0]
        raise Refusal(400, "invalid_request", f"'{problem['loc'][0]}': {problem['msg']}.") from None
