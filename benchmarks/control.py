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

FORTNIGHT, K = pd.Timedelta(days=14), 30
COLUMNS = {"CustomerID": "user", "StockCode": "item", "InvoiceDate": "timestamp"}


def precisions(model, past: pd.DataFrame, later: pd.DataFrame) -> pd.DataFrame:
    """Return each item's precision@30 among new buyers, for `users_for` and for its rivals."""
    had, later = past.groupby("item").user.agg(set), later[later.user.isin(past.user)]
    new = {i: {*own} - had[i] for i, own in later.groupby("item").user if i in had}
    items = [item for item, buyers in new.items() if len(buyers) >= 5]
    chosen = {"users_for": model.users_for(items, K).groupby("item").user.agg(list)}
    recent = past[past.timestamp > past.timestamp.max() - 4 * FORTNIGHT]
    for name, rows in {
        "busiest": past,
        "busiest by distinct items": past.drop_duplicates(["user", "item"]),
        "busiest lately": recent,
    }.items():
        order = rows.user.value_counts().index.tolist()
        chosen[name] = {i: [u for u in order if u not in had[i]][:K] for i in items}
    return pd.DataFrame({
        name: [len(new[item] & {*own[item]}) / K for item in items] for name, own in chosen.items()
    })  # fmt: skip


def wins_of_because(model, past: pd.DataFrame, on_request: bool) -> list[bool]:
    """Say, for each place, whether removing the named item lowers it more than another does."""
    rng, wins = np.random.default_rng(0), []
    sizes = past.groupby("user")["item"].nunique()
    for user in rng.choice(sizes.index[sizes >= 5], 100, replace=False):
        rows = past.loc[past.user == user, ["item", "timestamp"]]
        top = model.recommend(history=rows, explain=True, on_request=on_request)
        for item, named in zip(top["item"], top.because, strict=True):
            other = rng.choice(rows["item"][rows["item"] != named].unique())
            scores = [
                model.recommend(
                    history=rows[rows["item"] != own], among=[item], on_request=on_request
                ).score[0]
                for own in (named, other)
            ]
            wins.append(pd.notna(named) and scores[0] < scores[1])
    return wins


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    file = parser.parse_args().data / "online-retail/purchases.csv.gz"
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    log = pd.read_csv(file, dtype=str, parse_dates=["InvoiceDate"]).rename(columns=COLUMNS)
    tables = []
    for back in (3, 2, 1):
        cut = log.timestamp.max() - back * FORTNIGHT
        past, later = log[log.timestamp < cut], log[log.timestamp.between(cut, cut + FORTNIGHT)]
        model = recbole_dancer.fit("DancerRank", log=past).model
        tables.append(precisions(model, past, later))
    means = (table := pd.concat(tables)).mean()
    print(f"Precision@{K} over {len(table):,} items and dates:")
    print(
        pd.DataFrame({"precision": means, "users_for over it": means["users_for"] / means}).round(4)
    )
    for kind, on_request in (("ahead", False), ("on request", True)):
        wins = wins_of_because(model, past, on_request)
        print(
            f"Lists {kind}: `because` beats a random item in {np.mean(wins):.1%} of {len(wins):,}"
        )


if __name__ == "__main__":
    main()
