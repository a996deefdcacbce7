"""The plugin's metrics, registered with RecBole."""

from typing import Any

from recbole.evaluator import register
from recbole.evaluator.base_metric import AbstractMetric
from recbole.utils import EvaluatorType

from recbole_dancer.evaluation.names import RANKING_METRICS, RATING_METRICS, smaller_is_better

SCORED = "rec.scored"  # the collector's ScoredRatings or ScoredRanks


class _EstimatedMetric(AbstractMetric):
    name: str
    metric_type: EvaluatorType
    metric_need = (SCORED,)

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        ranking = self.metric_type == EvaluatorType.RANKING
        self.keys = [f"{self.name}@{k}" for k in config["topk"]] if ranking else [self.name]

    def calculate_metric(self, dataobject: Any) -> dict[str, float]:
        scored = dataobject.get(SCORED)
        return {key: round(scored.estimate(key).value, self.decimal_place) for key in self.keys}


def _metric_class(name: str, kind: EvaluatorType) -> Any:
    members = {"name": name, "metric_type": kind, "smaller": smaller_is_better(name)}
    return type(name, (_EstimatedMetric,), members)


ADDED_METRICS = {
    name: _metric_class(name, kind)
    for names, kind in (
        (RATING_METRICS, EvaluatorType.VALUE),
        (RANKING_METRICS, EvaluatorType.RANKING),
    )
    for name in names
    if name not in register.metrics_dict
}


def attach() -> None:
    for name, metric in ADDED_METRICS.items():
        register.metrics_dict[name] = metric
        register.metric_types[name] = metric.metric_type
        register.metric_information[name] = metric.metric_need
        if metric.smaller:
            register.smaller_metrics.append(name)
