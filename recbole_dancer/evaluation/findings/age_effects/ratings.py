"""How ratings vary with item age, by least squares on rows."""

import numpy as np
from scipy.stats import median_abs_deviation

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.evaluation.findings.age_effects.regression import (
    Coefficient,
    Regression,
    indicators,
    with_clustered_error,
)
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows

# The variance of a rating around its item's mean, over that of the means. It sets how quickly an
# item's further rows stop adding evidence, which bears on precision and not on validity.
_NOISE_TO_ITEM_VARIANCE = 4.0
_JUMP_SDS = 4.0  # A change in the mean rating of so many robust SDs starts a new era.


def rating_gap(rows: AgedRows) -> Coefficient:
    """Estimate how the ratings of old and new items differ on one date, for whatever reason.

    It is the slope in: rating = user + calendar slice + slope * seniority.
    """
    weight = 1 / (rows.rows_per_item()[rows.item] + _NOISE_TO_ITEM_VARIANCE)
    model = Regression(rows.seniority()[rows.item, None], rows.user, rows.calendar_slice())
    (slope,) = _fit_contrasts(rows, model, weight, contrasts=np.ones((1, 1)))
    return slope


class RatingTrends:
    """Slopes of the item effects on seniority, in: rating = item + user + date + context.

    The old items that are still rated on a date may be the better ones. Here an item counts the
    same whether or not it lasted, so survivorship within the log makes no slope.
    """

    def __init__(self, rows: AgedRows) -> None:
        self._rows = rows
        shrunk = [*rows.context.groupings(), rows.user]
        self._model = Regression(indicators(rows.item), rows.calendar_slice(), shrunk=shrunk)
        self._residual = self._model.fit_least_squares(_centred_ratings(rows), np.ones(len(rows)))

    def slope_among(self, is_included: Mask, *covariates: Floats) -> Coefficient:
        """Estimate the slope among the marked items, adjusted for covariates of the items."""
        rows = self._rows
        counts = np.bincount(rows.item)
        n_items = len(counts)  # Any later items have no row, and so no effect.
        intercept = np.ones(len(is_included))
        design = np.column_stack([rows.seniority(), intercept, *covariates])[:n_items]
        root_weight = np.sqrt(counts / (counts + _NOISE_TO_ITEM_VARIANCE)) * is_included[:n_items]
        least_squares = np.linalg.pinv(design * root_weight[:, None]) * root_weight
        slope_weights = least_squares[0]
        slope = self._model.contrast(slope_weights)

        by_row = slope.sensitivity * self._residual
        # Another catalogue would have other items, so their scatter about the line is noise too.
        item_effects = self._model.coefficients[:n_items]
        scatter = item_effects - design @ (least_squares @ item_effects)
        by_item = np.bincount(rows.item, by_row) + slope_weights * scatter
        by_user = np.bincount(rows.user, by_row)
        return with_clustered_error(slope, by_row, by_user, by_item)


def rating_within_items(rows: AgedRows) -> Coefficient:
    """Estimate how one item's rating changes over the span of a typical item's rows.

    It is the slope in: rating = item + user + era + context + slope * time.
    """
    time = (rows.time - rows.time.mean()) / rows.typical_span()
    shrunk = [*rows.context.short_term_groupings(), rows.user]
    model = Regression(time[:, None], rows.item, _eras(rows), shrunk=shrunk)
    residual = model.fit_least_squares(_centred_ratings(rows), np.ones(len(rows)))
    slope = model.contrast(np.ones(1))
    by_row = slope.sensitivity * residual
    # Shrinkage leaves some of each user's effect in the slope.
    user_effects = model.coefficients[-(rows.user.max() + 1) :]
    by_user = np.bincount(rows.user, by_row + slope.sensitivity * user_effects[rows.user])
    return with_clustered_error(slope, by_row, by_user, np.bincount(rows.item, by_row))


def rating_bends(rows: AgedRows) -> list[Coefficient]:
    """Estimate how far each age bin's effect on ratings lies from a straight line through all.

    The model is: rating = item + user + date + context + age bin.
    """
    groupings = [rows.item, rows.user, rows.calendar_slice(), *rows.context.groupings()]
    model = Regression(indicators(rows.bin), *groupings)
    return _fit_contrasts(rows, model, np.ones(len(rows)), rows.bend_contrasts())


def log_wait_for_rating(rows: AgedRows) -> Floats:
    """Return the log of each item's exposure from birth to its first usable row, or the log's end.

    Of the newest items only the popular have such a row yet, which fakes a trend if they are also
    rated higher. The wait measures popularity at the start of an item's life, before any decay.
    """
    first_row = np.full(rows.n_items, len(rows) - 1)
    np.minimum.at(first_row, rows.item, np.arange(len(rows)))
    exposure = rows.cumulative_exposure()
    since_entry = exposure[first_row + 1] - exposure[np.minimum(rows.entry_rows(), first_row)]
    return np.log(rows.wait + since_entry)


def _eras(rows: AgedRows) -> Ints:
    """Return each row's era: a stretch between abrupt changes in all ratings, as after a redesign.

    Items age gradually, so such a jump is the calendar's, and must not count as their ageing.
    """
    calendar_slice = rows.calendar_slice()
    n_slices = calendar_slice.max() + 1
    starts_era = np.zeros(n_slices, dtype=bool)
    if n_slices > 2:
        shrunk = [*rows.context.short_term_groupings(), rows.user]
        model = Regression(indicators(calendar_slice), rows.item, shrunk=shrunk)
        model.fit_least_squares(_centred_ratings(rows), np.ones(len(rows)))
        level = model.coefficients[:n_slices]
        # A jump falls inside some slice, so the slices on either side of each are compared.
        change = level[2:] - level[:-2]
        robust_sd = median_abs_deviation(change, scale="normal")
        jump_slices = 1 + np.flatnonzero(np.abs(change - np.median(change)) > _JUMP_SDS * robust_sd)
        starts_era[jump_slices] = True
        starts_era[jump_slices + 1] = True
    return np.cumsum(starts_era)[calendar_slice]


def _centred_ratings(rows: AgedRows) -> Floats:
    assert rows.rating is not None
    return rows.rating - rows.rating.mean()


def _fit_contrasts(
    rows: AgedRows, model: Regression, weight: Floats, contrasts: Floats
) -> list[Coefficient]:
    """Fit the model to the ratings, and estimate each row of `contrasts` with a clustered error."""
    score = model.fit_least_squares(_centred_ratings(rows), weight)
    estimates = []
    for contrast in map(model.contrast, contrasts):
        by_row = contrast.sensitivity * score
        by_user = np.bincount(rows.user, by_row)
        by_item = np.bincount(rows.item, by_row)
        estimates.append(with_clustered_error(contrast, by_row, by_user, by_item))
    return estimates
