"""Settings and files that the user gave, and that the rest leave without effect."""

import logging
from collections.abc import Collection

from recbole.config import Config

from recbole_dancer.debiasing.losses import loss_named
from recbole_dancer.plugin.dataset import DancerDataset
from recbole_dancer.plugin.known_names import keys_in_source, keys_of_some_models
from recbole_dancer.plugin.specs import ArraySpec, spec_of
from recbole_dancer.propensity.estimator import estimator_class

logger = logging.getLogger(__name__)

_READY_MADE = "a ready-made split"
_OF_FACTOR_MODELS = {"offset_reg_weight", "cg_steps"}


def warn_of_idle_settings(config: Config, dataset: DancerDataset, splits: bool = True) -> None:
    given, loss = config.external_config_dict, loss_named(config["debias"])
    idle: dict[str, Collection[str]] = {}
    estimator = config["propensity_model"]
    if not loss.weighted:
        unused = ("weight_power", "weight_clip", "propensity_model", "propensity_settings")
        idle[f"debias={loss.name}"] = unused
    elif estimator and not loss.accepts(estimator_class(estimator, "propensity_model")):
        idle[f"debias={loss.name}, which uses Pop"] = ("propensity_model",)
    if config["solver"] == "als":
        idle["solver=als"] = ("learning_rate", "weight_decay", "train_batch_size", "learner")
    idle["any verb but compare"] = ("seeds", "model_settings")
    if splits and dataset.given_part is not None:
        idle[_READY_MADE] = ("split", "order")
    spec = spec_of(config.model_class)
    if isinstance(spec, ArraySpec) and spec.array_class.is_for_repeats and not config["repeatable"]:
        logger.warning("%s offers what users had before only with repeatable=true.", spec.name)
    if not loss.weighted and loss not in spec.losses(config["task"]):
        logger.warning("debias=%s takes from %s the weights that define it.", loss.name, spec.name)
    if not spec.is_users:
        read = spec.keys if isinstance(spec, ArraySpec) else keys_in_source(spec.recbole_class)
        idle[f"model={spec.name}"] = sorted((keys_of_some_models() | _OF_FACTOR_MODELS) - read)
    is_for_labels = dataset.data.has_labels and config["loss_type"] != "BPR"
    if config["task"] == "rating" and spec.takes("loss_type") and not is_for_labels:
        idle["task=rating"] = ("loss_type",)
    for of, features in (
        ("item", dataset.descriptions.items),
        ("user", dataset.descriptions.users),
    ):
        columns = [name for name in features.columns if name != features.title] if features else []
        if columns and of not in spec.reads_features(config):
            logger.warning(
                "%s reads no %s features, so %s: no effect on its scores.",
                *(spec.name, of, ", ".join(columns)),
            )
    for cause, keys in idle.items():
        named = given.get("eval_args", {}) if cause == _READY_MADE else given
        if ignored := [key for key in keys if named.get(key) is not None]:
            logger.warning("%s: no effect under %s.", ", ".join(ignored), cause)
