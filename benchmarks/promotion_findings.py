"""How `promotions_matter` answers in simulated shops, whose bursts have a known cause.

    python -m benchmarks.promotion_findings [--logs 40] [--model ExposureMF]

The model stands in for the winner of a comparison. The shops are in tests/promotion_worlds.py.
"""

import argparse
import logging
from collections import Counter

import pandas as pd
from tabulate import tabulate

from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.workflows.compare.findings.promotions import PromotionCheck
from tests.promotion_worlds import SHOPS

ANSWERS = ("yes", "unclear", "no", "no burst found")


def answer(log: pd.DataFrame, model: str) -> str:
    settings = {"task": "ranking", "threads": 1}
    experiment = Experiment.open(DataSource(log=log), model, settings, whole=True)
    finding = PromotionCheck(experiment, experiment.fit(model), titles={}).finding()
    return finding.answer if finding else ANSWERS[-1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=40)
    parser.add_argument("--model", default="ExposureMF")
    arguments = parser.parse_args()
    logging.getLogger("recbole_dancer").setLevel(logging.ERROR)
    table = []
    for name, shop in SHOPS.items():
        counts = Counter(answer(shop.log(seed), arguments.model) for seed in range(arguments.logs))
        table.append([name, shop.false_answer, *(counts[key] for key in ANSWERS)])
    print(tabulate(table, ["Shop", "False answer", *ANSWERS], "github"))
