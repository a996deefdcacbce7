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

# Headers as `normalized_name` leaves them. Where a file has several, the earliest here wins.
# A * stands for any beginning.
HEADERS = {
    "user": ["customeruniqueid", *_with_id(_USERS), "uid", "username", *_with_id(_RARER_USERS)],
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
# These words before "status" or "cancelled" leave it a fact about the row, where others make it
# one about the user or the product.
_OF_A_ROW = (
    r"(is|was|has|did|current|final|display|fivetran|row|record|order|orderitem|line|lineitem"
    r"|payment|purchase|transaction|txn|fulfill?ment|financial|delivery|booking|return|refund)*"
)
# Headers that may have a role, or may hold something else, so that only their values can tell.
# Each pattern is searched for in the plain name.
_POSSIBLE_ROLES = {
    "user": (
        r"(user|customer|visitor|anonymous|anon|device|cookie|pseudo|distinct|shopper)"
        r"(id|key|code|no|number)$|email$"
    ),
    "item": (
        r"(product|item|article|part|stock|variant|material)(id|key|code|no|number)$"
        r"|sku$|^(material|upc|ean|gtin|barcode|productname|producttitle)$"
    ),
    "event": (
        r"(event|action|activity|behaviou?r|feedback|verb|operation)(type|kind|name)?$"
        rf"|^{_OF_A_ROW}(type|kind|status|state|outcome|result)$"
    ),
    "click": (
        rf"^{_OF_A_ROW}(purchased?|bought|buy|ordered|booked|paid|converted|conversion"
        r"|liked?|watched|viewed|played|listened|read|opened|installed|downloaded|accepted|applied"
        r"|add(ed)?tocart|engaged|interacted|selected|chosen|success(ful)?|target|y|response)"
        r"(flag)?$"
    ),
    "reversal": (
        rf"^{_OF_A_ROW}(refund(ed)?|return(ed)?|cancell?(ed|ation)?|void(ed)?|failed|declined"
        r"|rejected|deleted|dislike[d]?|skip(ped)?|chargeback|fraud|bot)(flag)?$"
        rf"|^{_OF_A_ROW}(refunded|cancell?ed|voided|deleted)(at|on)$"
    ),
}
_POSSIBLE_TIMES = re.compile(r"date|time|stamp|\b(day|when|at|on|dt|created|updated)\b")
_NOT_OF_A_LOG = ("birth", "rank", "prediction", "probability", "window", "random", "start", "end")
VAGUE_HEADERS = {*_ITEMS.split(), "artist", "artistid", "anime", "recipe", "itemname"} - {"item"}
_TIME_CELL = re.compile(r"\d{8,}(\.\d*)?|\d+([-/.])\w+\2\d+.*")
_NUMBER_CELL = re.compile(r"[-+]?[\d.,]*\d")


@lru_cache(maxsize=4096)
def normalized_name(header: str) -> str:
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


def possible_role(header: str) -> str | None:
    """Return the role that a column of a log may have, although it was not chosen for it.

    A "reversal" is a flag which says that a row was taken back or was never a person's.
    """
    name = normalized_name(header)
    if name in HEADERS["time"]:
        return "time"
    for role, pattern in _POSSIBLE_ROLES.items():
        is_usual_header = role in ("user", "item") and name in HEADERS[role]
        if is_usual_header or re.search(pattern, name):
            return role
    is_of_birth = "birth" in name or name.startswith(("release", "launch", "publi"))
    return "time" if _POSSIBLE_TIMES.search(spaced_name(header)) and not is_of_birth else None


def is_known_header(cell: str) -> bool:
    return any(
        normalized_name(cell) in headers
        for role, headers in HEADERS.items()
        if role not in _NOT_OF_A_LOG
    )
