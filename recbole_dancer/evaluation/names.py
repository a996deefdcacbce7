"""Metric names: an estimator's prefix, then a plain name."""

import sys

RATING_BASES = ("MSE", "RMSE", "MAE", "ACC")
RANKING_BASES = ("Hit", "Recall", "NDCG", "MRR")


def _named(prefixes: tuple[str, ...], bases: tuple[str, ...]) -> dict[str, tuple[str, str]]:
    return {(prefix + base).lower(): (prefix, base) for prefix in prefixes for base in bases}


# From the lower-case name to (prefix, plain name).
RATING_METRICS = _named(("", "IPS", "SNIPS", "UserSNIPS", "DR"), RATING_BASES)
RATING_METRICS |= _named(("", "IPS", "SNIPS", "UserSNIPS", "DR"), ("LogLoss",))
RATING_METRICS |= _named(("", "SNIPS"), ("AUC",))
RANKING_METRICS = _named(("", "IPS", "SNIPS", "UserSNIPS", "Reweighted"), RANKING_BASES)
RANKING_METRICS["precision"] = ("", "Precision")
_OF_RECBOLE = {
    name.lower(): name
    for name in ("MAP", "GAUC", "ItemCoverage", "AveragePopularity", "ShannonEntropy", "GiniIndex")
}


def parts(metric: str) -> tuple[str, str]:
    """("SNIPS", "NDCG") for "snipsndcg@10". A metric of RecBole's alone has no prefix."""
    name = metric.lower().partition("@")[0]
    return RATING_METRICS.get(name) or RANKING_METRICS.get(name) or ("", name)


def display_name(metric: str) -> str:
    _, at, cutoff = metric.partition("@")
    name = "".join(parts(metric))
    return _OF_RECBOLE.get(name, name) + at + cutoff


def smaller_is_better(metric: str) -> bool:
    """A user's metric says so in RecBole's register, which it has then imported."""
    base, register = parts(metric)[1], sys.modules.get("recbole.evaluator.register")
    smaller = ("MSE", "RMSE", "MAE", "LogLoss", "giniindex", "averagepopularity")
    return base in smaller or base in getattr(register, "smaller_metrics", ())


def needs_labels(metric: str) -> bool:
    return parts(metric)[1] in ("AUC", "LogLoss")


def weighted_name(prefix: str, plain: str) -> str:
    """SNIPS stands in where the metric has no such estimator."""
    return (prefix if (prefix + plain).lower() in RATING_METRICS else "SNIPS") + plain


def unweighted_name(metric: str) -> str:
    """From the lower-case "snipsndcg@10" to "ndcg@10". A plain metric is its own."""
    return metric.removeprefix(parts(metric)[0].lower())
