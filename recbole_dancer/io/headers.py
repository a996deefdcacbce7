"""The headers that logs go by, and how to tell a header from a value."""

import re
from functools import lru_cache


def _with_id(nouns: str) -> list[str]:
    return [noun + ending for ending in ("id", "") for noun in nouns.split()]


_USERS = "user customer reviewer visitor member client account"
_RARER_USERS = "person household shopper buyer subscriber reader listener viewer player session"
_ITEMS = "item movie product article book song track video game film content news business"
_ITEM_CODES = ("iid", "sku", "asin", "parentasin", "isbn", "stockcode", "productcode", "itemcode")
_DEEDS = "rating review event invoice order purchase transaction view click visit interaction"
_UNITS = "timestamp datetime edat dat date"
_RELEASES = "release released launch launched published publish publication created added"

# Headers as `plain_name` leaves them. Where a file has several, the earliest here wins.
# A * stands for any beginning.
HEADERS = {
    "user": [*_with_id(_USERS), "uid", "username", *_with_id(_RARER_USERS)],
    "item": [*_with_id(_ITEMS + " artist anime recipe"), *_ITEM_CODES, "itemname"],
    "rating": [
        *("rating", "ratings", "userrating", "bookrating", "stars", "starrating"),
        *("overall", "score"),
    ],
    "time": [
        *("timestamp", "datetime", "unixtime", "unixreviewtime", "eventtimestamp", "eventtime"),
        *("ratedat", "createdat", "ts", "date", "time"),
        *(deed + unit for unit in _UNITS.split() for deed in _DEEDS.split()),
        *("ordertime", "purchasetime", "transactiontime", "*timestamp", "*datetime"),
    ],
    "event": [
        "eventtype",
        "eventname",
        "eventkind",
        "event",
        "actiontype",
        "action",
        "behaviortype",
        "behavior",
    ],
    "rank": ["rank", "position", "place"],
    "prediction": ["prediction", "predicted", "predictedrating", "pred", "est", "score"],
    "window": ["window"],
    "random": ["random", "israndom", "isrand"],
    "start": ["start", "startdate", "starttime", "startsat", "begin", "from"],
    "end": ["end", "enddate", "endtime", "endsat", "until", "to"],
    "quantity": [
        *("quantity", "qty", "playcount", "plays", "listencount", "listens"),
        *("clickcount", "clicks", "count"),
    ],
    "click": [
        *("click", "clicked", "isclick", "isclicked", "wasclicked", "hasclicked"),
        *("label", "reward"),
    ],
    "event_value": ["eventvalue"],
    "birth": [
        *(deed + unit for deed in _RELEASES.split() for unit in ("date", "at", "on", "", "year")),
        "year",
    ],
    "propensity": [
        *("propensity", "propensityscore", "pscore", "actionprob", "actionprobability"),
        *("loggingpropensity", "loggingprob", "loggingprobability"),
    ],
    "probability": ["probability", "prob", "actionprob", "actionprobability", "actiondist"],
    "title": [
        *("title", "movietitle", "itemtitle", "booktitle", "name", "itemname", "productname"),
        "description",
    ],
}
# These may as well hold something else, so only their values can tell.
MAY_BE_EVENTS = {"type", "kind", "status", "orderstatus", "transactiontype", "reaction"} | {
    noun + ending
    for noun in ("interaction", "activity", "feedback", "behaviour")
    for ending in ("", "type")
}
_NOT_OF_A_LOG = ("birth", "rank", "prediction", "probability", "window", "random", "start", "end")
VAGUE_HEADERS = {*_ITEMS.split(), "artist", "artistid", "anime", "recipe", "itemname"} - {"item"}
_TIME_CELL = re.compile(r"\d{8,}(\.\d*)?|\d+([-/.])\w+\2\d+.*")
_NUMBER_CELL = re.compile(r"[-+]?[\d.,]*\d")


@lru_cache(maxsize=4096)
def plain_name(header: str) -> str:
    """`User ID`, `user_id:token` and `userId (hashed)` are all `userid`."""
    bare = re.sub(r":(token|float)(_seq)?$|\(.*\)|\[.*\]", "", header.strip().casefold())
    return re.sub(r"[\W_]", "", bare)


def spaced_name(name: str) -> str:
    """`RemoveFromCart` and `remove_from_cart` are both `remove from cart`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", " ", name).casefold()


def is_time(cell: str) -> bool:
    return bool(_TIME_CELL.fullmatch(cell.strip()))


def is_value(cell: str) -> bool:
    """Whether a cell holds a number or a time, which no header does."""
    return bool(_NUMBER_CELL.fullmatch(cell.strip())) or is_time(cell)


def is_known_header(cell: str) -> bool:
    return any(
        plain_name(cell) in headers
        for role, headers in HEADERS.items()
        if role not in _NOT_OF_A_LOG
    )
