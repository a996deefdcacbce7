"""All that a model may learn from: the training rows, weighted as their loss says."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.doubly_robust import SampledCells
from recbole_dancer.dancer.losses import Loss, inverse_weights, loss_named, propensities_for_loss
from recbole_dancer.dancer.propensity.diagnostics import weight_sum_ratio
from recbole_dancer.dancer.propensity.held_out import draw_cells
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import IndexedFeatures
from recbole_dancer.data.windows import default_horizon
from recbole_dancer.models.rating_rows import Rows
from recbole_dancer.settings import Settings

_CELLS_PER_ROW, _MAX_CELLS = 4, 20_000_000


@dataclass(frozen=True)
class TrainingSet:
    """Users and items are numbered from 1, as 0 stands for one that the log does not have."""

    _selection: WeightedLog
    _settings: Settings
    _places: Ints  # of the rows, in the log

    @property
    def repeats(self) -> bool:
        """Whether a list may hold an item that the user has had."""
        return self._settings.lists_repeats

    @property
    def catalogue(self) -> IndexedFeatures | None:
        """The items' features. Its positions go on past the log's items."""
        return self._selection.data.catalogue

    @property
    def user_features(self) -> IndexedFeatures | None:
        users, log = self._selection.data.side_information.users, self._selection.data.log
        return IndexedFeatures(users, log.user_ids.tolist()) if users else None

    @property
    def loss(self) -> type[Loss]:
        return loss_named(self._settings.debias)

    @property
    def seed(self) -> int:
        return self._settings.seed

    @property
    def threads(self) -> int:
        return self._settings.n_threads

    @property
    def rows(self) -> Rows:
        """For ranking, every rating is 1."""
        data, places = self._selection.data, self._places
        log, rating = data.log, data.log.rating if self._settings.task == "rating" else None
        return Rows(
            user=log.user[places] + 1,
            item=log.item[places] + 1,
            age=data.age_bin[places].astype(np.int32),
            rating=np.ones(len(places)) if rating is None else rating[places],
            weight=self.weights(self._settings.weight_power).astype(np.float32),
            n_users=log.n_users + 1,
            n_items=log.n_items + 1,
            n_ages=len(data.timeline.bins),
        )

    @property
    def has_labels(self) -> bool:
        """Whether the ratings are 0 and 1, and so a score is a chance."""
        return self._settings.task == "rating" and self._selection.data.has_labels

    @property
    def stars(self) -> Floats | None:
        """The ratings from which a threshold made the labels."""
        stars = self._selection.data.log.stars
        return None if stars is None else stars[self._places]

    @property
    def time(self) -> Floats | None:
        time = self._selection.data.log.time
        return None if time is None else time[self._places]

    @property
    def position(self) -> Floats | None:
        """Where each impression stood in its list."""
        position = self._selection.data.log.position
        return None if position is None else position[self._places]

    @property
    def events(self) -> Events:
        return self._selection.data.training_events

    @cached_property
    def horizon(self) -> float:
        """How far ahead lists should look, in seconds."""
        return self._settings.horizon_seconds or default_horizon(self.events)

    @cached_property
    def propensity(self) -> Floats:
        """Under a loss without weights, 1."""
        fitted = propensities_for_loss(self._selection, self._settings)
        return np.ones(len(self._places)) if fitted is None else fitted.values[self._places]

    def weights(self, power: float) -> Floats:
        return inverse_weights(self.propensity, power, self._settings.weight_clip)

    @property
    def weight_over_cells(self) -> float:
        """The sum of 1 / p over the number of cells; 1 where p is known only up to a factor."""
        fitted = propensities_for_loss(self._selection, self._settings)
        return (fitted and weight_sum_ratio(fitted)) or 1.0

    def sampled_cells(self, per_row: int = _CELLS_PER_ROW) -> SampledCells:
        """For a loss that imputes."""
        data, n_rows = self._selection.data, len(self._places)
        grid = self.loss.propensities(self._selection, self._settings).grid
        n = min(per_row * n_rows, _MAX_CELLS)
        cells, _ = draw_cells(grid, data.log, n, self._settings.seed)
        age = data.timeline.age_bin(cells)
        return SampledCells(cells.user + 1, cells.item + 1, age, grid.size / n_rows)
