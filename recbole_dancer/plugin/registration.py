"""Repairs RecBole, and attaches the plugin's models, dataset, trainers and metrics to it."""

import functools

from recbole_dancer.models.description import ModelDescription
from recbole_dancer.plugin import configuration, trainers
from recbole_dancer.plugin.data import creation, loaders, sampler
from recbole_dancer.plugin.exposure import scoring
from recbole_dancer.plugin.models import classes
from recbole_dancer.plugin.models.declarations import warn_of_misspellings
from recbole_dancer.plugin.models.descriptions import describe, recbole_class_of
from recbole_dancer.plugin.repairs import (
    checkpoints,
    graphs,
    libraries,
    loading,
    neighbours,
    top_k,
    training,
)
from recbole_dancer.plugin.repairs import configuration as config_repairs
from recbole_dancer.threads import PROCESS_LOCK
from recbole_dancer.training.model_defaults import ModelRef


def register() -> None:
    """Install the plugin in RecBole. Further calls, from any thread, do nothing."""
    with PROCESS_LOCK:
        _register_once()


@functools.cache
def _register_once() -> None:
    # The libraries come first, because RecBole's `quick_start` cannot be imported without them.
    libraries.apply()
    for repairs in (config_repairs, loading, neighbours, graphs, training, checkpoints, top_k):
        repairs.apply()
    for part in (configuration, creation, sampler, loaders, trainers, classes, scoring):
        part.attach()


def register_and_describe(model: ModelRef) -> ModelDescription:
    """Install the plugin, and describe a model. A user's class is checked for misspelt names."""
    register()
    description = describe(model)
    if description.is_user_defined:
        warn_of_misspellings(recbole_class_of(description))
    return description
