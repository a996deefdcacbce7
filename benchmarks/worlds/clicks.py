"""Scoring a ranker in the simulated world of clicks, where relevance is known."""

from dataclasses import replace
from typing import Any

import numpy as np

from recbole_dancer.dancer.propensity.held_out import HeldOutWeights
from recbole_dancer.data.splits import Part, Split
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.paper.simulation.world import World

METRICS = ("recall@10", "ndcg@10")
EXPOSURES = {"logged": "logged", "estimated": "SmoothPop"}
VALIDATION_KEYS = ("eval_propensity_model", "valid_metric")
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
        rows = np.flatnonzero(self.roles == Part.TEST)
        # A fit may override only training settings, so those of its validation are set apart.
        for_training = {key: value for key, value in settings.items() if key not in VALIDATION_KEYS}
        for_validation = {key: value for key, value in settings.items() if key in VALIDATION_KEYS}
        fit = experiment.with_defaults(for_validation).fit(model, for_training, self.roles)
        rank = fit.target_ranks(Part.TEST)
        user = log.user[rows]
        is_true = self.is_true[rows]
        ranks = ScoredRanks(user, user, rank, log.n_users, weight=is_true.astype(float))
        rows_of_pair = np.bincount(self.pair)[self.pair[rows]]
        weights = {"truth": ranks.weight, "plain": ~is_true / rows_of_pair}
        for label, name in EXPOSURES.items():
            weighted = experiment.with_defaults({"eval_propensity_model": name}).settings(model)
            held_out = HeldOutWeights(experiment.weighted_log, weighted, rows)
            weights[label] = np.where(is_true, 0, held_out.weight)
        return {
            label: [replace(ranks, weight=weight).estimate(f"snips{m}").value for m in METRICS]
            for label, weight in weights.items()
        }
