"""What the rest of the package asks about any model: ours, RecBole's or a user's class."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, TypeAlias

from recbole_dancer.arrays import Floats
from recbole_dancer.dancer.losses import Loss, loss_named
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.io.user_classes import class_reference
from recbole_dancer.models.contract import MODELS, Model
from recbole_dancer.models.search_space import Candidate, SearchSpace
from recbole_dancer.settings import Settings, validated
from recbole_dancer.training.known_names import stock_models, stock_names

ModelRef: TypeAlias = str | type  # a name, a RecBole model class, or a class of the contract


class ModelSpec:
    """The facts that decide how a model is set up, tuned and compared."""

    name: str
    tasks: Sequence[str]
    keys: set[str]  # the config keys that it adds
    usual_losses: Sequence[str]  # those that `compare` tries
    predicts_labels: bool  # whether it trains on labels and gives chances, or only ranks
    cost: float  # of tuning it, roughly
    users_class: type | None = None  # if a worker or a saved model cannot find it by name
    in_lineup: Sequence[str] = ()
    for_impressions: str | None = None  # the model that takes its place on those
    is_users = False  # whether a user wrote its RecBole class
    is_iterative = weighs_rows = knows_age = True
    applies_weights = reads_sequences = is_dense = is_for_repeats = False

    @property
    def reference(self) -> str:
        """What `--model` takes."""
        return class_reference(self.users_class) if self.users_class else self.name

    def defaults(self, task: str, solver: str | None) -> dict[str, Any]:
        raise NotImplementedError

    def search_space(self, settings: Settings, ratings: Floats | None) -> SearchSpace:
        raise NotImplementedError

    def search_start(self, task: str, n_rows: int) -> Candidate:
        """Return the settings from which a comparison begins to tune it."""
        return {}

    def check(self, settings: Settings) -> None:
        """Raise a SettingsError for what cannot work."""

    def needs_recbole(self, settings: Settings) -> bool:
        """Whether it trains in RecBole's trainer."""
        return True

    def takes(self, key: str) -> bool:
        """Whether it has a use for one of our keys that only some models read."""
        return False

    @property
    def ahead_only(self) -> dict[str, Any]:
        """The settings that spare a fit the work which only lists on request need."""
        return {"replay_queries": 0} if self.takes("replay_queries") else {}

    def reads_features(self, settings: Settings) -> set[str]:
        """Return whose features it reads: "item", "user", both or neither."""
        reads = self.is_users or "rating" in self.tasks or settings.get("selected_features")
        return {"item", "user"} if reads else set()

    def uses_age_bins(self, settings: Settings) -> bool:
        """Context models get the bin as a feature of a rating, and a user's class may read it."""
        return self.is_users or (settings.task == "rating" and "rating" in self.tasks)

    def accepts(self, loss: type[Loss], task: str) -> bool:
        return not loss.imputes

    def losses(self, task: str) -> list[type[Loss]]:
        """Return the losses that `compare` tries."""
        return [loss for loss in map(loss_named, self.usual_losses) if self.accepts(loss, task)]

    def stops_early(self, settings: Settings) -> bool:
        return self.is_iterative and 0 < settings.eval_step < settings.epochs

    def learns_clicks(self, settings: Settings) -> bool:
        """Whether it trains on positive rows alone, as a ranker does on labels too."""
        return settings.task == "ranking" or not self.predicts_labels


class ArraySpec(ModelSpec):
    """The spec of one of our models, read off its class."""

    applies_weights = True

    def __init__(self, model: type[Model]) -> None:
        self.array_class = model
        self.name = model.name
        self.tasks = model.tasks
        self.cost, self.in_lineup = model.cost, model.in_lineup
        self.keys = {field.name for field in fields(model.Settings)}
        self.usual_losses, self.predicts_labels = model.losses, "rating" in model.tasks
        self.users_class = None if MODELS.find(model.name) is model else model
        self.knows_age, self.weighs_rows = model.knows_age, model.takes_weights
        self.is_for_repeats, self.for_impressions = model.is_for_repeats, model.for_impressions

    def own_settings(self, values: Mapping[str, Any]) -> Any:
        """Return the model's own typed settings, out of all of a run's."""
        kind = self.array_class.Settings
        return validated(kind, {f.name: values[f.name] for f in fields(kind) if f.name in values})

    def defaults(self, task: str, solver: str | None) -> dict[str, Any]:
        return self.array_class.defaults(task, solver)

    def search_space(self, settings: Settings, ratings: Floats | None) -> SearchSpace:
        own, loss = self.own_settings(settings.stated), loss_named(settings.debias)
        return self.array_class.search(own, loss, ratings if self.predicts_labels else None)

    def check(self, settings: Settings) -> None:
        self.array_class.check(
            self.own_settings(settings.stated), settings, loss_named(settings.debias)
        )

    def needs_recbole(self, settings: Settings) -> bool:
        return self.is_users or self.by_gradient(settings)

    def by_gradient(self, settings: Settings) -> bool:
        """Whether its adapter trains it in torch, in place of its own solver."""
        return self.array_class.by_gradient or (self.takes("solver") and settings.solver == "adam")

    def takes(self, key: str) -> bool:
        return hasattr(self.array_class.Settings, key)

    def reads_features(self, settings: Settings) -> set[str]:
        return {"item", "user"} if self.is_users else set(self.array_class.reads_features)

    def uses_age_bins(self, settings: Settings) -> bool:
        return self.knows_age

    def accepts(self, loss: type[Loss], task: str) -> bool:
        if loss.imputes:
            return task == "rating" and loss.name in self.usual_losses
        return self.weighs_rows or not loss.weighted or loss.name in self.array_class.losses


def check_model_name(name: str) -> None:
    if MODELS.find(name) is None and name.lower() not in stock_models():
        error = unknown_name("model", name, [*stock_names(), *(own.name for own in MODELS)])
        raise SettingsError(f"{error} A class of your own is given as FILE.py:NAME.")
