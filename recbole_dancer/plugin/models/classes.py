"""Makes the RecBole class of each of our models, which is what RecBole's `get_model` returns."""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from recbole_dancer.dancer.rating_models import weighted_baselines as weighted_models
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.plugin.models import click_baselines, weighted_baselines
from recbole_dancer.plugin.models.adapter import ArrayAdapter
from recbole_dancer.plugin.models.factors import FactorAdapter
from recbole_dancer.rankers import click_baselines as click_models

# A model gets the adapter of its nearest ancestor in this table. No model is imported by its own
# name, because that would hide its adapter from pickle; see `__getattr__`.
_ADAPTERS: dict[type, type] = {
    Model: ArrayAdapter,
    FactorModel: FactorAdapter,
    weighted_models.IPS: weighted_baselines.IPSAdapter,
    weighted_models.SNIPS: weighted_baselines.SNIPSAdapter,
    weighted_models.DRJL: weighted_baselines.DRJLAdapter,
    weighted_models.MRDR: weighted_baselines.MRDRAdapter,
    weighted_models.StableDR: weighted_baselines.StableDRAdapter,
    click_models.RelMF: click_baselines.RelMFAdapter,
    click_models.PDA: click_baselines.PDAAdapter,
    click_models.TIDE: click_baselines.TIDEAdapter,
}


def attach() -> None:
    """Let RecBole find each of our models, which it does by a module with the model's name."""
    for model in MODELS:
        module_name = f"recbole.model.general_recommender.{model.name.lower()}"
        module = module_from_spec(ModuleSpec(module_name, loader=None))
        setattr(module, model.name, adapter_of(model))
        sys.modules[module_name] = module


def adapter_of(model: Any) -> Any:
    """Return the RecBole class of one of our model classes. It is the same class every time."""
    return _make_adapter(model)


@functools.cache
def _make_adapter(model: Any) -> Any:
    """Create a RecBole class that has the model's name and docstring, and wraps the model."""
    base = next(_ADAPTERS[ancestor] for ancestor in model.__mro__ if ancestor in _ADAPTERS)
    members = {"array_class": model, "__module__": __name__, "__doc__": model.__doc__}
    return type(model.name, (base,), members)


def is_unchanged_adapter(model: type) -> bool:
    """Return whether this is the RecBole class of one of our models, and not a subclass of it."""
    return "array_class" in vars(model)


def __getattr__(name: str) -> type:
    """Let pickle find the classes that `adapter_of` makes, as attributes of this module."""
    model = MODELS.find(name)
    if model is None:
        raise AttributeError(name)
    return adapter_of(model)
