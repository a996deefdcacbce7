"""`fit --like` and `update` take all of a store, and nothing that is in it can break them."""

import sqlite3
import time
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
import sqlalchemy

import recbole_dancer
from recbole_dancer import DancerError
from recbole_dancer.io.formats.connections import create_database_engine, database_url
from recbole_dancer.io.store import database
from tests.planted import DAY, make_shop
from tests.server.shifted_clock import ShiftedClock

HOUR = 3600


@pytest.fixture
def orders():
    """A log without event types, which ended an hour ago."""
    log = make_shop(rows=1200, users=80, items=40)
    return log.assign(timestamp=log.timestamp + int(time.time()) - HOUR - log.timestamp.max())


@pytest.fixture
def clock(monkeypatch):
    clock = ShiftedClock("clock")
    clock.install(monkeypatch.setattr)
    monkeypatch.setattr(database, "time_ns", clock.time_ns)  # It was imported by name.
    return clock


def fit(log, name="RecentPop", **settings):
    return recbole_dancer.fit(name, log=log, out="live", **settings)


def nightly(*log, **options):
    return recbole_dancer.fit(like="live", log=list(log), out="live", overwrite=True, **options)


def new_events(n=100, **fields):
    return [{"user": f"new{row}", "item": f"i{row % 40}", **fields} for row in range(n)]


def seen_items(model, user):
    everything = model.recommend(user, k=999, repeats=True)["item"]
    return set(everything) - set(model.recommend(user, k=999, repeats=False)["item"])


def with_columns(name, log):
    rng = np.random.default_rng(0)
    dates = pd.to_datetime(log.timestamp, unit="s")
    flags = rng.integers(2, size=len(log))
    if name == "date and time":
        day = dates.dt.strftime("%Y-%m-%d")
        return log[["user", "item"]].assign(order_date=day, order_time=dates.dt.strftime("%T"))
    if name == "no times":
        return log[["user", "item"]]
    columns = {
        "status": {"status": "complete"},
        "type": {"type": "online"},
        "propensity": {"clicked": flags, "propensity": 0.5},
        "rated propensity": {"rating": 1 + 4 * flags, "propensity": 0.5},
        "random": {"clicked": flags, "random": flags[::-1], "position": 1 + flags},
        "event value": {
            "event_type": np.where(flags, "view", "rating"),
            "event_value": 4 - flags[::-1],
        },
        "flags as actions": {"action": flags},
        "quantity": {"quantity": 1 + flags},
    }
    return log.assign(**columns[name])


@pytest.mark.parametrize(
    "columns",
    [
        *("status", "type", "date and time", "no times", "propensity", "rated propensity"),
        *("random", "event value", "flags as actions", "quantity"),
    ],
)
def test_the_nightly_command_refits_whatever_columns_the_log_has(
    columns, orders, in_process, dancer
):
    with_columns(columns, orders).to_csv("log.csv", index=False)
    n_rows = fit("log.csv", task="ranking").summary["data"]["rows"]
    in_process("live").post("/events", new_events())
    for _ in range(2):
        dancer(
            "fit", "--like", "live", "--log", "log.csv", "store.db", "--out", "live", "--overwrite"
        )
    result = nightly("log.csv", "store.db")
    assert result.summary["data"]["rows"] == n_rows + 100
    assert seen_items(result.model, "new7") == {"i7"}


@pytest.mark.parametrize("events", [None, "purchase=2"])
def test_the_next_fit_forgets_a_cancelled_order_even_if_it_is_sent_again(
    events, store, orders, in_process
):
    orders.to_csv("log.csv", index=False)
    n_rows = fit("log.csv").summary["data"]["rows"]
    server = in_process("live", store)
    lines = [
        {"user": "ann", "item": item, "event": "purchase", "event_id": f"order/8841 {item}"}
        for item in ("i1", "i2")
    ]
    server.post("/events", lines)
    assert seen_items(nightly("log.csv", store).model, "ann") == {"i1", "i2"}

    for _ in range(2):
        assert server.client.delete("/events/order%2F8841%20i1").json() == {"cancelled": True}
    assert server.post("/events", lines)["duplicates"] == 2
    result = nightly("log.csv", store, events=events)
    assert seen_items(result.model, "ann") == {"i2"}
    assert result.summary["data"]["rows"] == n_rows + 1
    assert result.summary["data"]["left_out"]["stored_cancelled"] == 1


def test_cancelling_an_order_that_was_never_posted_says_so(orders, in_process):
    fit(orders)
    answer = in_process("live").client.delete("/events/8841").json()
    assert answer["cancelled"] is False
    assert answer["warnings"] == ["The store has no event with this event_id."]


@pytest.mark.parametrize("query", [None, "select * from orders"])
def test_a_store_in_the_orders_database_adds_its_events_once(query, store, orders, in_process):
    engine = create_database_engine(database_url(store), {}, poolclass=sqlalchemy.NullPool)
    orders.to_sql("orders", engine, index=False)
    n_rows = len(orders.drop_duplicates(["user", "item"]))
    fitted = fit(store, query=query).summary["data"]
    in_process("live", store).post("/events", new_events())
    assert nightly(store).summary["data"]["rows"] == fitted["rows"] >= n_rows
    both = nightly(store, store).summary["data"]
    assert (both["rows"], both["left_out"]) == (fitted["rows"] + 100, fitted["left_out"])
    with pytest.raises(DancerError, match="this log lacks them"):
        nightly(store)


def test_a_store_is_named_once_and_a_query_for_another_database_passes_it_by(orders, in_process):
    with closing(sqlite3.connect("shop.db")) as connection:
        orders.to_sql("orders", connection, index=False)
    fit("shop.db", query="select * from orders")
    in_process("live").post("/events", new_events())
    assert recbole_dancer.load("live").update("store.db")["rows"] == 100
    assert nightly("shop.db", "store.db").model.knows("new7")
    with pytest.raises(DancerError, match="Name one store, once"):
        nightly("shop.db", "store.db", "store.db")


def test_what_the_server_left_out_does_not_count_at_night(orders, in_process):
    fit(orders)
    server = in_process("live")
    for fields in ({"item": "undefined"}, {"rating": -1}, {"click": False}, {"quantity": -1}):
        assert server.post("/events", new_events(40, **fields))["left_out"]
    result = nightly(orders, "store.db")
    assert {key: n for key, n in result.summary["data"]["left_out"].items() if "stored" in key} == {
        "stored_placeholder_item": 40,
        "stored_not_positive": 80,
        "stored_quantity_not_positive": 40,
    }
    pd.testing.assert_frame_equal(
        result.model.recommend("u1", k=99),
        recbole_dancer.load("live/previous").recommend("u1", k=99),
    )


@pytest.mark.parametrize(
    ("change", "events"),
    [
        (lambda log: log.assign(user=log.user.str[1:] + ".0"), [{"user": "1234567890.1699999999"}]),
        (lambda log: log, [{"user": "item", "item": "user"}]),
        (lambda log: log.assign(event="view"), [{"event": "0"}, {"event": "refund"}]),
        (lambda log: log.assign(quantity=1), [{"quantity": 1e12}]),
        (lambda log: log, [{"user": f"x{n}", "timestamp": -300 * DAY} for n in range(400)]),
        (lambda log: log, [{"user": f"x{n}", "timestamp": 9 * HOUR} for n in range(40)]),
    ],
)
def test_no_accepted_event_breaks_a_later_fit(change, events, orders, in_process):
    log = change(orders)
    fit(log, "BuyAgain")
    events = [{"user": "u1", "item": "i3"} | event for event in events]
    for event in events:
        if "timestamp" in event:
            event["timestamp"] += int(time.time())
    assert in_process("live").post("/events", events)["stored"] == len(events)
    for _ in range(2):
        model = nightly(log, "store.db").model
    assert model.last_event <= time.time()
    assert np.isfinite(model.recommend(None)["score"]).all()


def test_views_are_no_purchases_unless_events_names_them(orders, in_process):
    fit(orders, "BuyAgain")
    posted = [{"item": "i7", "event": "view"}, {"item": "i8", "event": "purchase"}]
    in_process("live").post("/events", [{"user": "new", **event} for event in posted])
    for events, items in [(None, {"i8"}), ("purchase", {"i8"}), ("view,purchase", {"i7", "i8"})]:
        model = nightly(orders, "store.db", events=events).model
        assert seen_items(model, "new") == items
        assert bool(model.reader.event_terms.types_in_log) is False


def test_a_shop_whose_events_are_all_left_out_is_told_and_gets_them_back(
    orders, in_process, caplog
):
    n_rows = fit(orders).summary["data"]["rows"]
    in_process("live").post("/events", new_events(event="click") + new_events(200, event="refund"))
    assert "does not count their event type" in caplog.text
    warning = "does not count the store's events of the type 'click' (100)."
    recbole_dancer.load("live").update("store.db")
    assert warning in caplog.text
    for events in (None, "purchase"):
        assert warning in " ".join(nightly(orders, "store.db", events=events).summary["warnings"])
    mended = nightly(orders, "store.db", events="click").summary
    assert mended["data"]["rows"] == n_rows + 100
    assert "does not count" not in " ".join(mended["warnings"])


def test_an_order_that_was_also_posted_counts_once(orders, in_process):
    n_rows = fit(orders).summary["data"]["rows"]
    later = pd.DataFrame(new_events(3, timestamp=orders.timestamp.max() + 60))
    posted = later.assign(timestamp=later.timestamp + 0.25, event="purchase")
    in_process("live").post("/events", posted.to_dict("records"))
    counts = recbole_dancer.load("live").update([later[:2], "store.db"])
    assert (counts["rows"], counts["left_out"]) == (3, {"stored_copy": 2})
    result = nightly(orders, later[:2], "store.db", events="view=1,purchase=4")
    assert result.summary["data"]["rows"] == n_rows + 3
    assert result.summary["data"]["left_out"]["stored_copy"] == 2


def test_a_store_alone_is_a_log(orders, in_process, dancer):
    fit(orders)
    server = in_process("live")
    for start in (0, 600):
        server.post("/events", orders[start : start + 600].to_dict("records"))
    expected = recbole_dancer.load("live").recommend()
    pd.testing.assert_frame_equal(
        recbole_dancer.fit("RecentPop", log="store.db", out="alone").model.recommend(), expected
    )
    assert recbole_dancer.fit(like="alone", log="store.db").model.users
    assert "1,200 rows" in dancer("import", "--log", "store.db", "--out", "atomic").stdout


def test_an_update_continues_where_the_last_one_ended(orders, in_process, dancer):
    fit(orders)
    server = in_process("live")
    for n_events in (30, 20):
        server.post("/events", new_events(n_events))
        printed = dancer("update", "live", "--log", "store.db", "--out", "live", "--overwrite")
        assert printed.stdout.splitlines()[0].startswith(
            f"RecentPop is updated. New rows: {n_events};"
        )
        assert "already_held" not in printed.stdout


CATALOGUE = pd.DataFrame({"item": [f"i{n}" for n in range(40)], "status": "ok", "price": range(40)})


@pytest.mark.parametrize("catalogue", [CATALOGUE, None], ids=["catalogue", "none"])
def test_posted_catalogue_rows_reach_batch_lists_and_outlast_the_store(
    catalogue, orders, in_process
):
    fit(orders, catalogue=catalogue)
    all_items = set(recbole_dancer.load("live").recommend("stranger", k=99)["item"])
    server = in_process("live")
    server.post("/catalogue", [{"item": "i1", "status": "recalled"}, {"item": "fresh", "price": 5}])
    server.post("/catalogue", {"item": "i1", "price": 99})
    server.stop()

    def assert_has_rows(model):
        recalled = model.recommend("stranger", where={"status": "recalled", "price": 99})
        assert recalled["item"].tolist() == ["i1"]
        assert "fresh" in model.catalogue.ids
        assert set(model.recommend("stranger", k=99)["item"]) >= all_items

    updated = recbole_dancer.load("live")
    updated.update("store.db")
    assert_has_rows(updated)
    assert_has_rows(nightly(orders, "store.db").model)
    with closing(sqlite3.connect("store.db")) as connection, connection:
        connection.execute("delete from dancer_items")
    assert_has_rows(nightly(orders, "store.db").model)


def test_a_newer_catalogue_overrules_a_posted_row_only_in_its_own_columns(orders, in_process):
    fit(orders, catalogue=CATALOGUE)
    in_process("live").post("/catalogue", {"item": "i1", "status": "sold out", "colour": "red"})
    nightly(orders, "store.db")
    for catalogue in (CATALOGUE, None):
        model = nightly(orders, "store.db", catalogue=catalogue).model
        listed = model.recommend("stranger", where={"status": "ok", "colour": "red"})
        assert listed["item"].tolist() == ["i1"]


def test_pruning_is_safe_and_a_cut_export_is_still_refused(orders, in_process):
    old = orders[:300]
    fit(old)
    in_process("live").post("/events", orders[300:].to_dict("records"))
    nightly(old, "store.db")
    for kept in ("id > 850", "false"):
        with closing(sqlite3.connect("store.db")) as connection, connection:
            connection.execute(f"delete from dancer_events where not {kept}")
        nightly(old, "store.db")
    with pytest.raises(DancerError, match="where that one had"):
        nightly(old[:100], "store.db")


def test_erasures_and_withdrawals_reach_a_model_that_was_never_served(orders, in_process):
    fit(orders).model.save("copy")
    server = in_process("live")
    server.client.delete("/users/u1").raise_for_status()
    server.client.delete("/items/i1").raise_for_status()
    updated = recbole_dancer.load("copy")
    updated.update("store.db")
    refitted = recbole_dancer.fit("BuyAgain", log=[orders, "store.db"]).model
    for model in (updated, refitted):
        assert "u1" not in model.users
        assert "i1" not in set(model.recommend(None, k=99)["item"])


# Click rates


TRUE_RATES = np.where(np.arange(20) < 5, 0.2, 0.08)


def mean_predictions(predict):
    """Return the mean predicted click rates of the five good items, and of the others."""
    pairs = pd.DataFrame([(u, i) for u in range(600) for i in range(20)], columns=["user", "item"])
    by_item = np.reshape(predict(pairs), (600, 20)).mean(axis=0)
    return [by_item[:5].mean(), by_item[5:].mean()]


@pytest.fixture
def shown(clock):
    rng = np.random.default_rng(0)
    item = rng.integers(20, size=20_000)
    log = {
        "user": rng.integers(600, size=20_000),
        "item": item,
        "timestamp": np.sort(time.time() - HOUR - rng.uniform(0, 30 * DAY, 20_000)),
        "clicked": (rng.random(20_000) < TRUE_RATES[item]).astype(int),
    }
    return pd.DataFrame(log)


@pytest.mark.slow
@pytest.mark.parametrize(
    "posts", ["clicks", "named clicks", "stated clicks", "impressions", "views"]
)
def test_logged_lists_supply_the_non_clicks(posts, shown, clock, in_process):
    fitted = fit(shown, "DancerCTR").model
    fitted_rates = mean_predictions(lambda pairs: fitted.predict(pairs).prediction)
    server = in_process("live")
    rng = np.random.default_rng(1)
    n_clicks = 0
    for users in np.arange(600).reshape(60, -1).tolist():
        requests = [
            {"user": user, "among": rng.permutation(20)[:5].tolist(), "repeats": True}
            for user in users
        ]
        lists = server.post("/recommend", requests)
        events = []
        for user, served in zip(users, lists, strict=True):
            for entry in served["items"]:
                event = {"user": user, "item": entry["item"]}
                is_clicked = bool(rng.random() < TRUE_RATES[int(entry["item"])])
                n_clicks += is_clicked
                if posts == "named clicks":
                    event["list_id"] = served["list_id"]
                if posts == "views":  # It posts what it shows, and then any click.
                    events.append(event | {"click": False})
                if posts in ("stated clicks", "impressions"):
                    event["click"] = is_clicked
                if is_clicked or posts == "impressions":
                    events.append(event)
        server.post("/events", events)

    def as_served(pairs):
        bodies = [
            pairs[start : start + 1000].to_dict("records") for start in range(0, 12_000, 1000)
        ]
        return [row["prediction"] for body in bodies for row in server.post("/predict", body)]

    if posts in ("clicks", "named clicks"):  # The clicks wait for their lists to close.
        assert mean_predictions(as_served) == pytest.approx(fitted_rates, rel=0.01)
    server.run(server.worker.list_log.flush)
    clock.move_to(time.time() + HOUR)
    server.until(lambda: not server.worker.champion.loaded.lacks_closed_lists)
    live_rates = mean_predictions(as_served)

    updated = recbole_dancer.load("live")
    n_rows = 3000 + (n_clicks if posts == "views" else 0)
    assert updated.update("store.db")["rows"] == n_rows
    assert updated.update("store.db")["rows"] == 0
    assert mean_predictions(lambda pairs: updated.predict(pairs).prediction) == pytest.approx(
        live_rates, rel=1e-3
    )
    server.stop()
    refitted = nightly(shown, "store.db")
    assert refitted.model._facts.seen.items.size == shown.clicked.sum() + n_clicks
    night_rates = mean_predictions(lambda pairs: refitted.model.predict(pairs).prediction)
    if posts != "views":  # There a click is posted as two impressions, and one was not clicked.
        assert live_rates == pytest.approx(fitted_rates, rel=0.05)
        assert np.average(live_rates, weights=[5, 15]) == pytest.approx(TRUE_RATES.mean(), rel=0.15)
        assert night_rates == pytest.approx([0.2, 0.08], rel=0.15)


def test_a_click_without_a_list_and_a_list_that_is_still_open_are_left_out(
    shown, clock, in_process
):
    fit(shown, "DancerCTR")
    server = in_process("live")
    server.post("/events", [{"user": f"direct{n}", "item": 0} for n in range(300)])
    clock.move_to(time.time() + HOUR)
    lists = server.post("/recommend", [{"user": user} for user in range(100)])
    server.post("/events", {"user": 0, "item": lists[0]["items"][0]["item"]})
    server.stop()
    data = nightly(shown, "store.db").summary["data"]
    assert data["left_out"]["stored_click_without_list"] == 300
    assert data["users"] == shown.user.nunique()
    with pytest.raises(DancerError, match="half an hour"):
        recbole_dancer.fit(log="store.db", query="dancer_impressions")
    clock.move_to(time.time() + HOUR)
    lists_alone = recbole_dancer.fit("ShrunkRate", log="store.db", query="dancer_impressions")
    assert lists_alone.summary["data"]["users"] == 100


@pytest.mark.parametrize("states_clicks", [False, True])
@pytest.mark.parametrize("model", ["RecentPop", "DancerCTR"])
def test_a_fit_on_lists_that_are_all_open_says_to_wait(
    model, states_clicks, orders, clock, in_process
):
    fit(orders)
    server = in_process("live")
    lists = server.post("/recommend", [{"user": f"u{n}"} for n in range(50)])
    clicks = [
        {"user": f"u{n}", "item": served["items"][n % 5]["item"], "click": states_clicks or None}
        for n, served in enumerate(lists)
    ]
    server.post("/events", [*clicks, {"user": "direct", "item": "i1"}])
    server.stop()
    with pytest.raises(DancerError, match="half an hour"):
        recbole_dancer.fit(model, log="store.db", query="dancer_impressions")
    clock.move_to(time.time() + HOUR)
    fitted = recbole_dancer.fit(model, log="store.db", query="dancer_impressions").model
    assert fitted.knows("u7")
    assert not fitted.knows("direct")
