"""Synthetic logs to time: a sparse shop with a catalogue, and long logs without one."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from recbole_dancer.io.atomic import write_atomic
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world_settings import WorldSettings

_DAY = 86_400
_SHOP_START = 1_600_000_000
_SHOP_DAYS = 1500
_ITEMS_PER_CATEGORY = 60
_WORDS_PER_TITLE = 8


@dataclass(frozen=True)
class LongLog:
    """Twenty years in which most items are born and then fade."""

    rows: int
    users: int
    items: int
    clicks: bool = True
    long_tail: bool = True  # Without one, even a sparse log has nearly every user and item.

    def file(self, folder: Path) -> Path:
        """Return this log as a RecBole atomic file in `folder`, and write it if it is missing."""
        name = f"{'clicks' if self.clicks else 'ratings'}-{self.rows}-{self.users}-{self.items}"
        path = folder / name / f"{name}.inter"
        if not path.exists():
            log = synthetic_world(self._world, seed=0).log
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomic(replace(log, propensity=None), path.with_suffix(".partial"))
            path.with_suffix(".partial").rename(path)
        return path

    @property
    def _world(self) -> WorldSettings:
        return WorldSettings(
            rows=self.rows,
            users=self.users,
            items=self.items,
            clicks=self.clicks,
            ages=20,
            new_items=0.9,
            activity_spread=1.0 if self.long_tail else 0.0,
            popularity_spread=1.5 if self.long_tail else 0.0,
            popularity_by_age=(3.0, 1.1, 0.6, 0.4),
            rating_by_age=(0.0,) if self.clicks else (0.3, -0.3),
            test_rows=1,
        )


TEN_MILLION = LongLog(10_000_000, 200_000, 50_000)


class ShopFiles(NamedTuple):
    clicks: Path
    ratings: Path  # the same rows, with a rating each
    catalogue: Path


def shop_files(n_rows: int, folder: Path, n_items: int | None = None) -> ShopFiles:
    """Return the files of a shop with 11 users, and by default 6 items, for every 100 rows."""
    n_items = n_items or n_rows * 6 // 100
    folder = folder / f"shop-{n_rows}-{n_items}"
    files = ShopFiles(folder / "clicks.csv", folder / "ratings.csv", folder / "catalogue.csv")
    if not files.catalogue.exists():
        rng = np.random.default_rng(0)
        items = _draw_items(n_items, rng)
        rows = _draw_rows(n_rows, n_rows * 11 // 100, items, rng)
        folder.mkdir(parents=True, exist_ok=True)
        rows.drop(columns="rating").to_csv(files.clicks, index=False)
        rows.to_csv(files.ratings, index=False)
        items[["item", "title", "brand", "category", "price"]].to_csv(files.catalogue, index=False)
    return files


def _draw_items(n_items: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return items in order of category. Half of a title's words are typical of its category."""
    category = np.arange(n_items) // _ITEMS_PER_CATEGORY
    shape = (n_items, _WORDS_PER_TITLE // 2)
    common_words = rng.zipf(1.3, shape) % 5000
    typical_words = 5000 + 20 * category[:, None] + rng.integers(20, size=shape)
    words = np.hstack([common_words, typical_words])
    return pd.DataFrame(
        {
            "item": [f"i{index}" for index in range(n_items)],
            "title": [" ".join(f"w{word}" for word in title) for title in words],
            "brand": [f"b{brand}" for brand in rng.zipf(1.2, n_items) % (n_items // 6)],
            "category": [f"c{index}" for index in category],
            "price": rng.lognormal(3, 1, n_items).round(2),
            "appeal": rng.lognormal(0, 1, n_items),
            "quality": rng.normal(0, 0.5, n_items),
            "birth_day": rng.uniform(-_SHOP_DAYS, 0.95 * _SHOP_DAYS, n_items).clip(0),
        }
    )


def _draw_rows(
    n_rows: int, n_users: int, items: pd.DataFrame, rng: np.random.Generator
) -> pd.DataFrame:
    """Return rows in order of time. Most of a user's items come from three nearby categories."""
    activity = rng.lognormal(0, 0.8, n_users)
    user = rng.choice(n_users, n_rows, p=activity / activity.sum())

    # Items are in order of category, so nearby quantiles of their appeal are alike.
    taste_width = 3 * _ITEMS_PER_CATEGORY / len(items)
    by_taste = (rng.random(n_users)[user] + taste_width * rng.random(n_rows)) % 1
    quantile = np.where(rng.random(n_rows) < 0.6, by_taste, rng.random(n_rows))
    cumulative_appeal = items["appeal"].cumsum().to_numpy()
    chosen = items.iloc[np.searchsorted(cumulative_appeal, quantile * cumulative_appeal[-1])]

    birth_day = chosen["birth_day"].to_numpy()
    day = birth_day + (_SHOP_DAYS - birth_day) * rng.beta(1, 1.3, n_rows)
    leniency = rng.normal(3.7, 0.4, n_users)
    rating = leniency[user] + chosen["quality"].to_numpy() + rng.normal(0, 0.8, n_rows)
    rows = pd.DataFrame(
        {
            "user": [f"u{index}" for index in user],
            "item": chosen["item"].to_numpy(),
            "timestamp": (_SHOP_START + day * _DAY).astype(int),
            "rating": rating.round().clip(1, 5),
        }
    )
    return rows.sort_values("timestamp")
