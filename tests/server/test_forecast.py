"""A RecBole ranker under `debias: dancer`, in the real server."""

import time

import pandas as pd

import recbole_dancer


def test_events_move_the_forecast_and_bring_in_a_new_item(serve, history):
    log = history.drop(columns="event")
    recbole_dancer.fit("EASE", log=log, debias="dancer", forecast_power=2, out="ease")
    server = serve("ease", "--store", "store.db")
    now = int(time.time()) - 60
    users = [user for user in log.user.unique() if user != "u3"]
    events = [{"user": user, "item": "scoop", "timestamp": now} for user in users]
    server.post("/events", events)

    model = recbole_dancer.load("ease")
    model.update(pd.DataFrame(events))
    server.assert_lists_of(model, ["u3"])
    assert server.post("/recommend", {"user": "u3"})["items"][0]["item"] == "scoop"
