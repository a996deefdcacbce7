"""The metrics that only RecBole defines, and those that users have registered with it."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np
import torch
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.register import metrics_dict

from recbole_dancer.arrays import Mask
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.metrics.names import display_name, is_top_k
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.evaluation.responses import Responses
from recbole_dancer.settings import Settings


def stock_metric(
    name: str,
    settings: Settings,
    data: SplitLog,
    scored: ScoredRatings | ScoredRanks,
    responses: Responses,
    entries: Mask,
) -> dict[str, float]:
    """Return one metric on these entries, under RecBole's keys, such as "map@10"."""
    training, metric = data.log.take(data.is_training), metrics_dict[name]
    held: dict[str, Any] = {}
    if isinstance(scored, ScoredRatings):
        held["rec.score"], held["data.label"] = scored.prediction[:, None], scored.rating[:, None]
        if is_top_k(name):
            held["rec.topk"] = scored.ranks.hit_matrix(max(settings.topk))
    else:
        first = np.flatnonzero(entries)[np.unique(responses.query[entries], return_index=True)[1]]
        line = np.unique(scored.query, return_inverse=True)[1]
        candidates = responses.candidates[first]
        rank_sums = np.bincount(line, np.minimum(scored.rank, candidates[line]))
        held["rec.meanrank"] = np.column_stack([rank_sums, candidates, np.bincount(line)])
        held["rec.topk"] = scored.hit_matrix(max(settings.topk))
        held["rec.items"] = responses.lists[first]
    struct = DataStruct()
    for key, values in held.items():
        struct.set(key, torch.tensor(values))
    for of, ids, n in (
        ("users", training.user, training.n_users),
        ("items", training.item, training.n_items),
    ):
        struct.set(f"data.num_{of}", n + 1)
        struct.set(f"data.count_{of}", Counter((ids + 1).tolist()))
    if lacking := [key for key in metric.metric_need if key.startswith("rec.") and key not in held]:
        raise SettingsError(
            f"{display_name(name)} needs all items ranked, so it cannot take mode: labeled."
            if settings.task == "rating"
            else f"{name} needs RecBole's {lacking[0]}, which our evaluator does not keep."
        )
    config = defaultdict(lambda: None, settings)
    return {key: float(own) for key, own in metric(config).calculate_metric(struct).items()}
