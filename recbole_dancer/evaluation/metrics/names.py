"""The names of metrics: an estimator's prefix and a base metric, as in SNIPS + NDCG.

Names match in any case, and may end in a cut-off, as in "ndcg@10".
"""

import sys
from typing import Any, NamedTuple

from recbole_dancer.errors import unknown_name


class MetricName(NamedTuple):
    prefix: str  # the estimator, or "" for the plain, unweighted metric
    base: str


def _combinations(prefixes: tuple[str, ...], bases: tuple[str, ...]) -> dict[str, MetricName]:
    """Return each prefix with each base metric, by the lower-case name that the two make."""
    return {
        (prefix + base).lower(): MetricName(prefix, base) for prefix in prefixes for base in bases
    }


RATING_BASES = ("MSE", "RMSE", "MAE", "ACC")
RANKING_BASES = ("Hit", "Recall", "NDCG", "MRR")

_RATING_PREFIXES = ("", "IPS", "SNIPS", "UserSNIPS", "DR")
RATING_METRICS = {
    **_combinations(_RATING_PREFIXES, RATING_BASES),
    **_combinations(_RATING_PREFIXES, ("LogLoss",)),
    **_combinations(("", "SNIPS"), ("AUC",)),
    **_combinations(("",), ("UserAUC", "CalibrationError")),
}
RANKING_METRICS = {
    **_combinations(("", "IPS", "SNIPS", "UserSNIPS", "Reweighted"), RANKING_BASES),
    **_combinations(("",), ("Precision",)),
}
# These are reported, under either task, wherever the impressions have propensities.
CLICK_METRICS = _combinations(("", "SNIPS"), ("ClickRate",))
_PACKAGE_METRICS = RATING_METRICS | RANKING_METRICS | CLICK_METRICS

# RecBole computes these for us, and any that a user has added to its register.
_RECBOLE_METRICS = {
    name.lower(): name
    for name in (
        "MAP",
        "GAUC",
        "ItemCoverage",
        "AveragePopularity",
        "ShannonEntropy",
        "GiniIndex",
        "TailPercentage",
    )
}

# Base names, as `split_metric_name` spells them.
_LOSSES = ("MSE", "RMSE", "MAE", "LogLoss", "CalibrationError", "giniindex", "averagepopularity")
_LABEL_METRICS = ("AUC", "UserAUC", "LogLoss", "CalibrationError")


def split_metric_name(metric: str) -> MetricName:
    """Return ("SNIPS", "NDCG") for "snipsndcg@10". Other metrics give ("", lower case)."""
    key = _key(metric)
    return _PACKAGE_METRICS.get(key, MetricName("", key))


def display_name(metric: str) -> str:
    """Return a metric's name in its usual case, such as "SNIPSNDCG@10" for "snipsndcg@10"."""
    _, at_sign, cutoff = metric.partition("@")
    name = "".join(split_metric_name(metric))
    return _RECBOLE_METRICS.get(name, name) + at_sign + cutoff


def unweighted_name(metric: str) -> str:
    """Drop the estimator's prefix from a lower-case name: "snipsndcg@10" becomes "ndcg@10"."""
    return metric.removeprefix(split_metric_name(metric).prefix.lower())


def is_estimated(metric: str) -> bool:
    """Say whether this package computes the metric, with an interval. RecBole does the others."""
    key = _key(metric)
    return key in RATING_METRICS or key in RANKING_METRICS


def is_top_k(metric: str) -> bool:
    """Say whether the metric scores lists and not ratings. An unknown name raises an error."""
    key = _key(metric)
    registered_types = _recbole_register("metric_types")
    if key in registered_types and not is_estimated(key):
        return registered_types[key].name == "RANKING"
    known = [*RATING_METRICS, *RANKING_METRICS, *_RECBOLE_METRICS]
    if key not in known:
        raise unknown_name("metric", metric, map(display_name, known))
    return key not in RATING_METRICS


def is_click_rate(metric: object) -> bool:
    """Say whether a value names an off-policy estimate of the click rate."""
    return _key(str(metric)) in CLICK_METRICS


def needs_full_ranking(metric: str) -> bool:
    """Say whether the metric has no cut-off, so that a top-k list is not enough for it."""
    return metric.lower() == "gauc"


def needs_labels(metric: str) -> bool:
    """Say whether the metric needs ratings that are all 0 or 1."""
    return split_metric_name(metric).base in _LABEL_METRICS


def smaller_is_better(metric: str) -> bool:
    base = split_metric_name(metric).base
    return base in _LOSSES or base in _recbole_register("smaller_metrics")


def _key(metric: str) -> str:
    """Return a metric's name in lower case, and without its cut-off."""
    return metric.lower().partition("@")[0]


def _recbole_register(table: str) -> Any:
    """Return a table of RecBole's register of metrics, or an empty one if that is not imported.

    A user who has added a metric has imported the register, so nothing is missed.
    """
    return getattr(sys.modules.get("recbole.evaluator.register"), table, {})
