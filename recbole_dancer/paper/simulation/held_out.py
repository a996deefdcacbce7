"""Cells shown at random, whatever their propensity: the stuff of unbiased test sets."""

from dataclasses import replace

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.paper.simulation.thinning import heads
from recbole_dancer.paper.simulation.truth import YEAR, Cells, Truth

_PILOT_DRAWS = 50_000
_SPARE = 1.3  # aim above the number wanted, so that one pass is nearly always enough


def show_at_random(truth: Truth, rng: np.random.Generator) -> Cells:
    """Distinct held-out cells, drawn uniformly; for clicks, one cell of each relevant pair."""
    settings = truth.settings
    wanted = settings.test_rows + settings.sample_rows
    shape = (settings.users, settings.items, 1 if settings.clicks else settings.ages)
    size = int(np.prod(shape))

    def usable(keys: Ints) -> Cells:
        cells = Cells(*np.unravel_index(keys, shape))
        cells = cells.take(truth.is_held_out(cells))
        if settings.clicks:
            cells = _at_random_age(truth, cells.take(truth.is_relevant(cells)), rng)
        return cells.take(truth.exists(cells))

    pilot = rng.integers(size, size=_PILOT_DRAWS)
    chance = min(1.0, _SPARE * wanted / (size * max(1, len(usable(pilot))) / len(pilot)))
    while True:
        found = Cells.join([usable(keys) for keys in heads(size, chance, rng)])
        if len(found) >= wanted or chance == 1:
            return found.take(rng.permutation(len(found))[:wanted])
        chance = min(1.0, 2 * chance)


def _at_random_age(truth: Truth, pairs: Cells, rng: np.random.Generator) -> Cells:
    """Each pair at a uniformly drawn one of the ages that the item has during the user's stay."""
    birth = truth.birth[pairs.item]
    first = ((truth.arrival[pairs.user] - birth) // YEAR).clip(min=0).astype(int)
    last = ((truth.departure[pairs.user] - 1 - birth) // YEAR).clip(min=0).astype(int)
    return replace(pairs, age=rng.integers(first, last, endpoint=True))
