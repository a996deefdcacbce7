"""How well `users_for` finds an item's next buyers, and how true `because` is, on Online Retail.

    python benchmarks/control.py DATA_FOLDER

DancerRank is fitted before each of the last three fortnights. An item counts if five or more known
customers buy it for the first time in that fortnight. The half-life in `users_for` was chosen on
the three fortnights before these.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import pandas as pd

import recbole_dancer

FORTNIGHT = pd.Timedelta(days=14)
K = 30
MIN_NEW_BUYERS = 5
COLUMNS = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "timestamp"}


def precisions(model, past: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """Return each item's precision@30 among new buyers, for `users_for` and for three baselines."""
    past_buyers = past.groupby("item").user.agg(set)
    later = later[later.user.isin(past.user)]
    new_buyers = {
        item: set(buyers) - past_buyers[item]
        for item, buyers in later.groupby("item").user
        if item in past_buyers
    }
    items = [item for item, buyers in new_buyers.items() if len(buyers) >= MIN_NEW_BUYERS]

    audiences = {"users_for": model.users_for(items, K).groupby("item").user.agg(list)}
    baseline_rows = {
        "busiest": past,
        "busiest by distinct items": past.drop_duplicates(["user", "item"]),
        "busiest lately": past[past.timestamp > past.timestamp.max() - 4 * FORTNIGHT],
    }
    for name, rows in baseline_rows.items():
        busiest_first = rows.user.value_counts().index.tolist()
        audiences[name] = {
            item: [user for user in busiest_first if user not in past_buyers[item]][:K]
            for item in items
        }
    return pd.DataFrame(
        {
            name: [len(new_buyers[item] & set(audience[item])) / K for item in items]
            for name, audience in audiences.items()
        }
    )


def wins_of_because(model, past: pd.DataFrame, on_request: bool) -> list[bool]:
    """Test the explanation of each recommendation to 100 users.

    An explanation wins if removing its item from the history lowers the recommendation's score
    more than removing a random other item does.
    """

    def score_without(removed: str, item: str, history: pd.DataFrame) -> float:
        rest = history[history["item"] != removed]
        return model.recommend(history=rest, among=[item], on_request=on_request).score[0]

    rng = np.random.default_rng(0)
    wins = []
    n_items = past.groupby("user")["item"].nunique()
    for user in rng.choice(n_items.index[n_items >= 5], 100, replace=False):
        history = past.loc[past.user == user, ["item", "timestamp"]]
        top = model.recommend(history=history, explain=True, on_request=on_request)
        for item, reason in zip(top["item"], top.because, strict=True):
            other = rng.choice(history["item"][history["item"] != reason].unique())
            without_reason = score_without(reason, item, history)
            without_other = score_without(other, item, history)
            wins.append(pd.notna(reason) and without_reason < without_other)
    return wins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    file = parser.parse_args().data / "online-retail/purchases.csv.gz"
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    log = pd.read_csv(file, dtype=str, parse_dates=["InvoiceDate"]).rename(columns=COLUMNS)
    tables = []
    for fortnights_back in (3, 2, 1):
        cutoff = log.timestamp.max() - fortnights_back * FORTNIGHT
        past = log[log.timestamp < cutoff]
        later = log[log.timestamp.between(cutoff, cutoff + FORTNIGHT)]
        model = recbole_dancer.fit("DancerRank", log=past).model
        tables.append(precisions(model, past, later))
    table = pd.concat(tables)
    means = table.mean()
    print(f"Precision@{K} over {len(table):,} items and dates:")
    print(
        pd.DataFrame({"precision": means, "users_for over it": means["users_for"] / means}).round(4)
    )
    for label, on_request in (("Batch", False), ("Real-time", True)):
        wins = wins_of_because(model, past, on_request)
        share = np.mean(wins)
        print(f"{label} lists: `because` beats a random item in {share:.1%} of {len(wins):,}")


if __name__ == "__main__":
    main()
