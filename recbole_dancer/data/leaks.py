"""Columns of a catalogue, or of users' features, that were computed from held-out rows.

An item's training rows and its held-out rows are two measurements of one thing. An honest column
explains some of what they share. A column such as the average of both pins their sum, so that
where one is higher than the column suggests, the other is lower. A column such as last week's
sales follows the held-out rows closely, and far better than the others. Both are tested for.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.features import Features, SideInformation
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.notices import logger

_FEWEST_IDS = 20
_STANDARD_ERRORS = 3.5
_CLOSE, _ALL_BUT_EQUAL = 0.7, 0.9  # rank correlations


def without_leaks(side_information: SideInformation, log: Log, part: Ints) -> SideInformation:
    """Mark the columns that would tell a model about held-out rows, and name them in a warning."""
    checked = {}
    for of in ("item", "user"):
        features: Features | None = getattr(side_information, f"{of}s")
        if features and (leaks := _leaks(features, of, log, part)):
            logger.warning(
                "No model learns from the %ss' %s, which seems to be computed from the log, its "
                "held-out rows included. It can still filter lists.", of, " or ".join(leaks),
            )  # fmt: skip
            checked[f"{of}s"] = replace(features, withheld=[*features.withheld, *leaks])
    return replace(side_information, **checked)


def _leaks(features: Features, of: str, log: Log, part: Ints) -> list[str]:
    owner, ids = getattr(log, of), getattr(log, f"{of}_ids")
    halves, places = (part == Part.TRAIN, part > Part.TRAIN), features.indices_of(ids)

    def sums(values: Floats | None) -> Floats:
        weights = np.ones(len(log)) if values is None else values
        return np.array([np.bincount(owner, weights * rows, len(ids)) for rows in halves])

    counts, rating = sums(None), log.rating if log.stars is None else log.stars
    totals = [counts] + ([] if log.quantity is None else [sums(log.quantity)])
    means = None if rating is None else sums(rating) / np.where(counts > 0, counts, np.nan)

    def leaks(values: list[float | None]) -> bool:
        column = np.array([*values, None], float)[places]
        return any(_reveals_held_out(column, each, are_totals=True) for each in totals) or (
            means is not None and _reveals_held_out(column, means, are_totals=False)
        )

    learnable = features.learnable.items()
    return [name for name, own in learnable if own.kind == "number" and leaks(own.values)]


def _reveals_held_out(column: Floats, halves: Floats, are_totals: bool) -> bool:
    """Say whether a column was computed from the held-out rows, by the two signs named above.

    `halves` is (2, ids): a measure of each id's training rows, and the same of its held-out rows.
    """
    known: Mask = ~np.isnan(column + halves.sum(0))
    if known.sum() < _FEWEST_IDS:
        return False
    ranks = pd.DataFrame(np.c_[column, halves.T, halves.sum(0)][known]).rank().corr().to_numpy()
    (training, held_out, pooled), between = ranks[0, 1:], ranks[1, 2]

    def exceeds(high: float, low: float, variance: float) -> bool:
        """Say whether one correlation is clearly above another, by Fisher's z."""
        high, low = np.arctanh(np.clip([high, low], -0.999, 0.999))
        return bool((high - low) * np.sqrt((known.sum() - 4) / variance) > _STANDARD_ERRORS)

    if abs(held_out) >= _CLOSE and exceeds(abs(held_out), abs(training), 2):
        return True
    unexplained = (1 - training**2) * (1 - held_out**2)
    # Where items come and go, an honest column also sets their totals against each other.
    if not unexplained > 1e-6 or (are_totals and abs(pooled) < _ALL_BUT_EQUAL):
        return False
    return exceeds(min(between, 0), (between - training * held_out) / np.sqrt(unexplained), 1)
