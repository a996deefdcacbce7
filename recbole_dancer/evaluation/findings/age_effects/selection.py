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
    clustered,
    indicators,
)
from recbole_dancer.evaluation.findings.age_effects.rows import AgedRows

_WAIT_QUANTILES = np.arange(1, 10) / 10
_FEW_ITEMS = 0.05  # as a share of all


@dataclass(frozen=True)
class Spells:
    """A spell is the time that one item spends in one age bin and one calendar slice."""

    item: Ints
    bin: Ints
    slice: Ints
    count: Ints  # rows that chose the item
    at_risk: Floats  # rows that would have, if every row chose evenly among the items on offer
    all_choices: Floats  # rows that chose any item
    begins: Floats  # in seconds
    ends: Floats
    of_row: Ints  # the spell of each row


def selection_trend(rows: AgedRows) -> Coefficient:
    """The slope in log rate = calendar slice + wait + slope * seniority, items being random."""
    spells = build_spells(rows, np.arange(len(rows.birth)))
    wait = _wait_groups(rows)[spells.item]
    model = Regression(rows.seniority()[spells.item, None], spells.slice, wait)
    return _estimates(rows, spells, model, spells.at_risk, np.ones((1, 1)))[0]


def selection_within_items(rows: AgedRows, rising: bool) -> Coefficient:
    """The slope in log rate = item + slope * time, over the span of a typical item's rows.

    The rate is per second, since an item's share of all choices falls whenever new items arrive.
    But items from before the log may be the popular survivors, whose rate rises as the site grows.
    If there are such items, a rise must show in the share.
    """
    spells = build_spells(rows, np.unique(rows.item))
    predates_log = rows.birth + rows.edges[1] < rows.time[0]
    by_share = rising and predates_log.mean() > _FEW_ITEMS
    exposure = spells.all_choices if by_share else spells.ends - spells.begins
    middle = ((spells.begins + spells.ends) / 2 - rows.time.mean()) / rows.typical_span()
    model = Regression(middle[:, None], spells.item)
    return _estimates(rows, spells, model, _at_item_rate(spells, exposure), np.ones((1, 1)))[0]


def selection_bends(rows: AgedRows) -> list[Coefficient]:
    """Each bin's distance from a line, in log rate = item + calendar slice + age bin."""
    spells = build_spells(rows, np.unique(rows.item))  # an item never chosen again has no curve
    model = Regression(indicators(spells.bin), spells.item, spells.slice)
    return _estimates(rows, spells, model, _at_item_rate(spells, spells.at_risk), rows.bends())


def build_spells(rows: AgedRows, items: Ints) -> Spells:
    """The spells of these items, from their entry to the last row. Time is told by row number."""
    n_rows, slice_starts = len(rows.time), rows.slice_starts()
    entry = rows.entry_rows()[items]
    bin_starts = np.searchsorted(rows.time, rows.birth[items, None] + rows.edges)
    cuts = np.hstack([bin_starts, np.tile(np.append(slice_starts, n_rows), (len(items), 1))])
    cuts = np.sort(np.maximum(cuts, entry[:, None]))
    owner, nth = np.nonzero(np.diff(cuts))
    start, end = cuts[owner, nth], cuts[owner, nth + 1]

    clock = rows.clock()
    keys = items[owner] * n_rows + start
    of_row = np.searchsorted(keys, rows.item * n_rows + np.arange(n_rows), side="right") - 1
    return Spells(
        item=items[owner],
        bin=np.sum([starts[owner] <= start for starts in bin_starts.T], axis=0) - 1,
        slice=np.searchsorted(slice_starts, start, side="right") - 1,
        count=np.bincount(of_row, minlength=len(keys)),
        at_risk=clock[end] - clock[start],
        all_choices=(end - start).astype(float),
        # A row stands for the time since the row before it.
        begins=np.maximum(np.append(-np.inf, rows.time)[start], rows.entry[items[owner]]),
        ends=rows.time[end - 1],
        of_row=of_row,
    )


def _at_item_rate(spells: Spells, exposure: Floats) -> Floats:
    """The count of each spell, if its item were chosen at a constant rate per unit of exposure."""
    item_count = np.bincount(spells.item, spells.count)[spells.item]
    item_exposure = np.bincount(spells.item, exposure)[spells.item]
    return exposure * item_count / item_exposure


def _wait_groups(rows: AgedRows) -> Ints:
    """Items grouped by how long they waited from release to their first row.

    Of the newest releases only the popular have surfaced yet, which would pass for a decay. Items
    that waited equally long are equally popular on average, whenever they were released.
    """
    return np.searchsorted(np.unique(np.quantile(rows.wait, _WAIT_QUANTILES)), rows.wait)


def _estimates(
    rows: AgedRows, spells: Spells, model: Regression, baseline: Floats, contrasts: Floats
) -> list[Coefficient]:
    score = model.fit_poisson(spells.count, baseline)
    estimates = []
    for value, sensitivity, prior_variance in map(model.contrast, contrasts):
        # A row's expected sensitivity is 0 in its slice or item, so there is nothing to subtract.
        by_row = sensitivity[spells.of_row]
        by_user = np.bincount(rows.user, by_row)
        by_item = np.bincount(spells.item, sensitivity * score)
        estimates.append(clustered(value, by_row, by_user, by_item, prior_variance))
    return estimates
