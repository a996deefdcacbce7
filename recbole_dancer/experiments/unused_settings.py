"""Warnings about settings and files that the user gave, and that have no effect in this run."""

from collections.abc import Collection

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.dancer.propensity.estimator import estimator_class
from recbole_dancer.data.ages import DIVISION_KEYS
from recbole_dancer.data.features import SideInformation
from recbole_dancer.data.periods import Cycle
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.rankers.with_forecast import EXPOSURE_KEYS
from recbole_dancer.settings import ALL_KEYS, FORECAST_POWER_KEYS, TRAINING_KEYS, Settings
from recbole_dancer.training.gradient_keys import warn_of_unused_gradient_keys
from recbole_dancer.training.known_names import model_specific_keys
from recbole_dancer.training.model_defaults import ModelRef, losses_to_compare

_COMPARE_KEYS = ("seeds", "p_values_against", "model_settings")
_RECBOLE_FILE_KEYS = ("checkpoint_dir", "save_dataset", "save_dataloaders")
_WEIGHTING_KEYS = ("weight_power", "weight_clip", "propensity_model", "propensity_settings")
_FACTOR_MODEL_KEYS = {"offset_reg_weight", "extra_reg_weight", "cg_steps"}


def warn_of_unused_settings(experiment: Experiment, model: ModelRef, chosen: Candidate) -> None:
    """Warn of each setting or file of the user's that has no effect on this model.

    `chosen` holds the training settings that the verb added to the user's.
    """
    description = describe_model(model)
    settings = experiment.settings(model, chosen)
    user = experiment.user_settings
    stated = user.to_config() | user.eval_args.to_config()
    for cause, keys in _unused_keys_by_cause(experiment, description, settings).items():
        ignored = [key for key in keys if stated.get(key) is not None]
        if ignored:
            logger.warning("%s: no effect under %s.", ", ".join(ignored), cause)
    warn_of_unused_gradient_keys(description, settings, stated)

    name = description.name
    if description.is_for_repeats and not settings.repeatable:
        logger.warning("%s offers what users had before only with --repeatable=true.", name)
    loss = loss_named(settings.debias)
    if not loss.weighted and loss not in losses_to_compare(description, settings.task):
        logger.warning("debias=%s takes from %s the weights that define it.", loss.name, name)
    _warn_of_unused_features(experiment.data.side_information, description, settings)


def _unused_keys_by_cause(
    experiment: Experiment, description: ModelDescription, settings: Settings
) -> dict[str, Collection[str]]:
    """Return the keys that this run does not read, by the cause that a warning would name."""
    unused: dict[str, Collection[str]] = {"this verb (only compare has it)": _COMPARE_KEYS}
    unused["this verb, which saves to --out (run_recbole_dancer.py has it)"] = _RECBOLE_FILE_KEYS
    loss = loss_named(settings.debias)
    estimator = settings.propensity_model
    if not loss.weighted:
        unused[f"debias={loss.name}"] = _WEIGHTING_KEYS
    elif description.corrects_exposure(settings):
        unused[f"debias={loss.name} without weight_power"] = _WEIGHTING_KEYS
    elif estimator and not loss.accepts(estimator_class(estimator, "propensity_model")):
        unused[f"debias={loss.name}, which uses Pop"] = ["propensity_model"]
    if not description.can_forecast(settings.task):
        lacking = [key for key in FORECAST_POWER_KEYS if not description.has_setting(key)]
        unused[f"model={description.name} for {settings.task}"] = lacking
    elif not (description.adds_forecast(settings) or description.is_user_defined):
        unused["a run without forecast_power"] = ["real_time_forecast_power", *EXPOSURE_KEYS]
    if isinstance(experiment.data.timeline.axis, Cycle):
        unused[f"period={settings.period}"] = DIVISION_KEYS
    if experiment.data.has_test_file:
        unused["a ready-made split"] = ["split", "order"]  # of `eval_args`

    read_keys = description.config_keys | (ALL_KEYS - TRAINING_KEYS)
    other_keys = experiment.user_settings.stated_keys - read_keys
    if other_keys and not description.is_user_defined:  # A user's class may read any key.
        model_keys = model_specific_keys() | _FACTOR_MODEL_KEYS
        unused[f"model={description.name}"] = sorted(other_keys & model_keys)

    uses_loss_type = experiment.data.has_labels and settings.get("loss_type") != "BPR"
    if settings.task == "rating" and description.has_setting("loss_type") and not uses_loss_type:
        unused["task=rating"] = ["loss_type"]
    return unused


def _warn_of_unused_features(
    side_information: SideInformation, description: ModelDescription, settings: Settings
) -> None:
    """Warn of the columns of item or user features, other than titles, that the model ignores."""
    for source, features in (("item", side_information.items), ("user", side_information.users)):
        if not features or source in description.feature_sources_in(settings):
            continue
        columns = [name for name in features.columns if name != features.title]
        if columns:
            logger.warning(
                "%s does not learn from %s features, so these have no effect on its scores: %s.",
                description.name,
                source,
                ", ".join(columns),
            )
