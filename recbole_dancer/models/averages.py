"""The two baselines of the paper's Section 8.1."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.factors.rows import Rows


def item_means(rows: Rows) -> Floats:
    """Avg: (items,) mean ratings. An item without ratings gets the overall mean."""
    return _means(rows, rows.item, np.full(rows.n_items, rows.mean))


def item_age_means(rows: Rows) -> Floats:
    """T-Avg: (items, ages) mean ratings. An age without ratings gets the item's mean."""
    cell = rows.item.astype(np.int64) * rows.n_ages + rows.age
    means = _means(rows, cell, np.repeat(item_means(rows), rows.n_ages))
    return means.reshape(rows.n_items, rows.n_ages)


def _means(rows: Rows, group: Ints, fallback: Floats) -> Floats:
    weight = np.bincount(group, rows.weight, len(fallback))
    total = np.bincount(group, rows.weight * rows.rating.astype(np.float64), len(fallback))
    return np.divide(total, weight, out=fallback, where=weight > 0)
