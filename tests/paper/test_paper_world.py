import numpy as np
import pytest
from scipy.special import expit

from recbole_dancer.dancer.propensity.grid import Grid
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.data.ages import Timeline, build_timeline
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.paper.simulation.item_age_factors import fit_item_age_factors
from recbole_dancer.paper.simulation.paper_world import (
    PaperWorldSettings,
    existing_pairs,
    paper_world,
)
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS
from recbole_dancer.settings import UserSettings


@pytest.fixture(scope="module")
def real():
    settings = WORLDS["churn"].model_copy(update={"users": 300, "items": 300, "rows": 9000})
    log = synthetic_world(settings, seed=0).log
    return log, build_timeline(log, UserSettings())


def draw_world(real, seed=0, **settings):
    log, timeline = real

    def true_rating(rows):
        return 1.0 + rows.user % 3 + 0.5 * timeline.period_bin(rows)

    return paper_world(log, timeline, true_rating, PaperWorldSettings(**settings), seed)


@pytest.fixture(scope="module")
def paper(real):
    return draw_world(real, density=0.04)


def pairs(log):
    return set(zip(log.user, log.item, strict=True))


def test_propensities_have_a_mean_of_four_percent(paper):
    grid = Grid(paper.timeline)
    cells = grid.decode(np.arange(grid.size))
    assert paper.propensity[cells.item, cells.period].mean() == pytest.approx(0.04)


def test_by_default_the_simulated_log_is_about_as_large_as_the_real_one(real):
    assert 0.6 < len(draw_world(real).world.log) / len(real[0]) < 1.3


def test_the_log_stops_at_four_fifths_of_each_stay(paper):
    log = paper.world.log
    first = paper.timeline.first_seen
    last = paper.timeline.last_seen
    assert (log.time >= np.maximum(first[log.user], paper.timeline.birth[log.item])).all()
    assert (log.time <= (0.2 * first + 0.8 * last)[log.user] + 1e-3).all()


def test_logged_propensities_are_the_true_ones(paper):
    """Horvitz-Thompson: in each period, the sum of 1 / p is the number of cells."""
    timeline = paper.timeline
    log = paper.world.log
    cutoff = 0.2 * timeline.first_seen + 0.8 * timeline.last_seen
    cells = Grid(timeline, cutoff).cells_per_item_period.sum(0)
    period = timeline.propensity_period(log)
    weight = 1 / log.propensity
    total, variance = (np.bincount(period, w, len(cells)) for w in (weight, weight**2))
    assert (np.abs(total - cells) < 4 * np.sqrt(variance) + 1)[:5].all()
    assert total.sum() == pytest.approx(cells.sum(), rel=0.08)


def test_half_of_each_users_items_test_at_their_last_presence(paper):
    test = paper.world.test
    timeline = paper.timeline
    exists = timeline.birth <= timeline.last_seen[:, None]
    assert exists[test.user, test.item].all()
    assert len(pairs(test)) == len(test) == pytest.approx(exists.sum() / 2, rel=0.02)
    assert (test.time == timeline.last_seen[test.user]).all()
    assert not pairs(test) & pairs(paper.world.log)


def test_every_rating_is_the_truth(paper):
    for rows in (paper.world.log, paper.world.test):
        assert (rows.rating == 1 + rows.user % 3 + paper.timeline.period_bin(rows) / 2).all()
    assert np.diff(paper.world.mean_rating_by_age) == pytest.approx(0.5, abs=0.1)


def test_a_smaller_test_set_is_a_part_of_the_whole_and_leaves_the_log_alone(real, paper):
    fewer = draw_world(real, density=0.04, test_rows=500).world
    assert 450 < len(fewer.test) <= 500 and pairs(fewer.test) < pairs(paper.world.test)
    assert np.array_equal(fewer.log.time, paper.world.log.time)


def test_an_empty_world_is_refused(real):
    with pytest.raises(SettingsError, match="Raise density"):
        draw_world(real, density=1e-12)


def test_existing_pairs_match_a_table_and_sample_it():
    rng = np.random.default_rng(0)
    birth = rng.integers(9, size=30)
    until = np.append(rng.integers(9, size=20), -np.inf)
    expected = set(zip(*np.nonzero(birth <= until[:, None]), strict=True))
    user, item, stands_for = existing_pairs(birth, until, 10_000, rng)
    assert (set(zip(user, item, strict=True)), stands_for) == (expected, 1)
    user, item, stands_for = existing_pairs(birth, until, 50, rng)
    assert len(set(zip(user, item, strict=True)) & expected) == 50 == len(expected) / stands_for


def test_item_age_factors_recover_a_known_table_better_than_counts_do():
    rng = np.random.default_rng(0)
    users = 150
    items = 200
    ages = 8
    tilt = np.outer(rng.normal(0, 1, items), np.linspace(-1, 1, ages))
    truth = expit(rng.normal(-3, 0.7, (items, 1)) + tilt)
    seen = rng.random((users, items, ages)) < truth
    user, item, age = np.nonzero(seen)
    log = Log(user, item, np.arange(users), np.arange(items), time=age + 0.5)
    stay = np.zeros(users), np.full(users, ages - 0.1)
    timeline = Timeline(np.zeros(items), *stay, "hour", (0,), period=1.0, n_periods=ages)
    fitted = fit_item_age_factors(Observations.from_log(Grid(timeline), log, seed=0))
    assert np.square(fitted - truth).mean() < 0.85 * np.square(seen.mean(0) - truth).mean()
