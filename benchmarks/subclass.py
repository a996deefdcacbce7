"""A subclass of TMF with a bias by user and period, trained by Adam, against TMF by ALS.

Both have their default settings. The simulated worlds differ in the true spread of that bias.

    python benchmarks/subclass.py
"""

import numpy as np
import pandas as pd
import torch

import recbole_dancer
from recbole_dancer.plugin import TMF

YEAR = 365 * 86400
N_USERS = 300
N_ITEMS = 200
N_PERIODS = 4
SEEDS = range(5)  # The defaults were chosen on another seed, and on validation rows.
AGES = {"birth_field": "release", "age_unit": "year", "age_bins": list(range(N_PERIODS))}


class UserPeriodTMF(TMF):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.bias = torch.nn.Parameter(torch.zeros(self.n_users, self.n_periods))

    def forward(self, user, item, period):
        return super().forward(user, item, period) + self.bias[user, period]


def simulate(bias_std: float, seed: int) -> pd.DataFrame:
    """Return about 18,000 ratings from offsets, three factors, the bias, and noise of std 0.7."""
    rng = np.random.default_rng(seed)
    birth = 1.2e9 + rng.uniform(0, 6, N_ITEMS) * YEAR
    user, item = np.nonzero(rng.random((N_USERS, N_ITEMS)) < 0.3)
    age = rng.uniform(0, N_PERIODS, len(user))
    offsets = rng.normal(0, 0.4, N_USERS)[user] + rng.normal(0, 0.4, N_ITEMS)[item]
    products = rng.normal(0, 0.55, (N_USERS, 3))[user] * rng.normal(0, 0.55, (N_ITEMS, 3))[item]
    bias = bias_std * rng.normal(0, 1, (N_USERS, N_PERIODS))[user, age.astype(int)]
    rating = 3 + offsets + products.sum(axis=1) + bias + rng.normal(0, 0.7, len(user))
    times = {"timestamp": birth[item] + age * YEAR, "release": birth[item]}
    return pd.DataFrame({"user": user, "item": item, "rating": rating, **times})


def errors(**data: object) -> list[float]:
    """Return the test MSE of TMF and of its subclass, under a random split."""
    settings = {"eval_args": {"order": "RO"}, "threads": 1, **data}
    return [recbole_dancer.run(model, **settings).test["mse"] for model in (TMF, UserPeriodTMF)]


def main() -> None:
    rows = {}
    for bias_std in (0, 0.25, 0.5):
        by_seed = [errors(log=simulate(bias_std, seed), **AGES) for seed in SEEDS]
        rows[f"Simulated, the bias has std {bias_std}"] = np.mean(by_seed, axis=0)
    rows["ml-100k"] = errors(dataset="ml-100k")
    print("| Log | TMF | UserPeriodTMF |\n|---|---|---|")
    for name, (parent, subclass) in rows.items():
        print(f"| {name} | {parent:.3f} | {subclass:.3f} |")


if __name__ == "__main__":
    main()
