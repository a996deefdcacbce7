"""A file of promotions: which item was pushed, from when and until when."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.durations import DAY
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.sources import Source, read_table
from recbole_dancer.io.table import NoRowsError
from recbole_dancer.io.values.dates import order_shown_by
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.io.values.times import parse_event_times
from recbole_dancer.timezones import unix_to_local

_ROLES = ("item", "start", "end")


def read_promotions(given: Source | Sequence[Any], options: ReadOptions) -> pd.DataFrame:
    """Return the columns item, start and end, in seconds. An end at midnight includes that day.

    `given` may also be a list of rows. The log's `options` say how its items and times are written.
    """
    if isinstance(given, list | tuple):
        is_named = bool(given) and isinstance(given[0], dict)
        given = pd.DataFrame(given, columns=None if is_named else list(_ROLES), dtype=object)
    header = options.item_column or (options.usual_columns or {}).get("item")
    try:
        wanted = ColumnRequest(_ROLES, preferred={"item": header}, quiet=True)
        table = read_table(given, wanted, options.encoding)
    except NoRowsError:
        return pd.DataFrame(columns=list(_ROLES))
    codes, ids = encode_ids(table["item"])
    order = options.date_order or order_shown_by(table["start"]) or order_shown_by(table["end"])
    start = parse_event_times(table["start"], order, options.time_unit, options.timezone)
    end = parse_event_times(table["end"], order, options.time_unit, options.timezone)
    table["item"].refuse(codes < 0, "is empty. Fill it in or remove the row.")
    table["start"].refuse(np.isnan(start), "is empty. Give the promotion's first day.")
    end += (unix_to_local(end, options.timezone) % DAY == 0) * (DAY - 1e-3)
    table["end"].refuse(end < start, "is before the start. Check the order of the dates.")
    return pd.DataFrame({"item": ids[codes], "start": start, "end": np.nan_to_num(end, nan=np.inf)})
