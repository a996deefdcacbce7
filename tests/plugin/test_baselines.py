"""Each published method on a case that is worked by hand, and on a world with known truth."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from recbole.data.interaction import Interaction

import recbole_dancer
from recbole_dancer.data.events import Events
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.plugin.fitting.recbole_model import wrap_module
from recbole_dancer.plugin.models import click_baselines as click_adapters
from recbole_dancer.plugin.models import weighted_baselines as weighted_adapters
from recbole_dancer.serving.recommender import Recommender
from tests.plugin.modules import trained_in_recbole

DAY = 86_400
# Two of eight cells have a row.
ERRORS = torch.tensor([1.0, 4.0])
IMPUTED_ERRORS = torch.tensor([2.0, 1.0])
PROPENSITIES = torch.tensor([0.5, 0.1])
DENSITY = 2 / 8


def test_ips_and_snips():
    assert weighted_adapters.ips(ERRORS, PROPENSITIES, DENSITY) == pytest.approx((2 + 40) / 8)
    assert weighted_adapters.snips(ERRORS, PROPENSITIES) == pytest.approx((2 + 40) / (2 + 10))


def test_dr_jl():
    imputed_in_all_cells = torch.tensor([2.0, 1, 3, 3, 3, 3, 3, 3])
    loss = weighted_adapters.doubly_robust(
        ERRORS, IMPUTED_ERRORS, imputed_in_all_cells, PROPENSITIES, DENSITY
    )
    assert loss == pytest.approx((21 - 1 / 0.5 + 3 / 0.1) / 8)
    imputing = weighted_adapters.joint_imputation(ERRORS, IMPUTED_ERRORS, PROPENSITIES, DENSITY)
    assert imputing == pytest.approx((1 / 0.5 + 9 / 0.1) / 8)


def test_mrdr():
    imputing = weighted_adapters.more_robust_imputation(
        ERRORS, IMPUTED_ERRORS, PROPENSITIES, DENSITY
    )
    assert imputing / DENSITY == pytest.approx((1 * 0.5 / 0.25 + 9 * 0.9 / 0.01) / 8)


def test_stable_dr():
    excess = IMPUTED_ERRORS - 1.5
    unmoved = weighted_adapters.stabilising(PROPENSITIES, PROPENSITIES, excess, weight=9)
    assert unmoved == pytest.approx(9 * ((0.5 * 2 - 0.5 * 10) / 12) ** 2)
    balanced = weighted_adapters.stabilising(
        torch.tensor([0.2, 0.2]), PROPENSITIES, excess, weight=9
    )
    assert balanced == pytest.approx(math.log(0.5 / (2 / 12)) / 2 + math.log(0.5 / (10 / 12)) / 2)


def test_rel_mf():
    """One click, of exposure 0.5, among two cells."""
    relevance = torch.tensor([0.8, 0.4])
    loss = click_adapters.relevance_loss(relevance[:1].logit(), 0.5, relevance.logit(), 1 / 2)
    by_hand = -(2 * math.log(0.8) + (1 - 2) * math.log(0.2) + math.log(0.6)) / 2
    assert loss == pytest.approx(by_hand, abs=1e-6)


def trained(model, log, **settings):
    experiment = Experiment.open(DataSource(log=log), model, {"epochs": 1, **settings}, whole=True)
    return trained_in_recbole(experiment, model)


@pytest.fixture
def four_days():
    """Item a has three clicks and then one, and b one and then three."""
    days = [0, 0, 1, 1, 3, 3, 4, 4]
    time = 1e9 + DAY * np.array(days)
    return pd.DataFrame({"user": list("12345678"), "item": list("aaabbbab"), "timestamp": time})


def set_products(fit):
    """Set the embeddings so that their product is 1 for item a and -1 for b. Return the module."""
    model = fit.module
    model.p.data[:] = 1
    model.q.data[:] = torch.tensor([[0.0], [1.0], [-1.0]])
    return model


def pairwise_loss(model, day):
    """Return the loss of a click on item a on `day`, with b as the negative sample."""
    ids = {"user_id": [1], "item_id": [1], "neg_item_id": [2]}
    batch = {name: torch.tensor(values) for name, values in ids.items()}
    time = torch.tensor([1e9 + day * DAY], dtype=torch.float64)
    return model.calculate_loss(Interaction({**batch, "timestamp": time})).item()


def served_scores(fit):
    pairs = pd.DataFrame({"user": "1", "item": ["a", "b"]})
    fit.fit.model = wrap_module(fit.module, fit.dataset)
    return Recommender(*fit.fit.export()).predict(pairs).prediction.tolist()


def test_pda(four_days):
    settings = {"stages": 2, "popularity_power": 0.5, "popularity_drift": 0.25}
    fit = trained("PDA", four_days, embedding_size=1, **settings)
    model = set_products(fit)
    low = 1.1 / 3.1
    assert pairwise_loss(model, 1) == pytest.approx(math.log1p(math.exp(low**0.5 / math.e - 2)))
    coming = low + 0.25 * (low - 1), 1 + 0.25 * (1 - low)
    assert served_scores(fit) == pytest.approx([2 * coming[0] ** 0.5, coming[1] ** 0.5 / math.e])


@pytest.mark.parametrize("conformity", [True, False])
def test_tide(four_days, conformity):
    fit = trained("TIDE", four_days, embedding_size=1, half_life="1d", conformity=conformity)
    model = set_products(fit)
    model.quality.data[:] = math.log(math.expm1(0.2))
    model.beta.data[:] = math.log(math.expm1(0.1 * model._typical_count))

    def scores(*recent):
        matches = math.log1p(math.e), math.log1p(1 / math.e)
        return [m * math.tanh(0.2 + 0.1 * n) for m, n in zip(matches, recent, strict=True)]

    a, b = scores(1 / 8 + 1 / 8 + 1 / 4, 1 / 4)
    assert pairwise_loss(model, 3) == pytest.approx(math.log1p(math.exp(b - a)))
    at_the_end = np.array([2 / 16 + 1 / 8 + 1, 1 / 8 + 2 / 2 + 1])
    assert served_scores(fit) == pytest.approx(scores(*at_the_end * conformity))


def test_recent_clicks_are_those_of_a_loop():
    rng = np.random.default_rng(0)
    item = rng.integers(1, 9, 300)
    time = np.sort(rng.integers(1000, size=300)) + 1e9
    recent = click_adapters.RecentClicks(Events(item, item, time, 10, 10), half_life=7)
    query_items = rng.integers(10, size=200)
    query_times = rng.choice(time, 200)
    expected = [
        np.exp2((time[(item == query_item) & (time < at)] - at) / 7).sum()
        for query_item, at in zip(query_items, query_times, strict=True)
    ]
    assert recent.before(query_items, query_times) == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("model", ["IPS", "SNIPS", "DR-JL", "MRDR", "StableDR"])
@pytest.mark.parametrize("labels", [{}, {"threshold": {"rating": 4}}])
def test_weights_undo_selection_bias_towards_high_ratings(model, labels):
    """Half of all cells are 5 and half are 1, but a 5 is four times as likely to be logged."""
    rng = np.random.default_rng(0)
    user, item = np.divmod(np.arange(10_000), 100)
    cells = pd.DataFrame({"user": user, "item": item, "rating": rng.choice([1, 5], 10_000)})
    cells["propensity"] = np.where(cells.rating == 5, 0.4, 0.1)
    log = cells[rng.random(10_000) < cells.propensity]
    settings = {"reg_weight": 1000, "epochs": 25, "learning_rate": 0.02, "train_batch_size": 256}
    means = [
        recbole_dancer.fit(model, log=log, debias=debias, **settings, **labels)
        .model.predict(cells)
        .prediction.mean()
        for debias in ("static", "naive")
    ]
    shares = means if labels else (np.array(means) - 1) / 4
    assert shares[0] == pytest.approx(0.5, abs=0.05)
    assert shares[1] > 0.75


def test_tide_counts_earlier_clicks_where_popularity_never_fades(four_days, monkeypatch):
    monkeypatch.setattr(click_adapters, "best_half_life", lambda *_: math.inf)
    recent = trained("TIDE", four_days).module._recent_clicks
    assert recent.before(np.array([1]), np.array([1e9 + 3 * DAY])) == pytest.approx(3, rel=0.01)
