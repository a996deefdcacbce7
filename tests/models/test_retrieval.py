"""DancerRank on a catalogue that is too large to be scored in full."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.models.blend import content
from tests.planted import make_shop

LOG, N = make_shop(), 1000
CATALOGUE = pd.DataFrame({
    "item": [f"i{n}" for n in range(N)],
    "title": [f"word{n % 50} model{n % 170} thing" for n in range(N)],
    "kind": [f"kind{n % 4}" for n in range(N)],
    "release_date": pd.to_datetime(LOG.timestamp.min() + 15_000 * np.arange(N), unit="s"),
})  # fmt: skip


def scores_of(model, **query):
    return model.recommend("u3", N, **query).set_index("item").score


@pytest.fixture(params=[False, True])
def model(request):
    return recbole_dancer.fit(
        "DancerRank", log=LOG, catalogue=CATALOGUE, repeatable=request.param, replay_queries=300
    ).model


def test_a_pool_that_holds_every_item_changes_no_score(model, monkeypatch):
    def all_kinds():
        return [scores_of(model, on_request=own) for own in (False, True)]

    later = LOG.timestamp.max() + 5
    for events in (
        [],
        [{"user": "u3", "item": own, "timestamp": later} for own in ("i900", "new")],
    ):
        model.update(events)
        exact = all_kinds()
        with monkeypatch.context() as patch:
            patch.setattr(content, "MOST_UNSEEN", 0)
            for pooled, wanted in zip(all_kinds(), exact, strict=True):
                assert pooled.to_dict() == pytest.approx(wanted.to_dict(), abs=1e-3)


def test_retrieved_items_keep_their_scores_and_the_rest_are_still_listed(model, monkeypatch):
    exact = scores_of(model, on_request=False)
    for name, value in (("MOST_UNSEEN", 0), ("_NEWEST", 20), ("_MOST_POSTINGS", 60)):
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


@pytest.mark.parametrize("most_unseen", [20_000, 100])
def test_undated_items_without_a_row_get_the_share_of_first_picks(most_unseen, monkeypatch):
    """Each real item has a hundred twins that nobody picked, and no item is new to the log."""
    monkeypatch.setattr(content, "MOST_UNSEEN", most_unseen)
    rng, items = np.random.default_rng(0), np.arange(20_000)
    user = rng.integers(300, size=3000)
    item = 10 * rng.integers(20, size=3000) + user % 10
    log = pd.DataFrame({"user": user, "item": item, "timestamp": 1.6e9 + 3000 * np.arange(3000)})
    catalogue = pd.DataFrame({"item": items, "kind": [f"kind{n % 10}" for n in items]})
    catalogue["title"] = [f"word{n % 10} shade{n % 70} thing" for n in items]
    model = recbole_dancer.fit(
        "DancerRank", log=log, catalogue=catalogue, horizon="10d", replay_queries=0
    ).model
    in_a_horizon = 10 * 86_400 / 3000
    for events in ([], [{"user": "new", "item": 1, "timestamp": log.timestamp.max() + 5}]):
        model.update(events)
        listed = model.recommend(list(range(20)), len(items) // 2)
        odds, is_untried = np.exp(listed.score), listed["item"].astype(int) >= 200
        share = odds[is_untried].groupby(listed.user).sum() / odds.groupby(listed.user).sum()
        assert 0.3 < share.mean() * in_a_horizon < 2
