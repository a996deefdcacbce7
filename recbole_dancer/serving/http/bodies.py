"""What the routes take and give, with their limits. No field can name a file."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    model_validator,
)

MAX_BYTES = 1 << 20
MAX_LISTS, MAX_ROWS = 100, 1000  # in one request
MAX_K, MAX_EXPLAINED = 1000, 50
ONE, SEVERAL = "<one>", "<several>"


def _as_text(value: object) -> object:
    if isinstance(value, float):
        raise ValueError("send this as a text or a whole number, as a float may have lost digits")
    return str(value) if type(value) is int else value


def _storable(text: str) -> str:
    if "\0" in text:
        raise ValueError("a text cannot hold the character NUL")
    return text


Text = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_storable)]
Id = Annotated[Text, BeforeValidator(_as_text, json_schema_input_type=str | int)]
Time = Annotated[str | int | float | None, Field(description="An ISO 8601 date, or a Unix time")]
Scalar = str | bool | int | float
Each = TypeVar("Each")
Rows = Annotated[list[Each], Field(max_length=MAX_ROWS)]


class _Body(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )


def one_or_several(kind: type, most: int) -> Any:
    """Return the type of a body that is one object or a list of them."""
    several = Annotated[list[kind], Field(max_length=most), Tag(SEVERAL)]  # type: ignore[valid-type]
    which = Discriminator(lambda body: SEVERAL if isinstance(body, list) else ONE)
    return Annotated[Annotated[kind, Tag(ONE)] | several, which]


class PastEvent(_Body):
    item: Id
    timestamp: Time = None
    event: Text | None = Field(None, description="Its kind, such as view or purchase")
    rating: float | None = None
    quantity: float | None = None


class Event(PastEvent):
    """Without a timestamp, it happens as it is stored."""

    user: Id
    click: bool | None = Field(
        None, strict=False, description="False if it was shown and passed over"
    )
    position: int | None = Field(None, ge=1, le=1_000_000, description="Its place in that list")
    event_id: Id | None = Field(None, description="An event that repeats one of these is skipped")


class CatalogueRow(_Body):
    """Beside `item` it has any of the catalogue's columns."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Scalar | list[str] | None]
    item: Id


class _ListRequest(_Body):
    k: int = Field(10, ge=1, le=MAX_K)
    at: Time = None
    among: list[Id] | None = None
    exclude: list[Id] | None = None
    where: dict[str, Scalar | list[Scalar]] | None = None
    at_most: dict[str, int] | None = None
    boost: dict[str, float] | None = None


class SimilarRequest(_ListRequest):
    model_config = ConfigDict(json_schema_extra={"examples": [{"item": "12", "k": 5}]})
    item: Id


class RecommendRequest(_ListRequest):
    """The keywords of `recommend`. Without a user, the list is for an unknown visitor."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user": "7", "k": 5}]})
    user: Id | None = None
    history: Rows[Id] | Rows[PastEvent] | None = None
    repeats: bool | None = None
    explore: int = Field(0, ge=0)
    seed: int | None = Field(None, ge=0)
    on_request: bool | None = None
    explain: bool = False

    @model_validator(mode="after")
    def _explains_few(self) -> Self:
        if self.explain and self.k > MAX_EXPLAINED:
            raise ValueError(f"with explain, k is at most {MAX_EXPLAINED}")
        return self


class PredictRequest(_Body):
    user: Id
    item: Id
    timestamp: Time = None
    sd: bool = False


class _Answer(BaseModel):
    warnings: list[str] = []


class Place(BaseModel):
    item: str
    score: float
    title: str | None = None
    random: bool | None = None
    propensity: float | None = None
    because: str | None = None
    driver: str | None = None


class ItemList(_Answer):
    items: list[Place]


class Prediction(_Answer):
    prediction: float
    known: bool
    sd: float | None = None


class Receipt(_Answer):
    stored: int
    left_out: dict[str, int] = Field({}, description="Stored rows that this model does not use")


class Health(BaseModel):
    model: str
    last_event: str | None
    loaded_at: str
    updates: int = Field(description="How many stored events this model has taken in since then")
    store: str = Field(description="up or down")
    refused_model: bool = Field(description="Whether the folder holds a model that would not load")
