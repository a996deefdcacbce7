"""A simulated shop, for the tutorial.

    python examples/shop.py open             writes events/, products.csv and reviews.csv
    python examples/shop.py click FILE.csv   writes impressions.csv: those lists, with the clicks
    python examples/shop.py rate FILE.csv    writes answers.csv: ratings of the randomly shown items

Customers mostly review what they like, which no log of theirs can show.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

USERS = 300
DAYS = 180
VISITS = 2500
KINDS = ["kitchen", "garden", "toys", "books"]
STYLES = ["red", "blue", "wooden", "mini", "grand"]
START = pd.Timestamp("2025-01-01")

rng = np.random.default_rng(0)
kind = rng.integers(len(KINDS), size=200)
style = rng.integers(len(STYLES), size=200)
release = rng.integers(-60, DAYS + 10, size=len(kind))
liking = rng.normal(size=(USERS, len(KINDS)))[:, kind] + rng.normal(0, 0.5, len(kind))
liking += rng.normal(0, 0.6, (USERS, len(STYLES)))[:, style]


def stars(user: np.ndarray, item: np.ndarray) -> np.ndarray:
    return np.round(2.8 + 0.7 * liking[user, item] + rng.normal(0, 0.6, len(user))).clip(1, 5)


def open_shop() -> None:
    products = pd.DataFrame(
        {
            "sku": [f"p{n}" for n in range(len(kind))],
            "title": [f"{STYLES[style[n]]} {KINDS[kind[n]]} set {n}" for n in range(len(kind))],
            "category": np.array(KINDS)[kind],
            "price": rng.integers(3, 60, len(kind)),
            "release_date": START + pd.to_timedelta(release, "D"),
        }
    )
    products.to_csv("products.csv", index=False)
    day = np.sort(rng.uniform(0, DAYS, VISITS)).repeat(3)
    user = rng.integers(USERS, size=VISITS).repeat(3)
    age = day[:, None] - release
    on_view = np.where(age < 0, -np.inf, -np.log(3 + age.clip(0)))
    item = np.argmax(on_view + liking[user] + rng.gumbel(size=age.shape), axis=1)
    is_bought = rng.logistic(size=len(user)) < liking[user, item] - 2
    events = pd.DataFrame(
        {
            "customer": [f"c{n}" for n in user],
            "sku": products.sku.to_numpy()[item],
            "event": np.where(is_bought, "purchase", "view"),
            "timestamp": (START + pd.to_timedelta(day, "D")).round("s"),
        }
    )
    Path("events").mkdir(exist_ok=True)
    for month, rows in events.groupby(events.timestamp.dt.month):
        rows.to_csv(f"events/2025-{month:02}.csv", index=False)
    reviews = events[["customer", "sku"]].assign(rating=stars(user, item))
    reviews.drop_duplicates(["customer", "sku"]).to_csv("reviews.csv", index=False)


def click(file: str) -> None:
    shown = pd.read_csv(file)
    user, item = (shown[name].str[1:].astype(int).to_numpy() for name in ("user", "item"))
    chance = 0.95 ** (shown["rank"] - 1) / (1 + np.exp(2 - liking[user, item]))
    shown.assign(clicked=rng.random(len(shown)) < chance).to_csv("impressions.csv", index=False)


def rate(file: str) -> None:
    shown = pd.read_csv(file).query("random")
    user, item = (shown[name].str[1:].astype(int).to_numpy() for name in ("user", "item"))
    shown[["user", "item"]].assign(rating=stars(user, item)).to_csv("answers.csv", index=False)


if __name__ == "__main__":
    {"open": open_shop, "click": click, "rate": rate}[sys.argv[1]](*sys.argv[2:])
