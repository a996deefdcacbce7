"""How good histories, `users_for` and `because` are, on Online Retail."""

from pathlib import Path

import click
import numpy as np
import pandas as pd

import recbole_dancer
from benchmarks.options import data_option, start_option, subset_option
from benchmarks.protocols.backtest import split_by_time
from benchmarks.protocols.logs import LOGS, read_clicks
from benchmarks.protocols.tables import print_frame, print_table
from recbole_dancer.durations import DAY
from recbole_dancer.serving.recommender import Recommender

N_SHOWN = 5  # items, with which a new customer's history starts
N_KNOWN_USERS = 300
HISTORY_MODELS = {
    "DancerRank": ("DancerRank", {}),
    "DancerRank, with repeats": ("DancerRank", {"repeatable": True}),
    "ExposureMF": ("ExposureMF", {}),
    "iALS": ("iALS", {}),
    "EASE": ("EASE", {}),
}
FORTNIGHT = 14 * DAY
AUDIENCE = 30  # users for each item
MIN_NEW_BUYERS = 5


def count_hits(model: Recommender, visits: list[list[str]], history_length: int) -> pd.Series:
    """Count, for each new customer, the recommended items that they went on to buy."""
    hits = []
    for items in visits:
        top = model.recommend("new", exclude=items[:N_SHOWN], history=items[:history_length])
        hits.append(top["item"].isin(items).sum())
    return pd.Series(hits)


@click.command("history")
@data_option
@subset_option("--model", "labels", HISTORY_MODELS)
@start_option
def history(data: Path, labels: list[str], start: float) -> None:
    """Measure how much a cold-start user's first five items improve their list.

    A customer who is new after the cutoff is judged on the rest of their items. The list without
    a history leaves those five out too.
    """
    past, later = split_by_time(read_clicks(data / LOGS["online-retail"]), start)
    items_of_new_users = later[~later.user.isin(past.user)].groupby("user")["item"].unique()
    visits = [list(items) for items in items_of_new_users if len(items) > N_SHOWN]
    known_users = past.user.drop_duplicates().sample(N_KNOWN_USERS, random_state=0)
    known_histories = past[past.user.isin(known_users)].groupby("user")[["item", "time"]]

    table = []
    for label in labels:
        name, settings = HISTORY_MODELS[label]
        model = recbole_dancer.fit(name, log=past, **settings).model
        hits_without = count_hits(model, visits, history_length=0)
        hits_with = count_hits(model, visits, history_length=N_SHOWN)
        overlaps = [
            model.recommend(user)["item"].isin(model.recommend(history=rows)["item"]).mean()
            for user, rows in known_histories
        ]
        table.append(
            {
                "Model": label,
                "Hits without": hits_without.sum(),
                "With": hits_with.sum(),
                "Standard error": hits_with.sem() * len(visits),
                "Ratio": hits_with.sum() / hits_without.sum(),
                "Share of a known user's list": np.mean(overlaps),
            }
        )
    print(f"There are {len(visits)} new customers.")
    print_table(table, decimals=2)


def split_fortnight(rows: pd.DataFrame, fortnights_back: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the rows before one of the log's last fortnights, and the rows in it."""
    cutoff = rows.time.max() - fortnights_back * FORTNIGHT
    return rows[rows.time < cutoff], rows[rows.time.between(cutoff, cutoff + FORTNIGHT)]


def precisions(model: Recommender, past: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """Return each item's precision@30 among new buyers, for `users_for` and for three baselines."""
    past_buyers = past.groupby("item").user.agg(set)
    later = later[later.user.isin(past.user)]
    new_buyers = {
        item: set(buyers) - past_buyers[item]
        for item, buyers in later.groupby("item").user
        if item in past_buyers
    }
    items = [item for item, buyers in new_buyers.items() if len(buyers) >= MIN_NEW_BUYERS]

    audiences = {"users_for": model.users_for(items, AUDIENCE).groupby("item").user.agg(list)}
    baseline_rows = {
        "busiest": past,
        "busiest by distinct items": past.drop_duplicates(["user", "item"]),
        "busiest lately": past[past.time > past.time.max() - 4 * FORTNIGHT],
    }
    for name, rows in baseline_rows.items():
        busiest_first = rows.user.value_counts().index.tolist()
        audiences[name] = {
            item: [user for user in busiest_first if user not in past_buyers[item]][:AUDIENCE]
            for item in items
        }
    return pd.DataFrame(
        {
            name: [len(new_buyers[item] & set(audience[item])) / AUDIENCE for item in items]
            for name, audience in audiences.items()
        }
    )


@click.command("users-for")
@data_option
def users_for(data: Path) -> None:
    """Measure how well `users_for` finds an item's next buyers.

    DancerRank is fitted before each of the last three fortnights. An item counts if five or more
    known customers buy it for the first time in that fortnight. The half-life in `users_for` was
    chosen on the three fortnights before these.
    """
    rows = read_clicks(data / LOGS["online-retail"])
    by_fortnight = []
    for fortnights_back in (3, 2, 1):
        past, later = split_fortnight(rows, fortnights_back)
        model = recbole_dancer.fit("DancerRank", log=past).model
        by_fortnight.append(precisions(model, past, later))
    by_item = pd.concat(by_fortnight)
    means = by_item.mean()
    table = {f"Precision@{AUDIENCE}": means, "`users_for` over it": means["users_for"] / means}
    print(f"There are {len(by_item):,} pairs of an item and a fortnight.")
    print_frame(pd.DataFrame(table), "Audience", decimals=4)


def wins_of_because(model: Recommender, past: pd.DataFrame, on_request: bool) -> list[bool]:
    """Test the explanation of each recommendation to 100 users.

    An explanation wins if removing its item from the history lowers the recommendation's score
    more than removing a random other item does.
    """

    def score_without(removed: str, item: str, user_rows: pd.DataFrame) -> float:
        rest = user_rows[user_rows["item"] != removed]
        return model.recommend(history=rest, among=[item], on_request=on_request).score[0]

    rng = np.random.default_rng(0)
    wins = []
    n_items = past.groupby("user")["item"].nunique()
    for user in rng.choice(n_items.index[n_items >= 5], 100, replace=False):
        user_rows = past.loc[past.user == user, ["item", "time"]]
        top = model.recommend(history=user_rows, explain=True, on_request=on_request)
        for item, reason in zip(top["item"], top.because, strict=True):
            other = rng.choice(user_rows["item"][user_rows["item"] != reason].unique())
            without_reason = score_without(reason, item, user_rows)
            without_other = score_without(other, item, user_rows)
            wins.append(pd.notna(reason) and without_reason < without_other)
    return wins


@click.command("explanations")
@data_option
def explanations(data: Path) -> None:
    """Test whether the item that `because` names truly raises the recommendation's score."""
    past, _ = split_fortnight(read_clicks(data / LOGS["online-retail"]), fortnights_back=1)
    model = recbole_dancer.fit("DancerRank", log=past).model
    for label, on_request in (("Batch", False), ("Real-time", True)):
        wins = wins_of_because(model, past, on_request)
        share = np.mean(wins)
        print(f"{label} lists: `because` beats a random item in {share:.1%} of {len(wins):,}")
