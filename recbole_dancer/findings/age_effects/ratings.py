"""How ratings vary with item age, by least squares on rows."""

import numpy as np
from scipy.special import digamma

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.findings.age_effects.regression import (
    Coefficient,
    Regression,
    clustered,
    indicators,
)
from recbole_dancer.findings.age_effects.rows import AgedRows

# The variance of a rating around its item's mean, over that of the means. It sets how quickly an
# item's further rows stop adding evidence, which bears on precision and not on validity.
_NOISE_TO_ITEM_VARIANCE = 4.0


def rating_trends(rows: AgedRows) -> list[Coefficient]:
    """The slope in rating = user + calendar slice + slope * seniority, items being random.

    Obscure items surface late and so look young, which fakes a trend if they are also rated lower.
    A second estimate therefore adjusts for popularity. That one errs when popularity decays, so a
    trend counts only if both show it.
    """
    weight = 1 / (rows.counts()[rows.item] + _NOISE_TO_ITEM_VARIANCE)
    estimates = []
    for terms in ([rows.seniority()], [rows.seniority(), _log_popularity(rows)]):
        model = Regression(np.column_stack(terms)[rows.item], rows.user, _calendar_slice(rows))
        estimates += _estimates(rows, model, weight, np.ones((1, 1)))
    return estimates


def rating_bends(rows: AgedRows) -> list[Coefficient]:
    """Each bin's distance from a line, in rating = user + item + calendar slice + age bin."""
    model = Regression(indicators(rows.bin), rows.user, rows.item, _calendar_slice(rows))
    return _estimates(rows, model, np.ones(len(rows.time)), rows.bends())


def _log_popularity(rows: AgedRows) -> Floats:
    """Each item's expected log rate, from an exponential prior around its cohort's rate."""
    count, clock, seniority = rows.counts(), rows.clock(), rows.seniority()
    at_risk = clock[-1] - clock[rows.entry_rows()] + 1e-9
    cohorts = Regression(np.column_stack([np.ones_like(seniority), seniority]))
    cohort_rate = (count - cohorts.fit_poisson(count, at_risk)).clip(min=1e-18) / at_risk
    return digamma(count + 1) - np.log(at_risk + 1 / cohort_rate)


def _calendar_slice(rows: AgedRows) -> Ints:
    return np.searchsorted(rows.slice_starts(), np.arange(len(rows.time)), side="right") - 1


def _estimates(
    rows: AgedRows, model: Regression, weight: Floats, contrasts: Floats
) -> list[Coefficient]:
    assert rows.rating is not None
    score = model.fit_least_squares(rows.rating - rows.rating.mean(), weight)
    estimates = []
    for value, sensitivity, prior_variance in map(model.contrast, contrasts):
        by_row = sensitivity * score
        by_user, by_item = np.bincount(rows.user, by_row), np.bincount(rows.item, by_row)
        estimates.append(clustered(value, by_row, by_user, by_item, prior_variance))
    return estimates
