"""Reading a file of promotions: which item was promoted, from when and until when."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from recbole_dancer.durations import DAY
from recbole_dancer.io.columns.request import ColumnRequest
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.sources import Source, read_table
from recbole_dancer.io.table import NoRowsError
from recbole_dancer.io.values.dates import evident_date_order
from recbole_dancer.io.values.ids import encode_ids
from recbole_dancer.io.values.times import parse_event_times
from recbole_dancer.timezones import unix_to_local

_ROLES = ("item", "start", "end")
_MILLISECOND = 1e-3


def read_promotions(source: Source | Sequence[Any], options: ReadOptions) -> pd.DataFrame:
    """Return the columns item, start and end, with the times in Unix seconds.

    An end at midnight includes that whole day, and an empty end is infinite. `source` may also be
    a list of rows. The log's `options` say how the items and times are written.
    """
    if isinstance(source, list | tuple):
        are_dicts = bool(source) and isinstance(source[0], dict)
        source = pd.DataFrame(source, columns=None if are_dicts else list(_ROLES), dtype=object)
    item_header = options.item_column or (options.usual_columns or {}).get("item")
    request = ColumnRequest(_ROLES, preferred_headers={"item": item_header}, quiet=True)
    try:
        table = read_table(source, request, options.encoding)
    except NoRowsError:
        return pd.DataFrame(columns=list(_ROLES))

    codes, item_ids = encode_ids(table["item"])
    order = (
        options.date_order or evident_date_order(table["start"]) or evident_date_order(table["end"])
    )
    start = parse_event_times(table["start"], order, options.time_unit, options.timezone)
    end = parse_event_times(table["end"], order, options.time_unit, options.timezone)
    table["item"].refuse_any(codes < 0, "is empty. Fill it in or remove the row.")
    table["start"].refuse_any(np.isnan(start), "is empty. Give the promotion's first day.")
    ends_at_midnight = unix_to_local(end, options.timezone) % DAY == 0
    end = np.where(ends_at_midnight, end + (DAY - _MILLISECOND), end)
    table["end"].refuse_any(end < start, "is before the start. Check the order of the dates.")
    end = np.nan_to_num(end, nan=np.inf)
    return pd.DataFrame({"item": item_ids[codes], "start": start, "end": end})
