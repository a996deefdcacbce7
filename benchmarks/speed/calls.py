"""The verbs, methods and routes, timed through each interface and ranked by their gaps."""

import http.client
import json
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import click
import pandas as pd

from benchmarks.options import logs_option
from benchmarks.speed.call_table import CALLS, Call, Floor, Request, Workspace
from benchmarks.speed.http_clients import Server, running, running_bare
from benchmarks.speed.implicit_peer import ImplicitPeer
from benchmarks.speed.measuring import DANCER, cost_of, median_seconds
from benchmarks.speed.synthetic import ShopFiles, shop_files

INTERFACES = ("python", "command", "http")
_COLUMNS = ["seconds", "peak GB", "floor", "floor seconds", "start"]
Timing = dict[str, object]


def floor_seconds(shop: ShopFiles) -> dict[Floor, float]:
    peer = ImplicitPeer(shop.clicks)
    return {
        Floor.READ: median_seconds(partial(pd.read_csv, shop.clicks)),
        Floor.FIT: median_seconds(peer.fit),
        Floor.ALL_LISTS: peer.seconds_of_all_lists(),
        Floor.ALL_SIMILAR: peer.seconds_of_all_similar_items(),
        Floor.ONE_LIST: peer.seconds_of_one_list(),
    }


def request_seconds(server: Server, next_request: Callable[[], Request]) -> float:
    """Return the median time of one client's request, over a connection that stays open."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:

        def send() -> None:
            method, path, body = next_request()
            content = None if body is None else json.dumps(body)
            connection.request(method, path, content, {"Content-Type": "application/json"})
            response = connection.getresponse()
            answer = response.read()
            if response.status != 200:
                raise RuntimeError(f"{method} {path} got {response.status}: {answer!r}")

        return median_seconds(send)


def time_python(chosen: list[Call], workspace: Workspace) -> Iterator[tuple[Call, Timing]]:
    for call in chosen:
        if call.python:
            yield call, {"seconds": median_seconds(partial(call.python, workspace)), "start": 0.0}


def time_commands(chosen: list[Call], workspace: Workspace) -> Iterator[tuple[Call, Timing]]:
    start = median_seconds(partial(cost_of, sys.executable, "-c", "import pandas, scipy.sparse"))
    for call in chosen:
        if call.command:
            line = call.command.format_map(workspace.placeholders())
            cost = cost_of(*DANCER, *shlex.split(line))
            yield call, {"seconds": cost.seconds, "peak GB": cost.peak_gb, "start": start}


def time_routes(chosen: list[Call], workspace: Workspace) -> Iterator[tuple[Call, Timing]]:
    with running_bare("bare_coroutine") as bare:
        start = request_seconds(bare, lambda: ("POST", "/bare", {}))
    with running(*DANCER, "serve", workspace.served_folder()) as server:
        for call in chosen:
            if call.http:
                seconds = request_seconds(server, partial(call.http, workspace))
                yield call, {"seconds": seconds, "start": start}


def time_calls(shop: ShopFiles, chosen: list[Call], interfaces: tuple[str, ...]) -> pd.DataFrame:
    """Return a row for each call and interface. `start` is what the interface alone must cost."""
    timers = {"python": time_python, "command": time_commands, "http": time_routes}
    floors = floor_seconds(shop)
    timings = []
    with tempfile.TemporaryDirectory() as scratch:
        workspace = Workspace(shop, Path(scratch))
        for interface in interfaces:
            for call, timing in timers[interface](chosen, workspace):
                names = {"call": call.name, "through": interface, "floor": call.floor.value}
                timings.append(names | timing | {"floor seconds": floors[call.floor]})
                print(f"{call.name}, {interface}: {timing['seconds']:.3g} s", file=sys.stderr)
    return pd.DataFrame(timings).set_index(["call", "through"]).reindex(columns=_COLUMNS)


@click.command()
@logs_option
@click.option("--rows", default=200_000, show_default=True, help="The rows of the larger shop.")
@click.option("--through", type=click.Choice(INTERFACES), multiple=True, default=INTERFACES)
@click.option("--only", metavar="REGEX", default="", help="Time only the calls that match it.")
@click.option("--items", type=int, help="Give both shops this many items.")
def calls(logs: Path, rows: int, through: tuple[str, ...], only: str, items: int | None) -> None:
    """The verbs, methods and routes, on a shop and on one a tenth of its size.

    The smaller shop has a tenth of the rows, of the users and, without --items, of the items. The
    gap is the time on the larger shop over that of its floor, which is the nearest thing that
    implicit or pandas does. A command's floor includes starting Python with pandas and SciPy, and
    a route's includes a bare FastAPI route.
    """
    chosen = [call for call in CALLS if re.search(only, call.name)]
    small = time_calls(shop_files(rows // 10, logs, items), chosen, through)
    large = time_calls(shop_files(rows, logs, items), chosen, through)
    table = large[["seconds", "floor"]].assign(
        gap=large["seconds"] / (large["floor seconds"] + large["start"]),
        **{
            "time grows": large["seconds"] / small["seconds"],
            "floor grows": large["floor seconds"] / small["floor seconds"],
            "peak GB": large["peak GB"],
            "memory grows": large["peak GB"] / small["peak GB"],
        },
    )
    ranked = table.sort_values("gap", ascending=False).reset_index()
    print(ranked.to_markdown(index=False, floatfmt=".3g").replace(" nan ", "     "))
