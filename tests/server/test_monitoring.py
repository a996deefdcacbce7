"""The metrics, the access log, and workers that end with their parent."""

import logging
import re
import shutil
import socket
import time
from pathlib import Path

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from recbole_dancer.serving.http.access_log import ACCESS_LOGGER

TOKEN = "a-secret-of-16-characters"


class Metrics:
    """One answer of /metrics."""

    def __init__(self, server, headers=None):
        self.text = server.client.get("/metrics", headers=headers).raise_for_status().text
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def total(self, name, **labels):
        return sum(
            sample.value
            for sample in self.samples
            if sample.name == f"dancer_{name}" and labels.items() <= sample.labels.items()
        )


def test_an_empty_list_is_counted_by_what_is_known_of_its_user(live, in_process):
    server = in_process(live)
    no_items = {"among": ["i1"], "exclude": ["i1"]}
    requests = [{"user": "u1", **no_items}, {"user": "new", **no_items}, no_items]
    assert [answer["items"] for answer in server.post("/recommend", requests)] == [[], [], []]
    metrics = Metrics(server)
    for user in ("known", "cold_start", "visitor"):
        assert metrics.total("lists_total", user=user) == 1


def test_the_metrics_count_what_was_served(live, in_process):
    server = in_process(live)
    known, *_ = server.post("/recommend", [{"user": "u1", "k": 4}, {"user": "new", "k": 2}, {}])
    click = {"user": "u1", "item": known["items"][0]["item"], "list_id": known["list_id"]}
    server.post("/events", [click | {"event_id": "once"}, {"user": "u1", "item": "i9"}])
    server.post("/events", [click | {"event_id": "once"}, click | {"event": "dislike"}])
    server.post("/recommend", {"k": 0}, status=422)

    metrics = Metrics(server)
    for user in ("known", "cold_start", "visitor"):
        assert metrics.total("lists_total", user=user, arm="champion", model="DancerRank") == 1
    assert metrics.total("impressions_total") == 4 + 2 + 10
    assert metrics.total("clicks_total", names_list="true") == 1
    assert metrics.total("clicks_total", names_list="false") == 1
    assert metrics.total("events_total", label="positive") == 2
    assert metrics.total("requests_total", route="/recommend", status="422") == 1
    assert metrics.total("request_seconds_count", route="/events") == 2
    assert metrics.total("model_info", version=known["model_version"]) == 1
    assert 3600 <= metrics.total("model_age_seconds") < 3 * 3600  # Its log ended an hour ago.
    assert metrics.total("store_up") == 1


def test_the_metrics_show_a_damaged_model_and_a_lost_store(live, in_process):
    server = in_process(live)
    assert Metrics(server).total("model_refused") == 0
    (live / "model" / "arrays.npz").write_bytes(b"cut short")
    server.until(lambda: Metrics(server).total("model_refused") == 1)
    Path("store.db").unlink()
    server.post("/events", {"user": "u1", "item": "i1"}, status=503)
    assert Metrics(server).total("store_up") == 0


def test_nothing_that_a_client_sends_reaches_the_metrics_or_the_log(live, in_process, caplog):
    server = in_process(live, token=TOKEN)
    bearer = {"Authorization": f"Bearer {TOKEN}"}
    with caplog.at_level(logging.INFO, ACCESS_LOGGER):
        logging.getLogger(ACCESS_LOGGER).addHandler(caplog.handler)
        assert server.client.get("/metrics").status_code == 401
        server.client.post("/recommend?user=alice", json={"user": "alice"}, headers=bearer)
        server.client.delete("/users/alice", headers=bearer)
        server.client.delete("/users/alice")
        server.client.request("ALICE", "/alice", headers=bearer)
        logging.getLogger(ACCESS_LOGGER).removeHandler(caplog.handler)
    records = dict.fromkeys(record for record in caplog.records if record.name == ACCESS_LOGGER)
    assert [re.sub(r" [\d.]+ms$", "", record.getMessage()) for record in records] == [
        "GET /metrics 401",
        "POST /recommend 200",
        "DELETE /users/{user} 200",
        "DELETE other 401",
        "other other 404",
    ]
    assert "alice" not in Metrics(server, bearer).text.lower()


@pytest.mark.slow
def test_the_access_log_goes_to_standard_output(live, serve, capfd):
    server = serve(live)
    server.post("/recommend", {"user": "u1"})
    server.health()  # The line is written just after the answer.
    assert " POST /recommend 200 " in capfd.readouterr().out


@pytest.mark.slow
def test_two_workers_agree_add_up_and_end_with_their_parent(live, serve, capfd):
    shutil.copytree(live, "next")
    server = serve(live, "--challenger", "next", "--share", 0.5, "--workers", 2)
    parent = psutil.Process(server.process.pid)
    children = parent.children()
    workers = [child for child in children if "spawn_main" in " ".join(child.cmdline())]
    assert len(workers) == 2

    # While one worker is paused, the other takes all requests.
    n_challenged = []
    for paused in workers:
        paused.suspend()
        server.post("/recommend", [{"user": f"u{n}"} for n in range(40)])
        metrics = Metrics(server)
        n_challenged.append(metrics.total("lists_total", arm="challenger"))
        paused.resume()
    assert metrics.total("lists_total") == 80
    assert metrics.total("request_seconds_count", route="/recommend") == 2
    assert 0 < n_challenged[0] < 40
    assert n_challenged[1] == 2 * n_challenged[0]
    assert re.search(r"^\d{4}-\S+ POST /recommend 200 [\d.]+ms$", capfd.readouterr().out, re.M)

    # A worker is a new process, which must know that it was started from the command line.
    server.post("/events", {"user": "u1", "item": "i1", "event": "purchse"})
    assert "fit on the store with --events." in server.log.read_text()

    server.process.kill()
    deadline = time.monotonic() + 120
    while server.log.read_text().count("Finished server process") < 2:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", server.port))
