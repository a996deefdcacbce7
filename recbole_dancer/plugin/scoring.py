"""Held-out rows with what any model said of them, ready for any metric."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.config.settings import Settings
from recbole_dancer.data.log import Log
from recbole_dancer.debiasing.imputation import Imputer
from recbole_dancer.evaluation.ranking import ScoredRanks
from recbole_dancer.evaluation.ratings import Imputed, Scale, ScoredRatings
from recbole_dancer.evaluation.reweighting import Reweighting, reference_time
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.propensity.selection import Selection
from recbole_dancer.solvers.rows import Rows


def reweighting_of(log: Log, settings: Settings) -> Reweighting | None:
    if settings.reference_date is None:
        return None
    reference = reference_time(log, settings.reference_date)
    return Reweighting.fit(log, reference, settings.reweight_items)


def scored_ranks(
    held_out: HeldOut, query: Ints, rank: Ints, reweighting: Reweighting | None
) -> ScoredRanks:
    """A pair that recurs is ranked once. Each of its rows stands for 1 / p cells, so they add."""
    data = held_out.selection.data
    log = data.log.take(held_out.rows)
    _, once, pair = np.unique(
        query * log.n_items + log.item, return_index=True, return_inverse=True
    )
    user, item, row_weights = log.user[once], log.item[once], None
    if reweighting is not None:
        weigh = reweighting.for_later_rows if data.split.by_time else reweighting.for_random_rows
        row_weights = weigh(user, item)
    weight = np.bincount(pair, held_out.weight)
    return ScoredRanks(user, query[once], rank[once], log.n_users, weight, row_weights)


def scored_ratings(
    held_out: HeldOut, prediction: Floats, scale: Scale, impute: Callable[[], Imputed]
) -> ScoredRatings:
    data = held_out.selection.data
    log = data.log.take(held_out.rows)
    assert log.rating is not None
    return ScoredRatings(
        log.user, log.rating, prediction, scale, held_out.weight, held_out.cells,
        None if held_out.is_random else impute,
        data.tie_order[log.item + 1],
    )  # fmt: skip


@dataclass(frozen=True)
class Imputation:
    """The second model of a doubly robust metric, fitted to the training rows when first needed."""

    selection: Selection
    settings: Settings
    training: Mask

    def of(self, held_out: HeldOut, predict: Callable[[Log], Floats] | None) -> Imputed:
        """Without `predict`, the guesses stand in for the model wherever a loss is guessed."""
        data, (cells, stands_for) = self.selection.data, held_out.sampled_cells
        row_guess, cell_guess = (
            self._imputer(log.user, log.item, data.timeline.age_bin(log))
            for log in (data.log.take(held_out.rows), cells)
        )
        return Imputed(
            row_guess=row_guess,
            errors=self._imputer.errors,
            cell_user=cells.user,
            cell_guess=cell_guess,
            cell_prediction=predict(cells) if predict else cell_guess,
            cell_stands_for=stands_for,
            row_prediction=None if predict else row_guess,
        )

    @cached_property
    def _imputer(self) -> Imputer:
        data = self.selection.data
        log, age = data.log.take(self.training), data.age_bin[self.training]
        assert log.rating is not None
        weight = 1 / self.selection.evaluation(self.settings).values[self.training]
        shape = log.n_users, log.n_items, len(data.timeline.bins)
        return Imputer(Rows(log.user, log.item, age, log.rating, weight, *shape))
