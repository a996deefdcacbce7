"""How the system that made a log filled its lists, as far as the log shows it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout
from recbole_dancer.data.log import Log

MINOR_SHARE = 0.05  # of the rows or the weight; anything less is an exception
CERTAIN = 3.0  # standard errors
_MOST_DEPENDENCE = 0.1  # of an item on its place, as Cramér's V squared
_EXCESS_WEIGHT = 1.2


@dataclass(frozen=True)
class LoggingPolicy:
    """Each array has one entry for each row of the log."""

    n_lists: float
    is_random: Mask  # whether both the item and its place were drawn uniformly
    weight: Floats  # 1 / propensity
    needs_same_place: bool  # whether a row speaks only for its item in that very place
    is_informative: Mask  # false in lists that were not explored, where the others were
    # The incumbent is the system as it would be without exploration. It fills `n_places`.
    n_places: int
    incumbent_weight: Floats  # 0 in the rows that exploration added
    incumbent_rank: Ints  # the place that the row would have had without those

    @classmethod
    def of(cls, log: Log, placements: ListLayout, fewest_lists: float) -> "LoggingPolicy":
        assert log.propensity is not None
        place = placements.position
        weight = 1 / log.propensity
        is_fixed = log.propensity == 1
        is_random = random_rows(log, placements)

        # An item's weights add up to the number of lists that could have held it.
        spread = np.sqrt(np.bincount(log.item, weight * (weight - 1)))
        could_hold = (np.bincount(log.item, weight) - CERTAIN * spread).max()
        n_lists = max(
            fewest_lists, np.bincount(place).max() if placements.has_positions else could_hold
        )

        # If they add up to more, a propensity is the chance of the item in that very place, as in
        # the Open Bandit Dataset.
        is_per_place = could_hold > _EXCESS_WEIGHT * n_lists
        is_uniform = (is_random | is_fixed).all()
        if is_per_place and is_uniform:
            weight[is_random] /= len(np.unique(place[is_random]))

        is_informative = np.ones(len(log), bool)
        incumbent_weight = np.ones(len(log))
        incumbent_rank = place
        n_places = len(log) / n_lists
        if _mixes_in_exploration(log, placements):
            # Each list counts alike, however much of it was explored.
            incumbent_weight = is_fixed * placements.list_length / placements.fixed_in_list.clip(1)
            incumbent_rank = (place * is_fixed.mean()).astype(int)
            n_places = is_fixed.sum() / n_lists
            if placements.has_whole_lists:
                is_informative = _informative_lists(placements)
                incumbent_weight = is_fixed.astype(float)
                incumbent_rank = placements.fixed_above.astype(int)
                n_places = np.quantile(placements.fixed_in_list[is_fixed], MINOR_SHARE)
        return cls(
            n_lists=float(n_lists),
            is_random=is_random,
            weight=weight,
            needs_same_place=bool(is_per_place and not is_uniform),
            is_informative=is_informative,
            n_places=max(round(n_places), 1),
            incumbent_weight=incumbent_weight,
            incumbent_rank=incumbent_rank,
        )


def random_rows(log: Log, placements: ListLayout) -> Mask:
    """Mark the rows whose items were drawn uniformly, and put in places that chance chose."""
    assert log.propensity is not None
    is_random = log.propensity < 1
    if log.is_random is not None:
        is_random = log.is_random == 1
    elif not _are_uniform(log.propensity, placements.list_id):
        return np.zeros(len(log), bool)
    if _dependence(log.item[is_random], placements.position[is_random]) > _MOST_DEPENDENCE:
        return np.zeros(len(log), bool)
    return is_random


def _are_uniform(propensity: Floats, list_id: Ints) -> bool:
    """Say whether all rows had one chance, or all the drawn items of a list beside fixed ones."""
    is_drawn = propensity < 1
    if is_drawn.all():
        return bool(np.ptp(propensity) == 0)
    n_chances = pd.Series(propensity[is_drawn]).groupby(list_id[is_drawn]).nunique()
    return bool((n_chances > 1).mean() < MINOR_SHARE)


def _dependence(item: Ints, place: Ints) -> float:
    """Return about 0 if items stand anywhere, and up to 1 if each keeps to a place of its own."""
    item_rows = np.bincount(item)
    place_rows = np.bincount(place)
    n_places = np.count_nonzero(place_rows)
    n_repeats = len(item) - np.count_nonzero(item_rows)
    if n_places < 2 or not n_repeats:
        return 0.0
    cells, counts = np.unique(item.astype(np.int64) * len(place_rows) + place, return_counts=True)
    cell_item, cell_place = np.divmod(cells, len(place_rows))
    expected = item_rows[cell_item] * (place_rows[cell_place] / len(item))
    chi_squared = (counts**2 / expected).sum() - len(item)
    by_chance = (np.count_nonzero(item_rows) - 1) * (n_places - 1)
    return float((chi_squared - by_chance) / (n_repeats * (n_places - 1)))


def _mixes_in_exploration(log: Log, placements: ListLayout) -> bool:
    """Say whether random items were put among fixed ones, in the same places.

    Otherwise the drawn items are part of the system itself, as beside a pinned slot.
    """
    assert log.propensity is not None
    is_fixed = log.propensity == 1
    if is_fixed.all() or is_fixed.mean() <= MINOR_SHARE:
        return False
    if not placements.has_positions:
        return log.is_random is not None or is_fixed.mean() >= 0.5
    place = placements.position
    fixed_share = np.bincount(place, is_fixed) / np.bincount(place).clip(1)
    return bool((fixed_share[place[~is_fixed]] > MINOR_SHARE).mean() > 0.5)


def _informative_lists(placements: ListLayout) -> Mask:
    """Mark the rows of the lists with exploration, if those also show the incumbent's items.

    Only there are all systems judged on the same visits.
    """
    is_explored = placements.fixed_in_list < placements.list_length
    if (placements.fixed_in_list[is_explored] == 0).mean() > MINOR_SHARE:
        return np.ones(len(is_explored), bool)
    return is_explored
