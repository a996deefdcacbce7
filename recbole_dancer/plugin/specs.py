"""The specs of RecBole classes: stock ones, users' ones, and the adapters of our own models."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType, ModelType

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.rating_models import weighted_baselines
from recbole_dancer.dancer.rating_models.factors import FactorModel
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.search_space import Candidate, Power, SearchSpace, Stage, grids
from recbole_dancer.plugin import click_adapters, weighted_adapters
from recbole_dancer.plugin.adapter import ArrayAdapter
from recbole_dancer.plugin.declarations import Declared, own_keys_of
from recbole_dancer.plugin.gradient_factors import FactorAdapter
from recbole_dancer.plugin.stock_models import (
    GRADIENT_STAGES,
    TRAITS,
    Traits,
    is_stock,
    stock_class_named,
)
from recbole_dancer.rankers import click_baselines
from recbole_dancer.settings import Settings
from recbole_dancer.training.known_names import keys_in_source
from recbole_dancer.training.spec import ArraySpec, ModelRef, ModelSpec

_ADAPTERS: dict[type, type] = {
    Model: ArrayAdapter,
    FactorModel: FactorAdapter,
    weighted_baselines.IPS: weighted_adapters.IPSAdapter,
    weighted_baselines.SNIPS: weighted_adapters.SNIPSAdapter,
    weighted_baselines.DRJL: weighted_adapters.JointAdapter,
    weighted_baselines.MRDR: weighted_adapters.MoreRobustAdapter,
    weighted_baselines.StableDR: weighted_adapters.StableAdapter,
    click_baselines.RelMF: click_adapters.RelevanceAdapter,
    click_baselines.PDA: click_adapters.PDAAdapter,
    click_baselines.TIDE: click_adapters.TIDEAdapter,
}


_WEIGHTED = {"debias": "dancer", "weight_power": 1.0}
# RecBole's defaults take hundreds of small steps. These reach the same place sooner.
_GRADIENT_START = {"learning_rate": 0.01, "epochs": 60}
# A ranker idles for a few epochs before it learns, and must not be stopped there.
_PATIENCE = {"rating": 3, "ranking": 8}
_STEPS_PER_EPOCH, _BATCH_SIZES = 20, (256, 4096)
_OF_SEQUENCES = {"split": {"LS": "valid_and_test"}, "order": "TO"}


class RecBoleSpec(ModelSpec):
    """A subclass of a stock model is treated as that model, but for what it declares."""

    def __init__(self, model: Any) -> None:
        self.recbole_class, self.name, self._declared = model, model.__name__, Declared.by(model)
        self.is_users = not is_stock(model)
        self.users_class = model if self.is_users else None
        family = family_of(model)
        self.traits = TRAITS.get(family.__name__, Traits()) if is_stock(family) else Traits()
        self.cost, self.is_dense = self.traits.cost, self.traits.is_dense
        self.is_iterative = model.type != ModelType.TRADITIONAL
        self.reads_sequences = model.type == ModelType.SEQUENTIAL
        self.applies_weights = self._declared.applies_weights
        rates = model.type == ModelType.CONTEXT
        self.tasks = self._declared.tasks or ("rating", "ranking")[not rates :]
        self.usual_losses = self._declared.losses or ("naive", "dancer")[: 1 + self.applies_weights]
        self.keys = self._declared.keys | own_keys_of(model)
        is_pointwise = getattr(model, "input_type", None) == InputType.POINTWISE
        self.predicts_labels = "rating" in self.tasks or (
            is_pointwise and "LABEL_FIELD" in keys_in_source(model)
        )

    def defaults(self, task: str, solver: str | None) -> dict[str, Any]:
        values: dict[str, Any] = dict(_WEIGHTED) if self.applies_weights else {}
        if self.reads_sequences:
            values.update(repeatable=True, eval_args=_OF_SEQUENCES | {"mode": self.traits.mode})
        return values | self._declared.defaults

    def search_start(self, task: str, n_rows: int) -> Candidate:
        batch = int(np.clip(n_rows // _STEPS_PER_EPOCH, *_BATCH_SIZES))
        start = {**_GRADIENT_START, "train_batch_size": batch, "stopping_step": _PATIENCE[task]}
        unset = start.keys() - self._declared.defaults.keys() if self.is_iterative else ()
        return {key: value for key, value in start.items() if key in unset}

    def check(self, settings: Settings) -> None:
        for method in ("calculate_loss", "predict") if self.is_users else ():
            if getattr(self.recbole_class, method) is getattr(AbstractRecommender, method):
                raise SettingsError(f"{self.name} needs a method {method}(self, interaction).")

    def search_space(self, settings: Settings, ratings: Floats | None) -> SearchSpace:
        stages: Sequence[Stage] | None = self.traits.stages
        if self._declared.search_space is not None:
            stages = grids(self._declared.search_space)
        elif stages is None:
            stages = GRADIENT_STAGES if self.is_iterative else ()
        # A loss that weights for itself may not use the power; its own space can name it.
        tempers = stages and self.is_iterative and not self.applies_weights
        return SearchSpace([*stages, Power()] if tempers else stages)


class SubclassSpec(ArraySpec):
    """The spec of a user's subclass of the RecBole class of one of our models."""

    is_users = True

    def __init__(self, model: type[ArrayAdapter]) -> None:
        super().__init__(model.array_class)
        self.recbole_class = self.users_class = model
        self.name, self._declared = model.__name__, Declared.by(model)
        self._has_own_loss = model.calculate_loss is not adapter_of(self.array_class).calculate_loss
        self.tasks = self._declared.tasks or self.tasks
        self.predicts_labels = "rating" in self.tasks
        self.keys |= self._declared.keys | own_keys_of(model)
        usual = ("naive", "dancer") if self._has_own_loss else self.usual_losses
        self.usual_losses = self._declared.losses or usual

    def defaults(self, task: str, solver: str | None) -> dict[str, Any]:
        own: dict[str, Any] = {"solver": "adam", **_WEIGHTED} if self._has_own_loss else {}
        own |= self._declared.defaults
        return super().defaults(task, solver or own.get("solver")) | own

    def check(self, settings: Settings) -> None:
        if self._has_own_loss and not self.by_gradient(settings):
            raise SettingsError(
                f"{self.name} defines calculate_loss, which only a factor model under solver=adam "
                "would call."
            )
        super().check(settings)

    def search_space(self, settings: Settings, ratings: Floats | None) -> SearchSpace:
        space = super().search_space(settings, ratings)
        if self._has_own_loss or self.recbole_class.predict is not ArrayAdapter.predict:
            space = SearchSpace(
                space.stages, space.start
            )  # its array class no longer speaks for it
        stages = list(space.stages)
        if self._declared.search_space is not None:
            stages = grids(self._declared.search_space) + [
                s for s in stages if isinstance(s, Power)
            ]
        if self._has_own_loss:
            stages = [stage for stage in stages if not isinstance(stage, Power)]
        return replace(space, stages=stages)


def recbole_spec(model: ModelRef) -> ModelSpec:
    """Look a model up by name or class. No file of a user's is imported for a name."""
    found: Any = model
    if isinstance(model, str):
        found = MODELS.find(model) or stock_class_named(model)
    if not (isinstance(found, type) and issubclass(found, Model | AbstractRecommender)):
        kind = found.__name__ if isinstance(found, type) else f"A {type(found).__name__}"
        raise SettingsError(
            f"{kind} is no model. Give a name, or a subclass of one of RecBole's model classes, "
            "and pass your data as log=."
        )
    if issubclass(found, Model) or "array_class" in vars(found):
        return ArraySpec(vars(found).get("array_class", found))
    if not isinstance(getattr(found, "type", None), ModelType):
        raise SettingsError(f"{found.__name__} needs a parent such as GeneralRecommender.")
    return SubclassSpec(found) if issubclass(found, ArrayAdapter) else RecBoleSpec(found)


def recbole_class_of(spec: Any) -> Any:
    return adapter_of(spec.array_class) if type(spec) is ArraySpec else spec.recbole_class


def family_of(model: type) -> type:
    """Return the stock class or adapter by whose name RecBole finds defaults and a trainer."""
    return next(
        (own for own in model.__mro__ if is_stock(own) or "array_class" in vars(own)), model
    )


def _new_adapter(model: type[Model]) -> type:
    base = next(_ADAPTERS[each] for each in model.__mro__ if each in _ADAPTERS)
    members = {"array_class": model, "__module__": __name__, "__doc__": model.__doc__}
    return type(model.name, (base,), members)


# The RecBole class of one of our models, made once.
adapter_of: Callable[[Any], Any] = functools.cache(_new_adapter)


def __getattr__(name: str) -> type:
    """Lets pickle find the classes that `adapter_of` makes."""
    if (model := MODELS.find(name)) is None:
        raise AttributeError(name)
    return adapter_of(model)


def default_lineup(task: str, repeats: bool = False) -> list[str]:
    """Return the models that `compare` enters, costliest first, so workers finish together."""
    own = {model.name: model for model in MODELS if repeats or not model.is_for_repeats}
    traits: Mapping[str, Any] = {**TRAITS, **own}
    entered = [name for name, own in traits.items() if task in own.in_lineup]
    return sorted(entered, key=lambda name: -traits[name].cost)
