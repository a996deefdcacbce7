"""Does ClickRate tell what lists would earn? Simulated loops in which the truth is known.

    python benchmarks/click_rate.py [--logs 200] [--users 5000]

Users have tastes, and look less at lower places. The first system, a count, is trained on clicks
that an earlier push has biased. It serves everyone one list of ten with `explore=3`. `evaluate`
then judges two other systems from those impressions, of which one truly earns 20% more.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from tabulate import tabulate

import recbole_dancer

ITEMS, K, EXPLORED, LEAD = 60, 10, 3, 1.2


def one_loop(seed: int, n_users: int) -> tuple[dict[str, float], dict]:
    """Return each system's true click rate, and the result of `evaluate`."""
    rng = np.random.default_rng(seed)
    taste = rng.normal(size=(n_users, 3)) @ rng.normal(0, 0.4, (3, ITEMS))
    attraction = 1 / (1 + np.exp(1.3 - rng.normal(0, 0.6, ITEMS) - taste))
    looks = (0.85 ** np.arange(K), 1 / np.log2(np.arange(K) + 2))[seed % 2]
    user, item = np.nonzero(rng.random(taste.shape) < attraction * rng.beta(0.5, 3, ITEMS))
    clicks = pd.DataFrame({"user": user, "item": item})

    first = recbole_dancer.fit("RecentPop", log=clicks).model
    shown = first.recommend(range(n_users), K, repeats=True, explore=EXPLORED, seed=seed)
    chance = (
        attraction[shown["user"].astype(int), shown["item"].astype(int)] * looks[shown["rank"] - 1]
    )
    shown["clicked"] = rng.random(len(shown)) < chance

    noise = rng.normal(size=taste.shape)

    def top(blur: float) -> np.ndarray:
        return np.argsort(-attraction - blur * noise, axis=1)[:, :K]

    def truth(lists: np.ndarray) -> float:
        return (np.take_along_axis(attraction, lists, 1) * looks[: lists.shape[1]]).mean()

    better = top(0.15)
    worse = min(
        map(top, np.geomspace(0.2, 3, 60)), key=lambda own: abs(truth(better) / truth(own) - LEAD)
    )
    systems = {"worse": worse, "better": better}
    places = {"user": np.arange(n_users).repeat(K), "rank": np.tile(np.arange(K) + 1, n_users)}
    files = {name: pd.DataFrame({**places, "item": own.ravel()}) for name, own in systems.items()}
    result = recbole_dancer.evaluate(train=clicks, test=shown, lists=files, repeatable=True)
    incumbent = shown["item"][~shown["random"]].to_numpy(int).reshape(n_users, K - EXPLORED)
    gains = {
        f"gain of {name}": truth(own[:, : K - EXPLORED]) / truth(incumbent) - 1
        for name, own in systems.items()
    }
    return {name: truth(own) for name, own in systems.items()} | gains, result.summary


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--logs", type=int, default=200)
    parser.add_argument("--users", type=int, default=5000)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows, gains = [], []
    for seed in range(arguments.logs):
        truth, result = one_loop(seed, arguments.users)
        for own in result["models"]:
            finding = own["click_rate"]["earns_more"]
            low, high = finding["interval"] or (np.nan, np.nan)
            gains.append(low <= truth[f"gain of {own['name']}"] <= high)
        for metric in ("clickrate@10", "snipsclickrate@10"):
            best = max(result["models"], key=lambda own: own["test"][metric])
            for own in result["models"]:
                (low, high), true = own["intervals"]["test"][metric], truth[own["name"]]
                error = own["test"][metric] / true - 1
                covers = low <= true <= high
                rows.append((metric, error, error**2, covers, best["name"] == "better"))
    columns = ["metric", "Bias", "Error", "The interval covers", "The better is picked"]
    table = pd.DataFrame(rows, columns=columns).astype({columns[3]: float}).groupby("metric").mean()
    table["Error"] **= 0.5
    print(tabulate(table, "keys", "github", floatfmt=".1%"))
    print(
        f"The interval of the gain over the first system covers the truth in {np.mean(gains):.1%}."
    )


if __name__ == "__main__":
    main()
