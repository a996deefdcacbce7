"""The offsets that BayesTMTF adds to TMTF: for calendar periods, and for each user and item tag."""

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.rating_models.bayes.kernels import draw_offsets
from recbole_dancer.dancer.rating_models.bayes.posterior import CALENDAR_TERMS
from recbole_dancer.dancer.rating_models.bayes.priors import FeatureEffects, draw_precision
from recbole_dancer.data.features import Tags
from recbole_dancer.notices import logger

# Of all terms together. A saved cell takes 16 bytes.
MAX_CALENDAR_CELLS = 8_000_000
# With nearly a cell for each row, a term cannot be told from noise.
_MAX_CELLS_PER_ROW = 0.95
_CALENDAR_VARIANCE = 0.01  # the scale of the hyperprior, in units of the ratings' variance


class CalendarOffsets:
    """The offsets of one calendar term: one for each cell with rows, such as one user's day.

    Their prior is N(0, 1 / precision). `mean` and `variance` describe the distribution of the
    latest draw. Averaged over the chain, they are less noisy than the draws themselves.
    """

    def __init__(self, keys: Ints, cell_of_row: Ints) -> None:
        self.keys = keys
        self.precision = 1 / _CALENDAR_VARIANCE
        self.mean = np.zeros(len(keys))
        self.variance = np.full(len(keys), _CALENDAR_VARIANCE)
        self._cell_of_row = cell_of_row.astype(np.uint32)
        self._values = np.zeros(len(keys))

    def draw(self, rng: np.random.Generator, row_precision: Floats, residual: Floats) -> None:
        """Redraw the offsets and their prior precision. `residual` is updated in place."""
        shocks = rng.standard_normal(len(self.keys))
        self.mean, self.variance = draw_offsets(
            self._cell_of_row, row_precision, residual, self.precision, shocks, self._values
        )
        self.precision = float(draw_precision(rng, self._values, _CALENDAR_VARIANCE))


def choose_calendar_offsets(user: Ints, item: Ints, time: Floats) -> dict[str, CalendarOffsets]:
    """Return, by name, the calendar terms that these rows can inform and that fit in memory.

    A term is left out if it splits the rows no further than a coarser one does, or if nearly every
    row is alone in its cell.
    """
    chosen = {}
    cells_left = MAX_CALENDAR_CELLS
    n_coarser_cells = {"all": 1, "user": len(np.unique(user)), "item": len(np.unique(item))}
    for name, term in CALENDAR_TERMS.items():
        keys, cell_of_row = np.unique(term.cell_keys(user, item, time), return_inverse=True)
        if not n_coarser_cells[term.owner] < len(keys) <= _MAX_CELLS_PER_ROW * len(time):
            logger.debug("This log cannot inform BayesTMTF's calendar term %s.", name)
        elif len(keys) > cells_left:
            in_words = name.replace("_", " and ", 1).replace("_", " ")
            logger.info("To bound its size, BayesTMTF has no offset for each %s.", in_words)
        else:
            chosen[name] = CalendarOffsets(keys, cell_of_row)
            n_coarser_cells[term.owner] = len(keys)
            cells_left -= len(keys)
    return chosen


class UserTagOffsets:
    """An offset for each user and each tag of the items that they rated, such as a genre."""

    def __init__(self, user: Ints, item: Ints, tags: Tags, n_users: int, n_items: int) -> None:
        self.item_has_tag = np.zeros((n_items, len(tags)), bool)
        self.item_has_tag[tags.owner, tags.tag] = True
        self._table_shape = (n_users, len(tags))

        # Each (tag, user) pair that occurs is an effect, whose members are rows of the log.
        tags_by_column = np.argsort(tags.column, kind="stable")
        rows_by_tag = [np.flatnonzero(self.item_has_tag[item, tag]) for tag in tags_by_column]
        pair_keys = [
            tag_rank * n_users + user[rows].astype(np.int64)
            for tag_rank, rows in enumerate(rows_by_tag)
        ]
        distinct_keys, effect = np.unique(np.concatenate(pair_keys), return_inverse=True)
        self._tag_of_effect = tags_by_column[distinct_keys // n_users]
        self._user_of_effect = distinct_keys % n_users
        self.effects = FeatureEffects(
            effect, np.concatenate(rows_by_tag), tags.column[self._tag_of_effect]
        )

    def draw(self, rng: np.random.Generator, row_precision: Floats, residual: Floats) -> None:
        """Redraw the offsets and their prior precisions. `residual` is updated in place."""
        precision = row_precision.astype(float)
        change = self.effects.draw(rng, curvature=precision, slope=precision * residual)
        residual -= change.astype(np.float32)

    def as_table(self, effect_values: Floats) -> Floats:
        """Return one value for each effect as a (users, tags) table, with 0 for other pairs."""
        table = np.zeros(self._table_shape, np.float32)
        table[self._user_of_effect, self._tag_of_effect] = effect_values
        return table
