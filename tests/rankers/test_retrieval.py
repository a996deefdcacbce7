"""DancerRank on a catalogue that is too large to be scored in full."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.rankers.dancer_rank import content
from tests.planted import make_shop

LOG = make_shop()
N = 1000
CATALOGUE = pd.DataFrame(
    {
        "item": [f"i{n}" for n in range(N)],
        "title": [f"word{n % 50} model{n % 170} thing" for n in range(N)],
        "kind": [f"kind{n % 4}" for n in range(N)],
        "release_date": pd.to_datetime(LOG.timestamp.min() + 15_000 * np.arange(N), unit="s"),
    }
)


def scores_of(model, **query):
    return model.recommend("u3", N, **query).set_index("item").score


@pytest.fixture(params=[False, True])
def model(request):
    return recbole_dancer.fit(
        "DancerRank", log=LOG, catalogue=CATALOGUE, repeatable=request.param, replay_queries=300
    ).model


def test_a_pool_that_holds_every_item_changes_no_score(model, monkeypatch):
    def scores_of_both_heads():
        return [scores_of(model, on_request=flag) for flag in (False, True)]

    later = LOG.timestamp.max() + 5
    for events in (
        [],
        [{"user": "u3", "item": item, "timestamp": later} for item in ("i900", "new")],
    ):
        model.update(events)
        exact = scores_of_both_heads()
        with monkeypatch.context() as patch:
            patch.setattr(content, "MAX_COLD_ITEMS", 0)
            for pooled, expected in zip(scores_of_both_heads(), exact, strict=True):
                assert pooled.to_dict() == pytest.approx(expected.to_dict(), abs=1e-3)


def test_retrieved_items_keep_their_scores_and_the_rest_are_still_listed(model, monkeypatch):
    exact = scores_of(model, on_request=False)
    for name, value in (("MAX_COLD_ITEMS", 0), ("_NEWEST_ITEMS", 20), ("_MAX_ITEMS_BY_TAGS", 60)):
        monkeypatch.setattr(content, name, value)
    pooled = scores_of(model, on_request=False)
    assert (
        len(model.recommend("nobody", on_request=True))
        == len(model.recommend("nobody", at="2030"))
        == 10
    )
    is_kept = (pooled[exact.index] - exact).abs() < 1e-3
    assert is_kept[exact.index.isin(LOG["item"])].all() and is_kept[:10].all()
    assert 20 < is_kept[~exact.index.isin(LOG["item"])].sum() < N / 2
    model.update(
        [
            {"user": f"n{n}", "item": "i500", "timestamp": LOG.timestamp.max() + n + 1}
            for n in range(30)
        ]
    )
    for on_request in (False, True):
        assert "i500" in scores_of(model, on_request=on_request).index[:10]


def log_and_catalogue(n_items):
    """Return a log of 200 items, none new at its end, and a catalogue with many more like them."""
    rng = np.random.default_rng(0)
    items = np.arange(n_items)
    user = rng.integers(300, size=3000)
    item = 10 * rng.integers(20, size=3000) + user % 10
    log = pd.DataFrame({"user": user, "item": item, "timestamp": 1.6e9 + 3000 * np.arange(3000)})
    catalogue = pd.DataFrame({"item": items, "kind": [f"kind{n % 10}" for n in items]})
    return log, catalogue.assign(title=[f"word{n % 10} shade{n % 70} thing" for n in items])


def odds_of_cold_items(model, **query):
    listed = model.recommend(list(range(20)), 10_000, on_request=False, **query)
    odds = np.exp(listed.score)
    is_cold = listed["item"].astype(int) >= 200
    sums = odds.groupby([is_cold, listed.user]).sum()
    return (sums[True] / sums[False]).to_numpy()


@pytest.mark.parametrize("max_cold_items", [10_000, 100])
@pytest.mark.parametrize("at_fit", [200, 5000])
def test_undated_cold_items_get_the_rate_of_first_interactions(max_cold_items, at_fit, monkeypatch):
    monkeypatch.setattr(content, "MAX_COLD_ITEMS", max_cold_items)
    log, catalogue = log_and_catalogue(5000)
    model = recbole_dancer.fit(
        "DancerRank", log=log, catalogue=catalogue[:at_fit], horizon="10d", replay_queries=0
    ).model
    rate = pytest.approx(1 / (10 * 86_400 / 3000 + 1), rel=0.01)
    if at_fit == len(catalogue):
        assert odds_of_cold_items(model).max() == rate
    model.update([{"user": "new", "item": 1, "timestamp": log.timestamp.max() + 5}], catalogue)
    assert odds_of_cold_items(model).max() == rate


def test_the_weights_are_learned_on_older_items_outside_the_pool_too(monkeypatch):
    log, catalogue = log_and_catalogue(5000)
    is_cold = catalogue.index > 199
    catalogue["release_date"] = 1.6e9 - 86_400 * (5000 - catalogue["item"]) * is_cold

    def fitted():
        model = recbole_dancer.fit("DancerRank", log=log, catalogue=catalogue, replay_queries=0)
        return model.model

    whole = fitted()
    with monkeypatch.context() as patch:
        patch.setattr(content, "MAX_COLD_ITEMS", 100)
        patch.setattr(content, "_NEWEST_ITEMS", 5)
        pooled = fitted()
    assert odds_of_cold_items(pooled) == pytest.approx(odds_of_cold_items(whole), rel=0.2)


def test_an_item_that_was_new_at_the_fit_goes_on_ageing(model, monkeypatch):
    later = LOG.timestamp.max() + 86_400 * np.arange(1, 61)
    model.update(pd.DataFrame({"user": "u1", "item": LOG["item"][:60], "timestamp": later}))
    newer = CATALOGUE[:50].assign(item=[f"new{n}" for n in range(50)], release_date=later[10:])
    model.update([], newer)
    exact = scores_of(model, on_request=False)
    for name, value in (("MAX_COLD_ITEMS", 0), ("_NEWEST_ITEMS", 20)):
        monkeypatch.setattr(content, name, value)
    assert scores_of(model, on_request=False)["i999"] == pytest.approx(exact["i999"], abs=1e-3)


@pytest.mark.parametrize("max_cold_items", [10_000, 100])
def test_a_later_catalogue_leaves_the_past_as_it_was(model, max_cold_items, monkeypatch):
    monkeypatch.setattr(content, "MAX_COLD_ITEMS", max_cold_items)

    def answers():
        listed = model.recommend("u3", at=float(LOG.timestamp.median()))
        return listed["item"].tolist(), model.predict(LOG[:20]).prediction.tolist()

    items, predictions = answers()
    model.update([], CATALOGUE[:1].assign(item="new", title="word1"))
    assert answers() == (items, pytest.approx(predictions, abs=0.02))
