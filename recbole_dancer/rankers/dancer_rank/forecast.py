"""What the signals of items alone foretell, over many cuts of the log.

One release brings hundreds of picks, which a logit would take for as many pieces of evidence.
This fit counts it as one event, and the blend leans on it as far as a few items draw the picks.
"""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.data.events import Events
from recbole_dancer.rankers.dancer_rank.signals import (
    SIGNALS,
    item_signals,
    penalties,
    worth_of_picks,
)
from recbole_dancer.rankers.solvers.conditional_logit import fit_negative_binomial

_CUTS, _STEP, _FADING = 8, 0.5, 0.9  # the step is in horizons; each earlier cut counts for less
_LEAST_PAST = 0.3  # of the rows
_ITEMS = 500  # the most popular at each cut
_SHAPE = 10.0  # an item's rate strays from its forecast by 1 / sqrt(_SHAPE)


@dataclass(frozen=True)
class Forecast:
    weights: dict[str, float]
    concentration: float  # the chance that two picks in the last window are of one item


def fit_forecast(events: Events, horizon: float, repeats: bool) -> Forecast | None:
    """None if the log is too short, or has no times."""
    cuts = events.end - horizon * (1 + _STEP * np.arange(_CUTS)[::-1])
    cuts = cuts[events.time.searchsorted(cuts, "right") >= _LEAST_PAST * len(events)]
    if not len(cuts):
        return None
    tables = {
        name: table.astype(np.float32) for name, table in item_signals(events, horizon, cuts, None)
    }
    items = np.argsort(-tables["recent"] - tables["warm"], axis=1, kind="stable")[:, :_ITEMS]
    signals = np.stack([np.take_along_axis(table, items, 1) for table in tables.values()], -1)
    picks, offered = np.zeros(items.shape), np.zeros(items.shape, bool)
    for n, (cut, own) in enumerate(zip(cuts, items, strict=True)):
        start, end = events.time.searchsorted([cut, cut + horizon], "right")
        later = events.take(slice(start, end)).take(repeats | events.is_first[start:end])
        worth = worth_of_picks(later.user, later.weights)
        offered[n] = np.bincount(events.item[:start], minlength=events.n_items)[own] > 0
        picks[n] = np.bincount(later.item, worth, events.n_items)[own] * offered[n]
    picks *= _FADING ** np.arange(len(cuts))[::-1, None]
    if not picks[-1].any():
        return None
    prior = np.array([SIGNALS[name].prior for name in tables])
    penalty = penalties(tables, signals)
    weights = fit_negative_binomial(signals, offered, picks, prior, penalty, _SHAPE)
    concentration = np.square(picks[-1] / picks[-1].sum()).sum()
    return Forecast(dict(zip(tables, weights, strict=True)), concentration)
