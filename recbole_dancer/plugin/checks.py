"""Settings that cannot work, refused before any data is read."""

import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt
from recbole.config import Config
from recbole.data import utils as data_utils
from recbole.data.dataloader import NegSampleDataLoader
from recbole.utils import ModelType

from recbole_dancer.catalog import BAYES_MODEL, FACTOR_MODELS
from recbole_dancer.errors import SettingsError
from recbole_dancer.propensity.selection import STATIC_MODELS
from recbole_dancer.settings import Settings, validated

logger = logging.getLogger(__name__)


class _RecBoleValues(BaseModel):
    """The ranges of RecBole's most used keys, which it does not check."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    epochs: int = Field(default=1, ge=1, le=1_000_000)
    embedding_size: int = Field(default=1, ge=1, le=4096)
    train_batch_size: PositiveInt = 1
    eval_batch_size: PositiveInt = 1
    eval_step: int = 1
    stopping_step: int = Field(default=1, ge=0)
    learning_rate: float = Field(default=1, gt=0)
    weight_decay: float = Field(default=0, ge=0)
    reg_weight: float = Field(default=0, ge=0)
    learner: Literal["adam", "adamw", "sgd", "adagrad", "rmsprop", "sparse_adam"] = "adam"
    topk: list[Annotated[int, Field(ge=1, le=10_000)]] = Field(default=[1], min_length=1)
    use_gpu: bool = True
    eval_args: dict[str, Any] = {}


def check_recbole_values(given: Mapping[str, Any]) -> None:
    values = {key: given[key] for key in _RecBoleValues.model_fields if key in given}
    if isinstance(values.get("topk"), int):
        values["topk"] = [values["topk"]]
    if isinstance(values.get("reg_weight"), list):  # some stock models take several
        del values["reg_weight"]
    if "learner" in values:
        values["learner"] = str(values["learner"]).lower()
    validated(_RecBoleValues, values)


def check_combination(config: Config, settings: Settings) -> None:
    model, own = config["model"], getattr(config.model_class, "dancer_name", None)
    rating_factors = own in FACTOR_MODELS and settings.task == "rating"
    if not config["single_spec"] or config["MODEL_TYPE"] == ModelType.DECISIONTREE:
        raise SettingsError("The plugin supports neither distributed runs nor decision trees.")
    if settings.debias != "naive" and not own and not _trains_on_rows(config):
        raise SettingsError(
            f"{model} does not train on batches of rows, so it cannot take the weights of "
            f"debias={settings.debias}. Use debias=naive; weighted metrics still apply."
        )
    if settings.debias == "dr" and not rating_factors:
        raise SettingsError(
            f"debias=dr is for {', '.join(FACTOR_MODELS)} on ratings. Use debias=dancer."
        )
    if own == BAYES_MODEL and settings.age_correction is not None:
        raise SettingsError(
            f"{model} corrects its ages whenever it is weighted. Unset age_correction."
        )
    if settings.age_correction and not (rating_factors and settings.debias != "naive"):
        raise SettingsError(
            "age_correction needs a factor model on ratings, and a debias other than naive."
        )
    if settings.solver == "als" and not rating_factors:
        raise SettingsError("solver=als fits the factor models to ratings. Leave solver unset.")
    if own in FACTOR_MODELS and config["loss_type"] not in (None, "BPR", "BCE"):
        raise SettingsError(f"loss_type={config['loss_type']}: choose BPR or BCE.")
    if settings.task == "rating" and config["train_neg_sample_args"]["distribution"] != "none":
        raise SettingsError("Ratings have no negatives to sample. Set train_neg_sample_args to ~.")
    if own and config["threshold"] is not None:
        raise SettingsError(
            f"{model} does not use threshold. To rank only good ratings, filter them with "
            'val_interval, as in {rating: "[4,inf)"}.'
        )
    _, at, k = config["valid_metric"].partition("@")
    if (settings.task == "ranking") != bool(at) or (at and k not in map(str, config["topk"])):
        raise SettingsError(
            f"valid_metric={config['valid_metric']}: a ranking metric ends in @k, with k one of "
            f"topk {config['topk']}, and a rating metric does not."
        )


def warn_of_idle_settings(config: Config, ready_made: bool) -> None:
    """Settings that the user gave, and that the rest of them leave without effect."""
    given, debias = config.external_config_dict, config["debias"]
    idle: dict[str, tuple[str, ...]] = {}
    if debias == "naive":
        idle["debias=naive"] = ("weight_power", "weight_clip", "propensity_model")
    if debias == "static" and config["propensity_model"] not in STATIC_MODELS:
        idle["debias=static, which uses Pop"] = ("propensity_model",)
    if config["solver"] == "als":
        idle["solver=als"] = ("learning_rate", "weight_decay", "train_batch_size", "learner")
    if ready_made:
        idle["a ready-made split"] = ("split", "order")
    named = {**given, **given.get("eval_args", {})}
    for cause, keys in idle.items():
        if ignored := [key for key in keys if named.get(key) is not None]:
            logger.warning("%s: no effect under %s.", ", ".join(ignored), cause)


def _trains_on_rows(config: Config) -> bool:
    loader = data_utils.get_dataloader(config, "train")
    return config["MODEL_TYPE"] != ModelType.TRADITIONAL and issubclass(loader, NegSampleDataLoader)
