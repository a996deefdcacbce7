"""Adding and retiring DancerRank's features, and what that does to saved models."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import ModelFileError
from recbole_dancer.rankers.dancer_rank.features import (
    _TABLE,
    EMBEDDING_SCORE,
    FEATURES,
    Feature,
    FeatureGroup,
    Heads,
    Scope,
)
from tests.planted import make_shop

LOG = make_shop()
USERS = list(LOG.user.unique()[:8])
GROUP = FeatureGroup.SIMILARITY


def root_count(items):
    return np.sqrt(items.counts["lasting"])


def times_seen_squared(seen):
    return np.log(seen.count) ** 2


def is_even_in_batch(users):
    return np.tile(users.pool.items % 2 == 0, (len(users), 1))


def is_even_in_real_time(request):
    return request.candidates % 2 == 0


def hour_of_day(request):
    return request.time % 86_400 / 3600


TRIAL_FEATURES = [
    Feature("root_count", GROUP, Heads.BOTH, Scope.ITEM, root_count),
    Feature("times_seen_squared", GROUP, Heads.BOTH, Scope.SEEN_ITEM, times_seen_squared),
    Feature("is_even", GROUP, Heads.BATCH, Scope.USER_ITEM, is_even_in_batch),
    Feature("is_even_now", GROUP, Heads.REAL_TIME, Scope.USER_ITEM, is_even_in_real_time),
    Feature("hour", FeatureGroup.CONTEXT, Heads.REAL_TIME, Scope.CONTEXT, hour_of_day),
]


def fit():
    return recbole_dancer.fit("DancerRank", log=LOG, repeatable=True, replay_queries=300).model


def lists_of(model):
    """Return lists from both heads, from a snapshot, and with their explanations."""
    lists = [model.recommend(USERS, on_request=flag) for flag in (False, True)]
    lists += [model.recommend(USERS[0], on_request=flag, explain=True) for flag in (False, True)]
    return pd.concat([*lists, model.recommend(USERS, at=float(LOG.timestamp.median()))])


def saved_names(folder, *prefixes):
    with np.load(folder / "arrays.npz") as arrays:
        return {name.split(".")[-1] for name in arrays if name.startswith(prefixes)}


def batch_features(folder):
    return saved_names(folder, "model.weight.")


def real_time_features(folder):
    return saved_names(folder, "model.feature_columns.", "model.context_columns.")


@pytest.fixture(autouse=True)
def restore_the_table():
    """Restore the order too, which affects later fits: `monkeypatch` puts a deleted key last."""
    rows = list(FEATURES.items())
    yield
    FEATURES.clear()
    FEATURES.update(rows)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Return the folder of a model with today's features, and its lists."""
    folder = tmp_path_factory.mktemp("features") / "model"
    model = fit()
    model.save(folder)
    return folder, lists_of(model)


def test_the_table_is_consistent():
    assert len(FEATURES) == len(_TABLE)
    for feature in _TABLE:
        assert "." not in feature.name
        assert not (feature.scope is Scope.SPARSE and Heads.REAL_TIME in feature.heads)
        assert not (feature.scope is Scope.CONTEXT and Heads.BATCH in feature.heads)


@pytest.mark.parametrize("feature", TRIAL_FEATURES, ids=lambda feature: feature.name)
def test_one_function_and_one_row_add_a_feature(feature, saved, monkeypatch, tmp_path):
    old_folder, old_lists = saved
    monkeypatch.setitem(FEATURES, feature.name, feature)
    model = fit()
    new_folder = tmp_path / "model"
    model.save(new_folder)

    assert (feature.name in batch_features(new_folder)) == (Heads.BATCH in feature.heads)
    assert (feature.name in real_time_features(new_folder)) == (Heads.REAL_TIME in feature.heads)
    new_lists = lists_of(model)
    assert not np.array_equal(new_lists.score, old_lists.score)
    pd.testing.assert_frame_equal(lists_of(recbole_dancer.load(new_folder)), new_lists)
    pd.testing.assert_frame_equal(lists_of(recbole_dancer.load(old_folder)), old_lists)


def test_retired_features_leave_new_fits_and_still_serve_saved_models(saved, monkeypatch, tmp_path):
    old_folder, old_lists = saved
    retired = {"warm", "ease", "next", "is_seen", "idle_time", EMBEDDING_SCORE}
    assert retired <= batch_features(old_folder) | real_time_features(old_folder)
    for name in retired:
        monkeypatch.setitem(FEATURES, name, replace(FEATURES[name], heads=Heads.RETIRED))
    model = fit()
    new_folder = tmp_path / "model"
    model.save(new_folder)

    assert not retired & (batch_features(new_folder) | real_time_features(new_folder))
    assert np.isfinite(lists_of(model).score).all()
    pd.testing.assert_frame_equal(lists_of(recbole_dancer.load(old_folder)), old_lists)


def test_the_order_of_the_table_does_not_matter_to_a_saved_model(saved):
    folder, lists = saved
    rows = list(FEATURES.items())
    FEATURES.clear()
    FEATURES.update(reversed(rows))
    pd.testing.assert_frame_equal(lists_of(recbole_dancer.load(folder)), lists)


@pytest.mark.parametrize("name", ["age", "next"])
def test_a_model_with_an_unknown_feature_is_refused_when_it_is_loaded(name, saved, monkeypatch):
    monkeypatch.delitem(FEATURES, name)
    with pytest.raises(ModelFileError, match=f"uses the feature '{name}'"):
        recbole_dancer.load(saved[0])
