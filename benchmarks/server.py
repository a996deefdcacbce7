"""What the server adds to the Python call, and whether its memory stays level.

    python benchmarks/server.py LOGS [--store URL] [--requests 100000]

DancerRank is fitted on a synthetic log with 50,000 items. A round is one event and then one list
for its user. One client sends the rounds in turn to the server, to Python, and to a bare FastAPI
route. Then four clients at once measure the throughput of two workers, and the memory of one.
"""

import http.client
import json
import logging
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import lists
import numpy as np
import psutil
from fastapi import FastAPI
from lists_against_implicit import inter_file
from measuring import DANCER, Size, parser_with_folder, print_machine_load
from threadpoolctl import threadpool_limits

import recbole_dancer

SIZE = Size(2_000_000, 40_000, 50_000, clicks=True, long_tail=False)
ROUNDS = 2000
CLIENTS = 4
bare = FastAPI()


@bare.post("/{path}")
def echo(body: list[dict] | dict) -> dict:
    return {"items": []}


class Client:
    def __init__(self, port: int) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port)

    def post(self, path: str, body: object) -> None:
        self._connection.request(
            "POST", path, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        response = self._connection.getresponse()
        assert response.read() and response.status == 200

    def round(self, user: str, item: str) -> None:
        self.post("/events", [{"user": user, "item": item}])
        self.post("/recommend", {"user": user})


@contextmanager
def running(*command: object) -> Iterator[tuple[int, psutil.Process]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = psutil.Popen(
        [*map(str, command), "--port", str(port)],
        cwd=Path(__file__).parent,
        stderr=subprocess.DEVNULL,
    )
    try:
        for _ in range(600):
            time.sleep(0.5)
            with suppress(OSError):
                Client(port).post("/recommend", {})
                break
        time.sleep(5)  # for a second worker
        yield port, process
    finally:
        process.terminate()
        process.wait()


def under_load(port: int, pairs: np.ndarray) -> float:
    """Return the requests a second."""

    def send(share: np.ndarray) -> None:
        client = Client(port)
        for pair in share:
            client.round(*pair)

    started = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(send, np.array_split(pairs, CLIENTS)))
    return 2 * len(pairs) / (time.perf_counter() - started)


def main() -> None:
    parser = parser_with_folder(__doc__)
    parser.add_argument("--store", help="an empty PostgreSQL database, in place of SQLite")
    parser.add_argument(
        "--requests", type=int, default=100_000, help="over which memory is watched"
    )
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    file = inter_file(SIZE.dataset(arguments.folder), arguments.folder).absolute()
    folder = file.parent / "fit"
    if not folder.exists():
        recbole_dancer.fit("DancerRank", log=file, out=folder)
    model = recbole_dancer.load(folder)
    rows = lists.read_clicks(file)
    rng = np.random.default_rng(0)
    print(model)
    threadpool_limits(1)  # as in the server
    print_machine_load()

    def draw_pairs(count: int) -> np.ndarray:
        return np.column_stack(
            [rng.choice(rows[column].to_numpy(), count) for column in ("user", "item")]
        )

    def in_python(user: str, item: str) -> None:
        model.update([{"user": user, "item": item}])
        model.recommend(user)

    with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
        serve = (
            *DANCER,
            "serve",
            folder,
            "--store",
            arguments.store or Path(scratch, "store.db").absolute(),
        )
        plain = sys.executable, "-m", "uvicorn", "server:bare", "--no-access-log"
        with running(*serve) as (port, process), running(*plain) as (bare_port, _):
            sides = {
                "Server": Client(port).round,
                "Python": in_python,
                "Bare route": Client(bare_port).round,
            }
            seconds = np.zeros((ROUNDS, len(sides)))
            for round_seconds, pair in zip(seconds, draw_pairs(ROUNDS), strict=True):
                for n, side in enumerate(sides.values()):
                    started = time.perf_counter()
                    side(*pair)
                    round_seconds[n] = time.perf_counter() - started
            medians, tails = 1000 * np.percentile(seconds[20:], [50, 99], axis=0)
            for name, median, tail in zip(sides, medians, tails, strict=True):
                print(f"{name}: median {median:.1f} ms, 99th percentile {tail:.1f} ms")
            print(
                f"The server over Python plus the bare route: {medians[0] / medians[1:].sum():.2f}"
            )
            rate = under_load(bare_port, draw_pairs(ROUNDS))
            print(f"The bare route: {rate:,.0f} requests a second")
            for tenth in range(1, 11):
                rate = under_load(port, draw_pairs(arguments.requests // 20))
                memory = process.memory_info().rss / 1e6
                print(
                    f"{tenth}0% of the requests: {memory:.0f} MB, {rate:.0f} a second",
                    flush=True,
                )
        with running(*serve, "--workers", 2) as (port, _):
            print(f"Two workers: {under_load(port, draw_pairs(ROUNDS)):.0f} requests a second")


if __name__ == "__main__":
    main()
