"""Replacements for what RecBole uses of old versions of ray, NumPy, SciPy and hyperopt."""

import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np
from recbole.config import Config
from recbole.trainer import hyper_tuning
from scipy import sparse

from recbole_dancer.plugin.patching import wrap

_NUMPY_ALIASES = {
    "float": np.float64,
    "int": np.int_,
    "long": np.int_,
    "bool": np.bool_,
    "str": np.str_,
    "object": np.object_,
}
_DEFAULT_SEARCH_ATTEMPTS = 1000  # As in RecBole.
_SEED_RANGE = 2**31


def apply() -> None:
    """Install the replacements, and import `recbole.quick_start`."""
    _restore_numpy_aliases()
    Config.compatibility_settings = staticmethod(_restore_numpy_aliases)
    if not hasattr(sparse.dok_matrix, "_update"):  # LightGCN and NGCF call it.
        sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)
    wrap(hyper_tuning, "exhaustive_search", _suggest_untried_point)
    _import_quick_start_without_ray()


def _restore_numpy_aliases() -> None:
    """Give NumPy back the names such as `np.float` that RecBole uses, where they are missing."""
    for alias, dtype in _NUMPY_ALIASES.items():
        vars(np).setdefault(alias, dtype)


def _report_to_ray(**metrics: float) -> None:
    """Report metrics to ray, if this process is a ray trial. It is RecBole's one use of ray."""
    if "ray.tune" in sys.modules:
        sys.modules["ray.tune"].report(**metrics)


def _import_quick_start_without_ray() -> None:
    """Import `recbole.quick_start` with a stub for ray, whose pinned version no longer imports."""
    real_ray = sys.modules.get("ray")
    stub = types.ModuleType("ray")
    vars(stub)["tune"] = types.SimpleNamespace(report=_report_to_ray)
    sys.modules["ray"] = stub
    try:
        importlib.import_module("recbole.quick_start")
    finally:
        del sys.modules["ray"]
        if real_ray is not None:
            sys.modules["ray"] = real_ray


def _suggest_untried_point(
    original: Callable[..., Any],
    new_ids: list[int],
    domain: Any,
    trials: Any,
    seed: int,
    nbMaxSucessiveFailures: int = _DEFAULT_SEARCH_ATTEMPTS,  # RecBole's name for it.
) -> list[Any]:
    """Return a hyperopt trial at a point that has not been tried, or none if none is found.

    RecBole's exhaustive search hands hyperopt a kind of random generator that it no longer takes.
    """
    from hyperopt import rand

    def point_of(trial: dict[str, Any]) -> str:
        return repr(sorted((key, list(values)) for key, values in trial["misc"]["vals"].items()))

    tried = {point_of(trial) for trial in trials.trials}
    for attempt in range(nbMaxSucessiveFailures):
        suggested = rand.suggest(new_ids[:1], domain, trials, (int(seed) + attempt) % _SEED_RANGE)
        if point_of(suggested[0]) not in tried:
            return list(suggested)
    return []
