"""Metric names: an estimator's prefix, then a plain name."""

import sys
from typing import Any

from recbole_dancer.errors import unknown_name

RATING_BASES = ("MSE", "RMSE", "MAE", "ACC")
RANKING_BASES = ("Hit", "Recall", "NDCG", "MRR")


def _named(prefixes: tuple[str, ...], bases: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    return {(prefix + base).lower(): (prefix, base) for prefix in prefixes for base in bases}


# From the lower-case name to (prefix, plain name).
RATING_METRICS = _named(("", "IPS", "SNIPS", "UserSNIPS", "DR"), RATING_BASES)
RATING_METRICS |= _named(("", "IPS", "SNIPS", "UserSNIPS", "DR"), ("LogLoss",))
RATING_METRICS |= _named(("", "SNIPS"), ("AUC",))
RATING_METRICS |= _named(("",), ("UserAUC", "CalibrationError"))
# Impressions with propensities bring these by themselves, under either task.
CLICK_METRICS = _named(("", "SNIPS"), ("ClickRate",))
RANKING_METRICS = _named(("", "IPS", "SNIPS", "UserSNIPS", "Reweighted"), RANKING_BASES)
RANKING_METRICS["precision"] = ("", "Precision")
# RecBole computes these for us, and any that a user has added to its register.
_OF_RECBOLE = {
    name.lower(): name
    for name in (
        *("MAP", "GAUC", "ItemCoverage", "AveragePopularity"),
        *("ShannonEntropy", "GiniIndex", "TailPercentage"),
    )
}


def split_metric_name(metric: str) -> tuple[str, str]:
    """("SNIPS", "NDCG") for "snipsndcg@10". A metric of RecBole's alone has no prefix."""
    name = metric.lower().partition("@")[0]
    return (RATING_METRICS | RANKING_METRICS | CLICK_METRICS).get(name, ("", name))


def display_name(metric: str) -> str:
    _, at, cutoff = metric.partition("@")
    name = "".join(split_metric_name(metric))
    return _OF_RECBOLE.get(name, name) + at + cutoff


def is_estimated(metric: str) -> bool:
    """Whether this package computes the metric, with an interval. RecBole computes the others."""
    name = metric.lower().partition("@")[0]
    return name in RATING_METRICS or name in RANKING_METRICS


def is_top_k(metric: str) -> bool:
    """Whether the metric judges lists. An unknown one is refused."""
    name, registered = metric.lower().partition("@")[0], _registered("metric_types")
    if name in registered and not is_estimated(name):
        return registered[name].name == "RANKING"
    if name not in (known := {**RATING_METRICS, **RANKING_METRICS, **_OF_RECBOLE}):
        raise unknown_name("metric", metric, map(display_name, known))
    return name not in RATING_METRICS


def is_click_rate(metric: object) -> bool:
    return str(metric).lower().partition("@")[0] in CLICK_METRICS


def needs_full_ranking(metric: str) -> bool:
    """Whether the metric has no cut-off, so that a finished list is not enough for it."""
    return metric.lower() == "gauc"


def smaller_is_better(metric: str) -> bool:
    smaller = (
        "MSE",
        "RMSE",
        "MAE",
        "LogLoss",
        "CalibrationError",
        "giniindex",
        "averagepopularity",
    )
    return split_metric_name(metric)[1] in (*smaller, *_registered("smaller_metrics"))


def _registered(table: str) -> Any:
    """Return a table of RecBole's register. A user who added a metric has imported that."""
    return getattr(sys.modules.get("recbole.evaluator.register"), table, {})


def needs_labels(metric: str) -> bool:
    return split_metric_name(metric)[1] in ("AUC", "UserAUC", "LogLoss", "CalibrationError")


def weighted_name(prefix: str, plain: str) -> str:
    """SNIPS stands in where the metric has no such estimator."""
    return (prefix if (prefix + plain).lower() in RATING_METRICS else "SNIPS") + plain


def unweighted_name(metric: str) -> str:
    """From the lower-case "snipsndcg@10" to "ndcg@10". A plain metric is its own."""
    return metric.removeprefix(split_metric_name(metric)[0].lower())
