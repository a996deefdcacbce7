"""How well clicks are predicted on the last 10% of KuaiRand's impressions.

python benchmarks/impressions.py DATA_FOLDER [--models DancerCTR ...] [--cut 0.9]

Each model gets a default `fit` with the catalogue, so none is tuned. scikit-learn scores them.
"""

import argparse
import logging
from pathlib import Path

import pandas as pd
from sklearn.metrics import log_loss, roc_auc_score
from tabulate import tabulate

import recbole_dancer

MODELS = ["DancerRank", "ShrunkRate", "Offsets", "FM", "DeepFM", "BayesTMTF", "DancerCTR"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--cut", type=float, default=0.9)
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    rows = pd.read_csv(arguments.folder / "kuairand/impressions.csv.gz")
    share = rows["timestamp"].rank(method="min", pct=True)
    past = rows[share < arguments.cut]
    later = rows[share.between(arguments.cut, arguments.cut + 0.1)]
    catalogue = arguments.folder / "kuairand/videos.csv"
    table = {}
    for name in arguments.models:
        settings = {"task": "ranking", "replay_queries": 0} if name == "DancerRank" else {}
        model = recbole_dancer.fit(name, log=past, catalogue=catalogue, **settings).model
        scored = later.assign(score=model.predict(later)["prediction"].to_numpy())
        by_user = (shown for _, shown in scored.groupby("user") if shown["click"].nunique() == 2)
        within = pd.Series([roc_auc_score(shown["click"], shown["score"]) for shown in by_user])
        label = f"{name}, on the clicks" if settings else name
        table[label] = {
            "AUC within users": within.mean(),
            "Its standard error": within.sem(),
            "AUC": roc_auc_score(scored["click"], scored["score"]),
            "Log loss": None if settings else log_loss(scored["click"], scored["score"]),
        }
    print(tabulate(pd.DataFrame(table, dtype=object).T, "keys", "github", floatfmt=".4f"))


if __name__ == "__main__":
    main()
