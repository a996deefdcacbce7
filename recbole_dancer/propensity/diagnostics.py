"""Whether a set of weights can be trusted."""

from typing import Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import bin_of
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.propensity.selection import Propensities

_POPULARITY_GROUPS = 5


def weight_sum_ratio(propensities: Propensities) -> float | None:
    """The sum of 1 / p over the number of cells: near 1 if the propensities are right."""
    if not propensities.counts_cells:
        return None
    return float(np.nansum(1 / propensities.values) / propensities.share / propensities.grid.size)


def balance(
    data: SplitLog, propensities: Propensities, rows: Ints, weights: Floats
) -> dict[str, Any]:
    """Shares by age bin and by fifth of item popularity: of cells, of rows, and of weight.

    Full weights should move the rows' shares to the cells'. Each gap is the total variation
    distance from those.
    """
    timeline, item = data.timeline, data.log.item[rows]
    cells = propensities.grid.cells_per_item_period
    period_bin = bin_of(np.arange(timeline.n_periods) * timeline.period, timeline.edges)
    popularity = np.argsort(np.argsort(np.bincount(item, minlength=len(cells)), kind="stable"))
    fifth = popularity * _POPULARITY_GROUPS // len(cells)
    row_bin = period_bin[timeline.age_period(data.log)[rows]]
    return {
        "age": _shares(period_bin, cells.sum(0), row_bin, weights, len(timeline.bins)),
        "popularity": _shares(fifth, cells.sum(1), fifth[item], weights, _POPULARITY_GROUPS),
    }


def _shares(group: Ints, cells: Floats, of_row: Ints, weights: Floats, size: int) -> dict[str, Any]:
    totals = {
        "cells": np.bincount(group, cells, size),
        "rows": np.bincount(of_row, None, size),
        "weighted": np.bincount(of_row, weights, size),
    }
    shares = {name: total / total.sum() for name, total in totals.items()}
    return {
        **{name: share.tolist() for name, share in shares.items()},
        "gap_before": float(np.abs(shares["rows"] - shares["cells"]).sum() / 2),
        "gap_after": float(np.abs(shares["weighted"] - shares["cells"]).sum() / 2),
    }
