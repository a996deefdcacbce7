"""A user without any event gets the popular list, in real time as in a batch."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.migrations import migrate_state
from recbole_dancer.models.storage import read_model
from recbole_dancer.serving.recommender import Recommender
from tests.planted import DAY, START

LIVE = ["DancerRank", "ExposureMF", "RecentPop", "BuyAgain", "SequentialRules", "SessionKNN"]
CHANCES = 1 / np.arange(1, 81) / (1 / np.arange(1, 81)).sum()
DAYS = 50


def regulars_log(rows=5000, users=120, seed=3):
    """The same customers all along, who have all had the best sellers within the first weeks."""
    rng = np.random.default_rng(seed)
    columns = {
        "user": [f"u{user}" for user in rng.integers(users, size=rows)],
        "item": [f"i{item}" for item in rng.choice(len(CHANCES), rows, p=CHANCES)],
        "timestamp": START + np.sort(rng.integers(DAYS * DAY, size=rows)),
    }
    return pd.DataFrame(columns)


LOG = regulars_log()


def share_of_best(items):
    """Return the items' true share of all interactions, over that of the best list as long."""
    return CHANCES[[int(item[1:]) for item in items]].sum() / CHANCES[: len(items)].sum()


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regulars")

    def fit_once(name):
        if not (folder / name).exists():
            recbole_dancer.fit(name, log=LOG[:-300], out=folder / name)
        return folder / name

    return fit_once


@pytest.mark.parametrize("name", LIVE)
def test_a_new_visitor_gets_the_popular_items(name, folder_of):
    model = recbole_dancer.load(folder_of(name))
    for later_rows in ([], LOG[-300:]):
        model.update(later_rows)
        for on_request in (True, False):
            top = model.recommend("visitor", 5, on_request=on_request)
            assert share_of_best(top["item"]) > 0.85


@pytest.mark.parametrize("name", ["DancerRank", "ExposureMF", "SessionKNN"])
def test_a_new_visitors_list_is_recent_pops_and_follows_a_new_hit(name, folder_of):
    hit = pd.DataFrame({"user": LOG.user.unique(), "item": "hit"})
    hit["timestamp"] = START + DAYS * DAY + 60 * hit.index
    lists = []
    for folder in (folder_of(name), folder_of("RecentPop")):
        model = recbole_dancer.load(folder)
        model.update(pd.concat([LOG[-300:], hit]))
        top = model.recommend(["u1", "visitor"], 8, on_request=True)
        lists.append(top["item"][top.user == "visitor"].tolist())
    assert lists[0] == lists[1]
    assert "hit" in lists[0][:2]


@pytest.mark.parametrize("name", ["DancerRank", "SessionKNN"])
def test_a_model_saved_without_its_popular_list_still_gives_it(name, folder_of):
    facts, saved = read_model(folder_of(name))
    state = {key: value for key, value in saved.state.items() if not key.startswith("popularity.")}
    state = migrate_state(name, state)
    earlier = Recommender(facts, replace(saved, state=state), MODELS.find(name).from_arrays(state))
    assert share_of_best(earlier.recommend("visitor", 5, on_request=True)["item"]) > 0.85
    expected = recbole_dancer.load(folder_of(name)).recommend("u1", on_request=True)
    pd.testing.assert_frame_equal(earlier.recommend("u1", on_request=True), expected)


def test_newcomers_get_the_classics_if_only_regulars_follow_the_news():
    rng = np.random.default_rng(0)
    times = START + np.sort(rng.integers(DAYS * DAY, size=6000))
    is_newcomer = rng.random(len(times)) < 0.15
    regulars = [f"u{user}" for user in rng.integers(300, size=len(times))]
    newcomers = [f"visitor{row}" for row in range(len(times))]
    news = [f"news{story}" for story in (times - START) // 7200 + rng.integers(4, size=len(times))]
    classics = [f"classic{number}" for number in rng.integers(5, size=len(times))]
    columns = {
        "user": np.where(is_newcomer, newcomers, regulars),
        "item": np.where(is_newcomer, classics, news),
        "timestamp": times,
    }
    model = recbole_dancer.fit("SessionKNN", log=pd.DataFrame(columns)).model
    assert set(model.recommend("visitor", 5, on_request=True)["item"]) == set(classics)
