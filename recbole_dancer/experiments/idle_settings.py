"""Settings and files that the user gave, and that the rest leave without effect."""

from collections.abc import Collection

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.dancer.propensity.estimator import estimator_class
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.settings import ALL_KEYS, TRAINING_KEYS
from recbole_dancer.training.known_names import keys_of_some_models
from recbole_dancer.training.spec import ModelRef, losses_to_compare

_SHARED = ALL_KEYS - TRAINING_KEYS
_OF_FACTOR_MODELS = {"offset_reg_weight", "cg_steps"}


def warn_of_idle_settings(experiment: Experiment, model: ModelRef, chosen: Candidate) -> None:
    """`chosen` are the settings that the verb added to the user's."""
    spec, settings, data = (
        describe_model(model),
        experiment.settings(model, chosen),
        experiment.data,
    )
    loss, estimator = loss_named(settings.debias), settings.propensity_model
    idle: dict[str, Collection[str]] = {
        "this verb (only compare has it)": ("seeds", "model_settings")
    }
    if not loss.weighted:
        unused = ("weight_power", "weight_clip", "propensity_model", "propensity_settings")
        idle[f"debias={loss.name}"] = unused
    elif estimator and not loss.accepts(estimator_class(estimator, "propensity_model")):
        idle[f"debias={loss.name}, which uses Pop"] = ("propensity_model",)
    if settings.solver == "als":
        idle["solver=als"] = ("learning_rate", "weight_decay", "train_batch_size", "learner")
    if data.has_test_file:
        idle["a ready-made split"] = ("split", "order")
    if not spec.is_user_defined and (
        unread := experiment.user_settings.stated_keys - spec.config_keys - _SHARED
    ):
        idle[f"model={spec.name}"] = sorted(unread & (keys_of_some_models() | _OF_FACTOR_MODELS))
    is_for_labels = data.has_labels and settings.get("loss_type") != "BPR"
    if settings.task == "rating" and spec.has_setting("loss_type") and not is_for_labels:
        idle["task=rating"] = ("loss_type",)
    named = experiment.user_settings.to_config() | experiment.user_settings.eval_args.to_config()
    for cause, keys in idle.items():
        if ignored := [key for key in keys if named.get(key) is not None]:
            logger.warning("%s: no effect under %s.", ", ".join(ignored), cause)

    if spec.is_for_repeats and not settings.repeatable:
        logger.warning("%s offers what users had before only with repeatable=true.", spec.name)
    if not loss.weighted and loss not in losses_to_compare(spec, str(settings.task)):
        logger.warning("debias=%s takes from %s the weights that define it.", loss.name, spec.name)
    for of, features in (
        ("item", data.side_information.items),
        ("user", data.side_information.users),
    ):
        columns = [name for name in features.columns if name != features.title] if features else []
        if columns and of not in spec.feature_sources_in(settings):
            unused_columns = f"{of} features, so {', '.join(columns)}"
            logger.warning("%s reads no %s: no effect on its scores.", spec.name, unused_columns)
