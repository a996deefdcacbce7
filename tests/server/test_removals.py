"""Erasing users and withdrawing items over HTTP."""

import shutil
import signal
import threading
import time
from pathlib import Path
from urllib.parse import quote

import pytest

import recbole_dancer
from recbole_dancer.io.output.folders import output_folder
from recbole_dancer.io.store.reading import read_store
from recbole_dancer.io.store.records import CHALLENGER, CHAMPION
from recbole_dancer.serving.http import arms
from recbole_dancer.workflows.fit.result import FitResult
from tests.traces import files_that_hold

ANN = "ann.müller@example.org"
TOKEN = "a-secret-of-some-length"


@pytest.fixture
def log(history):
    """A log in which Ann has so many rows that a warning names her."""
    log = history.drop(columns="event")
    log.loc[::5, "user"] = ANN
    return log


@pytest.fixture
def shop_folder(log):
    """A folder with a model and a previous one."""
    recbole_dancer.fit("RecentPop", log=log, out="live")
    recbole_dancer.fit(like="live", log=log, out="live", overwrite=True)
    return Path("live")


def delete(server, collection, name):
    response = server.client.delete(f"/{collection}/{quote(name, safe='')}")
    assert response.status_code == 200, response.text
    return response.json()


def listed(server, user, **options):
    answer = server.post("/recommend", {"user": user, "k": 200, **options})
    return [entry["item"] for entry in answer["items"]]


def stored_users(store):
    with read_store(store) as snapshot:
        return set(snapshot.users())


def be_active(server, user):
    """Post events and ask for a list, so that the user is in every table."""
    served = server.post("/recommend", {"user": user, "explore": 2})
    event = {"user": user, "list_id": served["list_id"]}
    events = [
        event | {"item": f"i{n}", "event_id": f"{user}{served['list_id']}{n}"} for n in range(3)
    ]
    server.post("/events", events)


@pytest.mark.slow
@pytest.mark.parametrize("workers", [1, 2])
def test_after_an_erasure_and_a_clean_stop_no_byte_has_the_id(workers, shop_folder, log, serve):
    server = serve("live/model", "--workers", workers)
    for number in range(30):  # Her rows are spread over many pages, which split as they fill.
        others = [{"user": f"u{n}", "item": "i1", "event_id": f"{n}-{number}"} for n in range(99)]
        server.post("/events", [*others, {"user": ANN, "item": "i2", "event_id": f"{ANN}{number}"}])
    be_active(server, ANN)
    recbole_dancer.fit(like="live", log=[log, "live.store.db"], out="live", overwrite=True)
    be_active(server, ANN)
    assert len(files_that_hold(ANN, "live")) == 3
    assert files_that_hold(ANN, *Path().glob("live.store.db*"))

    assert delete(server, "users", ANN)["deleted_rows"] >= 36
    assert delete(server, "items", "a%2F/b")["item"] == "a%2F/b"  # It is decoded just once.
    for _ in range(6):
        assert not server.post("/predict", {"user": ANN, "item": "i1"})["known"]
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(60)
    assert not files_that_hold(ANN, ".")  # That includes the server's log.
    assert not files_that_hold(quote(ANN), ".")
    assert len(stored_users("live.store.db")) == 99


def test_an_erased_user_leaves_the_store_and_both_models(store, shop_folder, log, in_process):
    recbole_dancer.fit("BuyAgain", log=log, out="other")
    server = in_process({CHAMPION: shop_folder, CHALLENGER: Path("other")}, store)
    other_worker = in_process(shop_folder, store)
    for user in (ANN, "u1"):
        be_active(server, user)
    loaded = server.worker.champion.loaded
    delete(other_worker, "users", ANN)

    server.run(server.worker.up_to_date)
    assert not any(ANN in arm.loaded.model.users for arm in server.worker.arms.values())
    server.until(lambda: ANN not in recbole_dancer.load("other").users)
    for worker in (server, other_worker):
        worker.run(worker.worker.spread_removals)
    assert not files_that_hold(ANN, "live", "other")
    server.run(server.worker.list_log.flush)
    assert stored_users(store) == {"u1"}
    server.run(server.worker.follow_folders)
    assert server.worker.champion.loaded is loaded  # Its own rewriting needs no reload.
    assert recbole_dancer.load("live").version == loaded.model.version


def test_a_stop_in_the_middle_of_an_erasure_finishes_it(shop_folder, in_process, monkeypatch):
    server = in_process(shop_folder)
    has_begun = threading.Event()
    add_changes = arms.add_changes

    def add_changes_slowly(model, contents):
        has_begun.set()
        server.worker._stopping.wait(60)
        time.sleep(0.3)  # A large model takes far longer.
        add_changes(model, contents)

    monkeypatch.setattr(arms, "add_changes", add_changes_slowly)
    delete(server, "users", ANN)
    assert has_begun.wait(60)
    server.stop()
    assert not files_that_hold(ANN, ".")


def test_a_late_retry_is_not_stored_and_a_return_is(shop_folder, in_process):
    server = in_process(shop_folder)
    old_event = {"user": ANN, "item": "i1", "timestamp": time.time() - 60}
    server.post("/events", old_event)
    delete(server, "users", ANN)
    assert server.post("/events", old_event) == {"stored": 0, "left_out": {"erased_user": 1}}
    assert not stored_users("store.db")

    server.post("/events", {"user": ANN, "item": "i2"})
    server.stop()
    restarted = in_process(shop_folder)
    assert set(listed(restarted, "stranger")) - set(listed(restarted, ANN)) == {"i2"}


@pytest.mark.parametrize(
    "name", ["a/b/", "/a", "a?b#c", "100%", "a b+c", "名前", "a\nb", "x'; --", "../health"]
)
def test_an_id_may_have_any_characters(name, shop_folder, in_process):
    server = in_process(shop_folder)
    server.post("/events", [{"user": user, "item": name} for user in (name, "a", "u1", "u2")])
    assert name in listed(server, "u3")
    assert delete(server, "users", name) == {"deleted_rows": 1}
    assert delete(server, "items", name) == {"item": name, "withdrawn": True}
    assert name not in listed(server, "u3")
    assert server.client.put(f"/items/{quote(name, safe='')}").json()["withdrawn"] is False
    assert name in listed(server, "u3")
    assert {"a", name} & stored_users("store.db") == {"a"}


def test_a_doubtful_request_is_refused_with_its_cause(shop_folder, in_process):
    server = in_process(shop_folder, token=TOKEN)
    deletions = ("DELETE /events/e1", "DELETE /users/u1", "DELETE /items/i1")
    for request in (*deletions, "PUT /items/i1", "GET /withdrawn"):
        assert server.client.request(*request.split()).status_code == 401
    server.client.headers["Authorization"] = f"Bearer {TOKEN}"
    causes = {
        "": "at least 1 character",
        "%20": "at least 1 character",
        "x" * 257: "at most 256 characters",
        "u1%00": "NUL",
        "u1%FF": "UTF-8",
        "u1?x": "%3F",
    }
    for collection in ("users", "items"):
        for path, cause in causes.items():
            response = server.client.delete(f"/{collection}/{path}")
            assert (response.status_code, cause in response.json()["detail"]) == (422, True), path
    assert "/catalogue" in server.client.put("/items/i1", json={"price": 3}).json()["detail"]
    with read_store("store.db") as snapshot:
        assert snapshot.changes() == []
    assert "Nothing was held" in delete(server, "users", "nobody")["warnings"][0]
    assert "does not know" in delete(server, "items", "nothing")["warnings"][0]


def test_a_withdrawal_reaches_every_list_and_outlasts_a_rollback(store, live, history, in_process):
    server = in_process(live, store)
    other_worker = in_process(live, store)
    best = listed(server, "u1")[0]
    delete(other_worker, "items", best)
    assert server.client.get("/withdrawn").json() == {"items": [best]}
    for user in ("u1", "stranger"):
        for options in ({}, {"on_request": True}, {"explore": 100}, {"among": [best, "i3"]}):
            assert best not in listed(server, user, **options)
    similar = server.post("/similar", {"item": "i3", "k": 200})["items"]
    assert best not in [entry["item"] for entry in similar]
    server.until(lambda: recbole_dancer.load(live).withdrawn == [best])

    first_version = server.health()["model_version"]
    recbole_dancer.fit("RecentPop", log=history, out=live, overwrite=True)
    server.until(lambda: server.health()["model"] == "RecentPop")
    assert best not in listed(server, "stranger")
    recbole_dancer.rollback(live)
    server.until(lambda: server.health()["model_version"] == first_version)
    assert best not in listed(server, "u1")
    other_worker.client.put(f"/items/{best}")
    assert listed(server, "u1")[0] == best
    assert server.client.get("/withdrawn").json() == {"items": []}


def test_an_erasure_in_the_folder_reaches_the_store(store, shop_folder, in_process, dancer):
    server = in_process(shop_folder, store)
    for user in (ANN, "u1"):
        be_active(server, user)
    server.post("/events", {"user": ANN, "item": "i9", "timestamp": time.time() + 3 * 3600})
    dancer("update", "live", "--erase", ANN, "--out", "live", "--overwrite")
    server.until(lambda: stored_users(store) == {"u1"})
    assert not in_process(shop_folder, store).worker.champion.loaded.model.knows(ANN)
    assert not server.post("/predict", {"user": ANN, "item": "i1"})["known"]


def test_an_event_from_a_fast_clock_brings_no_erased_user_back(shop_folder, in_process):
    server = in_process(shop_folder)
    event = {"item": "i9", "timestamp": time.time() + 120}
    server.post("/events", [event | {"user": user} for user in (ANN, "bob")])
    server.stop()
    model = recbole_dancer.load(shop_folder)
    model.erase(ANN)
    counts = model.update("store.db")
    assert (counts["rows"], counts["left_out"]) == (1, {})
    assert ANN not in model.users


@pytest.mark.parametrize("restored", ["store.db", "live"])
def test_restoring_one_backup_undoes_no_erasure(restored, shop_folder, in_process):
    server = in_process(shop_folder)
    be_active(server, ANN)
    server.stop()
    shutil.copytree(".", "../backup-" + Path.cwd().name)
    server = in_process(shop_folder)
    delete(server, "users", ANN)
    server.stop()

    Path(restored).rename("../replaced-" + Path.cwd().name)
    Path("../backup-" + Path.cwd().name, restored).rename(restored)
    assert files_that_hold(ANN, restored)
    server = in_process(shop_folder)
    assert not server.post("/predict", {"user": ANN, "item": "i1"})["known"]
    server.stop()
    assert not files_that_hold(ANN, ".")


def test_the_folder_is_rewritten_once_a_fit_has_left_it(shop_folder, in_process, caplog):
    server = in_process(shop_folder)
    with pytest.raises(InterruptedError), output_folder("live", FitResult.output_files, True):
        delete(server, "users", ANN)
        server.until(lambda: "may still hold erased users" in caplog.text)
        assert "--out" not in caplog.text
        raise InterruptedError
    server.until(lambda: ANN not in recbole_dancer.load("live").users)
    server.stop()
    assert not files_that_hold(ANN, "live")
