"""What the routes take and give, with their limits. No field can name a file."""

from typing import TYPE_CHECKING, Annotated, Any, Self, TypeVar

from fastapi import Body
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
MAX_LISTS = 100  # in one request
MAX_ROWS = 1000  # in one request, or in one history
MAX_K = 1000
# A model sums ratings and quantities in 32 bits, and a report sums the squares of values.
MAX_AMOUNT = 1e12
MAX_EXPLAINED_K = 50  # An explained list costs some dozens of plain ones.


def _integer_id_to_text(value: object) -> object:
    """Convert an integer id to text, and refuse a float. Anything else is left to pydantic."""
    if isinstance(value, float):
        raise ValueError("send this as a text or a whole number, as a float may have lost digits")
    return str(value) if type(value) is int else value


def _refuse_nul(text: str) -> str:
    """Refuse a text with the character NUL, which PostgreSQL cannot store."""
    if "\0" in text:
        raise ValueError("a text cannot hold the character NUL")
    return text


Text = Annotated[str, Field(min_length=1, max_length=256), AfterValidator(_refuse_nul)]
Id = Annotated[Text, BeforeValidator(_integer_id_to_text, json_schema_input_type=str | int)]
Time = Annotated[str | int | float | None, Field(description="An ISO 8601 date, or a Unix time")]
Amount = Annotated[float, Field(ge=-MAX_AMOUNT, le=MAX_AMOUNT)]
Scalar = str | bool | int | float
Element = TypeVar("Element")
Rows = Annotated[list[Element], Field(max_length=MAX_ROWS)]


# Requests


class _Body(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class PastEvent(_Body):
    """An event in the history that comes with a request."""

    item: Id
    timestamp: Time = None
    event: Text | None = Field(None, description="Its type, such as view or purchase")
    rating: Amount | None = None
    quantity: Amount | None = None


class Event(PastEvent):
    """An event to store. Without a timestamp, it happens as it is stored."""

    user: Id
    click: bool | None = Field(
        None, strict=False, description="False if it was shown and passed over"
    )
    position: int | None = Field(None, ge=1, le=1_000_000, description="Its position in that list")
    event_id: Id | None = Field(None, description="An event that is sent again with it is skipped")
    list_id: Text | None = Field(None, description="The list that led to it")
    value: Amount | None = Field(None, description="What it was worth, such as its revenue")


class CatalogueRow(_Body):
    """A new or changed item. Beside `item`, it has any of the catalogue's columns."""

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
    """The keywords of `similar`, for one item."""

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
    def _limit_explained_lists(self) -> Self:
        if self.explain and self.k > MAX_EXPLAINED_K:
            raise ValueError(f"with explain, k is at most {MAX_EXPLAINED_K}")
        return self


class PredictRequest(_Body):
    """A user and an item to predict for. Without a timestamp, that is at the latest event."""

    user: Id
    item: Id
    timestamp: Time = None
    sd: bool = False


def _one_or_several(body_class: type[_Body], max_length: int) -> Any:
    """Return the type of a body that is either one object of this class or a list of them."""
    # The tags are no identifiers, so that messages can leave them out of a field's path.
    one_tag = "<one>"
    list_tag = "<several>"
    one = Annotated[body_class, Tag(one_tag)]  # type: ignore[valid-type]
    several = Annotated[list[body_class], Field(max_length=max_length), Tag(list_tag)]  # type: ignore[valid-type]
    by_shape = Discriminator(lambda body: list_tag if isinstance(body, list) else one_tag)
    return Annotated[one | several, by_shape, Body()]


if TYPE_CHECKING:
    RecommendBody = RecommendRequest | list[RecommendRequest]
    SimilarBody = SimilarRequest | list[SimilarRequest]
    PredictBody = PredictRequest | list[PredictRequest]
    EventsBody = Event | list[Event]
    CatalogueBody = CatalogueRow | list[CatalogueRow]
else:
    RecommendBody = _one_or_several(RecommendRequest, MAX_LISTS)
    SimilarBody = _one_or_several(SimilarRequest, MAX_LISTS)
    PredictBody = _one_or_several(PredictRequest, MAX_ROWS)
    EventsBody = _one_or_several(Event, MAX_ROWS)
    CatalogueBody = _one_or_several(CatalogueRow, MAX_ROWS)


# Answers


class _Answer(BaseModel):
    warnings: list[str] = []


class Place(BaseModel):
    """One position in a list."""

    item: str
    score: float
    title: str | None = None
    random: bool | None = None
    propensity: float | None = None
    because: str | None = None
    driver: str | None = None


class ItemList(_Answer):
    items: list[Place]


class ServedList(ItemList):
    list_id: str = Field(description="Send it with the events that this list leads to")
    model_version: str


class Prediction(_Answer):
    prediction: float
    known: bool
    sd: float | None = None


class Receipt(_Answer):
    """How many events or catalogue rows were stored."""

    stored: int
    left_out: dict[str, int] = Field({}, description="Stored rows that this model does not use")
    duplicates: int = Field(0, description="Events that were stored before, under their event_id")


class ErasureReceipt(_Answer):
    deleted_rows: int = Field(description="How many of the user's events and lists the store held")


class Cancellation(_Answer):
    cancelled: bool = Field(description="Whether the store holds an event with this event_id")


class ItemState(_Answer):
    item: str
    withdrawn: bool


class WithdrawnItems(BaseModel):
    items: list[str]


class Challenger(BaseModel):
    model: str
    model_version: str | None
    share: float = Field(description="The share of users who get it")


class Health(BaseModel):
    model: str
    model_version: str | None
    last_event: str | None
    loaded_at: str
    updates: int = Field(description="How many stored events this model has taken in since then")
    store: str = Field(description="up or down")
    store_problem: str | None = Field(description="Why the store is down")
    refused_model: bool = Field(description="Whether the folder holds a model that would not load")
    challenger: Challenger | None
