"""What the package asks of any model: one of its own, one of RecBole's, or a user's class."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any, TypeAlias

from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType, ModelType

from recbole_dancer.arrays import Floats
from recbole_dancer.config.settings import Settings
from recbole_dancer.debiasing.losses import Loss, loss_named
from recbole_dancer.errors import SettingsError
from recbole_dancer.models import click_baselines, weighted_baselines
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.factors import FactorModel
from recbole_dancer.models.search_space import Power, SearchSpace, Stage, grids
from recbole_dancer.plugin import click_adapters, stock_models, weighted_adapters
from recbole_dancer.plugin.adapter import ArrayAdapter
from recbole_dancer.plugin.declarations import Declared
from recbole_dancer.plugin.gradient_factors import FactorAdapter
from recbole_dancer.plugin.known_names import keys_in_source, keys_read_by
from recbole_dancer.plugin.stock_models import TRAITS, Traits
from recbole_dancer.user_classes import reference

ModelRef: TypeAlias = str | type  # a name, a RecBole model class, or a class of the contract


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
_adapters: dict[type, type] = {}


class ModelSpec:
    """Of a RecBole class. A subclass of a model is treated as that model, bar what it declares."""

    knows_age = weighs_rows = True

    def __init__(self, recbole_class: Any) -> None:
        self.recbole_class = recbole_class
        self.name: str = recbole_class.__name__
        self.declared = Declared.by(recbole_class)
        parent = next(filter(self._is_library_model, recbole_class.__mro__), None)
        self.is_users = parent is not recbole_class
        # RecBole finds a model's defaults, dataset, loaders and trainer by this name.
        self.family: str = (parent or recbole_class).__name__
        self.traits = TRAITS.get(self.family, Traits()) if parent else Traits()

    @staticmethod
    def _is_library_model(cls: type) -> bool:
        return stock_models.is_stock(cls)

    @property
    def users_class(self) -> type | None:
        """The class that a worker or a saved model cannot find by name."""
        return self.recbole_class if self.is_users else None

    @property
    def reference(self) -> str:
        """What `--model` takes."""
        return reference(self.users_class) if self.users_class else self.name

    @property
    def tasks(self) -> Sequence[str]:
        rates = self.recbole_class.type == ModelType.CONTEXT
        return self.declared.tasks or (("rating", "ranking") if rates else ("ranking",))

    @property
    def predicts_labels(self) -> bool:
        """Whether it trains on labels and gives chances, as NeuMF does. BPR only ranks."""
        is_pointwise = getattr(self.recbole_class, "input_type", None) == InputType.POINTWISE
        return "rating" in self.tasks or (
            is_pointwise and "LABEL_FIELD" in keys_in_source(self.recbole_class)
        )

    @property
    def trains_by_gradient(self) -> bool:
        """In RecBole's own loop, under its settings."""
        return self.recbole_class.type != ModelType.TRADITIONAL

    @property
    def stops_early(self) -> bool:
        return self.recbole_class.type != ModelType.TRADITIONAL

    @property
    def reads_sequences(self) -> bool:
        return self.recbole_class.type == ModelType.SEQUENTIAL

    @property
    def keys(self) -> set[str]:
        """The config keys that it adds."""
        return self.declared.keys | keys_read_by(self.recbole_class)

    def takes(self, key: str) -> bool:
        """Of the plugin's keys that only some models have a use for."""
        return False

    def needs_no_device(self, config: Any) -> bool:
        return False

    def uses_age_bins(self, config: Any) -> bool:
        """Context models get the bin as a feature of a rating, and a user's class may read it."""
        return self.is_users or (config["task"] == "rating" and "rating" in self.tasks)

    def reads_features(self, config: Any) -> set[str]:
        """Of "item" and "user"."""
        reads = self.is_users or "rating" in self.tasks or config["selected_features"]
        return {"item", "user"} if reads else set()

    def losses(self, task: str) -> list[type[Loss]]:
        """Those that `compare` tries."""
        losses = map(loss_named, self.declared.losses or self._usual_losses())
        return [loss for loss in losses if self.accepts(loss, task)]

    def accepts(self, loss: type[Loss], task: str) -> bool:
        return not loss.imputes

    def defaults(self, task: str, solver: str | None, given: Collection[str]) -> dict[str, Any]:
        weighted = {"debias": "dancer", "weight_power": 1.0}
        return {**(weighted if self.declared.applies_weights else {}), **self.declared.defaults}

    def check(self, config: Any, settings: Settings) -> None:
        if not self.is_users:
            return
        for method in ("calculate_loss", "predict"):
            if getattr(self.recbole_class, method) is getattr(AbstractRecommender, method):
                raise SettingsError(f"{self.name} needs a method {method}(self, interaction).")

    def search_space(self, config: Any, ratings: Floats | None) -> SearchSpace:
        stages: Sequence[Stage] | None = self.traits.stages
        if self.declared.search_space is not None:
            stages = grids(self.declared.search_space)
        elif stages is None:
            stages = stock_models.GRADIENT_STAGES if self.trains_by_gradient else ()
        # A loss that weights for itself may not use the power; its own space can name it.
        tempers = stages and self.trains_by_gradient and not self.declared.applies_weights
        return SearchSpace([*stages, Power()] if tempers else stages)

    def _usual_losses(self) -> Sequence[str]:
        return ("naive", "dancer") if self.declared.applies_weights else ("naive",)


class ArraySpec(ModelSpec):
    """Of an array model in its adapter, or of a user's subclass of that."""

    trains_by_gradient = False

    def __init__(self, recbole_class: type[ArrayAdapter]) -> None:
        super().__init__(recbole_class)
        self.array_class = model = recbole_class.array_class
        self.knows_age, self.weighs_rows = model.knows_age, model.takes_weights
        self.traits = Traits(in_lineup=model.in_lineup, cost=model.cost)
        self._has_own_loss = recbole_class.calculate_loss is not adapter_of(model).calculate_loss
        self._has_own_scores = recbole_class.predict is not ArrayAdapter.predict

    @staticmethod
    def _is_library_model(cls: type) -> bool:
        return "array_class" in vars(cls)

    @property
    def users_class(self) -> type | None:
        is_registered = MODELS.find(self.array_class.name) is self.array_class
        return super().users_class or (None if is_registered else self.array_class)

    @property
    def tasks(self) -> Sequence[str]:
        return self.declared.tasks or self.array_class.tasks

    @property
    def keys(self) -> set[str]:
        return super().keys | {field.name for field in fields(self.array_class.Settings)}

    @property
    def predicts_labels(self) -> bool:
        return "rating" in self.tasks

    def takes(self, key: str) -> bool:
        return hasattr(self.array_class.Settings, key)

    def needs_no_device(self, config: Any) -> bool:
        return not (self.array_class.by_gradient or config["solver"] == "adam")

    def uses_age_bins(self, config: Any) -> bool:
        return self.knows_age

    def reads_features(self, config: Any) -> set[str]:
        return {"item", "user"} if self.is_users else set(self.array_class.reads_features)

    def accepts(self, loss: type[Loss], task: str) -> bool:
        if loss.imputes:
            return task == "rating" and loss.name in self._usual_losses()
        model = self.array_class
        return model.takes_weights or not loss.weighted or loss.name in model.losses

    def defaults(self, task: str, solver: str | None, given: Collection[str]) -> dict[str, Any]:
        own = self.declared.defaults
        if self._has_own_loss:
            own = {"solver": "adam", **super().defaults(task, solver, given)}
        solver = solver or own.get("solver")
        usual = self.array_class.defaults(task, solver)
        return {**usual, **own}

    def check(self, config: Any, settings: Settings) -> None:
        by_gradient = self.array_class.by_gradient or (
            self.takes("solver") and settings.solver == "adam"
        )
        if self._has_own_loss and not by_gradient:
            raise SettingsError(
                f"{self.name} defines calculate_loss, which only a factor model under solver=adam "
                "would call."
            )
        own = self.recbole_class.settings_in(config)
        self.array_class.check(own, settings, loss_named(settings.debias))

    def search_space(self, config: Any, ratings: Floats | None) -> SearchSpace:
        own, loss = self.recbole_class.settings_in(config), loss_named(config["debias"])
        space = self.array_class.search(own, loss, ratings if self.predicts_labels else None)
        if self._has_own_loss or self._has_own_scores:  # the array class no longer speaks for it
            space = SearchSpace(space.stages, space.start)
        stages = list(space.stages)
        if self.declared.search_space is not None:
            stages = grids(self.declared.search_space) + [s for s in stages if isinstance(s, Power)]
        if self._has_own_loss:
            stages = [stage for stage in stages if not isinstance(stage, Power)]
        return replace(space, stages=stages)

    def _usual_losses(self) -> Sequence[str]:
        return super()._usual_losses() if self._has_own_loss else self.array_class.losses


def spec_of(model: ModelRef) -> ModelSpec:
    """A name is looked up among the package's models and RecBole's. It never imports a file."""
    found: Any = model
    if isinstance(model, str):
        found = MODELS.find(model) or stock_models.stock_class_named(model)
    if not (isinstance(found, type) and issubclass(found, Model | AbstractRecommender)):
        kind = found.__name__ if isinstance(found, type) else f"A {type(found).__name__}"
        raise SettingsError(
            f"{kind} is no model. Give a name, or a subclass of one of RecBole's model classes, "
            "and pass your data as log=."
        )
    if issubclass(found, Model):
        found = adapter_of(found)
    if not isinstance(getattr(found, "type", None), ModelType):
        raise SettingsError(f"{found.__name__} needs a parent such as GeneralRecommender.")
    return (ArraySpec if issubclass(found, ArrayAdapter) else ModelSpec)(found)


def default_lineup(task: str, repeats: bool = False) -> list[str]:
    """The costliest come first, so that the workers finish together."""
    own = {model.name: model for model in MODELS if repeats or not model.is_for_repeats}
    traits: Mapping[str, Any] = {**TRAITS, **own}
    entered = [name for name, own in traits.items() if task in own.in_lineup]
    return sorted(entered, key=lambda name: -traits[name].cost)


def adapter_of(model: type[Model]) -> Any:
    """The same RecBole class each time."""
    base = next(_ADAPTERS[each] for each in model.__mro__ if each in _ADAPTERS)
    members = {"array_class": model, "__module__": __name__, "__doc__": model.__doc__}
    if model not in _adapters:
        _adapters[model] = type(model.name, (base,), members)
    return _adapters[model]


def __getattr__(name: str) -> type:
    """Lets pickle find the classes that `adapter_of` makes."""
    if (model := MODELS.find(name)) is None:
        raise AttributeError(name)
    return adapter_of(model)
