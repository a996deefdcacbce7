"""In a click world with known relevance: which metric is nearest the truth, and do weights help?

python benchmarks/click_world.py [--worlds 3] [--models Pop TMF ...]
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from tabulate import tabulate

from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.paper.simulation.synthetic import synthetic_world
from recbole_dancer.paper.simulation.world import World
from recbole_dancer.paper.simulation.world_settings import WORLDS

METRICS = ("recall@10", "ndcg@10")
EXPOSURES = {"logged": "logged", "estimated": "SmoothPop"}
SHARES = (0.7, 0.1, 0.2)  # of the clicked pairs: training, validation, held out


class ClickTest:
    """Held-out clicks and uniformly drawn relevant pairs, ranked together by one trained model.

    Both then face the same candidates. Clicks are split by pair, because a pair clicked again in a
    later year would otherwise be trained on and tested, which no true pair is.
    """

    def __init__(self, world: World, seed: int) -> None:
        source = DataSource(train=world.log, test=world.test)
        settings = {"test_is_random": True, "seed": seed, "threads": 1}
        experiment = Experiment.open(source, "Pop", settings)
        log = experiment.data.log
        self.is_true = experiment.data.split.part == Part.TEST
        _, self.pair = np.unique(log.user * log.n_items + log.item, return_inverse=True)
        part_of_pair = np.random.default_rng(seed).choice(3, self.pair.max() + 1, p=SHARES)
        assigned = part_of_pair[self.pair]
        self.roles = np.where(self.is_true, Part.TEST, assigned).astype(np.int8)
        # Held-out clicks count as validation rows in the split, so that they have propensities.
        part = np.where(self.is_true, Part.TEST, np.minimum(assigned, Part.VALID)).astype(np.int8)
        self.experiment = experiment.resplit(Split(part, by_time=False))

    def scores(self, model: str, settings: dict[str, Any]) -> dict[str, list[float]]:
        """Return METRICS on the true pairs, and on the clicks: plain, and under each exposure."""
        experiment = self.experiment
        log = self.experiment.data.log
        test = experiment.fit(model, settings, self.roles).evaluate(Part.TEST)
        user = log.user[test.rows]
        is_true = self.is_true[test.rows]
        ranks = ScoredRanks(user, user, test.output, log.n_users, weight=is_true.astype(float))
        rows_of_pair = np.bincount(self.pair)[self.pair[test.rows]]
        weights = {"truth": ranks.weight, "plain": ~is_true / rows_of_pair}
        for label, name in EXPOSURES.items():
            weighted = experiment.with_defaults({"eval_propensity_model": name}).settings(model)
            held_out = HeldOutWeights(experiment.weighted_log, weighted, test.rows)
            weights[label] = np.where(is_true, 0, held_out.weight)
        return {
            label: [replace(ranks, weight=weight).estimate(f"snips{m}").value for m in METRICS]
            for label, weight in weights.items()
        }


def variants(model: str) -> dict[str, dict[str, Any]]:
    """Return the label and settings of each run of a model.

    A run with estimated exposures never sees the logged ones, not even to stop early.
    """
    if model in ("Pop", "ItemKNN", "EASE"):
        return {model: {}}
    base = {"learning_rate": 0.005, "stopping_step": 4, "embedding_size": 32}
    if model == "TMF":
        base["reg_weight"] = 0.7
    runs = {f"{model}, naive": {**base, "debias": "naive"}}
    for label, name in EXPOSURES.items():
        for power in (0.25, 1.0):
            exposure = {"propensity_model": name, "eval_propensity_model": name}
            exposure["valid_metric"] = "SNIPSNDCG@10"  # This study is of the weighted metric too.
            weighted = {**base, **exposure, "debias": "dancer", "weight_power": power}
            runs[f"{model}, {label}, power {power:g}"] = weighted
    return runs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--worlds", type=int, default=3)
    parser.add_argument("--models", nargs="+", default=["Pop", "ItemKNN", "EASE", "BPR", "TMF"])
    args = parser.parse_args()
    results = defaultdict(list)
    for seed in range(args.worlds):
        test = ClickTest(synthetic_world(WORLDS["clicks"], seed), seed)
        for model in args.models:
            for name, settings in variants(model).items():
                results[name].append(list(test.scores(model, settings).values()))
    scores = np.array(list(results.values()))  # (runs, worlds, estimators, metrics)
    headers = ["Truth", "Plain", "SNIPS, logged", "SNIPS, estimated"]
    for column, metric in enumerate(METRICS):
        values = scores[..., column]
        table = [[name, *means] for name, means in zip(results, values.mean(axis=1), strict=True)]
        errors = np.abs(values - values[..., :1]).mean(axis=(0, 1))
        table.append(["Mean absolute error", None, *errors[1:]])
        print(tabulate(table, [metric, *headers], tablefmt="github", floatfmt=".4f"), "\n")
    by_world = [[name, *truths] for name, truths in zip(results, scores[:, :, 0, 0], strict=True)]
    print(tabulate(by_world, [f"True {METRICS[0]}", *range(args.worlds)], floatfmt=".4f"))


if __name__ == "__main__":
    main()
