import pickle
from dataclasses import replace

import numpy as np
import pytest

from recbole_dancer.dancer.losses import inverse_weights
from recbole_dancer.dancer.propensity.calibration import CellEstimates, fit_calibrator
from recbole_dancer.dancer.propensity.diagnostics import balance, weight_sum_ratio
from recbole_dancer.dancer.propensity.estimator import ESTIMATORS
from recbole_dancer.dancer.propensity.grid import Grid, uniform_hash
from recbole_dancer.dancer.propensity.observations import Observations
from recbole_dancer.dancer.propensity.weighted_log import WeightedLog
from recbole_dancer.data.ages import build_timeline
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError
from recbole_dancer.eval_args import EvalArgs
from recbole_dancer.io.loading.splitting import split_log
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WORLDS
from recbole_dancer.settings import Settings, UserSettings

YEARLY = Settings(task="rating", age_unit="year", age_bins=tuple(range(7)), debias="dancer")
RANDOM = {"split": {"RS": [0.6, 0.1, 0.3]}, "order": "RO", "group_by": "none"}


def world_of(name, **changes):
    return synthetic_world(
        WORLDS[name].model_copy(update={"users": 300, "items": 200, **changes}), 0
    )


def weighted_log_of(log, eval_args=RANDOM, sample=None):
    timeline = build_timeline(log, YEARLY)
    return WeightedLog(
        SplitLog(log, timeline, split_log(log, EvalArgs.parse(eval_args), 0), sample=sample)
    )


def fitted(name, observations):
    return ESTIMATORS.find(name)().fit_copy(observations)


def using(model, **more):
    return YEARLY.model_copy(update={"propensity_model": model, **more})


@pytest.fixture(scope="module")
def world():
    return world_of("popularity", density=0.04)


def test_count_models_worked_by_hand():
    # Two users, present throughout, two items and two periods: eight cells, five observed.
    ids = np.array(["a", "b"], object)
    user = np.array([0, 1, 0, 1, 0])
    item = np.array([0, 0, 0, 0, 1])
    log = Log(user, item, ids, ids, time=np.array([0, 0, 1.5, 1.5, 0]) * 86400)
    grid = Grid(build_timeline(log, UserSettings(age_unit="day")))
    expected = {
        "Constant": [5 / 8] * 5,
        "Pop": [1, 1, 1, 1, 1 / 4],
        "TG-Pop": [3 / 4, 3 / 4, 2 / 4, 2 / 4, 3 / 4],
        "T-Pop": [1, 1, 1, 1, 1 / 2],
    }
    for name, values in expected.items():
        predict = fitted(name, Observations.from_log(grid, log, 0))
        assert predict(grid.cells_of(log)) == pytest.approx(values), name


@pytest.mark.parametrize("model", ["SmoothPop", "TMF", "TTF++", "TMTF", "Activity"])
def test_estimates_follow_the_true_propensities(world, model):
    """Uncalibrated, so the level checks the corrections for sampled cells and for the split."""
    weighted_log = weighted_log_of(world.log)
    settings = using(
        model, propensity_calibration=False, propensity_folds=2, propensity_reg_weight=16
    )
    rows = weighted_log.data.is_training
    estimated = weighted_log.training_propensities(settings).values[rows]
    true = world.log.propensity[rows]
    assert np.corrcoef(np.log(estimated), np.log(true))[0, 1] > 0.85
    assert np.median(estimated / true) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("model", ["MF", "TTF", "Pop", "T-Pop", "TG-Pop"])
def test_every_model_predicts_unseen_cells_better_than_a_constant(world, model):
    weighted_log = weighted_log_of(world.log)
    nll = [
        weighted_log.training_propensities(using(m, propensity_folds=2)).quality["nll"]
        for m in (model, "Constant")
    ]
    assert nll[0] < 0.99 * nll[1]


@pytest.mark.parametrize("model", ["T-Pop", "SmoothPop", "TMTF", "Activity"])
def test_a_model_is_blind_to_its_hidden_cells(world, model):
    grid = weighted_log_of(world.log).grid
    whole = Observations.from_log(grid, world.log, 0).with_hidden(0, 0.2)
    hidden = ~whole.observed_is_visible
    # Move every hidden observation to another hidden cell.
    others = np.flatnonzero(~whole.is_visible(np.arange(grid.size)))
    number = np.sort(np.concatenate([whole.cell_ids[~hidden], others[: hidden.sum()]]))
    time = np.zeros(len(number))
    time[np.isin(number, whole.cell_ids[~hidden])] = whole.time[~hidden]
    moved = replace(
        whole, cell_ids=number, cells=grid.decode(number), time=time, hashes=uniform_hash(number, 0)
    )
    cells = whole.cells.take(hidden)
    np.testing.assert_allclose(fitted(model, whole)(cells), fitted(model, moved)(cells), rtol=1e-6)


def test_training_propensities_ignore_which_items_were_held_out(world):
    first = weighted_log_of(replace(world.log, propensity=None))
    item = np.where(first.data.is_training, world.log.item, 0)
    second = WeightedLog(replace(first.data, log=replace(first.data.log, item=item)))
    np.testing.assert_array_equal(
        first.training_propensities(YEARLY).values, second.training_propensities(YEARLY).values
    )


def test_periods_after_a_date_split_do_not_pass_for_zeros(world):
    weighted_log = weighted_log_of(world.log, {**RANDOM, "split": {"TS": [0.7, 0.1, 0.2]}})
    found = weighted_log.training_propensities(using("SmoothPop"))
    rows = weighted_log.data.is_training
    assert found.grid.size < 0.6 * weighted_log.grid.size
    assert np.median(found.values[rows] / world.log.propensity[rows]) == pytest.approx(1, abs=0.15)


def test_full_weights_count_the_cells_and_balance_them(world):
    weighted_log = weighted_log_of(world.log)
    found = weighted_log.training_propensities(using("SmoothPop"))
    rows = np.flatnonzero(weighted_log.data.is_training)
    assert weight_sum_ratio(found) == pytest.approx(1, abs=0.05)
    for shares in balance(weighted_log.data, found, rows, 1 / found.values[rows]).values():
        assert shares["gap_after"] < 0.04 < 0.2 < shares["gap_before"]


def test_calibration_undoes_a_distortion():
    rng = np.random.default_rng(0)
    true = rng.uniform(0.02, 0.4, 200_000)
    seen = rng.random(len(true)) < true
    distorted = CellEstimates(true[seen] ** 3, true[~seen][::2] ** 3, cells_per_sample=2)
    assert fit_calibrator(distorted)(np.array([0.1, 0.3]) ** 3) == pytest.approx(
        [0.1, 0.3], abs=0.03
    )


def test_naive_bayes_finds_selection_by_rating_without_test_ratings():
    world = world_of("positivity", density=0.04)
    weighted_log = weighted_log_of(world.log, sample=world.sample)
    rows = weighted_log.data.is_training

    def error(chosen, model):
        return np.std(
            np.log(chosen.training_propensities(using(model)).values / world.log.propensity)[rows]
        )

    assert error(weighted_log, "NaiveBayes+Pop") < 0.65 * error(weighted_log, "SmoothPop")
    changed = replace(world.log, rating=np.where(rows, world.log.rating, 1))
    assert error(weighted_log_of(changed, sample=world.sample), "NaiveBayes") == error(
        weighted_log, "NaiveBayes"
    )


def test_personal_propensities_are_refused_for_clicks(world):
    with pytest.raises(SettingsError, match="SmoothPop"):
        weighted_log_of(world.log).training_propensities(using("TMTF", task="ranking"))


def test_weights_worked_by_hand():
    p = np.array([0.01, 0.04, 0.25])
    assert inverse_weights(p, 0.5, clip=0.04) == pytest.approx(np.array([5, 5, 2]) / 4)
    assert inverse_weights(p, 0).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "model", [estimator.name for estimator in ESTIMATORS if estimator.name != "logged"]
)
def test_a_fitted_model_scores_cells_that_it_has_not_seen(model):
    world = world_of("positivity", users=80, items=60, density=0.1)
    weighted_log = weighted_log_of(
        world.log, {**RANDOM, "split": {"TS": [0.7, 0.1, 0.2]}}, world.sample
    )
    found = weighted_log.training_propensities(using(model, propensity_folds=2))
    seen = weighted_log.data.is_training
    later = found.predict(world.log.take(~seen))
    assert ((later > 0) & (later <= 1)).all()
    if not found.estimator.reads_ratings:  # whose training rows get the lift of other folds
        assert found.predict(world.log.take(seen)) == pytest.approx(found.values[seen], rel=1e-5)
    assert (
        pickle.loads(pickle.dumps(found)).predict(world.log.take(~seen)).tolist() == later.tolist()
    )


def test_held_out_rows_get_nearly_their_true_propensities(world):
    weighted_log = weighted_log_of(world.log)
    unseen = world.log.take(~weighted_log.data.is_training)
    estimated = weighted_log.training_propensities(using("SmoothPop")).predict(unseen)
    assert np.corrcoef(np.log(estimated), np.log(unseen.propensity))[0, 1] > 0.85
    assert np.median(estimated / unseen.propensity) == pytest.approx(1, abs=0.15)


def test_examples_for_a_classifier_stand_for_the_visible_cells(world):
    observations = Observations.from_log(weighted_log_of(world.log).grid, world.log, 0).with_hidden(
        0, 0.25
    )
    cells, observed, weight = observations.examples(20_000)
    assert observed.sum() == len(observations.observed)
    assert weight.sum() == pytest.approx(observations.cell_counts.sum(), rel=0.02)
    assert uniform_hash(observations.grid.encode(cells), 0).min() >= 0.25
