"""How the rate of being chosen varies with item age, by Poisson regression on spells.

If rate(u, i, t) = activity(u, t) * popularity(i) * f(age), then given that somebody chose an item
at time t, which item it was no longer depends on activity. So an item's time at risk is counted in
the choices that were made meanwhile. That accounts for who was present, for how long, and when.
"""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.evaluation.findings.age_effects.regression import (
    Coefficient,
    Regression,
    indicators,
    with_clustered_error,
)
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows

_WAIT_QUANTILES = np.arange(1, 10) / 10
_MAX_OLD_ITEM_SHARE = 0.05  # With more items from before the log, survivorship may matter.


@dataclass(frozen=True)
class Spells:
    """A spell is the time that one item spends in one age bin and one calendar slice."""

    item: Ints
    bin: Ints
    slice: Ints
    count: Ints  # the rows that chose the item
    at_risk: Floats  # the rows that would have, if all chose uniformly among the available items
    all_choices: Floats  # the rows that chose any item
    start_time: Floats
    end_time: Floats
    spell_of_row: Ints


def selection_trend(rows: AgedRows) -> Coefficient:
    """Estimate how much more often old items are chosen than new ones, on the same date.

    It is the slope in: log rate = calendar slice + wait + slope * seniority. Items count as random.
    """
    spells = build_spells(rows, np.arange(rows.n_items))
    wait = _wait_deciles(rows)[spells.item]
    model = Regression(rows.seniority()[spells.item, None], spells.slice, wait)
    (slope,) = _fit_contrasts(rows, spells, model, spells.at_risk, contrasts=np.ones((1, 1)))
    return slope


def selection_within_items(rows: AgedRows, is_rising: bool) -> Coefficient:
    """Estimate how one item's rate of being chosen changes over the span of a typical item's rows.

    It is the slope in: log rate = item + slope * time. The rate is per second, since an item's
    share of all choices falls whenever new items arrive. But items from before the log may be the
    popular survivors, whose rate rises as the site grows. If there are such items, and the trend
    between items `is_rising`, the rise must show in the share.
    """
    spells = build_spells(rows, np.unique(rows.item))
    predates_log = rows.birth + rows.edges[1] < rows.time[0]
    if is_rising and predates_log.mean() > _MAX_OLD_ITEM_SHARE:
        exposure = spells.all_choices
    else:
        exposure = spells.end_time - spells.start_time
    midpoint = (spells.start_time + spells.end_time) / 2
    time = (midpoint - rows.time.mean()) / rows.typical_span()
    model = Regression(time[:, None], spells.item)
    baseline = _counts_at_constant_rate(spells, exposure)
    (slope,) = _fit_contrasts(rows, spells, model, baseline, contrasts=np.ones((1, 1)))
    return slope


def selection_bends(rows: AgedRows) -> list[Coefficient]:
    """Estimate how far each age bin's effect on selection lies from a straight line through all.

    The model is: log rate = item + calendar slice + age bin.
    """
    spells = build_spells(rows, np.unique(rows.item))  # An item never chosen again has no curve.
    model = Regression(indicators(spells.bin), spells.item, spells.slice)
    baseline = _counts_at_constant_rate(spells, spells.at_risk)
    return _fit_contrasts(rows, spells, model, baseline, rows.bend_contrasts())


def build_spells(rows: AgedRows, items: Ints) -> Spells:
    """Cut the time from each of these items' entry to the last row into spells.

    Spells begin and end at row indices, and are sorted by item and then by time.
    """
    n_rows = len(rows)
    slice_starts = rows.slice_starts()
    bin_starts = np.searchsorted(rows.time, rows.birth[items, None] + rows.edges)  # (items, bins)
    slice_edges = np.tile(np.append(slice_starts, n_rows), (len(items), 1))
    edges = np.hstack([bin_starts, slice_edges])
    edges = np.sort(np.maximum(edges, rows.entry_rows()[items, None]))
    item_index, edge_index = np.nonzero(np.diff(edges))
    item = items[item_index]
    start = edges[item_index, edge_index]
    stop = edges[item_index, edge_index + 1]

    spell_keys = item * n_rows + start
    row_keys = rows.item * n_rows + np.arange(n_rows)
    spell_of_row = np.searchsorted(spell_keys, row_keys, side="right") - 1
    exposure = rows.cumulative_exposure()
    # A row stands for the time since the row before it.
    previous_time = np.append(-np.inf, rows.time)[start]
    return Spells(
        item=item,
        bin=np.sum([starts[item_index] <= start for starts in bin_starts.T], axis=0) - 1,
        slice=np.searchsorted(slice_starts, start, side="right") - 1,
        count=np.bincount(spell_of_row, minlength=len(spell_keys)),
        at_risk=exposure[stop] - exposure[start],
        all_choices=(stop - start).astype(float),
        start_time=np.maximum(previous_time, rows.entry[item]),
        end_time=rows.time[stop - 1],
        spell_of_row=spell_of_row,
    )


def _counts_at_constant_rate(spells: Spells, exposure: Floats) -> Floats:
    """Return each spell's expected count, if its item were chosen at one rate per exposure."""
    item_count = np.bincount(spells.item, spells.count)[spells.item]
    item_exposure = np.bincount(spells.item, exposure)[spells.item]
    return exposure * item_count / item_exposure


def _wait_deciles(rows: AgedRows) -> Ints:
    """Group the items by how long they waited from their release to their first row.

    Of the newest releases only the popular have appeared yet, which would pass for a decay. Items
    that waited equally long are equally popular on average, whenever they were released.
    """
    return np.searchsorted(np.unique(np.quantile(rows.wait, _WAIT_QUANTILES)), rows.wait)


def _fit_contrasts(
    rows: AgedRows, spells: Spells, model: Regression, baseline: Floats, contrasts: Floats
) -> list[Coefficient]:
    """Fit the model to the counts, and estimate each row of `contrasts` with a clustered error."""
    score = model.fit_poisson(spells.count, baseline)
    estimates = []
    for contrast in map(model.contrast, contrasts):
        # A row's expected sensitivity is 0 in its slice or item, so there is nothing to subtract.
        by_row = contrast.sensitivity[spells.spell_of_row]
        by_user = np.bincount(rows.user, by_row)
        by_item = np.bincount(spells.item, contrast.sensitivity * score)
        estimates.append(with_clustered_error(contrast, by_row, by_user, by_item))
    return estimates
