"""Whether a set of weights can be trusted."""

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.estimator import Propensities
from recbole_dancer.data.ages import bin_of
from recbole_dancer.data.split_log import SplitLog

_POPULARITY_GROUPS = 5


class Balance(TypedDict):
    """The share of each group among all cells, the observed rows, and the weighted rows."""

    cells: list[float]
    rows: list[float]
    weighted: list[float]
    gap_before: float
    gap_after: float


def weight_sum_ratio(propensities: Propensities) -> float | None:
    """The sum of 1 / p over the number of cells: near 1 if the propensities are right."""
    if not propensities.counts_cells:
        return None
    scope = propensities.scope
    rows = scope.data.one_per_cell(scope.rows)
    return float(np.sum(1 / propensities.values[rows]) / scope.share / scope.grid.size)


def is_off_scale(ratio: float | None) -> bool:
    return ratio is not None and not 1 / 2 < ratio < 2


def balance(
    data: SplitLog, propensities: Propensities, rows: Ints, weights: Floats
) -> dict[str, Balance]:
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


def _shares(group: Ints, cells: Floats, of_row: Ints, weights: Floats, size: int) -> Balance:
    totals = [(group, cells), (of_row, None), (of_row, weights)]
    target, rows, weighted = (n / n.sum() for n in (np.bincount(*t, size) for t in totals))
    return Balance(
        cells=target.tolist(),
        rows=rows.tolist(),
        weighted=weighted.tolist(),
        gap_before=float(np.abs(rows - target).sum() / 2),
        gap_after=float(np.abs(weighted - target).sum() / 2),
    )
