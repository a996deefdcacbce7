"""How ratings vary with item age, by least squares on rows."""

import numpy as np
from scipy.stats import median_abs_deviation

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.evaluation.findings.age_effects.regression import (
    Coefficient,
    Regression,
    clustered,
    indicators,
)
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows

# The variance of a rating around its item's mean, over that of the means. It sets how quickly an
# item's further rows stop adding evidence, which bears on precision and not on validity.
_NOISE_TO_ITEM_VARIANCE = 4.0
_JUMP_SDS = 4.0


def rating_gap(rows: AgedRows) -> Coefficient:
    """How the ratings of old and new items differ on one date, for whatever reason.

    It is the slope in rating = user + calendar slice + slope * seniority.
    """
    weight = 1 / (rows.counts()[rows.item] + _NOISE_TO_ITEM_VARIANCE)
    model = Regression(rows.seniority()[rows.item, None], rows.user, rows.calendar_slice())
    return _estimates(rows, model, weight, np.ones((1, 1)))[0]


class RatingTrends:
    """Slopes of the item effects on seniority, in rating = item + user + date + occasion.

    The old items that are still rated on a date may be the better ones. Here an item counts the
    same whether or not it lasted, so survivorship within the log makes no slope.
    """

    def __init__(self, rows: AgedRows) -> None:
        self._rows = rows
        shrunk = [*rows.occasions.groupings(), rows.user]
        self._model = Regression(indicators(rows.item), rows.calendar_slice(), shrunk=shrunk)
        weight = np.ones(len(rows.time))
        self._residual = self._model.fit_least_squares(_centred_ratings(rows), weight)

    def among(self, items: Mask, *covariates: Floats) -> Coefficient:
        """The slope among these items, adjusted for covariates that have a value per item."""
        rows = self._rows
        counts = np.bincount(rows.item)
        n_items = len(counts)  # any later ones have no row, and so no effect
        design = np.column_stack([rows.seniority(), np.ones(len(items)), *covariates])[:n_items]
        root_weight = np.sqrt(counts / (counts + _NOISE_TO_ITEM_VARIANCE)) * items[:n_items]
        least_squares = np.linalg.pinv(design * root_weight[:, None]) * root_weight
        slope_weights = least_squares[0]
        slope, sensitivity, prior_variance = self._model.contrast(slope_weights)

        by_row = sensitivity * self._residual
        # Another catalogue would have other items, so their scatter about the line is noise too.
        item_effects = self._model.coefficients[:n_items]
        scatter = item_effects - design @ (least_squares @ item_effects)
        by_item = np.bincount(rows.item, by_row) + slope_weights * scatter
        by_user = np.bincount(rows.user, by_row)
        return clustered(slope, by_row, by_user, by_item, prior_variance)


def rating_within_items(rows: AgedRows) -> Coefficient:
    """The slope in rating = item + user + era + occasion + slope * time, over an item's span.

    Tenure beyond the first month and experience are left out, as they grow in step with time.
    """
    time = (rows.time - rows.time.mean()) / rows.typical_span()
    shrunk = [rows.occasions.sitting, rows.occasions.early_tenure, rows.user]
    model = Regression(time[:, None], rows.item, _eras(rows), shrunk=shrunk)
    residual = model.fit_least_squares(_centred_ratings(rows), np.ones(len(time)))
    slope, sensitivity, prior_variance = model.contrast(np.ones(1))
    by_row = sensitivity * residual
    # Shrinkage leaves some of each user's effect in the slope.
    user_effects = model.coefficients[-(rows.user.max() + 1) :]
    by_user = np.bincount(rows.user, by_row + sensitivity * user_effects[rows.user])
    return clustered(slope, by_row, by_user, np.bincount(rows.item, by_row), prior_variance)


def rating_bends(rows: AgedRows) -> list[Coefficient]:
    """Each bin's distance from a line, in rating = item + user + date + occasion + age bin."""
    groupings = [rows.item, rows.user, rows.calendar_slice(), *rows.occasions.groupings()]
    model = Regression(indicators(rows.bin), *groupings)
    return _estimates(rows, model, np.ones(len(rows.time)), rows.bends())


def log_wait_for_rating(rows: AgedRows) -> Floats:
    """Per item, the log of its exposure from birth to its first usable row, or to the log's end.

    Of the newest items only the popular have such a row yet, which fakes a trend if they are also
    rated higher. The wait measures popularity at the start of an item's life, before any decay.
    """
    first_row = np.full(len(rows.birth), len(rows.time) - 1)
    np.minimum.at(first_row, rows.item, np.arange(len(rows.time)))
    clock = rows.clock()
    since_entry = clock[first_row + 1] - clock[np.minimum(rows.entry_rows(), first_row)]
    return np.log(rows.wait + since_entry)


def _eras(rows: AgedRows) -> Ints:
    """Number the stretches between abrupt changes in all ratings, as after a site's redesign.

    Items age gradually, so such a jump is the calendar's, and must not count as their ageing.
    """
    calendar_slice = rows.calendar_slice()
    n_slices = calendar_slice.max() + 1
    starts_era = np.zeros(n_slices, dtype=bool)
    if n_slices > 2:
        shrunk = [rows.occasions.sitting, rows.occasions.early_tenure, rows.user]
        model = Regression(indicators(calendar_slice), rows.item, shrunk=shrunk)
        model.fit_least_squares(_centred_ratings(rows), np.ones(len(rows.time)))
        level = model.coefficients[:n_slices]
        # A jump falls inside some slice, so compare the slices on either side of each.
        change = level[2:] - level[:-2]
        usual = median_abs_deviation(change, scale="normal")
        holds_jump = 1 + np.flatnonzero(np.abs(change - np.median(change)) > _JUMP_SDS * usual)
        starts_era[holds_jump] = True
        starts_era[holds_jump + 1] = True
    return np.cumsum(starts_era)[calendar_slice]


def _centred_ratings(rows: AgedRows) -> Floats:
    assert rows.rating is not None
    return rows.rating - rows.rating.mean()


def _estimates(
    rows: AgedRows, model: Regression, weight: Floats, contrasts: Floats
) -> list[Coefficient]:
    score = model.fit_least_squares(_centred_ratings(rows), weight)
    estimates = []
    for value, sensitivity, prior_variance in map(model.contrast, contrasts):
        by_row = sensitivity * score
        by_user = np.bincount(rows.user, by_row)
        by_item = np.bincount(rows.item, by_row)
        estimates.append(clustered(value, by_row, by_user, by_item, prior_variance))
    return estimates
