"""The simple rivals that a model must beat to be worth its while, tested just as it was."""

from collections.abc import Mapping

from recbole_dancer.evaluation.baselines import POPULARITY_BASELINE, REAL_TIME_BASELINES
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.settings import TRAINING_KEYS, Settings

# A rival takes none of the settings that the user meant for other models.
_OF_OTHER_MODELS = TRAINING_KEYS - {"once_per_pair"} | {"model_settings"}


def simple_rivals(
    experiment: Experiment, settings: Settings, entered: Mapping[str, ModelEvaluation]
) -> dict[str, ModelEvaluation]:
    """Return their figures by name. Those that were not `entered` already are tested now."""
    names = [POPULARITY_BASELINE] + ["BuyAgain"] * settings.repeatable
    if experiment.splitter.is_real_time:
        names += REAL_TIME_BASELINES
    if settings.task == "rating":
        names = ["ShrunkRate" if experiment.data.log.is_impression_log else "Avg", "Offsets"]
    shared = {key: settings.get(key) for key in ("task", "metrics", "valid_metric")}
    own_keys = (
        set[str]().union(*(describe_model(name).config_keys for name in names)) - _OF_OTHER_MODELS
    )
    dropped = _OF_OTHER_MODELS | own_keys
    plain = experiment.with_settings(experiment.user_settings.without(dropped).updated(shared))
    # An entered rival has been tuned and tested, and stands unless the user's settings reached it.
    is_altered = experiment.user_settings.stated_keys & {
        *own_keys,
        "model_settings",
        "search_space",
    }
    known = {} if is_altered else entered
    return {name: known.get(name) or plain.test(name).tested for name in names}
