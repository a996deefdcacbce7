"""The forecast of exposure in a RecBole module's own scores, and so in `full_sort_topk`.

The forecast is one of the module's `other_parameter`s, which RecBole's checkpoints keep. Loading it
into a module of any class makes that module's `predict` and `full_sort_predict` add it.
"""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypedDict

import numpy as np
import torch
from recbole.data.interaction import Interaction
from recbole.model.abstract_recommender import AbstractRecommender

from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.patching import wrap
from recbole_dancer.rankers.base import PSEUDO_COUNT, Forecast

# These are attributes of a module. Checkpoints store the first name.
_FORECAST = "dancer_forecast"
_IS_SUSPENDED = "_dancer_forecast_is_suspended"


class _StoredForecast(TypedDict):
    """The forecast as plain data, so that a checkpoint names no class of ours."""

    power: float
    times: torch.Tensor  # (snapshots,)
    log_exposure: torch.Tensor  # (snapshots, items)
    item_field: str
    time_field: str


def attach() -> None:
    wrap(AbstractRecommender, "other_parameter", _list_forecast)
    wrap(AbstractRecommender, "load_other_parameter", _load_forecast)


def set_forecast(module: Any, dataset: Any, forecast: Forecast, power: float) -> None:
    """Make a module add this forecast to its scores, and keep it in its checkpoints."""
    stored: _StoredForecast = {
        "power": power,
        "times": torch.tensor(forecast.times),
        "log_exposure": torch.tensor(np.log(forecast.values[:, : dataset.item_num] + PSEUDO_COUNT)),
        "item_field": dataset.iid_field,
        "time_field": dataset.time_field,
    }
    module.load_other_parameter({_FORECAST: stored})


def forecast_power_of(module: Any) -> float | None:
    """Return the power of a module's forecast, or None if it has no forecast."""
    stored = getattr(module, _FORECAST, None)
    return stored["power"] if stored else None


@contextmanager
def without_forecast(module: Any) -> Iterator[None]:
    """Let a module give the scores of its class alone, for as long as this context lasts."""
    was_suspended = getattr(module, _IS_SUSPENDED, False)
    setattr(module, _IS_SUSPENDED, True)
    try:
        yield
    finally:
        setattr(module, _IS_SUSPENDED, was_suspended)


def _list_forecast(original: Callable[..., dict[str, Any]], module: Any) -> dict[str, Any]:
    parameters = original(module)
    if hasattr(module, _FORECAST):
        parameters[_FORECAST] = getattr(module, _FORECAST)
    return parameters


def _load_forecast(original: Callable[..., None], module: Any, para: dict[str, Any] | None) -> None:
    """Load a module's other parameters. With a forecast, put it in front of the class's methods."""
    original(module, para)
    if para and _FORECAST in para:
        for name in ("predict", "full_sort_predict"):
            method = functools.partial(_score_with_forecast, module, name)
            setattr(module, name, functools.update_wrapper(method, getattr(type(module), name)))


def _score_with_forecast(module: Any, method_name: str, batch: Interaction) -> torch.Tensor:
    """Call a scoring method of the module's class, and add the forecast as of each row's time."""
    method = getattr(type(module), method_name)
    if getattr(module, _IS_SUSPENDED, False):
        return method(module, batch)
    with without_forecast(module):  # One of the two methods may call the other.
        scores = method(module, batch)

    stored: _StoredForecast = getattr(module, _FORECAST)
    log_exposure = stored["log_exposure"].to(scores.device)
    snapshot = _snapshot_of_rows(stored, batch).to(scores.device)
    if method_name == "predict":
        bonus = log_exposure[snapshot, batch[stored["item_field"]].to(scores.device)]
    else:
        bonus = log_exposure[snapshot]
    return scores + stored["power"] * bonus.reshape(scores.shape)


def _snapshot_of_rows(stored: _StoredForecast, batch: Interaction) -> torch.Tensor:
    """Return the latest snapshot at each row's timestamp or query time, or else the last one."""
    times = stored["times"].cpu()
    for field in (stored["time_field"], fields.QUERY_TIME):
        if field in batch:
            row_times = batch[field].cpu().to(times.dtype).contiguous()
            return (torch.searchsorted(times, row_times, right=True) - 1).clamp(min=0)
    return torch.full((len(batch),), len(times) - 1)
