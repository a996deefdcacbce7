"""The one description of a model, by which it is set up, tuned, compared and served.

Each of our models declares a `ModelDescription`. The plugin builds one for a class of RecBole's or
of a user's. The rest of the package reads the description, and never asks for a model by name.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from recbole_dancer.arrays import Floats
from recbole_dancer.io.user_classes import class_reference
from recbole_dancer.models.search_space import SearchSpace

if TYPE_CHECKING:
    from recbole_dancer.models.contract import Model
    from recbole_dancer.models.training_set import LossProperties
    from recbole_dancer.settings import Settings

FeatureSource: TypeAlias = Literal["item", "user"]
# Its arguments are the model's settings, the loss, and the training ratings (None for ranking).
SearchSpaceBuilder: TypeAlias = "Callable[[Any, LossProperties, Floats | None], SearchSpace]"

_MORE_THAN_ANY_EPOCHS = 1_000_000


@dataclass(frozen=True)
class ModelSettings:
    """The settings of one of our models. Each field is a config key, with its type and default."""

    epochs: int = 1


@dataclass(frozen=True)
class WholeFitSettings(ModelSettings):
    """The settings of a model that runs all of its epochs, and is validated once at their end."""

    eval_step: int = _MORE_THAN_ANY_EPOCHS


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelDescription:
    """The facts about a model. Derive one description from another with `dataclasses.replace`."""

    # Which model this is. These are filled in, and a model does not declare them.
    name: str = ""
    model_class: type[Model] | None = None
    """Our class, or the one behind a user's subclass. It is None for any other RecBole class."""
    recbole_class: type | None = None
    """RecBole's or a user's RecBole class. It is None for our own models."""
    user_class: type | None = None
    """The class, if a worker or a saved model cannot find it by its name."""

    # What it predicts, and from what.
    tasks: Sequence[str] = ("rating",)
    needs_labels: bool = False
    """Whether the only ratings that it can learn from are the labels 0 and 1."""
    fits_labels: bool = False
    """Whether it fits labels with a pointwise loss, even if its only task is ranking."""
    uses_age: bool = True
    feature_sources: Sequence[FeatureSource] = ()
    """Whose features it reads. With "item", it also scores catalogue items that have no rows."""
    reads_sequences: bool = False
    is_personalized: bool = True
    scores_unknown: bool = True
    """Whether index 0, which stands for any unknown user or item, gets a meaningful rating."""
    gives_log_odds: bool = False
    """Whether a softmax of its scores gives the probabilities of the user's next item."""

    # How it is trained.
    losses: Sequence[str] = ("naive",)
    """The values of `debias` that `compare` tries."""
    takes_weights: bool = False
    """Whether it can train under any loss that only weights rows, in `losses` or not."""
    applies_weights: bool = True
    """Whether it applies the weights itself. Otherwise rows are drawn in proportion to them."""
    trains_by_gradient: bool = False
    """Whether the plugin always trains this model of ours in torch, in place of its `fit`."""
    is_iterative: bool = True
    """It is false for a RecBole model that is fitted by its constructor, such as EASE."""
    inverts_item_matrix: bool = False
    required_packages: Sequence[str] = ()
    """The packages that it imports only once it trains."""
    unsupported_reason: str | None = None
    """Why only RecBole's own `run_recbole` can run it, as a phrase that follows its name."""

    # Its settings. The defaults override those of `settings_class`, in the order given here.
    settings_class: type[ModelSettings] | None = ModelSettings
    """It is None for a RecBole class, which reads its settings from RecBole's config."""
    task_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    solver_defaults: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    defaults: Mapping[str, Any] = field(default_factory=dict)
    extra_keys: Collection[str] = ()
    """The config keys that it reads besides the fields of `settings_class`."""
    search_space: SearchSpace | SearchSpaceBuilder = field(default_factory=SearchSpace)
    extra_check: Callable[[ModelDescription, Settings], None] | None = None
    """A check of a run's settings, besides `Model.check`. It raises `SettingsError`."""

    # Its part in `compare`.
    lineups: Sequence[str] = ()
    """The default comparisons that enter it: "rating", "ranking" or "impressions"."""
    is_for_repeats: bool = False
    """Whether it is useful only where a list may hold items that the user has seen."""
    impressions_model: str | None = None
    """The model that replaces it on a log of impressions."""
    cost: float = 1
    """The rough relative cost of tuning it. The costliest models start first."""

    @property
    def reference(self) -> str:
        """The value of `--model` that selects this model."""
        return class_reference(self.user_class) if self.user_class else self.name

    @property
    def is_user_defined(self) -> bool:
        """Whether the model is a RecBole class that a user wrote."""
        return self.recbole_class is not None and self.user_class is not None

    @property
    def predicts_labels(self) -> bool:
        """Whether it predicts the probability of a label. Otherwise it only ranks."""
        return "rating" in self.tasks or self.fits_labels

    @property
    def is_for_impressions(self) -> bool:
        """Whether it is one of our models that are made for logs of impressions alone."""
        return self.model_class is not None and tuple(self.lineups) == ("impressions",)

    @property
    def config_keys(self) -> set[str]:
        """The config keys that this model adds to those of every run."""
        return {*self._setting_names, *self.extra_keys}

    @property
    def batch_only_settings(self) -> dict[str, Any]:
        """The settings that spare a fit the work which only real-time lists need."""
        return {"replay_queries": 0} if self.has_setting("replay_queries") else {}

    def has_setting(self, key: str) -> bool:
        """Return whether `key` is a field of the model's settings class."""
        return key in self._setting_names

    def model_settings(self, values: Mapping[str, Any]) -> Any:
        """Return a validated instance of `settings_class`, from all of a run's config values."""
        from recbole_dancer.settings import validated  # A loaded model does without pydantic.

        assert self.settings_class is not None
        stated = {name: values[name] for name in self._setting_names if name in values}
        return validated(self.settings_class, stated)

    def defaults_for(self, task: str, solver: str | None) -> dict[str, Any]:
        """Return the model's default config values. `solver` is the user's choice, if any."""
        values: dict[str, Any] = {}
        if self.settings_class is not None:
            class_defaults = asdict(self.settings_class())
            values = {key: value for key, value in class_defaults.items() if value is not None}
        values.update(self.task_defaults.get(task, {}))
        solver = solver or self.defaults.get("solver") or values.get("solver")
        if solver is not None:
            values.update(self.solver_defaults.get(solver, {}))
        values.update(self.defaults)
        return values

    def search_space_for(
        self, settings: Settings, loss: LossProperties, ratings: Floats | None
    ) -> SearchSpace:
        """Return what tuning tries in this run. `ratings` is None for ranking."""
        if isinstance(self.search_space, SearchSpace):
            return self.search_space
        if not self.predicts_labels:
            ratings = None
        return self.search_space(self.model_settings(settings.to_config()), loss, ratings)

    def check(self, settings: Settings, loss: LossProperties) -> None:
        """Raise `SettingsError` if the model cannot be trained with these settings."""
        if self.extra_check is not None:
            self.extra_check(self, settings)
        if self.model_class is not None:
            self.model_class.check(self.model_settings(settings.to_config()), settings, loss)

    def accepts(self, loss: LossProperties, task: str) -> bool:
        """Return whether the model can be trained under this loss for this task."""
        if self.model_class is None:
            return not loss.imputes
        if loss.imputes:
            return task == "rating" and loss.name in self.losses
        if self.takes_weights or not loss.weighted:
            return True
        return loss.name in self.model_class.description.losses

    def needs_recbole(self, settings: Settings) -> bool:
        """Return whether the model trains in RecBole's trainer in this run."""
        return self.recbole_class is not None or self.uses_gradient_solver(settings)

    def uses_gradient_solver(self, settings: Settings) -> bool:
        """Return whether this run trains one of our models in torch, and not by its own solver."""
        return self.trains_by_gradient or (self.has_setting("solver") and settings.solver == "adam")

    def can_forecast(self, task: str) -> bool:
        """Return whether a forecast of exposure can be added to it: to a RecBole class's lists."""
        return self.model_class is None and task == "ranking"

    def adds_forecast(self, settings: Settings) -> bool:
        """Return whether this run adds a forecast of exposure to the model's own scores."""
        return self.can_forecast(settings.task) and settings.forecast_power is not None

    def chooses_forecast_power(self, settings: Settings) -> bool:
        """Return whether this run leaves the power of that forecast to validation."""
        return self.adds_forecast(settings) and isinstance(settings.forecast_power, str)

    def corrects_exposure(self, settings: Settings) -> bool:
        """Return whether this run meets its loss by modelling exposure, in place of weights."""
        return self.can_forecast(settings.task) and not settings.weighs_rows

    def stops_early(self, settings: Settings) -> bool:
        """Return whether this run validates the model between epochs, and so may stop early."""
        return self.is_iterative and 0 < settings.eval_step < settings.epochs

    def trains_on_positives(self, settings: Settings) -> bool:
        """Return whether the model sees only positive rows, as a ranker does on labels too."""
        return settings.task == "ranking" or not self.predicts_labels

    def feature_sources_in(self, settings: Settings) -> set[str]:
        """Return whose features the model reads in this run: "item", "user", both or neither."""
        if self.model_class is None and settings.get("selected_features"):
            return {"item", "user"}
        return set(self.feature_sources)

    def uses_age_bins(self, settings: Settings) -> bool:
        """Return whether the age bins can affect the model's scores in this run."""
        if self.model_class is not None:
            return self.uses_age
        # A user's class may read the bin, and RecBole's context models get it with each rating.
        return self.is_user_defined or (settings.task == "rating" and "rating" in self.tasks)

    @property
    def _setting_names(self) -> list[str]:
        if self.settings_class is None:
            return []
        return [setting.name for setting in fields(self.settings_class)]
