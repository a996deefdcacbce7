"""`register()`: repair RecBole, then attach the plugin's models, dataset, trainers and metrics."""

import functools
import sys
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import recbole.trainer

from recbole_dancer.plugin import (
    configuration,
    dataset,
    histories,
    loaders,
    metrics,
    solvers,
    trainer,
)
from recbole_dancer.plugin.models import averages, bayes, factors
from recbole_dancer.plugin.repairs import configuration as config_repairs
from recbole_dancer.plugin.repairs import libraries, loading, neighbours, training

_MODELS_BY_TRAINER = {
    solvers.AverageTrainer: (averages.Avg, averages.TAvg),
    solvers.FactorTrainer: (
        factors.MF,
        factors.TMF,
        factors.TTF,
        factors.TTFPlusPlus,
        factors.TMTF,
    ),
    solvers.GibbsTrainer: (bayes.BayesTMTF,),
}


@functools.cache
def register() -> None:
    for repairs in (libraries, config_repairs, loading, neighbours, training):
        repairs.apply()
    for part in (metrics, configuration, dataset, histories, loaders, trainer):
        part.attach()
    for own_trainer, models in _MODELS_BY_TRAINER.items():
        for model in models:
            # RecBole finds a model by a module of its name, and its trainer by an attribute.
            name = model.dancer_name
            path = f"recbole.model.general_recommender.{name.lower()}"
            sys.modules[path] = module_from_spec(ModuleSpec(path, loader=None))
            setattr(sys.modules[path], name, model)
            setattr(recbole.trainer, f"{name}Trainer", own_trainer)
