"""`register()`: repair RecBole, then attach the plugin's models, dataset, trainers and metrics."""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from recbole.trainer import Trainer

from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.plugin import configuration
from recbole_dancer.plugin.array_trainers import ArrayTrainer, GradientTrainer
from recbole_dancer.plugin.data import dataset, loaders, sampler
from recbole_dancer.plugin.models.adapter import ArrayAdapter
from recbole_dancer.plugin.models.declarations import warn_of_misspellings
from recbole_dancer.plugin.models.descriptions import adapter_of, describe, recbole_class_of
from recbole_dancer.plugin.patching import specialise
from recbole_dancer.plugin.repairs import checkpoints, libraries, loading, neighbours, training
from recbole_dancer.plugin.repairs import configuration as config_repairs
from recbole_dancer.plugin.trainer import DancerTrainer
from recbole_dancer.threads import PROCESS_LOCK
from recbole_dancer.training.spec import ModelRef


def register() -> None:
    with PROCESS_LOCK:
        _register_once()


@functools.cache
def _register_once() -> None:
    for repairs in (libraries, config_repairs, loading, neighbours, training, checkpoints):
        repairs.apply()
    for part in (configuration, dataset, sampler, loaders):
        part.attach()
    specialise(Trainer, _trainer_class)
    for model in MODELS:  # RecBole finds a model by a module of its name
        path = f"recbole.model.general_recommender.{model.name.lower()}"
        sys.modules[path] = module_from_spec(ModuleSpec(path, loader=None))
        setattr(sys.modules[path], model.name, adapter_of(model))


def registered_spec(model: ModelRef) -> ModelDescription:
    """Return the spec of a model that is RecBole's or a user's."""
    register()
    if (spec := describe(model)).is_user_defined:
        warn_of_misspellings(recbole_class_of(spec))
    return spec


def _trainer_class(cls: Any, config: Any = None, model: Any = None, *_: Any, **__: Any) -> type:
    if not configuration.is_active(config) or issubclass(cls, DancerTrainer):
        return cls
    if isinstance(model, ArrayAdapter):
        return _mixed(GradientTrainer if model.by_gradient else ArrayTrainer, cls)
    return _mixed(DancerTrainer, cls)


@functools.cache
def _mixed(ours: type, stock: type) -> type:
    return ours if stock is Trainer else type(stock.__name__, (ours, stock), {})
