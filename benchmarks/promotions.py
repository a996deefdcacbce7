"""What promotions do to lists and to offline scores, and what discounting them restores.

    python benchmarks/promotions.py DATA_FOLDER [--only lists order mailer] [--draws 3]

A promotion offers five middling items to 15% of the users, each of whom takes each with the
chance 0.6. Models train on the first 90% of a log, and the truth is NDCG@10 on the clean rest.

`lists`: DancerRank is fitted on the day after a promotion of three days.
`order`: the promotion falls in the window that a backtest tests. Do offline scores of the promoted
log still order six models as the truth does?
`mailer`: the real promotions of The Complete Journey.
"""

import argparse
import logging
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from lists import DAY, LOGS, ndcg, read_clicks, split_by_time, train
from tabulate import tabulate

import recbole_dancer
from recbole_dancer.data.campaigns import ended_campaigns, find_campaigns, first_of_each_pair
from recbole_dancer.evaluation.reweighting import Reweighting
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import read_request
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.readers.log import read_log
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.drift.leave_one_out import LeaveOneOut

HORIZONS = {"online-retail": 14, "movietweetings": 6, "ifdb": 180}  # in days
PATHS = {**LOGS, "ifdb": "ifdb/played.csv.gz"}
MODELS = ["Pop", "RecentPop", "ItemKNN", "iALS", "SessionKNN", "ExposureMF"]
BATCH_ONLY = {"replay_queries": 0}  # This saves time, and changes no batch list.


def with_promotion(
    past: pd.DataFrame, start: float, end: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the log with a promotion, and the file that names it."""
    rng = np.random.default_rng(seed)
    users = past["user"][past["time"] < start].unique()
    counts = past[past["time"] < start - 2 * (end - start)].groupby("item")["user"].nunique()
    middling = counts.sort_values(ascending=False, kind="stable").index[200:600]
    items = rng.choice(middling, 5, replace=False)
    reached = rng.choice(users, int(0.15 * len(users)), replace=False)
    rows = pd.DataFrame({"user": reached.repeat(5), "item": np.tile(items, len(reached))})
    rows["time"] = rng.uniform(start, end, len(reached)).repeat(5).round()
    log = pd.concat([past, rows[rng.random(len(rows)) < 0.6]]).sort_values("time", kind="stable")
    return log, pd.DataFrame({"item": items, "start": np.floor(start), "end": np.ceil(end)})


def lists_after(folder: Path, draws: int) -> None:
    """Print what `promotions="auto"` costs on clean logs, and what it saves on a promoted one."""

    def scored(log: pd.DataFrame, items: Any = (), **settings: Any) -> tuple[float, float]:
        recommend = train("DancerRank", log, repeats=False, **BATCH_ONLY, **settings)
        share = recommend(past["user"].unique()[:1000])["item"].isin(items).mean()
        return ndcg(recommend, past, later, repeats=False).mean(), share

    table = []
    for name in ("ml-latest-small", "ml-100k", "ifdb", "movietweetings", "online-retail"):
        past, later = split_by_time(read_clicks(folder / PATHS[name]), 0.9, 1)
        clean = scored(past)[0]
        table.append([name, clean, scored(past, promotions="auto")[0] / clean - 1])
    print(
        tabulate(
            table, ["Clean log", "NDCG@10", "With auto"], "github", floatfmt=("", ".3f", "+.1%")
        )
    )

    end = past["time"].max() - DAY
    rows = []
    for seed in range(draws):
        log, named = with_promotion(past, end - 3 * DAY, end, seed)
        for label, promotions in (("Ignored", None), ("Named", named), ("Found", "auto")):
            score, share = scored(log, named["item"], promotions=promotions)
            rows.append((label, score / clean, share))
    kept = pd.DataFrame(rows, columns=["how", "kept", "share"]).groupby("how", sort=False)
    table = kept.agg(mean=("kept", "mean"), least=("kept", "min"), share=("share", "mean"))
    headers = ["The promotion is", "NDCG kept", "At the least", "Its items' share of the lists"]
    print(tabulate(table, headers, "github", floatfmt=".1%"), flush=True)


def backtest(log: pd.DataFrame, days: int, *metrics: str, **settings: Any) -> list[dict]:
    """Return each model's test score under each of the metrics, in a backtest of one window."""
    options = {"windows": 1, "horizon": f"{days}d", "metrics": list(metrics), **settings}
    source, user_settings = read_request({"log": log, **options})
    experiment = Experiment.open(source, "RecentPop", user_settings, MODELS)
    scores = {model: experiment.test(model).tested.test.metrics for model in MODELS}
    return [{model: scores[model][f"{name.lower()}@10"] for model in MODELS} for name in metrics]


def offline_scores(log: pd.DataFrame, days: int, start: float, named: pd.DataFrame) -> dict:
    """Return each way of scoring, with each model's score under it."""
    plain, reweighted = backtest(log, days, "NDCG", "ReweightedNDCG", reference_date=start)
    protocol = LeaveOneOut.open(DataSource(log=log), MODELS, UserSettings(), "NDCG", 10)
    isolated = protocol.score_models(np.inf, Reweighting.fit(protocol.pairs, start), rounds=1)
    return {
        "Leave one out": {model: estimates[0].value for model, estimates in isolated.items()},
        "Leave one out, reweighted": {
            model: estimates[1].value for model, estimates in isolated.items()
        },
        "Backtest": plain,
        "Backtest, reweighted": reweighted,
        "Backtest, found and discounted": backtest(log, days, "NDCG", promotions="auto")[0],
        "Backtest, named and discounted": backtest(log, days, "NDCG", promotions=named)[0],
    }


def orders(folder: Path, draws: int) -> None:
    """Print how often each offline protocol orders two clearly different models rightly."""
    rows = []
    for name, days in HORIZONS.items():
        past, later = split_by_time(read_clicks(folder / PATHS[name]), 0.9, 1)
        truth = {
            model: ndcg(train(model, past, repeats=False), past, later, repeats=False)
            for model in MODELS
        }
        gaps = {pair: truth[pair[0]] - truth[pair[1]] for pair in combinations(MODELS, 2)}
        clear = {pair: gap.mean() for pair, gap in gaps.items() if abs(gap.mean()) > 2 * gap.sem()}
        true_means = {model: per_user.mean() for model, per_user in truth.items()}
        print(name, {m: f"{mean:.3f}" for m, mean in true_means.items()}, len(clear), "clear pairs")
        clean = {"Backtest of the clean log": backtest(past, days, "NDCG")[0]}
        for seed in range(draws):
            # It straddles the test window's start, so that the models both learn it and meet it.
            start = past["time"].max() - (1.1 + 0.2 * seed / draws) * days * DAY
            log, named = with_promotion(past, start, start + 0.5 * days * DAY, seed)
            for label, scores in (offline_scores(log, days, start, named) | clean).items():
                agree = np.mean(
                    [(scores[a] - scores[b]) * gap > 0 for (a, b), gap in clear.items()]
                )
                winner = max(scores, key=scores.__getitem__)
                rows.append((label, name, agree, true_means[winner] / max(true_means.values())))
    frame = pd.DataFrame(rows, columns=["how", "log", "agree", "kept"])
    table = frame.pivot_table("agree", "how", "log", sort=False)
    table["The winner keeps"] = frame.groupby("how")["kept"].mean()
    print(tabulate(table, "keys", "github", floatfmt=".0%"), flush=True)


def mailer(folder: Path, _: int) -> None:
    """Print how many bursts the real mailer explains, and what discounting it changes."""
    purchases, file = (folder / f"complete-journey/{n}.csv.gz" for n in ("purchases", "promotions"))
    log = read_log(purchases)
    weeks = pd.read_csv(file, dtype={"product_id": str})
    weeks[["start", "end"]] = weeks[["start", "end"]].map(lambda t: pd.Timestamp(t).timestamp())
    pairs = first_of_each_pair(log)
    rows = log.frame().rename(columns={"item": "product_id"})
    inside = rows.reset_index().merge(weeks).query("start <= timestamp <= end")["index"].nunique()
    print(f"{inside / len(rows):.1%} of the purchases are of a product that is in the mailer.")
    for label, scan in (("bursts", find_campaigns), ("that ended", ended_campaigns)):
        found = pd.DataFrame(
            [
                (n, log.item_ids[burst.item], burst.start, burst.end)
                for n, burst in enumerate(scan(pairs))
            ],
            columns=["burst", "product_id", "first", "last"],
        )
        both = weeks.reset_index().merge(found).query("start <= last and first <= end")
        print(
            f"The scan lists {len(found)} {label}. {both['burst'].nunique()} meet the mailer, and "
            f"cover {both['index'].nunique()} of its {len(weeks):,} entries."
        )
    past, later = split_by_time(read_clicks(purchases), 0.9, 1)
    table = []
    for label, promotions in (("Ignored", None), ("Named", file), ("Found", "auto")):
        results = {
            model: recbole_dancer.run(model, log=past, windows=2, promotions=promotions)
            for model in ("RecentPop", "ExposureMF")
        }
        n_discounted = results["RecentPop"].summary["data"]["left_out"].get("promoted", 0)
        row = [label, n_discounted / len(past)]
        row += [result.test["ndcg@10"] for result in results.values()]
        for repeats in (False, True):
            recommend = train("DancerRank", past, repeats, **BATCH_ONLY, promotions=promotions)
            row.append(ndcg(recommend, past, later, repeats).mean())
        table.append(row)
    headers = ["The mailer is", "Rows discounted", "Backtest of RecentPop", "Of ExposureMF"]
    headers += ["DancerRank on later dates", "With repeats"]
    print(tabulate(table, headers, "github", floatfmt=("", ".1%", *[".3f"] * 4)))


def main() -> None:
    studies = {"lists": lists_after, "order": orders, "mailer": mailer}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=list(studies), choices=studies)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    for name in arguments.only:
        studies[name](arguments.folder, arguments.draws)


if __name__ == "__main__":
    main()
