"""Draws a fully synthetic world of any size."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger
from recbole_dancer.paper.simulation.thinning import flip_coins, propose_entries
from recbole_dancer.paper.simulation.truth import HELD_OUT_SHARE, YEAR, Truth
from recbole_dancer.paper.simulation.world import World, mean_by_age
from recbole_dancer.paper.simulation.world_settings import MAX_DENSITY, WorldSettings

START = 1_262_304_000  # 2010-01-01 00:00 UTC

_SAMPLED_PAIRS = 100_000
_ROWS_PER_BATCH = 2**17
_PILOT_DRAWS = 50_000  # which measure the share of cells that can be shown at random
_OVERSAMPLING = 1.3  # so that one pass nearly always finds enough of them
_EMPTY_WORLD = "This world came out empty. Raise users, items, or density or rows."


class _WorldSample(NamedTuple):
    """A uniform sample of a world's cells, observed or not, which stands in for them all."""

    cells: Cells
    n_cells_in_world: float


def synthetic_world(settings: WorldSettings, seed: int) -> World:
    """Draw a biased log, and a test set and a sample of randomly shown items.

    A cell enters the log with probability 0.9 * min(1, exposure * multiplier[age, rating]). The 0.9
    is the chance that its user-item pair is not held out for the test set and the sample.
    """
    truth_rng, sample_rng, log_rng, test_rng = np.random.default_rng(seed).spawn(4)
    truth = Truth(settings, truth_rng)
    world_sample = _sample_world(truth, sample_rng)
    if len(world_sample.cells) == 0:
        raise SettingsError(_EMPTY_WORLD)

    multiplier = _exposure_multipliers(truth, world_sample)
    observed, propensity = _draw_observed_cells(truth, multiplier, log_rng)
    log = replace(_as_log(truth, observed), propensity=propensity)
    n_wanted = settings.test_rows + settings.sample_rows
    shown = _as_log(truth, _draw_randomly_shown_cells(truth, n_wanted, test_rng))
    if len(log) == 0 or len(shown) == 0:
        raise SettingsError(_EMPTY_WORLD)
    if len(shown) < n_wanted:
        logger.warning(
            "Only %d of the %d test and sample rows could be drawn. Raise users or items, or lower "
            "test_rows.",
            len(shown),
            n_wanted,
        )

    in_sample = np.arange(len(shown)) < len(shown) * settings.sample_rows // n_wanted
    mean_rating_by_age = None
    if not settings.clicks:
        cells = world_sample.cells
        mean_rating_by_age = mean_by_age(cells.period, truth.rating(cells))
    return World(
        log=_sorted_by_time(log),
        test=_sorted_by_time(shown.take(~in_sample)),
        sample=_sorted_by_time(shown.take(in_sample)) if in_sample.any() else None,
        mean_rating_by_age=mean_rating_by_age,
    )


def _sample_world(truth: Truth, rng: np.random.Generator) -> _WorldSample:
    """Sample the world's cells: all those of some random user-item pairs, or of every pair."""
    settings = truth.settings
    n_pairs = settings.users * settings.items
    pairs = rng.choice(n_pairs, min(n_pairs, _SAMPLED_PAIRS), replace=False)
    user, item = np.divmod(np.repeat(pairs, settings.ages), settings.items)
    cells = Cells(user, item, np.tile(np.arange(settings.ages), len(pairs)))
    cells = cells.take(truth.exists(cells))
    return _WorldSample(cells, n_cells_in_world=len(cells) * n_pairs / len(pairs))


def _exposure_multipliers(truth: Truth, world_sample: _WorldSample) -> Floats:
    """Return the (ages, stars) factors that turn a cell's exposure into its chance of a rating.

    They hold the positivity bias, by which users rate what they like more often. It has a mean of 1
    at each age, and is then scaled until the sampled cells have the wanted mean propensity.
    """
    age = world_sample.cells.period  # In a synthetic world, a period is one year of an item's age.
    star = truth.rating(world_sample.cells) - 1  # The rating as an index, from 0.
    positivity = truth.positivity.copy()
    mean_positivity = mean_by_age(age, positivity[age, star])
    positivity[: len(mean_positivity)] /= np.nan_to_num(mean_positivity, nan=1)[:, None]

    unscaled = truth.exposure(world_sample.cells) * positivity[age, star]
    density = _wanted_density(truth, world_sample)

    def excess_density(log_scale: float) -> float:
        return float(_to_propensity(np.exp(log_scale) * unscaled).mean()) - density

    return positivity * np.exp(brentq(excess_density, -100, 100, xtol=1e-6))


def _wanted_density(truth: Truth, world_sample: _WorldSample) -> float:
    """Return the mean propensity that the settings ask for, directly or as a number of rows."""
    settings = truth.settings
    if settings.rows is None:
        return settings.density
    n_eligible = world_sample.n_cells_in_world
    if settings.clicks:
        n_eligible *= truth.is_relevant(world_sample.cells).mean()
    if settings.rows > MAX_DENSITY * n_eligible:
        raise SettingsError(
            f"rows={settings.rows:,} is more than this world can hold "
            f"(about {int(MAX_DENSITY * n_eligible):,}). Lower rows, or raise users or items."
        )
    return settings.rows / n_eligible


def _to_propensity(chance_if_not_held_out: Floats) -> Floats:
    return (1 - HELD_OUT_SHARE) * chance_if_not_held_out.clip(max=1)


def _draw_observed_cells(
    truth: Truth, multiplier: Floats, rng: np.random.Generator
) -> tuple[Cells, Floats]:
    """Draw the cells that enter the log, and return them with their true propensities."""
    observed: list[Cells] = []
    propensities: list[Floats] = [np.empty(0)]
    max_multiplier = multiplier.max(axis=1)
    for cells, proposal_chance in _propose_cells(truth, max_multiplier, rng):
        exposure = truth.exposure(cells)
        # A cell is kept if its chance is above this threshold.
        threshold = rng.random(len(cells)) * proposal_chance
        # Ratings are the costly part, so first drop the cells that no rating could save.
        could_pass = threshold < exposure * max_multiplier[cells.period]
        remaining = np.flatnonzero(could_pass & ~truth.is_held_out(cells))
        cells = cells.take(remaining)
        chance = exposure[remaining] * multiplier[cells.period, truth.rating(cells) - 1]
        is_observed = threshold[remaining] < chance
        if truth.settings.clicks:
            is_observed &= truth.is_relevant(cells)
        observed.append(cells.take(is_observed))
        propensities.append(_to_propensity(chance[is_observed]))
    return _concatenate_cells(observed), np.concatenate(propensities)


def _propose_cells(
    truth: Truth, max_multiplier: Floats, rng: np.random.Generator
) -> Iterator[tuple[Cells, float]]:
    """Yield batches of candidate cells, year by year, each with its chance of being proposed.

    The chance is at least the cell's exposure times its age's `max_multiplier`.
    """
    users = np.arange(truth.settings.users)
    for year in range(truth.settings.ages):
        age = year - truth.birth // YEAR  # the age that each item reaches during this year
        born = np.flatnonzero(age >= 0)
        if len(born) == 0:
            continue
        birthday = truth.birth[born] + age[born] * YEAR
        start = np.maximum(truth.arrival, birthday.min())
        end = np.minimum(truth.departure, birthday.max() + YEAR)
        user_bound = truth.activity(users, start, end)
        item_bound = truth.popularity[born] * (truth.popularity_by_age * max_multiplier)[age[born]]
        for user, column, chance in propose_entries(user_bound, item_bound, rng):
            item = born[column]
            yield Cells(user.astype(np.int32), item.astype(np.int32), age[item]), chance


def _draw_randomly_shown_cells(truth: Truth, n_wanted: int, rng: np.random.Generator) -> Cells:
    """Draw distinct held-out cells uniformly, whatever their propensity, for an unbiased test.

    In a world of clicks, only relevant pairs are drawn, each in one cell. A small world may have
    fewer than `n_wanted`.
    """
    settings = truth.settings
    shape = (settings.users, settings.items, 1 if settings.clicks else settings.ages)
    size = int(np.prod(shape))

    def usable_cells(flat_indices: Ints) -> Cells:
        cells = Cells(*np.unravel_index(flat_indices, shape))
        cells = cells.take(truth.is_held_out(cells))
        if settings.clicks:
            cells = _at_random_age(truth, cells.take(truth.is_relevant(cells)), rng)
        return cells.take(truth.exists(cells))

    pilot = usable_cells(rng.integers(size, size=_PILOT_DRAWS))
    n_usable = size * max(1, len(pilot)) / _PILOT_DRAWS
    chance = min(1.0, _OVERSAMPLING * n_wanted / n_usable)
    while True:
        found = _concatenate_cells([usable_cells(heads) for heads in flip_coins(size, chance, rng)])
        if len(found) >= n_wanted or chance == 1:
            return found.take(rng.permutation(len(found))[:n_wanted])
        chance = min(1.0, 2 * chance)


def _at_random_age(truth: Truth, pairs: Cells, rng: np.random.Generator) -> Cells:
    """Move each pair to a uniformly drawn one of the ages that the item has in the user's stay."""
    birth = truth.birth[pairs.item]
    youngest = ((truth.arrival[pairs.user] - birth) // YEAR).clip(min=0).astype(int)
    oldest = ((truth.departure[pairs.user] - 1 - birth) // YEAR).clip(min=0).astype(int)
    return replace(pairs, period=rng.integers(youngest, oldest, endpoint=True))


def _concatenate_cells(parts: list[Cells]) -> Cells:
    empty = np.empty(0, np.int32)  # for when there are no parts
    return Cells(
        user=np.concatenate([empty, *(part.user for part in parts)]),
        item=np.concatenate([empty, *(part.item for part in parts)]),
        period=np.concatenate([empty, *(part.period for part in parts)]),
    )


def _as_log(truth: Truth, cells: Cells) -> Log:
    """Return one row for each cell, with its true time and, unless they are clicks, its rating."""
    settings = truth.settings
    time = np.empty(len(cells))
    rating = np.empty(len(cells))
    for first in range(0, len(cells), _ROWS_PER_BATCH):
        rows = slice(first, first + _ROWS_PER_BATCH)
        batch = cells.take(rows)
        time[rows] = truth.time(batch)
        rating[rows] = truth.rating(batch)
    return Log(
        user=cells.user.astype(np.int32),
        item=cells.item.astype(np.int32),
        user_ids=np.array([f"u{n}" for n in range(settings.users)], dtype=object),
        item_ids=np.array([f"i{n}" for n in range(settings.items)], dtype=object),
        rating=None if settings.clicks else rating,
        time=START + time,
        release=START + truth.birth.astype(np.float64),
    )


def _sorted_by_time(log: Log) -> Log:
    return log.take(np.argsort(log.time_or_zero, kind="stable"))
