"""Stand-ins for what ray, NumPy, SciPy and hyperopt no longer offer."""

import importlib
import sys
import types
from typing import Any

import numpy as np
from recbole.config import Config
from recbole.trainer import hyper_tuning
from scipy import sparse

from recbole_dancer.plugin.patching import wrap


def apply() -> None:
    _restore_numpy_aliases()
    Config.compatibility_settings = staticmethod(_restore_numpy_aliases)
    if not hasattr(sparse.dok_matrix, "_update"):
        sparse.dok_matrix._update = lambda matrix, entries: matrix._dict.update(entries)
    wrap(hyper_tuning, "exhaustive_search", _search_with_generator)
    _import_quick_start_without_ray()


def _restore_numpy_aliases() -> None:
    for alias, kind in {"float": np.float64, "int": np.int_, "long": np.int_}.items():
        vars(np).setdefault(alias, kind)
    for alias, other in {"bool": np.bool_, "str": np.str_, "object": np.object_}.items():
        vars(np).setdefault(alias, other)


def _report_to_ray(**metrics: float) -> None:
    """RecBole imports all of ray for this one call, which matters only inside a ray trial."""
    if "ray.tune" in sys.modules:
        sys.modules["ray.tune"].report(**metrics)


def _import_quick_start_without_ray() -> None:
    real = sys.modules.get("ray")
    stand_in = types.ModuleType("ray")
    vars(stand_in)["tune"] = types.SimpleNamespace(report=_report_to_ray)
    sys.modules["ray"] = stand_in
    try:
        importlib.import_module("recbole.quick_start")
    finally:
        del sys.modules["ray"]
        if real is not None:
            sys.modules["ray"] = real


def _search_with_generator(
    _: Any, new_ids: list[int], domain: Any, trials: Any, seed: int, **options: int
) -> list[Any]:
    """A point not tried yet. RecBole's version hands hyperopt a generator it no longer takes."""
    from hyperopt import rand

    def point(trial: dict[str, Any]) -> str:
        return repr(sorted((key, list(v)) for key, v in trial["misc"]["vals"].items()))

    tried = {point(trial) for trial in trials.trials}
    for attempt in range(options.get("nbMaxSucessiveFailures", 1000)):
        suggested = rand.suggest(new_ids[:1], domain, trials, (int(seed) + attempt) % 2**31)
        if point(suggested[0]) not in tried:
            return list(suggested)
    return []
