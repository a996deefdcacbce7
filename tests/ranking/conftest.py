import numpy as np
import pytest

from recbole_dancer.data.log import Log


@pytest.fixture(scope="session")
def make_log():
    def make(user, item, time=None):
        ids = [
            np.array([f"{kind}{n}" for n in range(max(codes) + 1)], dtype=object)
            for kind, codes in (("u", user), ("i", item))
        ]
        time = None if time is None else np.asarray(time, float)
        return Log(np.asarray(user, np.int32), np.asarray(item, np.int32), *ids, time=time)

    return make


@pytest.fixture(scope="session")
def steady_log(make_log):
    """Every pair has a fixed chance of a row, at a uniform time in the first 1000 seconds."""

    def make(seed, users=400, items=100, density=0.1):
        rng = np.random.default_rng(seed)
        chance = np.outer(rng.lognormal(0, 0.5, users), rng.lognormal(0, 0.7, items))
        user, item = np.nonzero(rng.random(chance.shape) < density * chance / chance.mean())
        return make_log(user, item, rng.uniform(0, 1000, len(user)))

    return make


@pytest.fixture(scope="session")
def promote(make_log):
    """Gives `items` to a share of the users who lack them, between two times."""

    def add(log, items, start, end, share=0.4):
        rng = np.random.default_rng(1)
        owned = np.zeros((log.n_users, log.n_items), bool)
        owned[log.user, log.item] = True
        user, offer = np.nonzero(~owned[:, items] & (rng.random((log.n_users, len(items))) < share))
        added = user, np.array(items)[offer], rng.uniform(start, end, len(user))
        return make_log(*map(np.append, (log.user, log.item, log.time), added))

    return add


@pytest.fixture(scope="session")
def clicks(ratings):
    return ratings.drop(columns="rating").iloc[:1200]
