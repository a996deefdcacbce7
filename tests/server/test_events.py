"""An event is judged once, when it is posted, and every list is logged under its id."""

import asyncio
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
import sqlalchemy as sql

import recbole_dancer
from recbole_dancer.io.store.reading import read_store
from recbole_dancer.io.store.records import Label, StoredEvent
from recbole_dancer.serving.http import list_log

EVENT = {"user": "u1", "item": "i3"}


@pytest.fixture
def orders(history):
    """Return a log that has no event types."""
    return history.drop(columns="event")


def fitted(log, model="RecentPop", **options):
    recbole_dancer.fit(model, log=log, out="live", **options)
    return "live"


def stored_events(address="store.db"):
    with read_store(address) as snapshot:
        return list(snapshot.events())


def logged_lists(address="store.db"):
    with read_store(address) as snapshot:
        return list(snapshot.lists())


def listed(answer):
    return [entry["item"] for entry in answer["items"]]


# Judging


def test_the_verdict_is_stored_and_a_restart_follows_it(orders, in_process):
    server = in_process(fitted(orders))
    events = [
        EVENT | {"event": "Purchase", "value": 19.5, "list_id": "L1"},
        EVENT | {"event": "view"},
        EVENT | {"item": "undefined"},
        EVENT | {"item": "i59", "rating": -1},
        EVENT | {"quantity": -2},
        {"user": "item", "item": "user"},
        {"user": "1234567890.1699999999", "item": "7.0"},
    ]
    receipt = server.post("/events", events)
    reasons = ["other_event", "placeholder_item", "not_positive", "quantity_not_positive"]
    assert (receipt["stored"], receipt["left_out"]) == (7, dict.fromkeys(reasons, 1))
    assert "'undefined' is a placeholder" in receipt["warnings"][0]
    assert "'view' are stored and left out" in receipt["warnings"][1]

    first, *others = stored_events()
    assert (first.event_type, first.value, first.list_id) == ("purchase", 19.5, "L1")
    assert [event.label for event in others] == [
        *(Label.OTHER_TYPE, Label.PLACEHOLDER_ITEM, Label.NEGATIVE, Label.RETURN),
        *(Label.POSITIVE, Label.POSITIVE),
    ]
    assert (others[-1].user, others[-1].item) == ("1234567890.1699999999", "7")
    for running in (server, in_process("live")):
        assert running.health()["updates"] == 3
        items = listed(running.post("/recommend", {"user": "u1", "k": 1000, "repeats": False}))
        assert not {"undefined", "i59"} & set(items)


def test_a_type_that_the_model_has_never_met_is_named_and_logged_once(history, in_process, caplog):
    server = in_process(fitted(history, events="purchase,dislike=0"))
    for event_type in ("view", "dislike", "refund"):  # These are meant to be left out.
        assert "warnings" not in server.post("/events", EVENT | {"event": event_type})
    assert "does not count their event type" not in caplog.text
    for _ in range(2):
        (warning,) = server.post("/events", EVENT | {"event": "purchse"})["warnings"]
        assert "'purchse' are stored and left out. The model counts 'purchase'." in warning
    assert caplog.text.count("does not count their event type") == 1


def test_the_usual_names_of_an_order_count_as_orders(orders, in_process):
    server = in_process(fitted(orders))
    bought = ["Order Completed", "order_placed", "checkoutCompleted", "purchase_success"]
    others = ["Checkout Started", "order_cancelled", "Order Updated", "video completed"]
    server.post("/events", [EVENT | {"event": name} for name in bought + others])
    labels = [event.label for event in stored_events()]
    assert labels == [Label.POSITIVE] * 4 + [Label.OTHER_TYPE] * 4


def test_an_event_means_the_same_alone_as_in_a_batch(history, in_process):
    fitted(history.assign(quantity=1), "BuyAgain", events="view=1,purchase=4,dislike=0")
    extras = [{}, {"quantity": 3}, {"click": False}, {"rating": 1}, {"event": "dislike"}]
    start = int(time.time()) - 600
    events = [
        {"user": f"u{n % 2}", "item": f"i{n}", "timestamp": start + n, **extra}
        for n, extra in enumerate(extras * 2)
    ]
    together = in_process("live", "together.db")
    together.post("/events", events)
    singly = in_process("live", "singly.db")
    for event in events:
        singly.post("/events", event)
        singly.health()
    request = [{"user": user, "k": 200} for user in ("u0", "u1")]
    for one, other in zip(
        *(s.post("/recommend", request) for s in (together, singly)), strict=True
    ):
        assert one["items"] == other["items"]
    assert together.health()["updates"] == singly.health()["updates"] == 6


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"quantity": 1e39}, "quantity: Input should be less than"),
        ({"value": -1e300}, "value: Input should be greater than"),
        ({"timestamp": 0}, "clock that was never set"),
        ({"timestamp": "9999-12-31T23:59:59-10:00"}, "over a day ahead"),
        ({"list_id": ""}, "list_id"),
    ],
)
def test_an_event_that_would_break_a_fit_is_refused_with_its_batch(shared_server, fields, cause):
    assert cause in shared_server.post("/events", [EVENT, EVENT | fields], 422)["detail"]
    assert shared_server.health()["updates"] == 0


def test_different_events_under_one_id_are_a_conflict(orders, store, in_process):
    server = in_process(fitted(orders), store)
    first = EVENT | {"event_id": "e1"}
    other = first | {"item": "i4"}
    assert "'e1' already belongs" in server.post("/events", [first, other], 409)["detail"]
    assert server.post("/events", first) == {"stored": 1, "left_out": {}}
    assert server.post("/events", first) == {"stored": 0, "left_out": {}, "duplicates": 1}
    server.post("/events", [EVENT, other], 409)
    assert [event.item for event in stored_events(store)] == ["i3"]


def test_a_time_without_an_offset_is_in_the_models_zone(orders, in_process):
    server = in_process(fitted(orders, timezone="Asia/Tokyo"))
    seconds = int(time.time()) - 60

    def local(zone):
        return datetime.fromtimestamp(seconds, ZoneInfo(zone)).strftime("%Y-%m-%d %H:%M:%S")

    for n_events in (1, 30):  # A few times and a column of them are parsed in different ways.
        receipt = server.post("/events", [EVENT | {"timestamp": local("Asia/Tokyo")}] * n_events)
        assert "warnings" not in receipt
    assert {event.time for event in stored_events()} == {seconds}
    receipt = server.post("/events", EVENT | {"timestamp": local("Pacific/Auckland")})
    assert "model's timezone, which is Asia/Tokyo" in receipt["warnings"][0]


# The catalogue


def test_rows_with_mixed_keys_cost_one_pass_and_keep_their_other_cells(live, in_process):
    server = in_process(live)
    model = server.worker.champion.loaded.model
    passes = []
    use_catalogue = model._updater._use_catalogue
    model._updater._use_catalogue = lambda new: (passes.append(1), use_catalogue(new))
    extras = [{"price": 500}, {"kind": "news"}, {"price": None, "title": "Renamed"}]
    server.post("/catalogue", [{"item": f"i{n}", **extras[n % 3]} for n in range(99)])
    server.health()
    assert len(passes) == 1
    for catalogue in (model.catalogue, in_process(live).worker.champion.loaded.model.catalogue):
        assert catalogue.columns["price"].values[:3] == [500, 1, None]
        assert catalogue.columns["kind"].values[:3] == [["kind0"], ["news"], ["kind2"]]
        assert catalogue.columns["title"].values[:3] == ["Thing 0", "Thing 1", "Renamed"]


def test_title_stands_for_a_title_column_of_another_name(orders, in_process):
    names = pd.DataFrame({"item": orders["item"].unique(), "name": "Old"})
    server = in_process(fitted(orders, catalogue=names))
    rows = [{"item": "i1", "title": "First"}, {"item": "i2", "name": "Second"}, {"item": "i3"}]
    assert server.post("/catalogue", rows) == {"stored": 3}
    for key, title in (("name", "Early"), ("title", "Later"), ("name", "Last")):
        server.post("/catalogue", {"item": "i4", key: title})
    expected = {"i1": "First", "i2": "Second", "i3": "Old", "i4": "Last"}
    served = server.post("/recommend", {"k": 1000})["items"]
    assert expected.items() <= {row["item"]: row["title"] for row in served}.items()

    refitted = recbole_dancer.fit(like="live", log=[orders, "store.db"]).model
    refitted.update([], catalogue=pd.DataFrame({"item": ["i5"], "title": ["Framed"]}))
    assert list(refitted.catalogue.columns) == ["name"]
    assert (expected | {"i5": "Framed"}).items() <= refitted.catalogue.titles.items()


def test_a_first_release_date_warns_only_of_the_column_that_was_sent(orders, in_process):
    prices = pd.DataFrame({"item": orders["item"].unique(), "price": 3})
    server = in_process(fitted(orders, catalogue=prices))
    answer = server.post("/catalogue", {"item": "i1", "release_date": "2020-05-01"})
    [warning] = answer["warnings"]
    assert "no column 'release_date'" in warning


def test_a_refit_says_what_the_store_adds_and_keeps_quiet_about_repeats(orders, in_process, caplog):
    log = pd.concat([orders, orders[-1:].assign(timestamp=orders["timestamp"].iloc[-1] + 1)])
    in_process(fitted(log)).post("/events", EVENT)
    caplog.set_level("INFO", "recbole_dancer")
    result = recbole_dancer.fit(like="live", log=[log, "store.db"])
    assert "adds 1 row to the log" in caplog.text
    # A ranker learns from every repeat, so only result.json counts them.
    assert result.summary["data"]["left_out"]["repeated_in_period"] >= 1
    assert "repeated_in_period" not in str(result)
    assert "period of another row" not in caplog.text


def test_a_misspelt_column_is_refused_and_a_new_one_is_taken(live, in_process, caplog):
    server = in_process(live)
    caplog.set_level("INFO", "recbole_dancer")
    refusal = server.post("/catalogue", {"item": "i1", "prices": 3}, 422)
    assert "Did you mean 'price'?" in refusal["detail"]
    for row in ({"colour": "red"}, {"price": 3, "prices": 4}):
        warning = server.post("/catalogue", {"item": "i1", **row})["warnings"][0]
        assert "so it is added. Its other columns are" in warning
        assert "'price'" in warning
    assert listed(server.post("/recommend", {"where": {"colour": "red", "prices": 4}})) == ["i1"]
    assert "data frame" not in caplog.text


@pytest.mark.parametrize("model", ["RecentPop", "DancerRank"])
def test_a_model_that_was_fitted_without_a_catalogue_takes_rows(orders, in_process, model):
    rare = orders[-1:].assign(user="newcomer", item="rare")  # A catalogue must list such an item.
    server = in_process(fitted(pd.concat([orders, rare]), model))
    before = listed(server.post("/recommend", {"user": "u1", "k": 1000}))
    rows = [{"item": "fresh", "title": "Fresh", "aisle": "new"}, {"item": "i1", "aisle": "old"}]
    assert server.post("/catalogue", rows) == {"stored": 2}
    assert listed(server.post("/recommend", {"where": {"aisle": "old"}})) == ["i1"]
    assert "rare" in before
    assert set(before) <= set(listed(server.post("/recommend", {"user": "u1", "k": 1000})))
    if model == "DancerRank":
        assert listed(server.post("/recommend", {"where": {"aisle": "new"}})) == ["fresh"]


# Logged lists


def test_every_list_is_logged_as_it_was_served(live, store, in_process):
    server = in_process(live, store)
    requests = [
        {"user": "u1", "k": 3},
        {"user": "u2", "k": 4, "explore": 2},
        {"user": "u2", "k": 4, "explore": 2, "seed": 1},
        {"k": 2},
    ]
    answers = server.post("/recommend", requests)
    server.post("/recommend", [{"user": "u1"}, {"user": "u1", "at": "soon"}], 422)
    server.stop()
    by_id = {logged.list_id: logged for logged in logged_lists(store)}
    assert set(by_id) == {answer["list_id"] for answer in answers}
    version = recbole_dancer.load(live).version
    for request, answer in zip(requests, answers, strict=True):
        logged = by_id[answer["list_id"]]
        assert (logged.user, logged.items) == (request.get("user"), listed(answer))
        assert logged.model_version == answer["model_version"] == version
        assert logged.is_cold_start == ("user" not in request)
    plain, explored, seeded, _ = (by_id[answer["list_id"]] for answer in answers)
    assert explored.propensities == [entry["propensity"] for entry in answers[1]["items"]]
    assert sum(explored.is_random) == 2
    assert plain.propensities is seeded.propensities is None


def test_lists_wait_for_the_store_up_to_a_limit_and_their_loss_is_said(
    orders, in_process, monkeypatch
):
    monkeypatch.setattr(list_log, "_MAX_WAITING_POSITIONS", 20)
    server = in_process(fitted(orders))
    with closing(sqlite3.connect("store.db", isolation_level=None)) as other:
        other.execute("alter table dancer_lists rename to away")
        answers = server.post("/recommend", [{"user": "u1"}] * 3)
        server.run(server.worker.list_log.flush)
        assert ["not logged" in str(answer) for answer in answers] == [False, False, True]
        other.execute("alter table away rename to dancer_lists")
    server.until(lambda: len(logged_lists()) == 2)
    assert server.worker.list_log.n_lost == 1


# What a request costs


def test_no_request_builds_a_data_frame(live, in_process, monkeypatch):
    server = in_process(live)
    monkeypatch.setattr(pd.DataFrame, "__init__", None)  # Building one now raises.
    now = time.time()
    history = [{"item": "i4", "event": "purchase", "timestamp": now - 9}, {"item": "i5"}]
    server.post("/events", [EVENT | {"timestamp": now}, EVENT | {"event": "dislike"}] * 40)
    server.post("/recommend", [{"user": "u1", "explore": 2}, {"history": history}, {}])
    server.post("/similar", {"item": "i3", "exclude": ["i4"]})
    server.post("/predict", [EVENT, EVENT | {"timestamp": now}])


def test_a_worker_reads_back_only_what_another_has_written(orders, in_process):
    server = in_process(fitted(orders))
    other = in_process("live")
    reads = []

    def note_read_of_events(_connection, _cursor, statement, *_):
        if statement.startswith("SELECT dancer_events."):
            reads.append(statement)

    async def follow_by_requests_alone():
        """Hold the lock that any look at the store needs, so that a look would never end."""
        async with asyncio.timeout(60), server.worker._looking:
            for n in range(5):
                await server.worker.link.add_events([StoredEvent("u1", f"i{n}")])
                await server.worker.up_to_date()

    sql.event.listen(server.worker.store._engine, "before_cursor_execute", note_read_of_events)
    server.run(follow_by_requests_alone)
    assert (server.health()["updates"], reads) == (5, [])
    other.post("/events", EVENT)
    assert (server.health()["updates"], len(reads)) == (6, 1)


def test_a_client_reads_its_writes_on_another_server(orders, store, in_process):
    servers = [in_process(fitted(orders), store), in_process("live", store)]
    for n in range(30):
        writer = servers[n % 3 % 2]
        reader = servers[1 - n % 3 % 2]
        reader.health()  # It has only just looked at the store.
        writer.post("/events", {"user": f"new{n}", "item": "i1"})
        assert reader.health()["updates"] == n + 1


def test_events_that_arrive_together_share_a_commit(orders, in_process):
    server = in_process(fitted(orders))
    commits = []
    add_events = server.worker.store.add_events
    server.worker.store.add_events = lambda batches: commits.append(batches) or add_events(batches)

    async def post_at_once():
        batches = [[StoredEvent(f"new{n}", "i1")] for n in range(20)]
        return await asyncio.gather(*map(server.worker.link.add_events, batches))

    outcomes = server.run(post_at_once)
    assert [event.user for (event,) in outcomes] == [f"new{n}" for n in range(20)]
    assert (len(commits), server.health()["updates"]) == (1, 20)
