"""Finished lists and predictions, scored by RecBole's own evaluator."""

from collections import Counter
from typing import Any

import torch
from recbole.evaluator import Evaluator
from recbole.evaluator.collector import DataStruct

from recbole_dancer.arrays import Ints
from recbole_dancer.evaluation.ranking import ScoredRanks
from recbole_dancer.evaluation.ratings import ScoredRatings
from recbole_dancer.plugin.metrics import SCORED
from recbole_dancer.plugin.tasks import is_top_k


def list_metrics(
    config: Any, scored: ScoredRanks, lists: Ints, n_items: int, popularity: Counter[int]
) -> dict[str, float]:
    """The config's metrics. `lists` is (queries, k), in the order of the queries."""
    struct = DataStruct()
    struct.set(SCORED, scored)
    struct.set("rec.topk", torch.from_numpy(scored.hits(lists.shape[1])))
    struct.set("rec.items", torch.from_numpy(lists))
    struct.set("data.num_items", n_items)
    struct.set("data.count_items", popularity)
    return _evaluated(config, struct)


def rating_metrics(config: Any, scored: ScoredRatings) -> dict[str, float]:
    struct = DataStruct()
    fill_with_ratings(struct, scored, config)
    return _evaluated(config, struct)


def fill_with_ratings(struct: DataStruct, scored: ScoredRatings, config: Any) -> None:
    struct.set(SCORED, scored)
    struct.set("rec.score", torch.tensor(scored.prediction)[:, None])
    struct.set("data.label", torch.tensor(scored.rating)[:, None])
    if any(map(is_top_k, config["metrics"])):
        struct.set("rec.topk", torch.from_numpy(scored.ranks.hits(max(config["topk"]))))


def _evaluated(config: Any, struct: DataStruct) -> dict[str, float]:
    return {name: float(value) for name, value in Evaluator(config).evaluate(struct).items()}
