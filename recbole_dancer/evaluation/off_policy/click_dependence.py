"""Tests of whether a click depends on more than the user, the item and the place."""

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout, is_heavy_user_row
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.off_policy.examination import FEWEST_CLICKS
from recbole_dancer.evaluation.off_policy.logging_policy import CERTAIN

_SIGNIFICANT = 1.96  # standard errors
_PERIODS = 10
_CLICKS_TO_SHOW_STOPS = 100
_NEGLIGIBLE_STOPS = 0.9  # as a chance of reading on


def sampling_units(log: Log, placements: ListLayout) -> Ints:
    """Return each row's unit for an interval: its user, or its list if that is a heavy user."""
    unit = np.where(is_heavy_user_row(log), log.n_users + placements.list_id, log.user)
    return pd.factorize(unit)[0]


def continuation_after_click(log: Log, placements: ListLayout, is_random: Mask) -> float:
    """Return the chance that a user reads on after a click, or 1 unless it is clearly less.

    It is the number of clicks below a first click, over the number below an item that was passed
    over, equally far down and with no click above it.
    """
    assert log.rating is not None
    # A click hints that the list's best item is not further down. Random items give no such hint.
    random_clicks = log.rating * is_random
    has_enough = random_clicks.sum() >= _CLICKS_TO_SHOW_STOPS
    clicks_below = placements.sum_below(random_clicks if has_enough else log.rating)

    is_reached = placements.clicks_above == 0
    is_clicked = is_reached & (log.rating == 1)
    is_passed = is_reached & (log.rating == 0)
    depth = placements.rows_above
    n_passed = np.bincount(depth, is_passed).clip(1)
    after_passing = np.bincount(depth, is_passed * clicks_below) / n_passed
    expected = after_passing[depth[is_clicked]].sum()
    seen = clicks_below[is_clicked].sum()
    if seen >= min(expected - CERTAIN * np.sqrt(expected), _NEGLIGIBLE_STOPS * expected):
        return 1.0
    return float(seen / expected)


def repeats_matter(log: Log, placements: ListLayout, is_random: Mask) -> bool:
    """Say whether a user's later showings of an item are clicked more or less than the earlier.

    That is so if users tire of an item, and also if the system withdraws what they have clicked.
    Each pair of a user and an item is compared with itself, so that the items' merit cancels.
    """
    assert log.rating is not None
    if not placements.earlier_showings.any() or (log.user == log.user[0]).all():
        return False
    pair = pd.factorize(log.pair)[0]
    lateness = np.log1p(placements.earlier_showings)
    lateness -= (np.bincount(pair, lateness) / np.bincount(pair))[pair]
    pair_rate = np.bincount(pair, log.rating) / np.bincount(pair)
    trend = lateness * (log.rating - pair_rate[pair])

    unit = sampling_units(log, placements)
    drift = _trend_from_drift(log, lateness, is_random & (placements.earlier_showings == 0))
    if _is_significant(drift, unit):
        trend -= drift
    return _is_significant(trend, unit)


def _trend_from_drift(log: Log, lateness: Floats, is_reference: Mask) -> Floats:
    """Return each row's part in the trend that a change of the whole click rate would cause.

    The reference rows are random items on their first showing, whose click rate only time moves.
    """
    assert log.rating is not None
    if log.time is None or log.rating[is_reference].sum() < FEWEST_CLICKS:
        return np.zeros(len(log))
    edges = np.quantile(log.time[is_reference], np.arange(1, _PERIODS) / _PERIODS)
    period = np.searchsorted(edges, log.time)
    n_references = np.bincount(period, is_reference).clip(1)
    lateness_per_reference = np.bincount(period, lateness) / n_references
    relative_click = log.rating / log.rating[is_reference].mean() - 1
    repeated_rate = np.average(log.rating, weights=np.abs(lateness))
    return is_reference * relative_click * lateness_per_reference[period] * repeated_rate


def _is_significant(values: Floats, unit: Ints) -> bool:
    """Say whether the sum of the values differs from 0, given that units are independent."""
    sums = np.bincount(unit, values)
    return bool(abs(sums.sum()) > _SIGNIFICANT * np.sqrt(np.square(sums).sum()))
