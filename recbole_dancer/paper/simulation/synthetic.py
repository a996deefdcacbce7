"""Draw a fully synthetic world of any size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.optimize import brentq

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.notices import logger
from recbole_dancer.paper.simulation.held_out import show_at_random
from recbole_dancer.paper.simulation.thinning import propose
from recbole_dancer.paper.simulation.truth import HELD_OUT_SHARE, YEAR, Cells, Truth
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings

__all__ = ["WORLDS", "WorldSettings", "synthetic_world"]


START = 1_262_304_000  # 2010-01-01 00:00 UTC
_SURVEYED_PAIRS = 100_000
_MAX_DENSITY = 0.5
_BATCH = 2**17
_EMPTY = "This world came out empty. Raise users, items, or density or rows."


def synthetic_world(settings: WorldSettings, seed: int) -> World:
    """Each cell enters the log with probability 0.9 * min(1, exposure * weight[age, rating]).

    The 0.9 is the chance that its user-item pair is not held out for the test set and the sample.
    """
    truth_rng, survey_rng, log_rng, test_rng = np.random.default_rng(seed).spawn(4)
    truth = Truth(settings, truth_rng)
    survey, cells_in_all = _survey(truth, survey_rng)
    if not len(survey):
        raise SettingsError(_EMPTY)
    weight = _calibrate(truth, survey, cells_in_all)

    observed, propensity = _observe(truth, weight, log_rng)
    log = replace(_as_log(truth, observed), propensity=propensity)
    shown = _as_log(truth, show_at_random(truth, test_rng))
    wanted = settings.test_rows + settings.sample_rows
    in_sample = np.arange(len(shown)) < len(shown) * settings.sample_rows // wanted
    if not len(log) or not len(shown):
        raise SettingsError(_EMPTY)
    if len(shown) < wanted:
        logger.warning(
            "Only %d of the %d test and sample rows could be drawn. Raise users or items, or lower "
            "test_rows.",
            len(shown),
            wanted,
        )
    return World(
        log=_by_time(log),
        test=_by_time(shown.take(~in_sample)),
        sample=_by_time(shown.take(in_sample)) if in_sample.any() else None,
        mean_rating_by_age=None if settings.clicks else _mean_by_age(survey, truth.rating(survey)),
    )


def _survey(truth: Truth, rng: np.random.Generator) -> tuple[Cells, float]:
    """Every cell of some random pairs (of all, in a small world), and the world's cell count."""
    settings = truth.settings
    pairs = settings.users * settings.items
    chosen = rng.choice(pairs, min(pairs, _SURVEYED_PAIRS), replace=False)
    user, item = np.divmod(np.repeat(chosen, settings.ages), settings.items)
    cells = Cells(user, item, np.tile(np.arange(settings.ages), len(chosen)))
    cells = cells.take(truth.exists(cells))
    return cells, len(cells) * pairs / len(chosen)


def _mean_by_age(cells: Cells, values: Floats | Ints) -> Floats:
    """Up to the oldest age among the cells, with NaN for an age that has none."""
    count = np.bincount(cells.age)
    return np.bincount(cells.age, values) / np.where(count, count, np.nan)


def _calibrate(truth: Truth, survey: Cells, cells_in_all: float) -> Floats:
    """weight[age, rating - 1]: taste, with mean 1 in each age, scaled to the density or rows."""
    settings = truth.settings
    star = truth.rating(survey) - 1
    taste = truth.taste.copy()
    mean_taste = _mean_by_age(survey, taste[survey.age, star])
    taste[: len(mean_taste)] /= np.nan_to_num(mean_taste, nan=1)[:, None]
    raw = truth.exposure(survey) * taste[survey.age, star]

    density = settings.density
    if settings.rows is not None:
        eligible = cells_in_all * (truth.is_relevant(survey).mean() if settings.clicks else 1)
        if settings.rows > _MAX_DENSITY * eligible:
            raise SettingsError(
                f"rows={settings.rows:,} is more than this world can hold "
                f"(about {int(_MAX_DENSITY * eligible):,}). Lower rows, or raise users or items."
            )
        density = settings.rows / eligible

    def excess(log_scale: float) -> float:
        return float(_propensity(np.exp(log_scale) * raw).mean()) - density

    return taste * np.exp(brentq(excess, -100, 100, xtol=1e-6))


def _propensity(raw: Floats) -> Floats:
    return (1 - HELD_OUT_SHARE) * raw.clip(max=1)


def _observe(truth: Truth, weight: Floats, rng: np.random.Generator) -> tuple[Cells, Floats]:
    """The cells that enter the log, and their propensities."""
    kept: list[Cells] = []
    propensities: list[Floats] = [np.empty(0)]
    heaviest = weight.max(axis=1)
    for cells, chance in _candidates(truth, heaviest, rng):
        exposure = truth.exposure(cells)
        draw = rng.random(len(cells)) * chance
        # Ratings are the costly part, so first drop the cells that no rating could save.
        alive = np.flatnonzero((draw < exposure * heaviest[cells.age]) & ~truth.is_held_out(cells))
        cells = cells.take(alive)
        raw = exposure[alive] * weight[cells.age, truth.rating(cells) - 1]
        seen = draw[alive] < raw
        if truth.settings.clicks:
            seen &= truth.is_relevant(cells)
        kept.append(cells.take(seen))
        propensities.append(_propensity(raw[seen]))
    return Cells.join(kept), np.concatenate(propensities)


def _candidates(
    truth: Truth, heaviest: Floats, rng: np.random.Generator
) -> Iterator[tuple[Cells, float]]:
    """Cells proposed with a known chance of at least exposure * heaviest[age], year by year."""
    users = np.arange(truth.settings.users)
    for year in range(truth.settings.ages):
        age = year - truth.birth // YEAR  # the age that each item reaches during this year
        born = np.flatnonzero(age >= 0)
        if not len(born):
            continue
        birthday = truth.birth[born] + age[born] * YEAR
        start = np.maximum(truth.arrival, birthday.min())
        end = np.minimum(truth.departure, birthday.max() + YEAR)
        item_bound = truth.popularity[born] * (truth.decay * heaviest)[age[born]]
        for user, column, chance in propose(truth.activity(users, start, end), item_bound, rng):
            item = born[column]
            yield Cells(user.astype(np.int32), item.astype(np.int32), age[item]), chance


def _as_log(truth: Truth, cells: Cells) -> Log:
    settings = truth.settings
    time, rating = np.empty((2, len(cells)))
    for first in range(0, len(cells), _BATCH):
        rows = slice(first, first + _BATCH)
        time[rows], rating[rows] = truth.time(cells.take(rows)), truth.rating(cells.take(rows))
    return Log(
        user=cells.user.astype(np.int32),
        item=cells.item.astype(np.int32),
        user_ids=np.array([f"u{n}" for n in range(settings.users)], dtype=object),
        item_ids=np.array([f"i{n}" for n in range(settings.items)], dtype=object),
        rating=None if settings.clicks else rating,
        time=START + time,
        release=START + truth.birth.astype(np.float64),
    )


def _by_time(log: Log) -> Log:
    assert log.time is not None
    return log.take(np.argsort(log.time, kind="stable"))
