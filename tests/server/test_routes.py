"""What the real server answers, and what it refuses."""

import json
from pathlib import Path

import pandas as pd
import pytest

import recbole_dancer
from recbole_dancer.errors import LogError
from recbole_dancer.serving.http.app import _error_response

JSON = {"Content-Type": "application/json"}


def test_each_route_gives_what_python_gives(shared_server, first_model):
    server = shared_server
    model = recbole_dancer.load(first_model)
    rules = {"k": 4, "where": {"price": "10..150"}, "at_most": {"kind": 2}, "boost": {"price": 0.3}}
    server.assert_lists_of(model, ["u3", "nobody"], exclude=["i40"], **rules)
    server.assert_lists_of(model, ["u3"], history=[{"item": "i4", "event": "purchase"}])
    visitor, explained = server.post(
        "/recommend", [{"history": ["i4"]}, {"user": "u3", "explain": True}]
    )
    visitor_items = [entry["item"] for entry in visitor["items"]]
    assert visitor_items == model.recommend(history=["i4"])["item"].tolist()
    top = model.recommend("u3", explain=True).iloc[0]
    assert explained["items"][0] == {
        key: top[key] for key in ("item", "score", "title", "because", "driver")
    }
    alike = server.post("/similar", {"item": "i3", **rules})["items"]
    assert [entry["item"] for entry in alike] == model.similar("i3", **rules)["item"].tolist()
    pairs = [{"user": "u3", "item": "i7"}, {"user": "u3", "item": "none"}]
    expected = model.predict(pd.DataFrame(pairs))[["prediction", "known"]]
    assert server.post("/predict", pairs) == expected.to_dict("records")
    plain = server.post("/recommend", {})
    assert (set(plain), len(plain["items"])) == ({"list_id", "model_version", "items"}, 10)
    assert "no training rows" in server.post("/recommend", {"user": 7})["warnings"][0]
    assert "no training rows" not in server.log.read_text()
    assert server.health()["model"] == "DancerRank"
    paths = server.client.get("/openapi.json").json()["paths"]
    assert set(paths) == {
        "/health",
        "/recommend",
        "/similar",
        "/predict",
        "/events",
        "/events/{event_id}",
        "/catalogue",
        "/users/{user}",
        "/items/{item}",
        "/withdrawn",
        "/metrics",
    }
    assert server.client.get("/docs").status_code == 200


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/recommend", {"user": "u3", "k": 1001}, "k: Input should be less than or equal to 1000"),
        ("/recommend", {"user": "u3", "k": True}, "k: Input should be a valid integer"),
        ("/recommend", [{"user": "u3"}] * 101, "at most 100 items"),
        ("/recommend", {"usr": "u3"}, "Unknown field 'usr'"),
        ("/recommend", {"user": 1e21}, "lost digits"),
        ("/recommend", {"user": "u3", "at": "soon"}, "not a date"),
        ("/recommend", {"user": "u3", "at": 10**400}, "not a date"),
        ("/recommend", {"user": "u3", "explore": 11}, "only k=10"),
        ("/recommend", {"user": "u3", "k": 51, "explain": True}, "at most 50"),
        ("/recommend", {"user": "u3", "where": {"prize": 1}}, "Did you mean 'price'"),
        ("/recommend", {"user": "u3", "boost": {"price": float("nan")}}, "finite"),
        ("/recommend", {"user": "\ud800"}, "user"),
        ("/recommend", "u3", "valid dictionary"),
        ("/similar", {"item": "none"}, "knows no item"),
        ("/predict", {"user": "u3", "item": "i1", "sd": True}, "no standard deviation"),
        ("/events", [{"user": "u3"}], "0.item: Field required"),
        ("/events", [{"user": " ", "item": "i1"}], "at least 1 character"),
        ("/events", [{"user": "a\0", "item": "i1"}], "NUL"),
        ("/events", [{"user": "u3", "item": "i1"}] * 1001, "at most 1000"),
        ("/events", [{"user": "u3", "item": "i1", "timestamp": "2999-01-01"}], "over a day ahead"),
        ("/events", [{"user": "u3", "item": "i1", "timestamp": "noon"}], "not a date"),
        ("/events", [{"user": "u3", "item": "i1", "timestamp": "0001-01-01"}], "before 1970"),
        ("/catalogue", [{"item": "i1", "price": {"a": 1}}], "price"),
    ],
)
def test_bad_input_gets_its_cause(shared_server, path, body, cause):
    response = shared_server.client.post(path, content=json.dumps(body), headers=JSON)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert shared_server.health()["updates"] == 0


@pytest.mark.parametrize(
    ("path", "body", "detail"),
    [
        ("/recommend", '{"k": 1,}', "The body is not valid JSON. Look at its character "),
        ("/recommend", '{"history": "i1"}', "body.history: Input should be a valid list."),
        (
            "/recommend",
            '{"where": {"price": {"max": 9}}}',
            "body.where.price: Input should be a valid string or boolean or integer or number or "
            "list.",
        ),
        (
            "/events",
            '[{"user-id": "u3", "item": "i1"}]',
            "body.0: Unknown field 'user-id'. body.0.user: Field required. The page /docs lists "
            "each route's fields.",
        ),
    ],
)
def test_each_bad_field_is_named_once(shared_server, path, body, detail):
    answer = shared_server.client.post(path, content=body, headers=JSON).json()
    assert answer["detail"].startswith(detail)
    assert answer["detail"].count("body") == detail.count("body")


def test_two_numbers_that_were_meant_as_a_range_get_a_warning(shared_server):
    answer = shared_server.post("/recommend", {"where": {"price": [10.01, 150.01]}})
    assert answer["items"] == []
    assert answer["warnings"] == ["No item has exactly that price. Write a range as low..high."]
    assert "warnings" not in shared_server.post("/recommend", {"where": {"price": "10.01..150.01"}})


@pytest.mark.parametrize("key", ["among", "exclude", "titles", "history"])
def test_no_request_can_name_a_file(shared_server, key):
    file = Path("items.csv").absolute()
    file.write_text("item,title\ni5,Secret\n")
    assert key in shared_server.post("/recommend", {"user": "u3", key: str(file)}, 422)["detail"]
    assert shared_server.post("/recommend", {"user": "u3", "among": [str(file)]})["items"] == []


def test_bodies_are_bounded_and_pages_of_other_sites_are_kept_out(shared_server):
    post = shared_server.client.post
    long = b" " * (1 << 20) + b"{}"
    assert post("/recommend", content=long, headers=JSON).status_code == 413
    assert post("/recommend", content=iter([long]), headers=JSON).status_code == 413
    assert post("/recommend", content=b"{", headers=JSON).status_code == 422
    assert post("/recommend", content=b"{}").status_code == 415
    assert post("/recommend", json={}, headers={"Host": "shop.example"}).status_code == 403


def test_any_address_but_loopback_needs_a_token(live, dancer, serve):
    assert "RECBOLE_DANCER_TOKEN" in dancer("serve", live, "--host", "0.0.0.0", status=2).output
    token = "a-long-enough-secret"
    server = serve(live, env={"RECBOLE_DANCER_TOKEN": token})
    for header, status in ((None, 401), ("Bearer wrong", 401), (f"Bearer {token}", 200)):
        headers = {"Authorization": header} if header else {}
        assert server.client.post("/recommend", json={}, headers=headers).status_code == status
    assert Path("live.store.db").exists()


def test_a_wrong_folder_or_store_stops_the_start(live, dancer):
    assert "does not exist" in dancer("serve", "nothing", status=2).output
    assert "cannot be the store" in dancer("serve", live, "--store", "no/such.db", status=2).output
    assert "takes a SQLite file" in dancer("serve", live, "--store", "mysql://h/a", status=2).output


def test_advice_to_a_client_is_the_same_under_python_as_under_the_command_line():
    response = _error_response(None, LogError("Pass --click-column none."))
    detail = json.loads(response.body)["detail"]
    assert detail == "Pass --click-column none. Those are options of the model's fit."


def test_ids_are_text_although_the_model_was_fitted_on_integers(in_process):
    log = pd.DataFrame({"user": [1, 2, 2, 3, 3], "item": [7, 7, 8, 7, 8]})
    recbole_dancer.fit("RecentPop", log=log, out="live")
    answer = in_process("live").client.post("/recommend", json={"user": 1})
    assert [entry["item"] for entry in answer.json()["items"]] == ["8"]
