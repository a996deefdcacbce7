"""Detection of target leakage: item or user features that were computed from held-out rows.

An item's training rows and its held-out rows are two measurements of one thing. An honest column
explains some of what they share. A leaking column shows one of two signs:

- A column such as last week's sales follows the held-out rows closely, and far better than it
  follows the training rows.
- A column such as the average of both fixes their sum. Where one is higher than the column
  suggests, the other is lower, so their partial correlation is negative.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.data.features import Features, SideInformation
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.notices import logger

_MIN_IDS = 20
_MIN_Z_SCORE = 3.5
_CLOSE_CORRELATION = 0.7
_NEAR_PERFECT_CORRELATION = 0.9


def without_leaks(side_information: SideInformation, log: Log, part: Ints) -> SideInformation:
    """Withhold from models the columns that would reveal held-out rows, and warn of them."""
    items = side_information.items
    if items:
        leaks = _find_leaks(items, log.item, log.item_ids, log, part)
        items = _withhold(items, leaks, "item")
    users = side_information.users
    if users:
        leaks = _find_leaks(users, log.user, log.user_ids, log, part)
        users = _withhold(users, leaks, "user")
    return SideInformation(items, users)


def _withhold(features: Features, leaks: list[str], role: str) -> Features:
    """Return the features with these columns withheld from models, after a warning."""
    if not leaks:
        return features
    logger.warning(
        "No model learns from the %ss' %s, which seems to be computed from the log, its held-out "
        "rows included. It can still filter lists.",
        role,
        " or ".join(leaks),
    )
    return replace(features, withheld=[*features.withheld, *leaks])


def _find_leaks(features: Features, owner: Ints, ids: Texts, log: Log, part: Ints) -> list[str]:
    """Return the numeric columns that reveal held-out counts, quantities or mean ratings.

    `owner` is the log's column of users or of items, and `ids` are their ids.
    """
    halves = (part == Part.TRAIN, part > Part.TRAIN)

    def sum_by_half(values: Floats) -> Floats:
        return np.array([np.bincount(owner, values * is_in, len(ids)) for is_in in halves])

    counts = sum_by_half(np.ones(len(log)))
    totals = [counts] if log.quantity is None else [counts, sum_by_half(log.quantity)]
    rating = log.rating if log.stars is None else log.stars
    means = []
    if rating is not None:
        means.append(sum_by_half(rating) / np.where(counts > 0, counts, np.nan))

    rows = features.indices_of(ids)
    leaks = []
    for name, feature in features.learnable.items():
        if feature.kind != "number":
            continue
        column = np.array([*feature.values, None], float)[rows]  # Row -1 gets the None.
        reveals_total = any(_reveals_held_out(column, total, are_totals=True) for total in totals)
        if reveals_total or any(
            _reveals_held_out(column, mean, are_totals=False) for mean in means
        ):
            leaks.append(name)
    return leaks


def _reveals_held_out(column: Floats, measures: Floats, are_totals: bool) -> bool:
    """Say whether a feature column was computed from held-out rows, by its rank correlations.

    `measures` is (2, ids): a measure of each id's training rows, and the same of its held-out rows.
    """
    pooled = measures.sum(axis=0)
    is_known: Mask = ~np.isnan(column + pooled)
    n_ids = int(is_known.sum())
    if n_ids < _MIN_IDS:
        return False
    table = pd.DataFrame(np.c_[column, measures.T, pooled][is_known])
    correlations = table.rank().corr().to_numpy()
    with_training, with_held_out, with_pooled = correlations[0, 1:]
    between_halves = correlations[1, 2]

    # The first sign: the column follows the held-out rows far better than the training rows.
    is_close = abs(with_held_out) >= _CLOSE_CORRELATION
    if is_close and _is_clearly_above(abs(with_held_out), abs(with_training), n_ids, n_estimated=2):
        return True

    # The second sign: given the column, the two halves are negatively correlated. Where items come
    # and go, an honest column does that to their totals too, so it must then all but equal the sum.
    if are_totals and abs(with_pooled) < _NEAR_PERFECT_CORRELATION:
        return False
    unexplained = (1 - with_training**2) * (1 - with_held_out**2)
    if np.isnan(unexplained) or unexplained <= 1e-6:
        return False
    partial_correlation = (between_halves - with_training * with_held_out) / np.sqrt(unexplained)
    return _is_clearly_above(min(between_halves, 0), partial_correlation, n_ids, n_estimated=1)


def _is_clearly_above(high: float, low: float, n_ids: int, n_estimated: int) -> bool:
    """Say whether one correlation is clearly above another, by Fisher's z-transformation.

    `n_estimated` says how many of the two carry sampling noise.
    """
    z_high, z_low = np.arctanh(np.clip([high, low], -0.999, 0.999))  # It is infinite at 1.
    return bool((z_high - z_low) * np.sqrt((n_ids - 4) / n_estimated) > _MIN_Z_SCORE)
