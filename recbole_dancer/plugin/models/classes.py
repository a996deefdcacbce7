"""Finds the RecBole class of each of our models, which is what RecBole's `get_model` returns.

The paper's five are written out in `paper.py`. The other models get a class that is made here.
"""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

from recbole_dancer.dancer.rating_models import weighted_baselines as weighted_models
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.plugin.models import click_baselines, paper, weighted_baselines
from recbole_dancer.plugin.models.adapter import ArrayAdapter
from recbole_dancer.rankers import click_baselines as click_models

_PAPER_CLASSES: dict[type, type] = {
    written.array_class: written
    for written in (paper.MF, paper.TMF, paper.TTF, paper.TTFPlusPlus, paper.TMTF)
}

# Any other model gets the adapter of its nearest ancestor in this table. No model is imported by
# its own name, because that would hide its adapter from pickle; see `__getattr__`.
_ADAPTERS: dict[type, type] = {
    Model: ArrayAdapter,
    **_PAPER_CLASSES,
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
        recbole_class = adapter_of(model)
        for name in {model.name, recbole_class.__name__}:  # They differ for TTF++.
            module_name = f"recbole.model.general_recommender.{name.lower()}"
            module = module_from_spec(ModuleSpec(module_name, loader=None))
            setattr(module, name, recbole_class)
            sys.modules[module_name] = module


def adapter_of(model: Any) -> Any:
    """Return the RecBole class of one of our model classes. It is the same class every time."""
    return _PAPER_CLASSES.get(model) or _make_adapter(model)


@functools.cache
def _make_adapter(model: Any) -> Any:
    """Create a RecBole class that has the model's name and docstring, and wraps the model."""
    base = next(_ADAPTERS[ancestor] for ancestor in model.__mro__ if ancestor in _ADAPTERS)
    members = {"array_class": model, "__module__": __name__, "__doc__": model.__doc__}
    return type(model.name, (base,), members)


def __getattr__(name: str) -> type:
    """Let pickle find the classes that `adapter_of` makes, as attributes of this module."""
    model = MODELS.find(name)
    if model is None:
        raise AttributeError(name)
    return adapter_of(model)
