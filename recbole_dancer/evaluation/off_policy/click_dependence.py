"""Tests of whether a click depends on more than the user, the item and the position.

It may depend on the clicks above it, as in a cascade, or on the item's earlier showings.
"""

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.impressions import ListLayout, is_heavy_user_row
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.off_policy.logging_policy import CERTAIN_Z_SCORE
from recbole_dancer.evaluation.off_policy.position_bias import MIN_RANDOM_CLICKS

_SIGNIFICANT_Z_SCORE = 1.96
_DRIFT_PERIODS = 10
_MIN_RANDOM_CLICKS_FOR_STOPS = 100
_NEARLY_ALWAYS = 0.9  # If users read on so often after a click, their stops are ignored.


def sampling_units(log: Log, layout: ListLayout) -> Ints:
    """Number the units that an interval resamples: each row's user, or a heavy user's list."""
    unit = np.where(is_heavy_user_row(log), log.n_users + layout.list_id, log.user)
    return pd.factorize(unit)[0]


def continuation_after_click(log: Log, layout: ListLayout, is_random: Mask) -> float:
    """Return the chance that a user reads on after a click, or 1 unless it is clearly less.

    It is the number of clicks below a first click, over the number below an item that was skipped,
    equally far down and with no click above it.
    """
    assert log.rating is not None
    # A click hints that the list's best item is not further down. Random items give no such hint.
    random_clicks = log.rating * is_random
    has_enough = random_clicks.sum() >= _MIN_RANDOM_CLICKS_FOR_STOPS
    clicks_below = layout.sum_below(random_clicks if has_enough else log.rating)

    is_reached = layout.clicks_above == 0
    is_clicked = is_reached & (log.rating == 1)
    is_skipped = is_reached & (log.rating == 0)
    depth = layout.rows_above
    n_skipped = np.bincount(depth, is_skipped).clip(min=1)
    clicks_after_skip = np.bincount(depth, is_skipped * clicks_below) / n_skipped
    expected = clicks_after_skip[depth[is_clicked]].sum()
    observed = clicks_below[is_clicked].sum()
    if observed >= min(expected - CERTAIN_Z_SCORE * np.sqrt(expected), _NEARLY_ALWAYS * expected):
        return 1.0
    return float(observed / expected)


def depends_on_earlier_showings(log: Log, layout: ListLayout, is_random: Mask) -> bool:
    """Say whether a user's later showings of an item are clicked more or less than the earlier.

    That is so if users tire of an item, and also if the system withdraws what they have clicked.
    Each pair of a user and an item is compared with itself, so that the items' merit cancels.
    """
    assert log.rating is not None
    has_one_user = (log.user == log.user[0]).all()
    if has_one_user or not layout.earlier_showings.any():
        return False
    pair = pd.factorize(log.pair)[0]
    lateness = np.log1p(layout.earlier_showings)
    lateness -= (np.bincount(pair, lateness) / np.bincount(pair))[pair]
    pair_click_rate = np.bincount(pair, log.rating) / np.bincount(pair)
    trend = lateness * (log.rating - pair_click_rate[pair])

    unit = sampling_units(log, layout)
    drift = _trend_from_drift(log, lateness, is_random & (layout.earlier_showings == 0))
    if _is_sum_significant(drift, unit):
        trend -= drift
    return _is_sum_significant(trend, unit)


def _trend_from_drift(log: Log, lateness: Floats, is_reference: Mask) -> Floats:
    """Return each row's term in the trend over repeat showings that calendar drift would make.

    `lateness` says how late each row is among its user's showings of its item, with mean 0. The
    reference rows are random items on their first showing, whose click rate only time moves.
    """
    assert log.rating is not None
    if log.time is None or log.rating[is_reference].sum() < MIN_RANDOM_CLICKS:
        return np.zeros(len(log))
    edges = np.quantile(log.time[is_reference], np.arange(1, _DRIFT_PERIODS) / _DRIFT_PERIODS)
    period = np.searchsorted(edges, log.time)
    n_references = np.bincount(period, is_reference).clip(min=1)
    lateness_per_reference = np.bincount(period, lateness) / n_references
    relative_click = log.rating / log.rating[is_reference].mean() - 1
    click_rate_of_repeats = np.average(log.rating, weights=np.abs(lateness))
    return is_reference * relative_click * lateness_per_reference[period] * click_rate_of_repeats


def _is_sum_significant(values: Floats, unit: Ints) -> bool:
    """Say whether the sum of the values differs from 0, given that units are independent."""
    unit_sums = np.bincount(unit, values)
    standard_error = np.sqrt(np.square(unit_sums).sum())
    return bool(abs(unit_sums.sum()) > _SIGNIFICANT_Z_SCORE * standard_error)
