"""All that a log shows of what was on view, whichever of its rows a model then learns from."""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log, is_binary
from recbole_dancer.data.splits import Part

_NEARLY_ALL = 0.95


@dataclass(frozen=True)
class ListLayout:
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
    def from_log(cls, log: Log) -> "ListLayout":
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

    def take(self, rows: Mask) -> "ListLayout":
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


_HEAVY_USER_SHARE = 0.05  # of a log's rows


def is_heavy_user_row(log: Log) -> Mask:
    """Mark the rows of users with so much of the log that each may be a segment, or everyone."""
    return (np.bincount(log.user) > _HEAVY_USER_SHARE * len(log))[log.user]


@dataclass(frozen=True)
class HeldOutImpressions:
    """Impressions with propensities to judge lists on, among all that were known by then."""

    history: Log
    is_judged: Mask  # for each row of the history
    fewest_lists: float  # a list that the split cuts through counts in part

    @cached_property
    def log(self) -> Log:
        """The judged rows, with only their users and items."""
        return self.history.take(self.is_judged).renumbered()


@dataclass(frozen=True)
class Impressions:
    log: Log  # under ids of its own
    part: Ints

    @classmethod
    def from_log(cls, log: Log, part: Ints, is_test_random: bool) -> "Impressions":
        """A test that was all shown at random needs no propensities of its own."""
        test = log.take(part == Part.TEST).renumbered()
        has_none = test.propensity is None or np.isnan(test.propensity).all()
        if is_test_random and has_none and (test.is_random is None or test.is_random.all()):
            chance = min(1.0, len(test) / max(test.n_users * test.n_items, 1))
            log = replace(log, propensity=np.where(part == Part.TEST, chance, np.nan))
        return cls(log, part)

    def held_out(self, part: Part) -> HeldOutImpressions | None:
        return self.trials(self.part == part)

    def trials(self, rows: Mask) -> HeldOutImpressions | None:
        """Return these rows, or None if there are none or any lacks a propensity."""
        logged = self.log.propensity
        if logged is None or not rows.any() or np.isnan(logged[rows]).any():
            return None
        is_known = self._is_impression & (self.part <= self.part[rows].max())
        fewest_lists = self._share_of_list[self.log.user[rows]].sum()
        return HeldOutImpressions(self.log.take(is_known), rows[is_known], fewest_lists)

    def with_validation_rows(self) -> "Impressions":
        """If no validation row has a propensity, let every other user's test rows validate."""
        if self.held_out(Part.VALID) or not self.held_out(Part.TEST):
            return self
        is_test = self.part == Part.TEST
        half = np.unique(self.log.user[is_test], return_inverse=True)[1] % 2
        part = np.full(len(self.part), Part.TRAIN, np.int8)
        part[is_test] = np.where(half, Part.VALID, Part.TEST)
        return replace(self, part=part)

    @cached_property
    def _is_impression(self) -> Mask:
        """Mark all rows but the plain clicks or ratings that may stand beside a test file."""
        assert self.log.propensity is not None and self.log.rating is not None
        has_propensity = ~np.isnan(self.log.propensity)
        others = self.log.rating[~has_propensity]
        return has_propensity | (is_binary(others) and not others.all())

    @cached_property
    def _share_of_list(self) -> Floats:
        """For each user, a lower bound on lists per row. No list has an item twice."""
        assert self.log.propensity is not None
        log = self.log.take(~np.isnan(self.log.propensity))
        pairs, counts = np.unique(log.pair, return_counts=True)
        n_lists = np.zeros(log.n_users)
        np.maximum.at(n_lists, pairs // log.n_items, counts)
        return n_lists / np.bincount(log.user, minlength=log.n_users).clip(1)
