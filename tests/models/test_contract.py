"""What every registered model must do, for each of its tasks. A new model is picked up here."""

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
RATERS = [name for name, task in CASES if task == "rating"]
RANKERS = [name for name, task in CASES if task == "ranking"]
COUNTERS = ("RecentPop", "BuyAgain")  # they learn no taste


@pytest.fixture(scope="module")
def parts(ratings):
    """Clicks come from two camps of users, each with a half of the items to itself."""
    camp = ratings.user.str[1:].astype(int) % 2 == ratings.item.str[1:].astype(int) % 2
    clicks = ratings[camp].drop(columns="rating")
    test = clicks.groupby("user").tail(1)
    return {
        "rating": {"train": ratings[:2400], "valid": ratings[2400:2700], "test": ratings[2700:]},
        "ranking": {"train": clicks.drop(test.index), "test": test, "train_on_valid": True},
    }


@pytest.fixture(scope="module")
def run(parts):
    done = {}

    def run(model, task, **changes):
        if changes or (model, task) not in done:
            settings = {**QUICK.get(task, {}), **QUICK.get(model, {}), **parts[task], **changes}
            result = recbole_dancer.run(model, **settings)
            return result if changes else done.setdefault((model, task), result)
        return done[model, task]

    return run


@pytest.mark.slow
@pytest.mark.parametrize("model", [*RATERS, "FM"])
def test_ratings_are_those_that_the_metrics_describe(model, run, parts):
    result, test = run(model, "rating"), parts["rating"]["test"]
    predicted = result.predictions.prediction.to_numpy()
    assert result.predictions.user.tolist() == test.user.tolist()
    assert 1 <= predicted.min() < predicted.max() <= 5
    assert result.test["mse"] == pytest.approx(np.mean((predicted - test.rating) ** 2), abs=1e-6)
    assert result.test["mae"] == pytest.approx(np.mean(abs(predicted - test.rating)), abs=1e-6)
    assert result.test["mse"] < test.rating.var() * (1.1 if model == "T-Avg" else 0.9)
    assert result.model.predict(test).prediction.to_numpy() == pytest.approx(predicted, abs=1e-5)

    strangers = pd.DataFrame({"user": ["?", "u1", "?"], "item": ["i1", "?", "?"]})
    assert result.model.predict(strangers).prediction.between(2, 4.8).all()


@pytest.mark.parametrize("model", RANKERS)
def test_ranks_are_those_of_the_served_lists(model, run):
    result = run(model, "ranking")
    assert model in COUNTERS or result.test["hit@10"] > 0.25  # at random it is about 0.1
    for row in result.predictions[:15].itertuples():
        pair = pd.DataFrame([row])[["user", "item", "timestamp"]]
        own = result.model.predict(pair).prediction.item()
        rivals = result.model.recommend(row.user, k=200, at=row.timestamp).score
        assert (rivals > own + 1e-5).sum() < row.rank <= (rivals > own - 1e-5).sum() + 1


@pytest.mark.parametrize("model", sorted({*RANKERS} - {*COUNTERS}))
def test_a_ranker_scores_a_history_that_it_has_not_seen(model, run):
    served = run(model, "ranking").model
    camp = np.array([-1, *(int(item[1:]) % 2 for item in served._facts.item_ids)])
    for own in (0, 1):
        history, unseen = np.split(np.flatnonzero(camp == own), [15])
        query = served._served.queries(np.zeros(1, int), served._facts.last_time)
        scores = served._served.model.fold_in(FoldIn.of_new_user(history), query)
        members = np.flatnonzero([int(user[1:]) % 2 == own for user in served._facts.user_ids])
        queries = served._served.queries(members + 1, served._facts.last_time)
        known = served._served.model.score(queries, served._served.store)
        ahead, of_known = (
            np.mean(each[..., unseen, None] > each[..., None, camp == 1 - own])
            for each in (scores, known)
        )
        # TIDE's recent clicks outweigh taste here, for the users that it knows too.
        assert ahead == pytest.approx(of_known, abs=0.03) if model == "TIDE" else ahead > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("model", "task"), [*CASES, ("FM", "rating")])
def test_test_rows_and_threads_change_no_score(model, task, run, parts):
    test = parts[task]["test"]
    other = (
        test.assign(rating=6 - test.rating)
        if task == "rating"
        else test.assign(user=np.roll(test.user, 1))
    )
    first, second = run(model, task), run(model, task, test=other, threads=2, debias="naive")
    first = run(model, task, debias="naive") if first.summary["debias"] != "naive" else first
    assert second.model.predict(test).prediction.tolist() == pytest.approx(
        first.model.predict(test).prediction.tolist(), abs=1e-5
    )


@pytest.mark.parametrize(("model", "task"), [*CASES, ("FM", "rating")])
def test_a_saved_model_answers_as_the_trained_one(model, task, run, parts):
    trained, everything = (
        run(model, task).model,
        pd.concat([parts[task][p] for p in ("train", "test")]),
    )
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
def test_each_declared_loss_trains_a_model_of_its_own(model, task, run, parts):
    losses = [
        name for name in MODELS.find(model).description.losses if task == "rating" or name != "dr"
    ]
    runs = [run(model, task, debias=name, epochs=3, weight_power=1) for name in losses]
    scores = {tuple(each.model.predict(parts[task]["test"]).prediction) for each in runs}
    assert len(scores) == len(losses)


@pytest.mark.parametrize(
    "model", [name for name in RATERS if not MODELS.find(name).description.trains_by_gradient]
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
