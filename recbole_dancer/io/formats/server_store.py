"""What the reader needs to know of the tables in which the server keeps what it is sent."""

STORE_PREFIX = "dancer_"
STORE_EVENTS = STORE_PREFIX + "events"
STORE_ITEMS = STORE_PREFIX + "items"
STORE_IMPRESSIONS = STORE_PREFIX + "impressions"

# The columns that hold instants, by table.
STORE_TIME_COLUMNS = {
    STORE_EVENTS: ("timestamp", "received"),
    STORE_ITEMS: ("received",),
    STORE_IMPRESSIONS: ("timestamp",),
}

# The column of the table of events for each role in a log.
EVENT_COLUMNS = {
    "user": "user",
    "item": "item",
    "event": "event",
    "rating": "rating",
    "quantity": "quantity",
    "click": "click",
    "time": "timestamp",
    "rank": "position",
}
