"""What every registered model must do, for each of its tasks. New models are included too."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.models.base import FoldIn
from recbole_dancer.models.contract import MODELS

QUICK = {
    "FM": {"epochs": 25, "learning_rate": 0.03},
    "BayesTMTF": {"epochs": 20},
    "ExposureMF": {"epochs": 20, "learning_rate": 0.1},  # its defaults
    "ranking": {"epochs": 15, "learning_rate": 0.05, "embedding_size": 4, "eval_step": 0},
}
CASES = [
    (model.name, task)
    for model in MODELS
    if not model.description.needs_labels
    for task in model.description.tasks
]
RATING_MODELS = [name for name, task in CASES if task == "rating"]
RANKERS = [name for name, task in CASES if task == "ranking"]
COUNT_BASELINES = ("RecentPop", "BuyAgain")  # they learn no user preferences


@pytest.fixture(scope="module")
def parts(ratings):
    """The files of each task. Clicks come from two groups of users, each with half of the items."""
    group = ratings.user.str[1:].astype(int) % 2 == ratings.item.str[1:].astype(int) % 2
    clicks = ratings[group].drop(columns="rating")
    test = clicks.groupby("user").tail(1)
    return {
        "rating": {"train": ratings[:2400], "valid": ratings[2400:2700], "test": ratings[2700:]},
        "ranking": {"train": clicks.drop(test.index), "test": test, "train_on_valid": True},
    }


@pytest.fixture(scope="module")
def run(parts):
    """A function that runs a model quickly. Runs without `changes` are cached."""
    cache = {}

    def run_uncached(model, task, changes):
        settings = {**QUICK.get(task, {}), **QUICK.get(model, {}), **parts[task], **changes}
        return recbole_dancer.run(model, **settings)

    def run(model, task, **changes):
        if changes:
            return run_uncached(model, task, changes)
        if (model, task) not in cache:
            cache[model, task] = run_uncached(model, task, {})
        return cache[model, task]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("model", [*RATING_MODELS, "FM"])
def test_ratings_are_those_that_the_metrics_describe(model, run, parts):
    result = run(model, "rating")
    test = parts["rating"]["test"]
    predicted = result.predictions.prediction.to_numpy()
    assert result.predictions.user.tolist() == test.user.tolist()
    assert 1 <= predicted.min() < predicted.max() <= 5
    assert result.test["mse"] == pytest.approx(np.mean((predicted - test.rating) ** 2), abs=1e-6)
    assert result.test["mae"] == pytest.approx(np.mean(abs(predicted - test.rating)), abs=1e-6)
    assert result.test["mse"] < test.rating.var() * (1.1 if model == "T-Avg" else 0.9)
    assert result.model.predict(test).prediction.to_numpy() == pytest.approx(predicted, abs=1e-5)

    cold_start_pairs = pd.DataFrame({"user": ["?", "u1", "?"], "item": ["i1", "?", "?"]})
    assert result.model.predict(cold_start_pairs).prediction.between(2, 4.8).all()


@pytest.mark.parametrize("model", RANKERS)
def test_ranks_are_those_of_the_served_lists(model, run):
    result = run(model, "ranking")
    assert model in COUNT_BASELINES or result.test["hit@10"] > 0.25  # at random it is about 0.1
    for row in result.predictions[:15].itertuples():
        pair = pd.DataFrame([row])[["user", "item", "timestamp"]]
        score = result.model.predict(pair).prediction.item()
        all_scores = result.model.recommend(row.user, k=200, at=row.timestamp).score
        assert (all_scores > score + 1e-5).sum() < row.rank <= (all_scores > score - 1e-5).sum() + 1


@pytest.mark.parametrize("model", sorted({*RANKERS} - {*COUNT_BASELINES}))
def test_a_ranker_scores_a_history_that_it_has_not_seen(model, run):
    served = run(model, "ranking").model
    group = np.array([-1, *(int(item[1:]) % 2 for item in served._facts.item_ids)])
    for user_group in (0, 1):
        history, unseen = np.split(np.flatnonzero(group == user_group), [15])
        query = served._served.queries(np.zeros(1, int), served._facts.last_time)
        folded_in = served._served.model.fold_in(FoldIn.of_new_user(history), query)
        is_member = [int(user[1:]) % 2 == user_group for user in served._facts.user_ids]
        queries = served._served.queries(np.flatnonzero(is_member) + 1, served._facts.last_time)
        known = served._served.model.score(queries, served._served.store)

        # The AUC is how often an unseen item of the user's group outscores one of the other group.
        is_other_group = group == 1 - user_group
        folded_in_auc = np.mean(folded_in[..., unseen, None] > folded_in[..., None, is_other_group])
        known_auc = np.mean(known[..., unseen, None] > known[..., None, is_other_group])
        if model == "TIDE":
            # Its recent clicks outweigh preferences here, for the users that it knows too.
            assert folded_in_auc == pytest.approx(known_auc, abs=0.03)
        else:
            assert folded_in_auc > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("model", "task"), [*CASES, ("FM", "rating")])
def test_test_rows_and_threads_change_no_score(model, task, run, parts):
    test = parts[task]["test"]
    if task == "rating":
        other = test.assign(rating=6 - test.rating)
    else:
        other = test.assign(user=np.roll(test.user, 1))
    first = run(model, task)
    second = run(model, task, test=other, threads=2, debias="naive")
    if first.summary["debias"] != "naive":
        first = run(model, task, debias="naive")
    assert second.model.predict(test).prediction.tolist() == pytest.approx(
        first.model.predict(test).prediction.tolist(), abs=1e-5
    )


@pytest.mark.parametrize(("model", "task"), [*CASES, ("FM", "rating")])
def test_a_saved_model_answers_as_the_trained_one(model, task, run, parts):
    trained = run(model, task).model
    everything = pd.concat([parts[task][p] for p in ("train", "test")])
    trained.save("model")
    loaded = recbole_dancer.load("model")
    top = loaded.recommend(["u1", "nobody"], k=5)
    pd.testing.assert_frame_equal(top, trained.recommend(["u1", "nobody"], k=5))
    assert top.known.tolist() == [True] * 5 + [False] * 5
    assert top.score.tolist() == pytest.approx(
        loaded.predict(top[["user", "item"]]).prediction, abs=1e-5
    )
    assert top[:5].score.is_monotonic_decreasing
    assert not set(top.item[:5]) & set(everything.item[everything.user == "u1"])


@pytest.mark.slow
@pytest.mark.parametrize(("model", "task"), CASES)
def test_each_declared_loss_trains_a_different_model(model, task, run, parts):
    losses = [
        name for name in MODELS.find(model).description.losses if task == "rating" or name != "dr"
    ]
    runs = [run(model, task, debias=name, epochs=3, weight_power=1) for name in losses]
    scores = {tuple(result.model.predict(parts[task]["test"]).prediction) for result in runs}
    assert len(scores) == len(losses)


@pytest.mark.parametrize(
    "model",
    [name for name in RATING_MODELS if not MODELS.find(name).description.trains_by_gradient],
)
def test_fit_on_arrays_gives_what_the_run_gives(model, ratings):
    fit = Experiment.open(DataSource(log=ratings), model, {"epochs": 3, "eval_step": 0}).fit(model)
    alone = MODELS.find(model)()
    alone.fit(fit.training_set, fit.description.model_settings(fit.settings.to_config()))
    assert alone.to_arrays().keys() == fit.model.to_arrays().keys()
    for name, values in alone.to_arrays().items():
        np.testing.assert_array_equal(values, fit.model.to_arrays()[name])


def test_no_model_brings_a_heavy_import_to_serving():
    code = "import sys; from recbole_dancer.models.contract import MODELS; list(MODELS); "
    code += "assert not {'torch', 'recbole', 'numba', 'scipy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
