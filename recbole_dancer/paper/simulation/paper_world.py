"""The semi-synthetic world of the paper's Section 9.1, fitted to any log of ratings.

1. A model that is fitted to the log supplies the true rating of every cell.
2. Propensities by item and age are fitted to the log, and scaled to the wanted density.
3. Half of each user's items are held out, and tested at the user's last presence. The others are
   observed by their propensities, during the first four fifths of that presence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.propensity.grid import Cells, Grid, uniform_hash
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.periods import bin_of
from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger
from recbole_dancer.paper.simulation.item_age_factors import fit_item_age_factors
from recbole_dancer.paper.simulation.world import World, mean_by_age
from recbole_dancer.paper.simulation.world_settings import MAX_DENSITY, MAX_ROWS

_CELLS_PER_BLOCK = 2**20
_SAMPLED_CELLS = 200_000  # which give the true mean rating by age
_WORLD_STREAM = 9  # sets these draws apart from others under the same seed


class PaperWorldSettings(BaseModel):
    """How a world is drawn from a fitted truth. The defaults are the paper's."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    density: float | None = Field(default=None, gt=0, le=MAX_DENSITY, description="Mean propensity")
    test_share: float = Field(default=0.5, gt=0, lt=1, description="Of each user's items")
    train_until: float = Field(default=0.8, gt=0, le=1, description="Share of a user's presence")
    test_rows: int = Field(default=2_000_000, ge=1, le=20_000_000, description="More are sampled")


@dataclass(frozen=True)
class PaperWorld:
    """A drawn world, and the laws that it was drawn from."""

    world: World
    timeline: Timeline
    true_rating: Callable[[Log], Floats]
    propensity: Floats  # (items, periods), for a user who is present

    def propensity_by_age(self, item: int) -> Floats:
        """Return an item's mean propensity in each age bin, or NaN if it never gets that old."""
        timeline = self.timeline
        period_starts = np.arange(timeline.n_periods) * timeline.period
        is_reached = timeline.birth[item] + period_starts <= timeline.last_seen.max()
        age_bin = bin_of(period_starts[is_reached], timeline.edges)
        return mean_by_age(age_bin, self.propensity[item, is_reached], len(timeline.bins))


class PairSample(NamedTuple):
    """Distinct user-item pairs, and how many pairs each stands for."""

    user: Ints
    item: Ints
    pairs_per_sample: float


def paper_world(
    log: Log,
    timeline: Timeline,
    true_rating: Callable[[Log], Floats],
    settings: PaperWorldSettings,
    seed: int,
) -> PaperWorld:
    """Draw the paper's simulation from a real log. `true_rating` rates any rows under its ids."""
    grid = Grid(timeline)
    propensity = _fit_propensities(log, grid, settings, seed)
    simulator = _Simulator(log, timeline, true_rating, settings, seed)
    biased_log = simulator.draw_biased_log(propensity)
    test = simulator.draw_test_set()
    mean_rating_by_age = simulator.estimate_mean_rating_by_age(grid)
    world = World(biased_log, test, mean_rating_by_age=mean_rating_by_age)
    return PaperWorld(world, timeline, true_rating, propensity)


def _fit_propensities(log: Log, grid: Grid, settings: PaperWorldSettings, seed: int) -> Floats:
    """Return the world's (items, periods) propensities: the log's, scaled to the wanted density."""
    density = settings.density
    if density is None:
        density = _density_like_log(len(log) / grid.size, settings.test_share)
    if density * (1 - settings.test_share) * grid.size > MAX_ROWS:
        raise SettingsError(
            f"density={density:g} of this log's {grid.size:,} cells is over "
            f"{MAX_ROWS:,} rows. Lower density, or use a part of the log."
        )
    fitted = fit_item_age_factors(Observations.from_log(grid, log, seed))
    return _scale_to_mean(fitted, grid.cells_per_item_period, density)


def _density_like_log(observed_share: float, test_share: float) -> float:
    """Return, to one digit, the density that gives about as many rows as the real log has.

    On the paper's data, that is 4%, as in the paper.
    """
    density = min(float(f"{observed_share / (1 - test_share):.1g}"), MAX_DENSITY)
    logger.info("Simulated propensities have a mean of %g%%.", 100 * density)
    return density


def _scale_to_mean(propensity: Floats, n_cells: Ints, mean: float) -> Floats:
    """Scale a table of propensities so that, capped at 1, they have this mean over the cells."""

    def scaled(log_scale: float) -> Floats:
        return np.minimum(np.exp(log_scale) * propensity, 1)

    def excess(log_scale: float) -> float:
        return np.average(scaled(log_scale), weights=n_cells) - mean

    return scaled(brentq(excess, -50, 50))


class _Simulator:
    """Draws rows with true ratings, for the users and items of a real log."""

    def __init__(
        self,
        real_log: Log,
        timeline: Timeline,
        true_rating: Callable[[Log], Floats],
        settings: PaperWorldSettings,
        seed: int,
    ) -> None:
        self._real_log = real_log
        self._timeline = timeline
        self._true_rating = true_rating
        self._settings = settings
        self._pair_seed = seed + 2  # the two below it split the cells
        self._rng = np.random.default_rng([seed, _WORLD_STREAM])

    def draw_biased_log(self, propensity: Floats) -> Log:
        """Observe the cells of pairs that are not held out, up to each user's training cutoff."""
        timeline = self._timeline
        stay = np.nan_to_num(timeline.last_seen - timeline.first_seen, neginf=0)
        grid = Grid(timeline, until=timeline.first_seen + self._settings.train_until * stay)
        cells = _observe_cells(grid, propensity, self._rng)
        cells = cells.take(~self._is_held_out(cells.user, cells.item))
        rows = self._rated_rows(cells.user, cells.item, grid.draw_times(cells, self._rng))
        chance = (1 - self._settings.test_share) * propensity[cells.item, cells.period]
        rows = replace(rows, propensity=chance)
        return rows.take(np.argsort(rows.time_or_zero, kind="stable"))

    def draw_test_set(self) -> Log:
        """Rate the held-out pairs, or a uniform sample of them, at each user's last presence."""
        settings = self._settings
        last_seen = self._timeline.last_seen
        n_pairs = int(np.ceil(settings.test_rows / settings.test_share))
        pairs = existing_pairs(self._timeline.birth, last_seen, n_pairs, self._rng)
        held_out = np.flatnonzero(self._is_held_out(pairs.user, pairs.item))
        tested = np.sort(self._rng.permutation(held_out)[: settings.test_rows])
        if pairs.pairs_per_sample > 1:
            logger.info("The test set is a uniform sample of %d held-out pairs.", len(tested))
        user = pairs.user[tested]
        return self._rated_rows(user, pairs.item[tested], last_seen[user])

    def estimate_mean_rating_by_age(self, grid: Grid) -> Floats:
        """Estimate the mean true rating in each age bin, from uniformly drawn cells."""
        cells = grid.decode(grid.sample(_SAMPLED_CELLS, self._rng).cell_ids)
        rows = self._rated_rows(cells.user, cells.item, grid.draw_times(cells, self._rng))
        age_bin = self._timeline.period_bin(rows)
        return mean_by_age(age_bin, np.asarray(rows.rating), len(self._timeline.bins))

    def _is_held_out(self, user: Ints, item: Ints) -> Mask:
        pair = user.astype(np.int64) * self._real_log.n_items + item
        return uniform_hash(pair, self._pair_seed) < self._settings.test_share

    def _rated_rows(self, user: Ints, item: Ints, time: Floats) -> Log:
        """Return these rows with their true ratings. There must be at least one."""
        if len(user) == 0:
            raise SettingsError("This world came out empty. Raise density, or use a larger log.")
        real = self._real_log
        rows = Log(
            user, item, real.user_ids, real.item_ids, time=time, release=self._timeline.birth
        )
        return replace(rows, rating=self._true_rating(rows))


def _observe_cells(grid: Grid, propensity: Floats, rng: np.random.Generator) -> Cells:
    """Keep each cell of the grid independently, with its (items, periods) propensity."""
    kept = []
    for first in range(0, grid.size, _CELLS_PER_BLOCK):
        cell_ids = np.arange(first, min(first + _CELLS_PER_BLOCK, grid.size))
        cells = grid.decode(cell_ids)
        kept.append(cell_ids[rng.random(len(cell_ids)) < propensity[cells.item, cells.period]])
    return grid.decode(np.concatenate(kept))


def existing_pairs(
    birth: Floats, until: Floats, max_pairs: int, rng: np.random.Generator
) -> PairSample:
    """Pair each user with each item that is born by `until[user]`.

    If there are more than `max_pairs`, that many distinct ones are drawn uniformly.
    """
    items_by_birth = np.argsort(birth, kind="stable").astype(np.int32)
    items_per_user = birth[items_by_birth].searchsorted(until, "right")
    first_number = np.append(0, items_per_user.cumsum())  # of each user's pairs
    n_pairs = int(first_number[-1])
    if n_pairs <= max_pairs:
        numbers = np.arange(n_pairs)
    else:
        numbers = np.sort(rng.choice(n_pairs, max_pairs, replace=False))
    user = (first_number.searchsorted(numbers, "right") - 1).astype(np.int32)
    item = items_by_birth[numbers - first_number[user]]
    return PairSample(user, item, pairs_per_sample=max(n_pairs / max_pairs, 1.0))
