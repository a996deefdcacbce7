"""Describes RecBole classes: RecBole's own, users' classes, and users' subclasses of our models."""

import functools
from dataclasses import replace
from typing import Any

from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType, ModelType

from recbole_dancer.arrays import Floats
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS, Model, describe_model_class
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.search_space import (
    Grid,
    OpenEnded,
    SearchSpace,
    WeightPowerGrid,
    grids,
    round_significant,
)
from recbole_dancer.models.training_set import LossProperties
from recbole_dancer.plugin.models.adapter import ArrayAdapter, is_unchanged_adapter
from recbole_dancer.plugin.models.classes import adapter_of
from recbole_dancer.plugin.models.declarations import UserAttributes, model_keys_in_source
from recbole_dancer.plugin.models.stock import (
    GRADIENT_STAGES,
    STOCK_MODELS,
    USUAL_STOCK_MODEL,
    is_stock,
    sequence_defaults,
    stock_class_named,
)
from recbole_dancer.rankers.with_forecast import EXPOSURE_KEYS
from recbole_dancer.settings import Settings
from recbole_dancer.training.known_names import keys_in_source
from recbole_dancer.training.model_defaults import ModelRef

# For a user's class whose loss applies the weights itself.
_WEIGHTED_DEFAULTS = {"debias": "dancer", "weight_power": 1.0}
_WEIGHTED_LOSSES = ("naive", "dancer")

# ALS solves the paper's own equations, so it cannot train a subclass that overrides one of these.
_GRADIENT_METHODS = ("forward", "calculate_loss", "error", "penalties")
# With these, a subclass of one of the paper's models fits ratings about as well by Adam as its
# parent does by ALS. A small log has few steps in an epoch, and so needs the patience.
_SUBCLASS_RATING_DEFAULTS = {
    "solver": "adam",
    "offset_reg_weight": 4.0,
    "learning_rate": 0.01,
    "epochs": 200,
    "stopping_step": 10,
}
_EXTRA_REG_WEIGHT = "extra_reg_weight"
_EXTRA_PENALTY_MULTIPLES = (0.1, 1, 10)  # of `reg_weight`, which tuning tries


def describe(model: ModelRef) -> ModelDescription:
    """Return the description of any model, by name or class. A name imports no user's file."""
    found: Any = model
    if isinstance(model, str):
        found = MODELS.find(model) or stock_class_named(model)
    if not (isinstance(found, type) and issubclass(found, Model | AbstractRecommender)):
        subject = found.__name__ if isinstance(found, type) else f"A {type(found).__name__}"
        raise SettingsError(
            f"{subject} is no model. Give a name, or a subclass of one of RecBole's model classes, "
            "and pass your data as log=."
        )
    if issubclass(found, Model):
        return describe_model_class(found)
    if is_unchanged_adapter(found):
        return describe_model_class(vars(found)["array_class"])
    if not isinstance(getattr(found, "type", None), ModelType):
        raise SettingsError(f"{found.__name__} needs a parent such as GeneralRecommender.")
    if issubclass(found, ArrayAdapter):
        return _describe_subclass_of_ours(found)
    return _describe_recbole_class(found)


def recbole_class_of(description: ModelDescription) -> Any:
    """Return the class that RecBole instantiates for this model."""
    return description.recbole_class or adapter_of(description.model_class)


def family_of(model: type) -> type:
    """Return the stock class or adapter by whose name RecBole finds defaults and a trainer."""
    for ancestor in model.__mro__:
        if is_stock(ancestor) or is_unchanged_adapter(ancestor):
            return ancestor
    return model


def default_lineup(task: str, repeats: bool = False) -> list[str]:
    """Return the models that `compare` enters, costliest first, so workers finish together."""
    ours = {model.name: model.description for model in MODELS}
    descriptions = {**STOCK_MODELS, **ours}
    entered = [
        name
        for name, description in descriptions.items()
        if task in description.lineups and (repeats or not description.is_for_repeats)
    ]
    return sorted(entered, key=lambda name: -descriptions[name].cost)


def _describe_recbole_class(model: Any) -> ModelDescription:
    """Describe a stock model, or a user's class as its stock parent plus what it declares."""
    declared = UserAttributes.from_class(model)
    family = family_of(model)
    base = USUAL_STOCK_MODEL
    if is_stock(family):
        base = STOCK_MODELS.get(family.__name__, USUAL_STOCK_MODEL)
    is_user_defined = not is_stock(model)
    is_iterative = model.type != ModelType.TRADITIONAL
    reads_sequences = model.type == ModelType.SEQUENTIAL
    is_pointwise = getattr(model, "input_type", None) == InputType.POINTWISE
    usual_tasks = ("rating", "ranking") if model.type == ModelType.CONTEXT else ("ranking",)
    tasks = declared.tasks or usual_tasks
    usual_losses = _WEIGHTED_LOSSES if declared.applies_weights else ("naive",)

    defaults: dict[str, Any] = {}
    if declared.applies_weights:
        defaults.update(_WEIGHTED_DEFAULTS)
    if reads_sequences:
        defaults.update(sequence_defaults())
    defaults.update(base.defaults)
    defaults.update(declared.defaults)

    return replace(
        base,
        name=model.__name__,
        recbole_class=model,
        user_class=model if is_user_defined else None,
        tasks=tasks,
        fits_labels=is_pointwise and "LABEL_FIELD" in keys_in_source(model),
        feature_sources=("item", "user") if is_user_defined or "rating" in tasks else (),
        reads_sequences=reads_sequences,
        losses=declared.losses or usual_losses,
        applies_weights=declared.applies_weights,
        is_iterative=is_iterative,
        defaults=defaults,
        extra_keys={*declared.config_keys, *model_keys_in_source(model), *EXPOSURE_KEYS},
        search_space=_recbole_search_space(base, declared, is_iterative),
        extra_check=_check_required_methods if is_user_defined else None,
    )


def _recbole_search_space(
    base: ModelDescription, declared: UserAttributes, is_iterative: bool
) -> SearchSpace:
    """Return the class's declared space, or else its stock parent's, or else the usual one."""
    assert isinstance(base.search_space, SearchSpace)
    stages = list(base.search_space.stages)
    if declared.search_space is not None:
        stages = grids(declared.search_space)
    elif not stages and is_iterative:
        stages = list(GRADIENT_STAGES)
    # A loss that applies the weights itself may ignore their power. Its space can still name it.
    if stages and is_iterative and not declared.applies_weights:
        stages.append(WeightPowerGrid())
    return SearchSpace(stages)


def _check_required_methods(description: ModelDescription, settings: Settings) -> None:
    """Refuse a user's class that lacks a method which RecBole leaves abstract."""
    for method in ("calculate_loss", "predict"):
        if getattr(description.recbole_class, method) is getattr(AbstractRecommender, method):
            raise SettingsError(f"{description.name} needs a method {method}(self, interaction).")


def _describe_subclass_of_ours(model: type[ArrayAdapter]) -> ModelDescription:
    """Describe a user's subclass of the RecBole class of one of our models."""
    declared = UserAttributes.from_class(model)
    parent = model.array_class.description
    # Only `__init__` can add parameters, and a description must not construct the model to see.
    may_add_parameters = model.overrides("__init__")
    has_als = "als" in parent.solver_defaults and not parent.trains_by_gradient
    if has_als and (may_add_parameters or _methods_that_need_gradients(model)):
        parent = _with_gradient_defaults(parent)

    defaults = dict(parent.defaults)
    usual_losses = parent.losses
    if model.overrides("calculate_loss"):
        defaults.update(_WEIGHTED_DEFAULTS)
        usual_losses = _WEIGHTED_LOSSES
    defaults.update(declared.defaults)
    extra_keys = declared.config_keys | model_keys_in_source(model)
    if may_add_parameters:
        extra_keys.add(_EXTRA_REG_WEIGHT)
    return replace(
        parent,
        name=model.__name__,
        recbole_class=model,
        user_class=model,
        tasks=declared.tasks or parent.tasks,
        uses_age=parent.uses_age or model.overrides("forward"),
        feature_sources=("item", "user"),
        losses=declared.losses or usual_losses,
        defaults=defaults,
        extra_keys=extra_keys,
        search_space=functools.partial(_subclass_search_space, model),
        extra_check=functools.partial(_check_solver_calls_overrides, model),
    )


def _methods_that_need_gradients(model: type[ArrayAdapter]) -> list[str]:
    """Return the methods that a subclass overrides, and that only training by gradient calls."""
    return [method for method in _GRADIENT_METHODS if model.overrides(method)]


def _with_gradient_defaults(parent: ModelDescription) -> ModelDescription:
    """Return the description of one of the paper's models, with Adam as its default solver."""
    adam_defaults = parent.solver_defaults["adam"]
    task_defaults = {
        "rating": {**adam_defaults, **_SUBCLASS_RATING_DEFAULTS},
        "ranking": {**parent.task_defaults["ranking"], **adam_defaults},
    }
    return replace(parent, task_defaults=task_defaults, solver_defaults={})


def _subclass_search_space(
    model: type[ArrayAdapter], settings: Any, loss: LossProperties, ratings: Floats | None
) -> SearchSpace:
    """Return the search space of one of our models, adjusted for what a subclass changes."""
    space = model.array_class.description.search_space
    if not isinstance(space, SearchSpace):
        space = space(settings, loss, ratings)
    if _methods_that_need_gradients(model) or model.overrides("predict"):
        # The parent's fixed settings and its shortcut for folds hold only for its own scores.
        space = SearchSpace(space.stages, space.start)
    stages = list(space.stages)
    declared_space = UserAttributes.from_class(model).search_space
    if declared_space is not None:
        stages = grids(declared_space) + [
            stage for stage in stages if isinstance(stage, WeightPowerGrid)
        ]
    elif model.overrides("__init__") and getattr(settings, "solver", None) == "adam":
        unit = settings.reg_weight or 1.0
        penalties = [round_significant(unit * multiple) for multiple in _EXTRA_PENALTY_MULTIPLES]
        stages.insert(1, Grid(_EXTRA_REG_WEIGHT, OpenEnded(penalties)))  # After `reg_weight`.
    if model.overrides("calculate_loss"):
        stages = [stage for stage in stages if not isinstance(stage, WeightPowerGrid)]
    return replace(space, stages=stages)


def _check_solver_calls_overrides(
    model: type[ArrayAdapter], description: ModelDescription, settings: Settings
) -> None:
    """Refuse a run in which a solver of ours would ignore a method that the subclass defines."""
    ignored = _methods_that_need_gradients(model)
    if ignored and not description.uses_gradient_solver(settings):
        raise SettingsError(
            f"{description.name} defines {ignored[0]}, which only a factor model under "
            "solver=adam would call."
        )
