"""Computes the metrics that only RecBole defines, and those that users have registered with it."""

from collections import Counter, defaultdict

import numpy as np
import torch
from recbole.evaluator.collector import DataStruct
from recbole.evaluator.register import metrics_dict

from recbole_dancer.arrays import Array, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.metrics.names import display_name, is_top_k
from recbole_dancer.evaluation.metrics.ranking import ScoredRanks
from recbole_dancer.evaluation.metrics.ratings import ScoredRatings
from recbole_dancer.evaluation.responses import Responses
from recbole_dancer.settings import ProtocolSettings


def stock_metric(
    name: str,
    settings: ProtocolSettings,
    data: SplitLog,
    scored: ScoredRatings | ScoredRanks,
    responses: Responses,
    is_target: Mask,
) -> dict[str, float]:
    """Return one of RecBole's metrics on the selected targets, under keys such as "map@10"."""
    metric_class = metrics_dict[name]
    if isinstance(scored, ScoredRatings):
        outputs = _rating_outputs(scored)
        if is_top_k(name):
            outputs["rec.topk"] = scored.ranks.hit_matrix(max(settings.topk))
    else:
        outputs = _ranking_outputs(scored, responses, is_target, max(settings.topk))
    for needed in metric_class.metric_need:
        if needed.startswith("rec.") and needed not in outputs:
            raise _missing_output_error(name, needed, settings)
    struct = _data_struct(outputs, data.log.take(data.is_training))
    config = defaultdict(lambda: None, settings)  # RecBole's Config gives None for any other key.
    values = metric_class(config).calculate_metric(struct)
    return {key: float(value) for key, value in values.items()}


def _rating_outputs(scored: ScoredRatings) -> dict[str, Array]:
    """Return the predictions and the true ratings, under the keys of RecBole's collector."""
    return {"rec.score": scored.prediction[:, None], "data.label": scored.rating[:, None]}


def _ranking_outputs(
    scored: ScoredRanks, responses: Responses, is_target: Mask, list_length: int
) -> dict[str, Array]:
    """Return each query's ranks, hits and list, under the keys of RecBole's collector."""
    _, first_of_query = np.unique(responses.query[is_target], return_index=True)
    first_targets = np.flatnonzero(is_target)[first_of_query]
    _, query_index = np.unique(scored.query, return_inverse=True)
    n_candidates = responses.candidates[first_targets]
    rank_sums = np.bincount(query_index, weights=np.minimum(scored.rank, n_candidates[query_index]))
    n_targets = np.bincount(query_index)
    return {
        "rec.meanrank": np.column_stack([rank_sums, n_candidates, n_targets]),
        "rec.topk": scored.hit_matrix(list_length),
        "rec.items": responses.lists[first_targets],
    }


def _data_struct(outputs: dict[str, Array], training: Log) -> DataStruct:
    """Return what RecBole's metrics read: a model's outputs, and counts of the training rows."""
    struct = DataStruct()
    for key, values in outputs.items():
        struct.set(key, torch.tensor(values))
    # RecBole numbers users and items from 1, after the padding.
    struct.set("data.num_users", training.n_users + 1)
    struct.set("data.num_items", training.n_items + 1)
    struct.set("data.count_users", Counter((training.user + 1).tolist()))
    struct.set("data.count_items", Counter((training.item + 1).tolist()))
    return struct


def _missing_output_error(metric: str, needed: str, settings: ProtocolSettings) -> SettingsError:
    """Return the error for a metric that needs an output which this run does not have."""
    if settings.task == "rating":
        return SettingsError(
            f"{display_name(metric)} needs all items ranked, so it cannot take mode: labeled."
        )
    return SettingsError(f"{metric} needs RecBole's {needed}, which our evaluator does not keep.")
