"""The simple baselines that a model must beat, and a model's lift over them."""

from collections.abc import Mapping

from typing_extensions import TypedDict

from recbole_dancer.evaluation.intervals.estimates import MIN_USERS, Change, Estimate
from recbole_dancer.evaluation.metrics.names import smaller_is_better
from recbole_dancer.evaluation.scores import ModelEvaluation

POPULARITY_BASELINE = "RecentPop"
REAL_TIME_BASELINES = ["SequentialRules", "SessionKNN"]


class BaselineSummary(TypedDict):
    """The test figures of the simple baseline that was best in validation."""

    model: str
    metric: str
    test: dict[str, float]
    change: Change | None  # the tested model's lift over this baseline


def best_baseline(baselines: Mapping[str, ModelEvaluation], metric: str) -> str:
    """Return the name of the baseline that is best on the validation rows."""
    choose = min if smaller_is_better(metric) else max
    return choose(baselines, key=lambda name: baselines[name].valid.metrics[metric])


def summarise_best_baseline(
    tested: ModelEvaluation, baselines: Mapping[str, ModelEvaluation], metric: str
) -> BaselineSummary:
    """Compare a model's test score with that of the baseline that is best in validation."""
    name = best_baseline(baselines, metric)
    baseline = baselines[name].test
    change = lift(tested.test.estimates.get(metric), baseline.estimates.get(metric))
    return {"model": name, "metric": metric, "test": baseline.metrics, "change": change}


def lift(score: Estimate | None, baseline: Estimate | None) -> Change | None:
    """Return `score / baseline - 1`, with an interval if there are enough users for one."""
    if score is None or baseline is None or not baseline.value > 0:
        return None
    ratio, interval = score.ratio_to(baseline)
    if interval is None or score.n_users < MIN_USERS:
        return {"value": ratio - 1, "interval": None}
    low, high = interval
    return {"value": ratio - 1, "interval": (low - 1, high - 1)}
