"""The semi-synthetic world of the paper's Section 9.1, fitted to any log of ratings."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.dancer.propensity.grid import Cells, Grid, uniform_hash
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.ages import Timeline, bin_of
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger
from recbole_dancer.paper.simulation.item_age_factors import fit_item_age_factors
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import MAX_ROWS

_MAX_DENSITY = 0.5
_BLOCK = 2**20
_SURVEYED_CELLS = 200_000


class PaperWorldSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    density: float | None = Field(
        default=None, gt=0, le=_MAX_DENSITY, description="Mean propensity"
    )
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
        """(bins,): the mean over each bin's periods that the item reaches within the log."""
        timeline, size = self.timeline, len(self.timeline.bins)
        starts = np.arange(timeline.n_periods) * timeline.period
        reached = timeline.birth[item] + starts <= timeline.last_seen.max()
        age = bin_of(starts[reached], timeline.edges)
        count = np.bincount(age, minlength=size)
        total = np.bincount(age, self.propensity[item, reached], size)
        return total / np.where(count, count, np.nan)


def paper_world(
    log: Log,
    timeline: Timeline,
    true_rating: Callable[[Log], Floats],
    settings: PaperWorldSettings,
    seed: int,
) -> PaperWorld:
    """Steps 2 and 3. Step 1 is `true_rating`, which rates any rows under the log's ids."""
    grid, rng = Grid(timeline), np.random.default_rng([seed, 9])
    density = settings.density or _matching_density(len(log) / grid.size, settings.test_share)
    if density * (1 - settings.test_share) * grid.size > MAX_ROWS:
        raise SettingsError(
            f"density={density:g} of this log's {grid.size:,} cells is over "
            f"{MAX_ROWS:,} rows. Lower density, or use a part of the log."
        )
    fitted = fit_item_age_factors(Observations.from_log(grid, log, seed))
    propensity = _with_mean(fitted, grid.cells_per_item_period, density)

    def is_tested(user: Ints, item: Ints) -> Mask:
        return (
            uniform_hash(user.astype(np.int64) * log.n_items + item, seed + 2) < settings.test_share
        )

    def rated(user: Ints, item: Ints, time: Floats) -> Log:
        if not len(user):
            raise SettingsError("This world came out empty. Raise density, or use a larger log.")
        rows = Log(user, item, log.user_ids, log.item_ids, time=time, release=timeline.birth)
        return replace(rows, rating=true_rating(rows))

    stay = np.nan_to_num(timeline.last_seen - timeline.first_seen, neginf=0)
    before_cut = Grid(timeline, timeline.first_seen + settings.train_until * stay)
    cells = _observe(before_cut, propensity, rng)
    cells = cells.take(~is_tested(cells.user, cells.item))
    biased = rated(cells.user, cells.item, before_cut.instants(cells, rng))
    chance = (1 - settings.test_share) * propensity[cells.item, cells.period]

    n_pairs = int(np.ceil(settings.test_rows / settings.test_share))
    user, item, stands_for = existing_pairs(timeline.birth, timeline.last_seen, n_pairs, rng)
    tested = rng.permutation(np.flatnonzero(is_tested(user, item)))[: settings.test_rows]
    user, item = user[np.sort(tested)], item[np.sort(tested)]
    if stands_for > 1:
        logger.info("The test set is a uniform sample of %d held-out pairs.", len(user))

    anywhere = grid.cells(grid.draw(_SURVEYED_CELLS, rng)[0])
    survey = rated(anywhere.user, anywhere.item, grid.instants(anywhere, rng))
    world = World(
        log=replace(biased, propensity=chance).take(np.argsort(biased.time_or_zero, kind="stable")),
        test=rated(user, item, timeline.last_seen[user]),
        mean_rating_by_age=mean_by_age(timeline, survey, np.asarray(survey.rating)),
    )
    return PaperWorld(world, timeline, true_rating, propensity)


def existing_pairs(
    birth: Floats, until: Floats, n: int, rng: np.random.Generator
) -> tuple[Ints, Ints, float]:
    """Each user with each item born by `until[user]`, or `n` distinct such pairs if there are more.

    Returns users, items, and how many pairs each stands for.
    """
    by_birth = np.argsort(birth, kind="stable").astype(np.int32)
    starts = np.append(0, birth[by_birth].searchsorted(until, "right").cumsum())
    total = int(starts[-1])
    numbers = np.arange(total) if total <= n else np.sort(rng.choice(total, n, replace=False))
    user = (starts.searchsorted(numbers, "right") - 1).astype(np.int32)
    return user, by_birth[numbers - starts[user]], max(total / n, 1.0)


def mean_by_age(timeline: Timeline, rows: Log, values: Floats) -> Floats:
    """(bins,), with NaN where there is no row."""
    age, size = timeline.age_bin(rows), len(timeline.bins)
    count = np.bincount(age, minlength=size)
    return np.bincount(age, values, size) / np.where(count, count, np.nan)


def _matching_density(observed_share: float, test_share: float) -> float:
    """To one digit, what gives about as many rows as the log has: the paper's 4% on its data."""
    density = min(float(f"{observed_share / (1 - test_share):.1g}"), _MAX_DENSITY)
    logger.info("Simulated propensities have a mean of %g%%.", 100 * density)
    return density


def _with_mean(propensity: Floats, cells: Ints, mean: float) -> Floats:
    """Scaled to this mean over the cells, and capped at 1."""

    def scaled(log_scale: float) -> Floats:
        return np.minimum(np.exp(log_scale) * propensity, 1)

    return scaled(brentq(lambda x: np.average(scaled(x), weights=cells) - mean, -50, 50))


def _observe(grid: Grid, propensity: Floats, rng: np.random.Generator) -> Cells:
    """An independent coin for each cell."""
    kept = []
    for first in range(0, grid.size, _BLOCK):
        numbers = np.arange(first, min(first + _BLOCK, grid.size))
        cells = grid.cells(numbers)
        kept.append(numbers[rng.random(len(numbers)) < propensity[cells.item, cells.period]])
    return grid.cells(np.concatenate(kept))
