"""Which models are compared, and under which losses."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from recbole_dancer.dancer.losses import LOSSES, Loss, loss_named
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError, unknown_name
from recbole_dancer.evaluation.baselines import REAL_TIME_BASELINES
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.comparison import ModelConfig
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.settings import FORECAST_POWER_KEYS, UserSettings
from recbole_dancer.training.known_names import check_training_keys
from recbole_dancer.training.model_defaults import ModelRef, losses_to_compare

# A name, a class or `file.py:Name`. To fix the loss: `TMF:dancer`, or the pair (TMF, "dancer").
ModelArgument: TypeAlias = ModelRef | tuple[ModelRef, str]

_MODEL_AND_LOSS = re.compile(r"(.+\.py:\w+|[^:.]+):(\w+)", re.IGNORECASE)
# A user may set these for all models, and the models that lack them ignore them.
_KEYS_OF_SOME_MODELS = ("solver", "age_correction")
_MAX_ITEMS_TO_INVERT = 5000

# The sizes from which a comparison is slow, and the memory that a worker then needs.
_MANY_ROWS = 1_000_000
_MANY_SCORES = 500_000_000  # users x items, all of which a ranker scores to be validated
_BYTES_PER_PROCESS = 0.9e9
_BYTES_PER_ROW = 300


@dataclass(frozen=True)
class ModelRequest:
    """A model to compare, under one loss or under all that suit it."""

    model: ModelRef
    loss: type[Loss] | None = None

    @property
    def description(self) -> ModelDescription:
        return describe_model(self.model)

    @property
    def argument(self) -> str:
        """The request as `--models` takes it."""
        reference = self.description.reference
        return f"{reference}:{self.loss.name}" if self.loss else reference


def parse_models(arguments: Sequence[ModelArgument]) -> list[ModelRequest]:
    """Convert the values of `--models` to requests, importing any class that is in a file."""
    requests = []
    models_by_name: dict[str, ModelRef] = {}
    for argument in arguments:
        reference, loss_name = _split_model_and_loss(argument)
        description = describe_model(import_user_class(reference))
        model = description.user_class or description.name
        if models_by_name.setdefault(description.name, model) != model:
            raise SettingsError(f"Two of the models are called {description.name}. Rename one.")
        requests.append(ModelRequest(model, loss_named(loss_name) if loss_name else None))
    return requests


def _split_model_and_loss(argument: ModelArgument) -> tuple[ModelRef, str | None]:
    """Return the model that an argument names, and the name of its loss if it has one."""
    if isinstance(argument, tuple):
        return argument
    if isinstance(argument, str) and (match := _MODEL_AND_LOSS.fullmatch(argument)):
        return match[1], match[2]
    return argument, None


def default_models(task: str, repeats: bool) -> list[str]:
    """Return the models that are compared if the user names none.

    `task` is "rating", "ranking" or "impressions". `repeats` says that lists may hold seen items.
    """
    # Some of the models are RecBole's, which is slow to import.
    from recbole_dancer.plugin.models.descriptions import default_lineup

    return default_lineup(task, repeats)


def choose_configs(requests: Sequence[ModelRequest], experiment: Experiment) -> list[ModelConfig]:
    """Return a config for each model and loss to compare. With no requests, use the defaults."""
    losses_by_model: dict[ModelRef, set[type[Loss]]] = {}
    for request in requests or _default_requests(experiment):
        losses = _losses_to_enter(request, experiment, is_named_by_user=bool(requests))
        losses_by_model.setdefault(request.model, set()).update(losses)
    return [
        _model_config(model, loss, experiment.user_settings)
        for model, losses in losses_by_model.items()
        for loss in LOSSES
        if loss in losses
    ]


def _default_requests(experiment: Experiment) -> list[ModelRequest]:
    """Return the default models for this log, without any that would be too slow on its items."""
    n_items = experiment.data.log.n_items
    names = default_models(experiment.log_kind, experiment.user_settings.repeatable)
    if experiment.splitter.is_real_time:
        names += REAL_TIME_BASELINES
    requests = []
    for name in names:
        description = describe_model(name)
        if description.inverts_item_matrix and n_items > _MAX_ITEMS_TO_INVERT:
            logger.warning(
                "%s is left out: its time grows as the cube of the %s items. To include it, name "
                "the models with --models.",
                description.name,
                f"{n_items:,}",
            )
        else:
            requests.append(ModelRequest(name))
    return requests


def _losses_to_enter(
    request: ModelRequest, experiment: Experiment, is_named_by_user: bool
) -> list[type[Loss]]:
    """Return the losses under which one model is compared."""
    if request.loss:
        return [request.loss]
    description = request.description
    task = str(experiment.settings(DEFAULT_MODEL).task)
    losses = losses_to_compare(description, task)
    if experiment.data.log.is_impression_log and not is_named_by_user:
        losses = losses[:1]  # Predicting a click on what was shown needs no weights.
    if "debias" not in experiment.user_settings:
        return losses

    # The naive loss stays beside the user's choice, which is measured against it.
    wanted = loss_named(experiment.user_settings.debias)
    kept = [loss for loss in losses if loss is wanted or not loss.weighted]
    can_be_debiased = description.is_iterative or description.can_forecast(task)
    if is_named_by_user and can_be_debiased and description.accepts(wanted, task):
        kept.append(wanted)
    return kept or losses


def _model_config(model: ModelRef, loss: type[Loss], user_settings: UserSettings) -> ModelConfig:
    """Return the entry for one model and loss, with the settings that tuning must leave alone."""
    description = describe_model(model)
    fixed: Candidate = {"debias": loss.name}
    for key in _KEYS_OF_SOME_MODELS:
        if key in user_settings and not description.has_setting(key):
            fixed[key] = None
    if "age_correction" in user_settings and not loss.weighted:
        fixed.setdefault("age_correction", False)
    # A power that is set for all models must not turn a naive baseline into a corrected one.
    if description.can_forecast("ranking") and not loss.weighted:
        fixed.update({key: None for key in FORECAST_POWER_KEYS if key in user_settings})

    # An entry for `TMF:dancer` is applied after one for `TMF`, so that it overrides it.
    model_settings = user_settings.model_settings or {}
    for name in sorted(model_settings, key=lambda name: ":" in name):
        if refers_to(name, description, loss):
            overrides = model_settings[name]
            search_space = overrides.get("search_space") or {}
            check_training_keys(overrides, description.config_keys, f"model_settings of {name}")
            check_training_keys(search_space, description.config_keys, f"search_space of {name}")
            fixed.update(overrides)

    warm_start = f"{description.name} ({loss.tuned_after})" if loss.tuned_after else None
    return ModelConfig(f"{description.name} ({loss.name})", model, fixed, after=warm_start)


def check_named_models(user_settings: UserSettings, configs: Sequence[ModelConfig]) -> None:
    """Raise SettingsError if a setting names a model that is not being compared."""
    entries = [
        (describe_model(config.model), loss_named(config.fixed["debias"])) for config in configs
    ]
    named = [("model_settings", name) for name in user_settings.model_settings or ()]
    if user_settings.p_values_against is not None:
        named.append(("p_values_against", user_settings.p_values_against))
    for key, name in named:
        if not any(refers_to(name, description, loss) for description, loss in entries):
            known_names = {
                f"{description.name}:{loss.name}" if ":" in name else description.name
                for description, loss in entries
            }
            raise unknown_name(f"model in {key}", name, known_names)


def refers_to(name: str, description: ModelDescription, loss: type[Loss]) -> bool:
    """Say whether a name such as `TMF` or `TMF:dancer` covers this model under this loss."""
    model_name, has_loss, loss_name = name.lower().partition(":")
    our_model = MODELS.find(model_name)
    if our_model is not None:  # It may be named by its class, as TTFPlusPlus for TTF++.
        model_name = our_model.name.lower()
    is_for_loss = not has_loss or loss_name == loss.name.lower()
    return model_name == description.name.lower() and is_for_loss


def warn_if_slow(log: Log, task: str, configs: Sequence[ModelConfig]) -> None:
    """Warn if the comparison will take tens of minutes or more, and say how to shorten it."""
    trained = [config for config in configs if describe_model(config.model).cost >= 1]
    has_many_scores = task == "ranking" and log.n_users * log.n_items > _MANY_SCORES
    is_large = has_many_scores or len(log) > _MANY_ROWS
    if len(trained) <= 2 or not is_large:
        return
    takes_hours = has_many_scores or len(log) > 3 * _MANY_ROWS
    logger.warning(
        "This tunes %d models, with some ten fits each, on %s rows. Expect %s, and about "
        "%.1f GB for each of `threads` processes. To be done sooner, pass --models %s, "
        "compare on a sample of users, or use --scheduler.",
        len(trained),
        f"{len(log):,}",
        "hours" if takes_hours else "tens of minutes or more",
        (_BYTES_PER_PROCESS + _BYTES_PER_ROW * len(log)) / 1e9,
        "DancerRank --windows=1" if task == "ranking" else "TMF:naive TMF:dancer",
    )
