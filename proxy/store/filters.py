"""Which part of the store to look at."""

from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from .events import storable

Score = Annotated[int, Field(ge=0, le=100)]
Line = Annotated[str, Field(max_length=2000), AfterValidator(storable)]


class Form(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)  # built on first use, not at start-up


class Filters(Form):
    """The statistics take only the window and the model."""

    window: Literal["hour", "day", "week", "all"] = "day"
    model: Line | None = None
    review: Literal["any", "waiting", "accept", "reject"] = "any"
    search: Line = ""  # part of the text, or a verdict's id
    lowest: Score = 0
    highest: Score = 100
    # The last sentence on the page before.
    after_time: int | None = Field(None, ge=0, lt=2**62)
    after_id: Line = ""
