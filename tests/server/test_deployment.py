"""The files in deploy/ work, as far as that can be tried without Docker or a running systemd."""

import configparser
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml

import recbole_dancer
from tests.conftest import skip_or_fail_in_ci
from tests.manual.addresses import SHOP_DATABASE, Addresses
from tests.postgres import free_port

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
UNITS = ["dancer.service", "dancer-refit.service", "dancer-refit.timer"]
INSTALLED_PROGRAM = "/opt/dancer/bin/recbole-dancer"
PROGRAM = str(Path(sys.executable).with_name("recbole-dancer"))
TOKEN = "a-token-of-enough-characters"


def find_program(name):
    return shutil.which(name) or skip_or_fail_in_ci(f"needs {name}")


def wait_for(get_value):
    """Return the function's first true result. A server that is not yet up gives none."""
    deadline = time.monotonic() + 180
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if value := get_value():
                return value
        time.sleep(0.2)
    pytest.fail("It did not happen in time.")


def client_for(port):
    return httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False)


@pytest.fixture
def start():
    """A function that starts a command in the background, until the test ends."""
    processes = []

    def start(command, variables=None):
        environment = os.environ | (variables or {})
        processes.append(subprocess.Popen(command, env=environment, start_new_session=True))
        return processes[-1]

    yield start
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


# systemd


def unit_command(name, settings):
    """Return a service's command, with its variables filled in word by word, as systemd does."""
    unit = configparser.RawConfigParser()
    unit.read(DEPLOY / name)
    program, *arguments = shlex.split(unit["Service"]["ExecStart"])
    assert program == INSTALLED_PROGRAM
    return [PROGRAM, *(Template(word).substitute(settings) for word in arguments)]


def test_systemd_accepts_the_units():
    for name in UNITS:
        Path(name).write_text((DEPLOY / name).read_text().replace(INSTALLED_PROGRAM, PROGRAM))
    command = [
        find_program("systemd-analyze"),
        "verify",
        *(Path(name).absolute() for name in UNITS),
    ]
    verified = subprocess.run(command, capture_output=True, text=True)
    assert verified.returncode == 0, verified.stderr
    assert "dancer" not in verified.stderr  # An unknown key is only a warning.


@pytest.mark.slow
def test_the_units_serve_refit_and_stop(start, postgres, sample_files):
    settings = dict(re.findall(r"^(\w+)=(.*)", (DEPLOY / "dancer.env").read_text(), re.MULTILINE))
    assert settings["ORDERS"] == SHOP_DATABASE
    assert settings["HOST"] == "127.0.0.1"
    settings["ORDERS"] = Addresses(sample_files, lambda: postgres).rewrite(SHOP_DATABASE)
    settings["PORT"] = str(free_port())
    recbole_dancer.fit(
        "RecentPop", log=settings["ORDERS"], query="orders", catalogue_query="products", out="live"
    )

    server = start(unit_command("dancer.service", settings), settings)
    client = client_for(settings["PORT"])
    first_version = wait_for(lambda: client.get("/health").json())["model_version"]
    client.post("/events", json={"user": "newcomer", "item": "pro-tent"}).raise_for_status()

    refit = unit_command("dancer-refit.service", settings)
    subprocess.run(refit, env=os.environ | settings, check=True)
    refitted = recbole_dancer.load("live")
    assert refitted.knows(["newcomer", "c12"])
    assert refitted.version != first_version
    wait_for(lambda: client.get("/health").json()["model_version"] == refitted.version)

    server.terminate()
    assert server.wait(60) in (0, -signal.SIGTERM)  # systemd counts both as a clean stop.
    assert [path.name for path in Path().glob("live.store.db*")] == ["live.store.db"]


# Docker


def instructions(name):
    return re.findall(rf"^{name} (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)


@pytest.mark.slow
def test_the_files_that_docker_copies_build_the_package():
    sent_to_docker = re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    Path("src").mkdir()
    for instruction in instructions("COPY"):
        *sources, target = instruction.split()
        for source in sources:
            assert source in sent_to_docker
            copy = shutil.copytree if (ROOT / source).is_dir() else shutil.copy
            copy(ROOT / source, target.lstrip("/"))

    subprocess.run([sys.executable, "-m", "build", "--wheel", "src"], check=True)
    (wheel,) = Path("src/dist").glob("*.whl")
    assert "recbole_dancer/serving/http/launch.py" in zipfile.ZipFile(wheel).namelist()


@pytest.mark.slow
def test_the_images_command_serves_and_its_health_check_tells(start, sample_files):
    recbole_dancer.fit("RecentPop", log=sample_files / "orders.csv", out="live")
    port = free_port()

    def on_loopback(instruction):
        words = instruction[instruction.index("[") :]
        return json.loads(words.replace("0.0.0.0", "127.0.0.1").replace("8000", str(port)))

    assert instructions("ENTRYPOINT") == ['["recbole-dancer"]']
    _, *check_arguments = on_loopback(*instructions("HEALTHCHECK"))
    health_check = [sys.executable, *check_arguments]

    server = start([PROGRAM, *on_loopback(*instructions("CMD"))], {"RECBOLE_DANCER_TOKEN": TOKEN})
    client = client_for(port)
    wait_for(lambda: client.get("/health").is_success)
    assert subprocess.run(health_check).returncode == 0
    assert client.post("/recommend", json={}).status_code == 401
    answer = client.post("/recommend", json={}, headers={"Authorization": f"Bearer {TOKEN}"})
    assert len(answer.json()["items"]) == 10

    server.terminate()
    server.wait(60)
    assert subprocess.run(health_check).returncode == 1


# Prometheus

LATENCY = 'dancer_request_seconds_bucket{{route="/recommend",le="{}"}}'
# Series in promtool's notation: "5+2x800" starts at 5, and grows by 2 in each of 800 minutes.
HEALTHY = {
    'up{job="dancer"}': "1+0x800",
    "dancer_store_up": "1+0x800",
    'dancer_events_total{label="positive"}': "0+5x800",
    "dancer_model_age_seconds": f"{14 * 3600}+60x800",
    "dancer_model_refused": "0+0x800",
    'dancer_requests_total{route="/recommend",status="200"}': "0+1000x800",
    'dancer_requests_total{route="/health",status="200"}': "0+5000x800",
    'dancer_requests_total{route="/events",status="503"}': "0+10x800",
    LATENCY.format("0.25"): "0+995x800",
    LATENCY.format("0.5"): "0+1000x800",
    LATENCY.format("+Inf"): "0+1000x800",
}
FAULTS = {
    "DancerServerDown": {'up{job="dancer"}': "0+0x800"},
    "DancerStoreDown": {"dancer_store_up": "0+0x800"},
    "DancerEventsStopped": {'dancer_events_total{label="positive"}': "0+5x30 150+0x770"},
    "DancerModelStale": {"dancer_model_age_seconds": f"{24 * 3600}+60x800"},
    "DancerModelRefused": {"dancer_model_refused": "1+0x800"},
    "DancerErrors": {'dancer_requests_total{route="/events",status="503"}': "0+100x800"},
    "DancerSlowLists": {LATENCY.format("0.25"): "0+950x800"},
}


def alert_rules():
    (group,) = yaml.safe_load((DEPLOY / "alerts.yml").read_text())["groups"]
    return {rule["alert"]: rule["expr"] for rule in group["rules"]}


def monitoring_page():
    return (ROOT / "docs/guide/monitoring.md").read_text(encoding="utf-8")


def test_the_manual_and_the_tests_cover_every_alert():
    assert re.findall(r"^\| `(Dancer\w+)`", monitoring_page(), re.MULTILINE) == list(alert_rules())
    assert list(FAULTS) == list(alert_rules())


@pytest.mark.parametrize("alert", [None, *FAULTS])
def test_each_fault_fires_its_alert_and_no_other(alert):
    series = HEALTHY | FAULTS.get(alert, {})
    firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1}] if alert else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "13h", "exp_samples": firing}],
    }
    suite = {"rule_files": [str(DEPLOY / "alerts.yml")], "tests": [case]}
    Path("test.yml").write_text(yaml.safe_dump(suite))
    subprocess.run([find_program("promtool"), "test", "rules", "test.yml"], check=True)


def test_the_manuals_configuration_is_valid():
    (shown,) = re.findall(r"```yaml\n(.*?)```", monitoring_page(), re.DOTALL)
    Path("prometheus.yml").write_text(shown.replace("/etc/prometheus/", ""))
    Path("dancer-token").write_text(TOKEN)
    shutil.copy(DEPLOY / "alerts.yml", ".")
    subprocess.run([find_program("promtool"), "check", "config", "prometheus.yml"], check=True)


@pytest.mark.slow
def test_a_real_prometheus_answers_every_query(start, serve, sample_files):
    prometheus_program = find_program("prometheus")
    recbole_dancer.fit("RecentPop", log=sample_files / "orders.csv", out="live")
    server = serve("live")
    configuration = (DEPLOY / "prometheus.yml").read_text()
    configuration = configuration.replace("localhost:8000", f"127.0.0.1:{server.port}")
    Path("prometheus.yml").write_text(configuration.replace("15s", "1s"))
    shutil.copy(DEPLOY / "alerts.yml", ".")
    port = free_port()
    flags = {
        "config.file": "prometheus.yml",
        "storage.tsdb.path": "data",
        "web.listen-address": f"127.0.0.1:{port}",
    }
    start([prometheus_program, *(f"--{name}={value}" for name, value in flags.items())])
    prometheus = client_for(port)
    wait_for(lambda: prometheus.get("/-/ready").is_success)

    def has_value_after_traffic(query):
        """Send one round of requests, and return whether the query then gives a finite number."""
        answer = server.post("/recommend", {"user": "stranger"})
        click = {"user": "c12", "item": "pro-tent", "list_id": answer["list_id"]}
        server.post("/events", click)
        server.post("/recommend", {"k": 0}, status=422)
        response = prometheus.get("/api/v1/query", params={"query": query}).raise_for_status()
        return any(row["value"][1] != "NaN" for row in response.json()["data"]["result"])

    dashboard = re.findall(r"\| `(.*dancer_.*)` \|$", monitoring_page(), re.MULTILINE)
    assert len(dashboard) == 5
    # Without its threshold, an alert's expression must have a value on a healthy server too.
    watched = [re.split(r"\s(?:==|>)\s", rule)[0] for rule in alert_rules().values()]
    for query in dashboard + watched:
        wait_for(lambda query=query: has_value_after_traffic(query))
