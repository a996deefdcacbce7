"""Where each impression stood: in which list, in which place, and after what earlier showings.

A log need not name its lists, so they are put together from users, times and positions.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log

_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class Placements:
    """Each array has one entry for each row of a log of impressions."""

    has_places: bool  # whether the log has positions
    has_whole_lists: bool  # whether it has each list's places from the first on, with no gaps
    place: Ints  # from 0; 0 in all rows of a log without positions
    list_id: Ints
    is_first_list: Mask  # of the row's user
    earlier_showings: Ints  # of the row's item to its user
    list_length: Ints
    rows_above: Ints
    clicks_above: Floats
    # An item is fixed if its propensity is 1.
    fixed_above: Floats
    fixed_in_list: Floats

    @classmethod
    def of(cls, log: Log) -> "Placements":
        assert log.rating is not None and log.propensity is not None
        has_places = log.position is not None and not np.isnan(log.position).any()
        place = np.zeros(len(log), int)
        if has_places:
            place = np.unique(np.asarray(log.position), return_inverse=True)[1]
        rows = pd.DataFrame(
            {
                "user": log.user,
                "item": log.item,
                "time": 0.0 if log.time is None else log.time,
                "place": place,
                "click": log.rating,
                "fixed": (log.propensity == 1).astype(float),
            }
        )
        rows = _listed_by_place(rows) if has_places else _listed_by_time(rows)
        lists = rows.groupby("list_id")
        rows_above = lists.cumcount()
        columns = {
            "list_id": rows["list_id"],
            "is_first_list": rows["list_id"] == rows.groupby("user")["list_id"].transform("min"),
            "earlier_showings": rows.groupby(["user", "item"]).cumcount(),
            "list_length": lists["click"].transform("size"),
            "rows_above": rows_above,
            "clicks_above": lists["click"].cumsum() - rows["click"],
            "fixed_above": lists["fixed"].cumsum() - rows["fixed"],
            "fixed_in_list": lists["fixed"].transform("sum"),
        }
        log_order = np.argsort(rows.index)
        arrays = {name: column.to_numpy()[log_order] for name, column in columns.items()}
        has_no_gaps = bool((rows_above == rows["place"]).mean() >= _NEARLY_ALL)
        return cls(has_places, has_places and has_no_gaps, place, **arrays)

    def sum_below(self, values: Floats) -> Floats:
        """Return, for each row, the sum of the values of the rows below it in its list."""
        order = np.argsort(self.rows_above, kind="stable")
        so_far = np.empty(len(values))
        so_far[order] = pd.Series(values[order]).groupby(self.list_id[order]).cumsum()
        return np.bincount(self.list_id, values)[self.list_id] - so_far

    def take(self, rows: Mask) -> "Placements":
        """Return some rows. They keep what is known of the rest of their lists."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: array[rows] for name, array in values.items() if np.ndim(array)}
        return replace(self, **arrays)


def _listed_by_place(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows into lists, each of which ends where the positions stop rising."""
    # Under a coarse clock, several lists of one user share a time.
    rows = rows.assign(turn=rows.groupby(["user", "time", "place"]).cumcount())
    rows = rows.sort_values(["user", "time", "turn", "place"])
    starts_list = (rows["user"].diff() != 0) | (rows["place"].diff() <= 0)
    return rows.assign(list_id=starts_list.cumsum() - 1)


def _listed_by_time(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort the rows into lists, each of which is what one user saw at one time."""
    rows = rows.sort_values(["user", "time"])
    starts_moment = (rows["user"].diff() != 0) | (rows["time"].diff() != 0)
    # No list holds an item twice. Such rows are of several lists, which cannot be told apart.
    is_repeat = rows.duplicated(["user", "time", "item"])
    is_mixed = is_repeat.groupby(starts_moment.cumsum()).transform("any")
    return rows.assign(list_id=(starts_moment | is_mixed).cumsum() - 1)
