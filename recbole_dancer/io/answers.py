"""Another system's lists or predictions, as the rows of a file give them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.io.columns import Wanted
from recbole_dancer.io.ids import encode_ids
from recbole_dancer.io.numbers import to_numbers, unread_cells
from recbole_dancer.io.options import ReadOptions
from recbole_dancer.io.reading import blank_repeated_headers
from recbole_dancer.io.sources import Source, read_table
from recbole_dancer.io.times import event_times


@dataclass(frozen=True)
class Answers:
    pairs: Log  # with times, if the file of predictions has them
    value: Floats  # a rank or a prediction; NaN where the cell is empty
    window: Floats | None  # of a backtest, from 1
    locate: Callable[[int], str]


def read_answers(source: Source, role: str, options: ReadOptions, encoding: str | None) -> Answers:
    """`role` is "rank" or "prediction". The log's names for users and items hold here too."""
    is_list = role == "rank"
    required = ("user", "rank", "item") if is_list else ("user", "item", "prediction")
    preferred = {"user": options.user_column, "item": options.item_column}
    wanted = Wanted(
        required, ("window",) if is_list else ("time",), preferred=preferred, quiet=True
    )
    table = read_table(source, wanted, encoding, f"--{'list' if is_list else role}s-encoding")
    if (headers := blank_repeated_headers(table)).any():
        table = {role: own.without(headers) for role, own in table.items()}
    (user, user_ids), (item, item_ids) = encode_ids(table["user"]), encode_ids(table["item"])
    numbers = {}
    for name, empty in (("user", user < 0), ("item", item < 0)):
        table[name].refuse(empty, "is empty. Fill it in or remove the row.")
    for name in table.keys() & {role, "window"}:
        numbers[name] = values = to_numbers(table[name])
        table[name].refuse(unread_cells(table[name], values), "is not a finite number.")
        if name != "prediction":
            is_odd = (values < 1) | (np.nan_to_num(values) % 1 != 0)
            table[name].refuse(is_odd, "is not a whole number from 1. The first place is 1.")
    pairs = Log(user, item, user_ids, item_ids)
    if "time" in table:
        pairs = replace(pairs, time=event_times(table["time"], options.date_order))
    return Answers(pairs, numbers[role], numbers.get("window"), table["user"].locate)
