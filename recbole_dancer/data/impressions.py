"""Logged impressions, clicked or not, and the lists in which they were shown.

They are kept whole for off-policy evaluation, whichever of the rows a model then learns from.
"""

from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.log import Log, is_binary
from recbole_dancer.data.splits import Part

_HEAVY_USER_SHARE = 0.05  # of a log's rows
_MIN_GAPLESS_SHARE = 0.95  # of the rows, for a log's lists to count as whole


@dataclass(frozen=True)
class HeldOutImpressions:
    """The impressions on which a policy is evaluated, among all that were known by then."""

    history: Log
    is_held_out: Mask  # for each row of the history; all of these rows have propensities
    min_lists: float  # a lower bound on their lists; one that the split cuts through counts in part

    @cached_property
    def log(self) -> Log:
        """The held-out rows, renumbered to just their users and items."""
        return self.history.take(self.is_held_out).renumbered()


@dataclass(frozen=True)
class Impressions:
    """All the rows of a log of impressions, each with its part of the split."""

    log: Log  # Its users and items are numbered apart from those of the log that models learn from.
    part: Ints

    @classmethod
    def from_log(cls, log: Log, part: Ints, is_test_random: bool) -> "Impressions":
        """Wrap a log, and give uniform propensities to a random test set that has none."""
        test = log.take(part == Part.TEST).renumbered()
        lacks_propensities = test.propensity is None or np.isnan(test.propensity).all()
        is_all_random = is_test_random and (test.is_random is None or test.is_random.all())
        if is_all_random and lacks_propensities:
            density = min(1.0, len(test) / max(test.n_users * test.n_items, 1))
            log = replace(log, propensity=np.where(part == Part.TEST, density, np.nan))
        return cls(log, part)

    def held_out(self, part: Part) -> HeldOutImpressions | None:
        """Return one part's impressions, or None if it has none or any lacks a propensity."""
        return self.held_out_rows(self.part == part)

    def held_out_rows(self, rows: Mask) -> HeldOutImpressions | None:
        """Return these impressions, or None if there are none or any lacks a propensity."""
        propensity = self.log.propensity
        if propensity is None or not rows.any() or np.isnan(propensity[rows]).any():
            return None
        is_known = self._is_impression & (self.part <= self.part[rows].max())
        min_lists = self._min_lists_per_row[self.log.user[rows]].sum()
        return HeldOutImpressions(self.log.take(is_known), rows[is_known], min_lists)

    def with_validation_rows(self) -> "Impressions":
        """If only the test rows have propensities, move every second test user to validation."""
        if self.held_out(Part.VALID) or not self.held_out(Part.TEST):
            return self
        is_test = self.part == Part.TEST
        test_user = np.unique(self.log.user[is_test], return_inverse=True)[1]
        part = np.full(len(self.part), Part.TRAIN, np.int8)
        part[is_test] = np.where(test_user % 2 == 1, Part.VALID, Part.TEST)
        return replace(self, part=part)

    @cached_property
    def _is_impression(self) -> Mask:
        """Whether each row is an impression, and not a plain click or rating of another file."""
        assert self.log.propensity is not None and self.log.rating is not None
        has_propensity = ~np.isnan(self.log.propensity)
        other_ratings = self.log.rating[~has_propensity]
        others_have_non_clicks = is_binary(other_ratings) and not other_ratings.all()
        return has_propensity | others_have_non_clicks

    @cached_property
    def _min_lists_per_row(self) -> Floats:
        """For each user, the fewest lists that their rows can come from, divided by those rows.

        No list has an item twice, so a user saw at least as many lists as they saw any one item.
        """
        assert self.log.propensity is not None
        log = self.log.take(~np.isnan(self.log.propensity))
        pairs, n_showings = np.unique(log.pair, return_counts=True)
        n_lists = np.zeros(log.n_users)
        np.maximum.at(n_lists, pairs // log.n_items, n_showings)
        return n_lists / np.bincount(log.user, minlength=log.n_users).clip(min=1)


@dataclass(frozen=True)
class ListLayout:
    """Where each impression stood: in which list, at which position, and below what.

    A log need not name its lists, so they are put together from users, times and positions. Each
    array has one entry per row. An item is *fixed* if its propensity is 1.
    """

    has_positions: bool
    has_whole_lists: bool  # whether the log has each list from its top on, with no gaps
    position: Ints  # from 0; it is 0 in all rows of a log without positions
    list_id: Ints
    is_first_list: Mask  # of the row's user
    earlier_showings: Ints  # of the row's item to its user
    list_length: Ints
    rows_above: Ints
    clicks_above: Floats
    fixed_above: Floats
    fixed_in_list: Floats

    @classmethod
    def from_log(cls, log: Log) -> "ListLayout":
        """Reconstruct the lists of a log of impressions."""
        assert log.rating is not None and log.propensity is not None
        has_positions = log.position is not None and not np.isnan(log.position).any()
        position = np.zeros(len(log), int)
        if has_positions:
            position = np.unique(np.asarray(log.position), return_inverse=True)[1]
        rows = pd.DataFrame(
            {
                "user": log.user,
                "item": log.item,
                "time": log.time_or_zero,
                "position": position,
                "click": log.rating,
                "fixed": (log.propensity == 1).astype(float),
            }
        )
        rows = _find_lists_by_position(rows) if has_positions else _find_lists_by_time(rows)
        log_order = np.argsort(rows.index)

        def in_log_order(column: pd.Series) -> np.ndarray:
            return column.to_numpy()[log_order]

        lists = rows.groupby("list_id")
        rows_above = in_log_order(lists.cumcount())
        has_no_gaps = bool(np.mean(rows_above == position) >= _MIN_GAPLESS_SHARE)
        first_list_id = rows.groupby("user")["list_id"].transform("min")
        return cls(
            has_positions=has_positions,
            has_whole_lists=has_positions and has_no_gaps,
            position=position,
            list_id=in_log_order(rows["list_id"]),
            is_first_list=in_log_order(rows["list_id"] == first_list_id),
            earlier_showings=in_log_order(rows.groupby(["user", "item"]).cumcount()),
            list_length=in_log_order(lists["click"].transform("size")),
            rows_above=rows_above,
            clicks_above=in_log_order(lists["click"].cumsum() - rows["click"]),
            fixed_above=in_log_order(lists["fixed"].cumsum() - rows["fixed"]),
            fixed_in_list=in_log_order(lists["fixed"].transform("sum")),
        )

    def sum_below(self, values: Floats) -> Floats:
        """Return, for each row, the sum of the values of the rows below it in its list."""
        order = np.argsort(self.rows_above, kind="stable")
        sum_down_to_row = np.empty(len(values))
        sum_down_to_row[order] = pd.Series(values[order]).groupby(self.list_id[order]).cumsum()
        return np.bincount(self.list_id, values)[self.list_id] - sum_down_to_row

    def take(self, rows: Mask) -> "ListLayout":
        """Return the layout of some rows. They keep what is known of the rest of their lists."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: array[rows] for name, array in values.items() if np.ndim(array)}
        return replace(self, **arrays)


def is_heavy_user_row(log: Log) -> Mask:
    """Mark the rows of user ids with so much of the log that each may stand for many people."""
    is_heavy_user = np.bincount(log.user) > _HEAVY_USER_SHARE * len(log)
    return is_heavy_user[log.user]


def _find_lists_by_position(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort impressions into lists and add a `list_id`. A list ends where positions stop rising."""
    # Under a coarse clock, several lists of one user share a time.
    rows = rows.assign(turn=rows.groupby(["user", "time", "position"]).cumcount())
    rows = rows.sort_values(["user", "time", "turn", "position"])
    starts_list = (rows["user"].diff() != 0) | (rows["position"].diff() <= 0)
    return rows.assign(list_id=starts_list.cumsum() - 1)


def _find_lists_by_time(rows: pd.DataFrame) -> pd.DataFrame:
    """Sort impressions into lists and add a `list_id`. A list is what a user saw at one time."""
    rows = rows.sort_values(["user", "time"])
    starts_visit = (rows["user"].diff() != 0) | (rows["time"].diff() != 0)
    # No list holds an item twice. A visit that does has several lists, which cannot be told apart,
    # so each of its rows counts as a list by itself.
    is_repeat = rows.duplicated(["user", "time", "item"])
    has_several_lists = is_repeat.groupby(starts_visit.cumsum()).transform("any")
    return rows.assign(list_id=(starts_visit | has_several_lists).cumsum() - 1)
