import numpy as np
import pandas as pd
import pytest

START, DAY = 1_600_000_000, 86_400


@pytest.fixture(scope="session")
def shop():
    return make_shop()


def make_shop(seed=0, rows=6000, users=150, items=160):
    """200 days. A user likes one of four kinds, and an item is on view for about a month."""
    rng = np.random.default_rng(seed)
    day, user = np.sort(rng.uniform(0, 200, rows)), rng.integers(users, size=rows)
    user[rng.random(rows) < 0.05] += users  # a few rare users
    user[-20:] = 1000 + np.arange(20) // 2  # and some who are new at the end
    peak = rng.uniform(-20, 220, items)
    liking = 2.5 * (user[:, None] % 4 == np.arange(items) % 4)
    exposure = np.log(0.02 + np.exp(-np.square((day[:, None] - peak) / 20)))
    item = np.argmax(liking + exposure + rng.gumbel(size=(rows, items)), axis=1)
    columns = {"user": [f"u{u}" for u in user], "item": [f"i{i}" for i in item]}
    return pd.DataFrame({**columns, "timestamp": (START + DAY * day).astype(int)})


@pytest.fixture(scope="session")
def ndcg_by_hand():
    def ndcg(top, past, later, repeats=False):
        """Of each returning user's list."""
        scores = {}
        for user, rows in later[later.user.isin(past.user)].groupby("user"):
            wanted = set(rows["item"]) - set([] if repeats else past["item"][past.user == user])
            if wanted:
                listed = top["item"][top.user == user]
                gained = sum(1 / np.log2(n + 2) for n, item in enumerate(listed) if item in wanted)
                scores[user] = gained / sum(1 / np.log2(n + 2) for n in range(min(10, len(wanted))))
        return scores

    return ndcg
