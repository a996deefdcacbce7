"""Testing the simple baselines that a model must beat, on the same rows as that model."""

from collections.abc import Mapping

from recbole_dancer.evaluation.baselines import POPULARITY_BASELINE, REAL_TIME_BASELINES
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.settings import TRAINING_KEYS, Settings

# The user meant these for other models, so a baseline takes none of them.
_KEYS_FOR_OTHER_MODELS = (TRAINING_KEYS - {"once_per_pair"}) | {"model_settings"}
# A baseline shares these with the model, so that their figures can be compared.
_SHARED_KEYS = ("task", "metrics", "valid_metric")


def evaluate_baselines(
    experiment: Experiment, settings: Settings, already_tested: Mapping[str, ModelEvaluation]
) -> dict[str, ModelEvaluation]:
    """Return each baseline's figures by name, at its default settings.

    Args:
        experiment: The log and split on which the model was tested.
        settings: That model's settings.
        already_tested: The figures of the models in a comparison. A baseline among them is not
            tested again, unless the user's settings may have changed it.
    """
    names = _baseline_names(experiment, settings)
    baseline_keys = {key for name in names for key in describe_model(name).config_keys}
    baseline_keys -= _KEYS_FOR_OTHER_MODELS

    user_settings = experiment.user_settings
    if user_settings.stated_keys & {*baseline_keys, "model_settings", "search_space"}:
        already_tested = {}
    shared = {key: settings.get(key) for key in _SHARED_KEYS}
    defaults = user_settings.without(_KEYS_FOR_OTHER_MODELS | baseline_keys).updated(shared)
    at_defaults = experiment.with_settings(defaults)
    return {name: already_tested.get(name) or at_defaults.test(name).tested for name in names}


def _baseline_names(experiment: Experiment, settings: Settings) -> list[str]:
    """Return the baselines that suit the task, the log and the way that models are tested."""
    if settings.task == "rating":
        item_mean = "ShrunkRate" if experiment.data.log.is_impression_log else "Avg"
        return [item_mean, "Offsets"]
    names = [POPULARITY_BASELINE]
    if settings.repeatable:
        names.append("BuyAgain")
    if experiment.splitter.is_real_time:
        names += REAL_TIME_BASELINES
    return names
