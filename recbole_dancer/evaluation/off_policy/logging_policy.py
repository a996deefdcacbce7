"""The logging policy: how the system that made a log filled its lists, as far as the log shows."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout
from recbole_dancer.data.log import Log

MINOR_SHARE = 0.05  # of the rows or of their weight; anything less is an exception
CERTAIN_Z_SCORE = 3.0  # A gap of so many standard errors is not put down to chance.

_MAX_DEPENDENCE = 0.1  # between items and positions, as Cramér's V squared
_MAX_WEIGHT_PER_LIST = 1.2  # An item's weights should add up to at most 1 for each list.


class Incumbent(NamedTuple):
    """The logging policy as it would be without exploration. Arrays have one entry per row."""

    n_positions: int  # how many it fills in a list
    weight: Floats  # 0 in the rows that exploration added
    rank: Ints  # the position that the row would have had without those


@dataclass(frozen=True)
class LoggingPolicy:
    """What a log of impressions shows of the policy behind it. Arrays have one entry per row."""

    n_lists: float
    is_random: Mask  # whether both the item and its position were drawn uniformly
    weight: Floats  # 1 / propensity
    needs_same_position: bool  # whether a row is evidence only on its item at that very position
    is_comparable: Mask  # false in lists without exploration, if the others have some
    incumbent: Incumbent

    @classmethod
    def from_log(cls, log: Log, layout: ListLayout, min_lists: float) -> "LoggingPolicy":
        """Infer the policy from the propensities and positions of at least `min_lists` lists."""
        assert log.propensity is not None
        weight = 1 / log.propensity
        is_fixed = log.propensity == 1
        is_random = random_rows(log, layout)

        # An item's weights add up to the number of lists that could have held it.
        standard_error = np.sqrt(np.bincount(log.item, weight * (weight - 1)))
        lists_by_weight = (np.bincount(log.item, weight) - CERTAIN_Z_SCORE * standard_error).max()
        if layout.has_positions:
            n_lists = max(min_lists, np.bincount(layout.position).max())
        else:
            n_lists = max(min_lists, lists_by_weight)

        # If they add up to more, a propensity is the chance of the item at that very position, as
        # in the Open Bandit Dataset.
        is_per_position = lists_by_weight > _MAX_WEIGHT_PER_LIST * n_lists
        is_uniform = (is_random | is_fixed).all()
        if is_per_position and is_uniform:
            weight[is_random] /= len(np.unique(layout.position[is_random]))

        has_exploration = _mixes_in_exploration(log, layout)
        if has_exploration:
            incumbent = _incumbent_of_fixed_rows(is_fixed, layout, n_lists)
        else:
            n_positions = max(round(len(log) / n_lists), 1)
            incumbent = Incumbent(n_positions, np.ones(len(log)), layout.position)
        is_comparable = np.ones(len(log), bool)
        if has_exploration and layout.has_whole_lists:
            is_comparable = _comparable_rows(layout)
        return cls(
            n_lists=float(n_lists),
            is_random=is_random,
            weight=weight,
            needs_same_position=bool(is_per_position and not is_uniform),
            is_comparable=is_comparable,
            incumbent=incumbent,
        )


def random_rows(log: Log, layout: ListLayout) -> Mask:
    """Mark the impressions whose items were drawn uniformly, and put at random positions."""
    assert log.propensity is not None
    if log.is_random is not None:
        is_random = log.is_random == 1
    elif _are_draws_uniform(log.propensity, layout.list_id):
        is_random = log.propensity < 1
    else:
        return np.zeros(len(log), bool)
    if _dependence(log.item[is_random], layout.position[is_random]) > _MAX_DEPENDENCE:
        return np.zeros(len(log), bool)
    return is_random


def _are_draws_uniform(propensity: Floats, list_id: Ints) -> bool:
    """Say whether the drawn items, whose propensities are below 1, were all equally likely.

    Where lists also hold fixed items, that need only be so within each list.
    """
    is_drawn = propensity < 1
    if is_drawn.all():
        return bool(np.ptp(propensity) == 0)
    n_distinct = pd.Series(propensity[is_drawn]).groupby(list_id[is_drawn]).nunique()
    return bool((n_distinct > 1).mean() < MINOR_SHARE)


def _dependence(item: Ints, position: Ints) -> float:
    """Return about 0 if items appear at any position, and up to 1 if each keeps to one.

    It is Cramér's V squared, corrected for chance and for items that appear only once.
    """
    item_counts = np.bincount(item)
    position_counts = np.bincount(position)
    n_items = np.count_nonzero(item_counts)
    n_positions = np.count_nonzero(position_counts)
    n_repeats = len(item) - n_items
    if n_positions < 2 or n_repeats == 0:
        return 0.0
    width = len(position_counts)
    cells, counts = np.unique(item.astype(np.int64) * width + position, return_counts=True)
    cell_item, cell_position = np.divmod(cells, width)
    expected = item_counts[cell_item] * (position_counts[cell_position] / len(item))
    chi_squared = (counts**2 / expected).sum() - len(item)
    degrees_of_freedom = (n_items - 1) * (n_positions - 1)
    return float((chi_squared - degrees_of_freedom) / (n_repeats * (n_positions - 1)))


def _mixes_in_exploration(log: Log, layout: ListLayout) -> bool:
    """Say whether drawn items were put among fixed ones, at positions that those also take.

    Otherwise the drawn items are part of the logging system itself, as beside a pinned slot.
    """
    assert log.propensity is not None
    is_fixed = log.propensity == 1
    if is_fixed.all() or is_fixed.mean() <= MINOR_SHARE:
        return False
    if not layout.has_positions:
        return log.is_random is not None or is_fixed.mean() >= 0.5
    position = layout.position
    fixed_share = np.bincount(position, is_fixed) / np.bincount(position).clip(min=1)
    is_among_fixed = fixed_share[position[~is_fixed]] > MINOR_SHARE
    return bool(is_among_fixed.mean() > 0.5)


def _incumbent_of_fixed_rows(is_fixed: Mask, layout: ListLayout, n_lists: float) -> Incumbent:
    """Return the incumbent of a log with exploration: its fixed items, with the gaps closed up."""
    if layout.has_whole_lists:
        n_positions = np.quantile(layout.fixed_in_list[is_fixed], MINOR_SHARE)
        weight = is_fixed.astype(float)
        rank = layout.fixed_above.astype(int)
    else:
        n_positions = is_fixed.sum() / n_lists
        # Each list counts alike, however much of it was explored.
        weight = is_fixed * layout.list_length / layout.fixed_in_list.clip(min=1)
        rank = (layout.position * is_fixed.mean()).astype(int)
    return Incumbent(max(round(n_positions), 1), weight, rank)


def _comparable_rows(layout: ListLayout) -> Mask:
    """Mark the rows of the lists with exploration, if those also show the incumbent's items.

    Only there are all policies judged on the same visits. Otherwise all rows are marked.
    """
    is_explored = layout.fixed_in_list < layout.list_length
    if (layout.fixed_in_list[is_explored] == 0).mean() > MINOR_SHARE:
        return np.ones(len(is_explored), bool)
    return is_explored
