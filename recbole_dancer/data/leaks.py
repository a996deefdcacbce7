"""Columns of a catalogue, or of users' features, that were computed from held-out rows.

An item's training rows and its held-out rows are two measurements of one thing. An honest column
explains some of what they share. A column such as the average of both pins their sum, so that
where one is higher than the column suggests, the other is lower. That is what is tested for.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.features import Descriptions, Features
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.notices import logger

_FEWEST_IDS = 20
_STANDARD_ERRORS = 3.5  # an honest column is withheld about once in 2,000 tries


def without_leaks(descriptions: Descriptions, log: Log, part: Ints) -> Descriptions:
    """Mark the columns that would tell a model about held-out rows, and name them in a warning."""
    checked = {}
    for of in ("item", "user"):
        features: Features | None = getattr(descriptions, f"{of}s")
        if features and (leaks := _leaks(features, of, log, part)):
            logger.warning(
                "No model learns from the %ss' %s, which seems to be computed from the log, its "
                "held-out rows included. It can still filter lists.", of, " or ".join(leaks),
            )  # fmt: skip
            checked[f"{of}s"] = replace(features, withheld=leaks)
    return replace(descriptions, **checked)


def _leaks(features: Features, of: str, log: Log, part: Ints) -> list[str]:
    owner, ids = getattr(log, of), getattr(log, f"{of}_ids")
    halves, places = (part == Part.TRAIN, part > Part.TRAIN), features.places(ids)

    def sums(values: Floats | None) -> Floats:
        weights = np.ones(len(log)) if values is None else values
        return np.array([np.bincount(owner, weights * rows, len(ids)) for rows in halves])

    counts, rating = sums(None), log.rating if log.stars is None else log.stars
    measures = [counts] + ([] if log.quantity is None else [sums(log.quantity)])
    if rating is not None:
        measures.append(sums(rating) / np.where(counts > 0, counts, np.nan))
    numeric = {name: own for name, own in features.columns.items() if own.kind == "number"}
    return [
        name
        for name, own in numeric.items()
        if any(_pins(np.array([*own.values, None], float)[places], each) for each in measures)
    ]


def _pins(column: Floats, halves: Floats) -> bool:
    """Whether the column, once allowed for, sets the halves clearly against each other."""
    known: Mask = ~np.isnan(column + halves.sum(0))
    if known.sum() < _FEWEST_IDS:
        return False
    ranks = pd.DataFrame(np.c_[column, halves.T][known]).rank().corr().to_numpy()
    first, second, between = ranks[0, 1], ranks[0, 2], ranks[1, 2]
    unexplained = (1 - first**2) * (1 - second**2)
    if not unexplained > 1e-6:  # also where one of them is constant
        return False
    partial = (between - first * second) / np.sqrt(unexplained)
    before, after = np.arctanh(np.clip([min(between, 0), partial], -0.999, 0.999))
    return bool((before - after) * np.sqrt(known.sum() - 4) > _STANDARD_ERRORS)
