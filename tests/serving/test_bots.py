"""What one user, or a crowd of new ids, can put into other users' lists."""

import numpy as np
import pandas as pd
import pytest

import recbole_dancer
from tests.planted import DAY, START

N_ITEMS = 120
END = START + 40 * DAY
CATALOGUE = pd.DataFrame({"item": [f"i{n}" for n in range(N_ITEMS)], "shelf": [*"abcd"] * 30})
USERS = [f"u{n}" for n in range(60)]


def shop_log(n_visits=2000, seed=1):
    """Each visit looks at an item and at two of its close neighbours. No item is ever new."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(4, N_ITEMS + 4)
    first_items = rng.choice(N_ITEMS, n_visits, p=chances / chances.sum())
    items = (first_items[:, None] + rng.integers(1, 8, (n_visits, 3)).cumsum(1) - 4) % N_ITEMS
    starts = np.sort(rng.integers(START, END - 600, n_visits))
    columns = {
        "user": [f"u{user}" for user in rng.integers(500, size=n_visits).repeat(3)],
        "item": [f"i{item}" for item in items.ravel()],
        "timestamp": (starts[:, None] + [0, 50, 120]).ravel(),
    }
    return pd.DataFrame(columns)


LOG = shop_log()
BEST_SELLERS = LOG["item"].value_counts().index.tolist()


def events(users, items, start=END):
    rows = pd.DataFrame({"user": users, "item": items})
    return rows.assign(timestamp=start + rows.index / 10)


def alternating(user, target, n_rows=3000):
    """One user puts the target after each of the best sellers in turn."""
    items = [target if n % 2 else BEST_SELLERS[n // 2 % 40] for n in range(n_rows)]
    return events(user, items)


def n_lists_with(model, item, **options):
    """Return how many of the users have the item in a list, at most, in real time or in a batch."""
    lists = [model.recommend(USERS, on_request=flag, **options) for flag in (True, False)]
    return max(int((top["item"] == item).sum()) for top in lists)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")

    def load(name="DancerRank", with_catalogue=False):
        out = folder / f"{name}-{with_catalogue}"
        if not out.exists():
            catalogue = CATALOGUE if with_catalogue else None
            recbole_dancer.fit(name, log=LOG, catalogue=catalogue, out=out)
        return recbole_dancer.load(out)

    return load


@pytest.mark.parametrize("name", ["DancerRank", "SequentialRules", "SessionKNN"])
@pytest.mark.parametrize("target", ["made-up", BEST_SELLERS[-1]])
def test_one_established_user_cannot_push_an_item(name, target, fitted):
    model = fitted(name)
    n_before = n_lists_with(model, target)
    model.update(alternating("u499", target))
    assert n_lists_with(model, target) <= n_before + 2


@pytest.mark.parametrize("name", ["DancerRank", "SequentialRules", "SessionKNN"])
def test_one_established_user_cannot_push_an_item_in_a_fit(name):
    log = pd.concat([LOG, alternating("u499", "made-up")])
    assert n_lists_with(recbole_dancer.fit(name, log=log).model, "made-up") <= 2


def test_one_purchase_is_no_breakout_but_a_crowd_of_views_is():
    log = LOG.assign(event=np.where(LOG.index % 30, "view", "purchase"))
    settings = {"events": "view=1,purchase=20", "replay_queries": 500}
    bought, viewed = BEST_SELLERS[-2:]
    purchase = events(["buyer"], bought).assign(event="purchase")
    views = events([f"u{n}" for n in range(100, 200)], viewed).assign(event="view")
    updated = recbole_dancer.fit(log=log, **settings).model
    updated.update(purchase)
    refit = recbole_dancer.fit(log=pd.concat([log, purchase]), **settings).model
    for model in (updated, refit):
        assert n_lists_with(model, bought) <= 5
        model.update(views)
        assert n_lists_with(model, viewed) > 50


def test_a_breakout_scores_alike_however_its_events_come():
    log = LOG.assign(event=np.where(LOG.index % 30, "view", "purchase"))
    recbole_dancer.fit(log=log, events="view=1,purchase=20", replay_queries=500, out="fitted")
    rows = events([f"u{100 + n % 30}" for n in range(45)], BEST_SELLERS[-1])
    records = rows.assign(event=["view", "view", "purchase"] * 15).to_dict("records")
    models = [recbole_dancer.load("fitted") for _ in range(3)]
    for record in records[::-1]:
        models[0].update(record)
    models[1].update(records)
    models[1].save("saved")
    models[1] = recbole_dancer.load("saved")
    models[2].update(records[:40])  # It has only the rows before the query.
    for on_request in (True, False):
        *lists, expected = (m.recommend(USERS, at=END + 4, on_request=on_request) for m in models)
        assert (expected["item"] == BEST_SELLERS[-1]).sum() > 50
        for top in lists:
            pd.testing.assert_frame_equal(top, expected, atol=1e-5)


@pytest.mark.parametrize("seed", [5, 7])
def test_one_event_makes_no_hit_where_all_items_are_old(seed):
    """In these logs, the tiny differences in age happen to favour the younger items."""
    rng = np.random.default_rng(seed)
    chances = 1 / np.arange(4, 64)
    columns = {
        "user": [f"u{user}" for user in rng.integers(800, size=8000)],
        "item": [f"i{item}" for item in rng.choice(60, 8000, p=chances / chances.sum())],
        "timestamp": np.sort(rng.integers(START, END, 8000)),
    }
    model = recbole_dancer.fit(log=pd.DataFrame(columns), replay_queries=0).model
    model.update(events(["u499"], "made-up"))
    assert n_lists_with(model, "made-up") == 0


def test_a_new_users_item_waits_for_a_second_user():
    def fit(log):
        return recbole_dancer.fit("RecentPop", log=log, half_life="1min").model

    lone_event = events(["bot"], "fresh")
    updated = fit(LOG)
    updated.update(lone_event)
    for model in (updated, fit(pd.concat([LOG, lone_event]))):
        assert model.recommend("u1", 999)["item"].iloc[-1] == "fresh"
        model.update(events(["passer-by"], "fresh", END + 5))
        assert model.recommend("u1", 1)["item"].tolist() == ["fresh"]


@pytest.mark.parametrize("name", ["DancerRank", "RecentPop", "SessionKNN"])
def test_new_ids_cannot_list_an_item_that_the_catalogue_lacks(name, fitted):
    users = np.repeat([f"bot{n}" for n in range(300)], 2)
    crowd = events(users, [BEST_SELLERS[0], "made-up"] * 300)
    updated = fitted(name, with_catalogue=True)
    updated.update(crowd)
    updated.save("saved")
    refit = recbole_dancer.fit(name, log=pd.concat([LOG, crowd]), catalogue=CATALOGUE).model
    for model in (updated, recbole_dancer.load("saved"), refit):
        assert n_lists_with(model, "made-up", k=999) == 0
        assert "made-up" not in model.recommend("visitor", on_request=True)["item"].tolist()
    if name == "DancerRank":
        assert "made-up" not in refit.similar(BEST_SELLERS[0])["item"].tolist()
    updated.update(None, {"item": "made-up", "shelf": "a"})
    assert n_lists_with(updated, "made-up") > 0


def test_new_ids_cannot_list_an_unknown_item_in_a_model_that_takes_no_updates():
    crowd = events([f"bot{n}" for n in range(400)], "made-up")
    model = recbole_dancer.fit("Pop", log=pd.concat([LOG, crowd]), catalogue=CATALOGUE).model
    assert n_lists_with(model, "made-up") == 0


@pytest.mark.parametrize("name", ["DancerRank", "RecentPop"])
def test_a_real_hit_rises_though_the_catalogue_lacks_it(name, fitted):
    model = fitted(name, with_catalogue=True)
    model.update(events([f"u{n}" for n in range(100, 400)], "hit"))
    assert n_lists_with(model, "hit") == len(USERS)


def test_the_third_established_user_confirms_an_item_in_whatever_order_rows_come(fitted):
    rows = pd.DataFrame({"user": ["u7", "u7", "new", "u8", "returning"], "item": "fresh"})
    rows["timestamp"] = END + 100 * np.arange(1, 6)
    first_visit = {"user": "returning", "item": "i1", "timestamp": END - 2 * DAY}
    records = [first_visit, *rows.to_dict("records")]
    for batches in ([records], records, records[::-1]):
        model = fitted("RecentPop", with_catalogue=True)
        for batch in batches:
            model.update(batch)
        assert n_lists_with(model, "fresh", k=999, at=END + 500) == 0
        assert n_lists_with(model, "fresh", k=999, at=END + 501) == len(USERS) - 2


def test_a_partial_catalogues_user_is_told_which_items_lists_leave_out(caplog):
    rare_items = events(["u1", "u2"], ["rare", "rarer"])
    log = pd.concat([LOG, rare_items])
    model = recbole_dancer.fit("RecentPop", log=log, catalogue=CATALOGUE[:60]).model
    assert set(model.recommend("visitor", 999)["item"]) == set(LOG["item"])
    assert "Lists leave out 2 of the log's 122 items" in caplog.text
    assert model.recommend("u3", among=["rare", "i99"], repeats=True)["item"].tolist() == ["i99"]
    assert "leave out 1 of the items in among, such as 'rare'" in caplog.text
    model.update(events(["u3"], "fresh", END + 60))
    assert "leave out 1 of the new items, such as 'fresh'" in caplog.text


def test_a_user_may_buy_an_unconfirmed_item_again(fitted):
    model = fitted("BuyAgain", with_catalogue=True)
    model.update(events(["new"] * 2, "special order"))
    assert model.recommend("new", 1)["item"].tolist() == ["special order"]


def test_in_a_log_of_sessions_a_long_session_is_established():
    sessions = LOG.assign(user=[f"s{row // 3}" for row in range(len(LOG))])
    model = recbole_dancer.fit("RecentPop", log=sessions, catalogue=CATALOGUE).model
    visitors = [f"visitor{n}" for n in range(200)]
    model.update(pd.concat([events(visitors, "made-up"), events(visitors, "hit", END + 200)]))
    listed = model.recommend("s1", 999)["item"].tolist()
    assert "hit" in listed[:3]
    assert "made-up" not in listed


def impression_log():
    """The click rate rises from 5% for i0 to 33.5% for i19."""
    rng = np.random.default_rng(0)
    item = rng.integers(20, size=8000)
    columns = {
        "user": [f"u{user}" for user in rng.integers(1000, size=len(item))],
        "item": [f"i{number}" for number in item],
        "timestamp": np.linspace(START, END - 60, len(item)).astype(int),
        "clicked": (rng.random(len(item)) < 0.05 + 0.015 * item).astype(int),
    }
    return pd.DataFrame(columns)


def test_one_user_cannot_click_an_item_to_the_top():
    shown = impression_log()
    clicks = events(["bot"] * 1000, "i0").assign(clicked=1)
    updated = recbole_dancer.fit("DancerCTR", log=shown).model
    updated.update(clicks)
    refit = recbole_dancer.fit("DancerCTR", log=pd.concat([shown, clicks])).model
    for model in (updated, refit):
        chances = model.recommend("visitor", 20).set_index("item").score
        assert chances["i0"] == pytest.approx(0.05, abs=0.04)


def test_an_established_user_cannot_click_made_up_ids_into_lists():
    shown = impression_log()
    clicks = events("u5", [f"made-up{n // 2}" for n in range(200)]).assign(clicked=1)
    updated = recbole_dancer.fit("DancerCTR", log=shown).model
    updated.update(clicks)
    refit = recbole_dancer.fit("DancerCTR", log=pd.concat([shown, clicks])).model
    for model in (updated, refit):
        assert set(model.recommend("visitor", 20)["item"]) == set(shown["item"])
        model.update(events(USERS, "hit", END + 60).assign(clicked=1))
        assert model.recommend("visitor", 1)["item"].tolist() == ["hit"]
