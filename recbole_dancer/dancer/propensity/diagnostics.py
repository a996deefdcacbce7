"""Checks of whether a set of inverse propensity weights can be trusted."""

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.estimator import Propensities
from recbole_dancer.data.periods import bin_of
from recbole_dancer.data.split_log import SplitLog

_POPULARITY_GROUPS = 5


class Balance(TypedDict):
    """The share of each group among all cells, the observed rows, and the weighted rows.

    The gaps are the total variation distances from the cells' shares, before and after weighting.
    """

    cells: list[float]
    rows: list[float]
    weighted: list[float]
    gap_before: float
    gap_after: float


def weight_sum_ratio(propensities: Propensities) -> float | None:
    """Return the sum of 1 / p over the number of cells, which is near 1 if p is right.

    Returns None for propensities that are not on the scale of cells, such as exposures.
    """
    if not propensities.weights_count_cells:
        return None
    scope = propensities.scope
    rows = scope.data.one_per_cell(scope.rows)
    return float(np.sum(1 / propensities.values[rows]) / scope.row_share / scope.grid.size)


def is_off_scale(ratio: float | None) -> bool:
    """Say whether a `weight_sum_ratio` is off by a factor of two or more."""
    return ratio is not None and not 1 / 2 < ratio < 2


def balance(
    data: SplitLog, propensities: Propensities, rows: Ints, weights: Floats
) -> dict[str, Balance]:
    """Compare how cells, rows and weighted rows are spread by period and by "popularity".

    The first key is the value of `period`, such as "age". The groups are its bins, and fifths of
    the items by their number of rows. Right weights move the rows' shares to the cells'.
    """
    timeline = data.timeline
    n_cells = propensities.grid.cells_per_item_period

    bin_of_period = bin_of(np.arange(timeline.n_periods) * timeline.period, timeline.edges)
    cells_by_bin = np.bincount(bin_of_period, n_cells.sum(axis=0), minlength=len(timeline.bins))
    bin_of_row = bin_of_period[timeline.propensity_period(data.log)[rows]]

    item = data.log.item[rows]
    n_items = len(n_cells)
    popularity_rank = np.argsort(np.argsort(np.bincount(item, minlength=n_items), kind="stable"))
    fifth_of_item = popularity_rank * _POPULARITY_GROUPS // n_items
    cells_by_fifth = np.bincount(fifth_of_item, n_cells.sum(axis=1), minlength=_POPULARITY_GROUPS)
    return {
        timeline.axis.name: _compare_shares(cells_by_bin, bin_of_row, weights),
        "popularity": _compare_shares(cells_by_fifth, fifth_of_item[item], weights),
    }


def _compare_shares(cells_by_group: Floats, group_of_row: Ints, weights: Floats) -> Balance:
    """Return each group's share of the cells, of the rows, and of the rows' weight."""
    rows_by_group = np.bincount(group_of_row, minlength=len(cells_by_group))
    weight_by_group = np.bincount(group_of_row, weights, minlength=len(cells_by_group))
    cell_shares = cells_by_group / cells_by_group.sum()
    row_shares = rows_by_group / rows_by_group.sum()
    weighted_shares = weight_by_group / weight_by_group.sum()
    return Balance(
        cells=cell_shares.tolist(),
        rows=row_shares.tolist(),
        weighted=weighted_shares.tolist(),
        gap_before=float(np.abs(row_shares - cell_shares).sum() / 2),
        gap_after=float(np.abs(weighted_shares - cell_shares).sum() / 2),
    )
