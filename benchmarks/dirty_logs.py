"""What mistyped dates cost the lists, and which nightly refreshes are accepted.

    python benchmarks/dirty_logs.py DATA_FOLDER strays
    python benchmarks/dirty_logs.py DATA_FOLDER refreshes

`strays` fits on the first 90% of each log, with some rows redated, and gives NDCG@10 on the real
later rows as a change from that of the clean log. `refreshes` runs `fit --like` on thirty nights
in a row, and then on broken exports of the last one.
"""

import argparse
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from lists import DAY, LOGS, ndcg, read_clicks, split_by_time
from tabulate import tabulate

import recbole_dancer

MODELS = ("DancerRank", "ExposureMF", "RecentPop")
FEW = 5
NIGHTS = 30
WINDOW = 60 * DAY


def damaged_logs(past: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield copies of the log with some rows redated, each with a label."""
    rng = np.random.default_rng(0)
    end = past.time.max()

    def redated(count: int, time: float) -> pd.DataFrame:
        times = past.time.to_numpy(copy=True)
        times[rng.choice(len(past), count, replace=False)] = time + rng.uniform(0, 3600, count)
        return past.assign(time=times)

    for days in (3, 30, 300):
        yield f"{FEW} rows {days} days late", redated(FEW, end + days * DAY)
    for year in (1900, 2099):
        yield f"1% in {year}", redated(len(past) // 100, pd.Timestamp(year, 1, 1).timestamp())
    yield "1% a year on", past.assign(time=past.time + 365 * DAY * (rng.random(len(past)) < 0.01))
    is_busiest_user = past.user == past.user.value_counts().index[0]
    yield "one client, 300 days ahead", past.assign(time=past.time + 300 * DAY * is_busiest_user)
    for name, days, count in (("a quiet night", 0.4, 3), ("a holiday", 21, len(past) // 200)):
        is_last = np.arange(len(past)) >= len(past) - count
        yield f"Sound: {name}", past.assign(time=past.time + days * DAY * is_last)


def strays(folder: Path) -> None:
    table: dict[str, dict[str, str]] = {}
    for name in ("online-retail", "movietweetings"):
        past, later = split_by_time(read_clicks(folder / LOGS[name]), 0.9, 1)
        for model in MODELS:
            clean = ndcg(
                recbole_dancer.fit(model, log=past).model.recommend, past, later, repeats=False
            )
            table.setdefault("Clean", {})[f"{name}, {model}"] = f"{clean.mean():.3f}"
            for damage, rows in damaged_logs(past):
                result = recbole_dancer.fit(model, log=rows)
                change = (
                    ndcg(result.model.recommend, past, later, repeats=False).mean() / clean.mean()
                    - 1
                )
                left_out = result.summary["data"]["left_out"]
                row = table.setdefault(damage, {})
                row[f"{name}, left out"] = str(left_out.get("stray_time", 0))
                row[f"{name}, {model}"] = f"{change:+.1%}"
    print(tabulate(pd.DataFrame(table).T.fillna(""), "keys", "github", disable_numparse=True))


def broken_exports(rows: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    end = rows.time.max()
    yield "a week old", rows[rows.time < end - 7 * DAY]
    yield "20 rows", rows[-20:]
    yield "a fortnight missing", rows[~rows.time.between(end - 21 * DAY, end - 7 * DAY)]
    yield "other user ids", rows.assign(user="new" + rows.user)
    yield "other item ids", rows.assign(item="new" + rows["item"])
    yield "no times", rows.drop(columns="time")


def refreshes(folder: Path) -> None:
    feed = pd.read_csv(folder / "deskdrop/events.csv.gz", dtype={"contentId": str, "personId": str})
    feed = feed.set_axis(["time", "event", "item", "user"], axis=1).sort_values("time")
    shop = read_clicks(folder / LOGS["online-retail"])
    table_rows = []
    # The first thirty nights of each log include Christmas.
    for name, rows, options, first_nights in (
        ("deskdrop", feed, {"events": "view=1,like=3,bookmark=3"}, ("2016-12-15", "2017-01-29")),
        ("online-retail", shop, {}, ("2010-12-15", "2011-11-09")),
    ):
        for first_night, window in zip(first_nights, (np.inf, WINDOW), strict=True):
            nights = pd.Timestamp(first_night).timestamp() + DAY * np.arange(NIGHTS + 1)
            exports = [rows[rows.time.between(end - window, end)] for end in nights]
            with tempfile.TemporaryDirectory() as live:
                recbole_dancer.fit(log=exports[0], out=live, **options)
                accepted = sum(is_accepted(live, export) for export in exports[1:])
                before = recbole_dancer.load(live).recommend()
                broken_accepted = [
                    how for how, export in broken_exports(exports[-1]) if is_accepted(live, export)
                ]
                is_kept = recbole_dancer.load(live).recommend().equals(before)
            export = "all rows" if window == np.inf else f"the last {window / DAY:g} days"
            table_rows.append(
                [
                    name,
                    export,
                    f"{accepted} of {NIGHTS}",
                    ", ".join(broken_accepted) or "none",
                    "yes" if is_kept else "no",
                ]
            )
    headers = ["Log", "Export", "Sound ones accepted", "Broken ones accepted", "Same lists after"]
    print(tabulate(table_rows, headers, "github"))


def is_accepted(live: str, export: pd.DataFrame) -> bool:
    try:
        recbole_dancer.fit(like=live, log=export, out=live, overwrite=True)
    except recbole_dancer.DancerError as error:
        print(error, flush=True)
        return False
    return True


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("study", choices=("strays", "refreshes"))
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    {"strays": strays, "refreshes": refreshes}[arguments.study](arguments.folder)


if __name__ == "__main__":
    main()
