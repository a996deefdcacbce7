"""Debiased, time-aware recommendation and offline evaluation for RecBole.

The names in `__all__` are the public interface. Every module is internal.
"""

from typing import TYPE_CHECKING

from recbole_dancer.api import (
    compare,
    drift,
    evaluate,
    fit,
    load,
    propensities,
    recommend_all,
    register,
    reweight,
    run,
    serve,
)
from recbole_dancer.errors import DancerError

if TYPE_CHECKING:
    from recbole_dancer.dancer.propensity.estimator import PropensityEstimator

__all__ = [
    "DancerError",
    "PropensityEstimator",
    "compare",
    "drift",
    "evaluate",
    "fit",
    "load",
    "propensities",
    "recommend_all",
    "register",
    "reweight",
    "run",
    "serve",
]


def __getattr__(name: str) -> type:
    """The estimators are slow to import."""
    if name != "PropensityEstimator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from recbole_dancer.dancer.propensity.estimator import PropensityEstimator

    return PropensityEstimator
