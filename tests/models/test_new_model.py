"""A new array model is one class: it tunes, competes, saves and serves with no other edit."""

from dataclasses import dataclass

import numpy as np
import pytest

import recbole_dancer
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.description import ModelDescription, ModelSettings
from recbole_dancer.models.search_space import SearchSpace, grids


@dataclass(frozen=True)
class ShrunkMeanSettings(ModelSettings):
    prior_rows: float = 1000.0


class ShrunkMean(Model):
    description = ModelDescription(
        tasks=("rating", "ranking"),
        losses=("naive", "dancer"),
        settings_class=ShrunkMeanSettings,
        search_space=SearchSpace(grids({"prior_rows": [2.0, 1000.0]})),
        lineups=("rating", "ranking"),
    )

    def fit(self, data, settings):
        rows = data.rows
        prior = rows.mean if np.ptp(rows.rating) else 0.0
        count = np.bincount(rows.item, rows.weight, rows.n_items) + settings.prior_rows
        total = np.bincount(rows.item, rows.weight * rows.rating, rows.n_items)
        self.state = {"means": (total + prior * settings.prior_rows) / count}

    def predict(self, user, item, age, time):
        return self.state["means"][item]

    def score(self, queries, store):
        return np.tile(self.state["means"], (len(queries), 1))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    recbole_dancer.register()
    monkeypatch.setattr(
        MODELS,
        "_classes",
        {name: MODELS.find(name) for name in ("avg", "offsets", "tmf", "recentpop")},
    )
    MODELS.add(ShrunkMean)


def test_a_new_model_tunes_saves_and_serves(ratings, dancer):
    files = {"train": ratings[:2400], "valid": ratings[2400:2700], "test": ratings[2700:]}
    result = recbole_dancer.run("shrunkmean", **files, tune=True, out="o")
    assert result.config["prior_rows"] == 2
    by_item = files["train"].groupby("item").rating
    expected = (by_item.sum() + 2 * files["train"].rating.mean()) / (by_item.size() + 2)
    predicted = recbole_dancer.load("o").predict(files["test"]).prediction
    assert predicted.tolist() == pytest.approx(expected[files["test"].item].tolist())
    best = expected.drop(ratings.item[ratings.user == "u1"]).idxmax()
    assert f"u1,1,{best}," in dancer("recommend", "o", "--user", "u1").stdout


@pytest.mark.slow
def test_a_new_model_joins_the_default_comparison_under_its_losses(ratings):
    result = recbole_dancer.compare(log=ratings, epochs=1, debias="dancer").summary
    by_loss = {
        entry["debias"]: entry for entry in result["models"] if entry["model"] == "ShrunkMean"
    }
    assert sorted(by_loss) == ["dancer", "naive"]
    assert not result["failed"]
    assert by_loss["naive"]["tuning"]["best"]["prior_rows"] == 2


def test_a_new_model_ranks_clicks_as_pop_does(ratings):
    clicks = {"log": ratings.drop(columns="rating"), "existing_items_only": True}
    shrunk = recbole_dancer.run("ShrunkMean", **clicks).predictions
    pop = recbole_dancer.run("Pop", **clicks).predictions
    assert shrunk["rank"].tolist() == pop["rank"].tolist()


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"prior_rows": "many"}, "prior_rows"),
        ({"prior_row": 1}, "prior_rows"),
        ({"debias": "static"}, "static"),
    ],
)
def test_a_new_models_settings_and_losses_are_checked(settings, named, unreadable_log):
    with pytest.raises(recbole_dancer.DancerError, match=named):
        recbole_dancer.run("ShrunkMean", log=unreadable_log, **settings)
