import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from recbole_dancer.dancer.propensity.grid import Cells
from recbole_dancer.errors import SettingsError
from recbole_dancer.paper.simulation.synthetic import START, synthetic_world
from recbole_dancer.paper.simulation.thinning import propose_entries
from recbole_dancer.paper.simulation.truth import YEAR, Truth
from recbole_dancer.paper.simulation.world_settings import WORLDS, WorldSettings


def varied(name, **changes):
    return WorldSettings(**WORLDS[name].model_dump() | changes)


def ages(log):
    return ((log.time - log.release[log.item]) // YEAR).astype(int)


def pairs(log):
    return log.user.astype(np.int64) * log.n_items + log.item


def cell_keys(log):
    return pairs(log) * 100 + ages(log)


def whole_grid(settings, seed):
    """Return the truth behind `synthetic_world(settings, seed)`, and every cell that exists."""
    truth = Truth(settings, np.random.default_rng(seed).spawn(1)[0])
    cells = Cells(*np.indices((settings.users, settings.items, settings.ages)).reshape(3, -1))
    return truth, cells.take(truth.exists(cells))


@pytest.fixture(scope="module")
def positivity():
    return synthetic_world(WORLDS["positivity"], seed=0)


def test_thinning_draws_each_entry_with_its_own_probability():
    rows = np.array([0, 0.1, 0.12, 0.9])
    columns = np.array([0.5, 0.6, 3.0])
    expected = np.outer(rows, columns).clip(max=1)
    rng = np.random.default_rng(0)
    copies = 20_000
    count = np.zeros((copies * len(rows), len(columns)))
    for row, column, chance in propose_entries(np.tile(rows, copies), columns, rng):
        keep = rng.random(len(row)) * chance < expected[row % len(rows), column]
        np.add.at(count, (row[keep], column[keep]), 1)
    assert count.max() == 1
    np.testing.assert_allclose(count.reshape(copies, 4, 3).mean(axis=0), expected, atol=0.012)


def test_popularity_world_has_the_stated_density_and_decay():
    log = synthetic_world(WORLDS["popularity"], seed=0).log
    decay = np.array([3, 1.6, 1.1, 0.8, 0.6, 0.5, 0.4])
    expected = 0.02 * 600 * 1000 * decay / decay.mean()
    np.testing.assert_allclose(np.bincount(ages(log)), expected, rtol=0.05)


def test_positivity_hides_the_drift_and_true_propensities_recover_it(positivity):
    log = positivity.log
    truth = positivity.mean_rating_by_age
    age = ages(log)
    weight = 1 / log.propensity
    observed = np.bincount(age, log.rating) / np.bincount(age)
    assert observed[-1] > observed[0]
    np.testing.assert_allclose(truth, np.linspace(3.5, 2.9, 7), atol=0.06)
    corrected = np.bincount(age, weight * log.rating) / np.bincount(age, weight)
    np.testing.assert_allclose(corrected, truth, atol=0.08)


def test_test_set_is_uniform_and_apart_from_log_and_sample(positivity):
    log = positivity.log
    test = positivity.test
    sample = positivity.sample
    assert (len(test), len(sample)) == (20_000, 2000)
    assert len(np.unique(np.append(cell_keys(test), cell_keys(sample)))) == 22_000
    assert not np.isin(np.append(pairs(test), pairs(sample)), pairs(log)).any()
    np.testing.assert_allclose(np.bincount(ages(test)), 20_000 / 7, rtol=0.07)
    counts = [np.bincount(part.item, minlength=1000) for part in (log, test)]
    assert abs(np.corrcoef(counts)[0, 1]) < 0.12
    assert test.rating.mean() == pytest.approx(positivity.mean_rating_by_age.mean(), abs=0.025)


def test_inverse_propensities_count_the_cells_of_a_churning_world():
    settings = varied("churn", users=400, items=300, rows=40_000, taste_by_age=(0.5, 0.1))
    world = synthetic_world(settings, seed=3)
    truth, cells = whole_grid(settings, seed=3)
    log = world.log
    weight = 1 / world.log.propensity
    assert len(log) == pytest.approx(40_000, rel=0.03)
    for observed, everything in [(ages(log), cells.period), (log.rating, truth.rating(cells))]:
        observed = observed.astype(int)
        error = np.bincount(observed, weight) - np.bincount(everything)
        assert (np.abs(error) <= 4 * np.sqrt(np.bincount(observed, weight**2))).all()
    assert (log.time - START >= truth.arrival[log.user]).all()
    assert (log.time - START < truth.departure[log.user]).all()


def test_clicks_are_exposed_relevant_pairs():
    settings = varied("clicks", users=300, items=400, test_rows=500, density=0.2)
    world = synthetic_world(settings, seed=1)
    truth, cells = whole_grid(settings, seed=1)
    relevant = cells.take(truth.is_relevant(cells))
    log = world.log
    test = world.test
    assert log.rating is None and test.rating is None and world.mean_rating_by_age is None
    assert np.isin(np.append(pairs(log), pairs(test)), relevant.user * 400 + relevant.item).all()
    assert len(np.unique(pairs(test))) == 500
    assert not np.isin(pairs(test), pairs(log)).any()
    assert (1 / log.propensity).sum() == pytest.approx(len(relevant), rel=0.04)
    exposures = pd.Series(log.propensity).round(9).groupby([log.item, ages(log)]).nunique()
    assert exposures.max() == 1


def test_calendar_curves_shape_activity_and_ratings():
    settings = WorldSettings(ages=2, activity_by_date=(1, 9), rating_by_date=(0.4, -0.4))
    log = synthetic_world(settings, seed=0).log
    late = log.time >= START + YEAR
    assert late.sum() / (~late).sum() == pytest.approx(3, rel=0.06)
    assert np.polyfit((log.time - START) / YEAR, log.rating, 1)[0] == pytest.approx(-0.39, abs=0.04)


@pytest.mark.slow
def test_a_huge_grid_is_never_allocated():
    settings = WorldSettings(users=100_000, items=50_000, ages=2, rows=50_000, test_rows=100)
    tracemalloc.start()
    log = synthetic_world(settings, seed=0).log
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(log) == pytest.approx(50_000, rel=0.03)
    assert peak < 100e6


@given(
    st.builds(
        WorldSettings,
        users=st.integers(30, 50),
        items=st.integers(30, 50),
        ages=st.integers(1, 4),
        density=st.floats(0.1, 0.5),
        new_items=st.floats(0, 1),
        short_lived_users=st.floats(0, 1),
        clicks=st.booleans(),
    ).filter(lambda settings: settings.new_items < 0.5 or not settings.clicks),
    st.integers(0, 100),
)
def test_any_small_world_is_a_valid_log(settings, seed):
    log = synthetic_world(settings, seed).log
    assert ((log.propensity > 0) & (log.propensity <= 1)).all()
    assert ((ages(log) >= 0) & (ages(log) < settings.ages)).all()
    assert len(np.unique(cell_keys(log))) == len(log)
    assert (np.diff(log.time) >= 0).all()


def test_the_seed_decides_the_world():
    settings = WorldSettings(users=50, items=50, test_rows=10)
    first, again, other = (synthetic_world(settings, seed).log.time for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_files_hold_the_world(tmp_path):
    world = synthetic_world(varied("churn", users=80, items=80, rows=500), seed=0)
    assert [path.name for path in world.write(tmp_path)] == ["log.csv", "test.csv", "sample.csv"]
    frame = pd.read_csv(tmp_path / "log.csv")
    log = world.log
    assert list(frame) == ["user", "item", "rating", "timestamp", "propensity", "release"]
    assert list(frame["item"]) == list(log.item_ids[log.item])
    assert list(frame["timestamp"]) == list(log.time)
    assert list(frame["release"]) == list(log.release[log.item])
    np.testing.assert_allclose(frame["propensity"], log.propensity)
    assert "propensity" not in pd.read_csv(tmp_path / "test.csv")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"usres": 5}, "usres"),
        ({"users": 0}, "users"),
        ({"users": 10**6, "items": 10**6}, "lower density"),
        ({"popularity_by_age": (1, 0)}, "popularity_by_age"),
        ({"rating_by_age": (float("nan"),)}, "rating_by_age"),
        ({"clicks": True, "taste_by_age": (1,)}, "has no ratings"),
    ],
)
def test_absurd_settings_are_refused(changes, message):
    with pytest.raises(ValidationError, match=message):
        WorldSettings(**changes)


def test_a_world_too_small_for_its_rows_says_so(caplog):
    with pytest.raises(SettingsError, match="more than this world can hold"):
        synthetic_world(WorldSettings(users=10, items=10, rows=5000), seed=0)
    with pytest.raises(SettingsError, match="empty"):
        synthetic_world(WorldSettings(users=10, items=10, density=1e-9), seed=0)
    synthetic_world(WorldSettings(users=20, items=20), seed=0)
    assert "lower test_rows" in caplog.text
