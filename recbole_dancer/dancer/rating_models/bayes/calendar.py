"""Offsets for stretches of calendar time: a day, a user's hour, an item's year."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.hyperpriors import draw_precision
from recbole_dancer.dancer.rating_models.bayes.kernels import draw_offsets
from recbole_dancer.dancer.rating_models.bayes.posterior import CALENDAR_TERMS, cell_keys, owners
from recbole_dancer.notices import logger

# The cells of all terms together; a saved cell takes 16 bytes.
MAX_CELLS = 8_000_000
# With nearly a cell for each row, a term cannot be told from noise.
_MAX_CELLS_PER_ROW = 0.95
_PRIOR_VARIANCE = 0.01


class CalendarTerm:
    """One offset for each cell that has rows, with prior N(0, 1 / precision)."""

    def __init__(self, keys: Ints, cell_of_row: Ints) -> None:
        self.keys = keys
        self._cell_of_row = cell_of_row.astype(np.uint32)
        self._values = np.zeros(len(keys))
        self.precision = 1 / _PRIOR_VARIANCE
        # The moments of the latest conditional, whose averages are less noisy than the draws'.
        self.mean = np.zeros(len(keys))
        self.variance = np.full(len(keys), _PRIOR_VARIANCE)

    def draw(self, rng: np.random.Generator, row_precision: Floats, residual: Floats) -> None:
        """Redraw the offsets and their prior precision. `residual` is kept current."""
        shocks = rng.standard_normal(len(self.keys))
        self.mean, self.variance = draw_offsets(
            self._cell_of_row, row_precision, residual, self.precision, shocks, self._values
        )
        self.precision = float(draw_precision(rng, self._values, _PRIOR_VARIANCE))


def calendar_terms(user: Ints, item: Ints, time: Floats) -> dict[str, CalendarTerm]:
    """The terms that this log can inform and that fit within `MAX_CELLS`, by name."""
    terms = {}
    room = MAX_CELLS
    owner = owners(user, item)
    coarser_cells = {scope: len(np.unique(ids)) for scope, ids in owner.items()}
    for name, (scope, seconds) in CALENDAR_TERMS.items():
        keys, cell_of_row = np.unique(cell_keys(owner[scope], time, seconds), return_inverse=True)
        if not coarser_cells[scope] < len(keys) <= _MAX_CELLS_PER_ROW * len(time):
            logger.debug("This log cannot inform BayesTMTF's calendar term %s.", name)
        elif len(keys) > room:
            words = name.replace("_", " and ", 1).replace("_", " ")
            logger.info("To bound its size, BayesTMTF has no offset for each %s.", words)
        else:
            terms[name] = CalendarTerm(keys, cell_of_row)
            coarser_cells[scope] = len(keys)
            room -= len(keys)
    return terms
