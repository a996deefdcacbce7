"""RecBole's `Config` under the plugin: the hooks that complete it, and how to read it back."""

import copy
import importlib
import re
from collections.abc import Callable
from typing import Any

import torch
from recbole.config import Config
from recbole.data import utils as data_utils
from recbole.data.dataloader import NegSampleDataLoader
from recbole.evaluator import register as metric_register
from recbole.utils import EvaluatorType, InputType, ModelType, dataset_arguments

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.evaluation.metrics.names import is_top_k, smaller_is_better
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.plugin.config_keys import (
    CACHE_STAMP,
    CORRECTS_EXPOSURE,
    EXCLUDES_SEEN_ITEMS,
    IS_ACTIVE,
    ONLY_ADDS_METRICS,
)
from recbole_dancer.plugin.models.adapter import is_unchanged_adapter
from recbole_dancer.plugin.models.descriptions import describe, family_of, recbole_class_of
from recbole_dancer.plugin.patching import wrap
from recbole_dancer.plugin.repairs.checkpoints import NO_CACHE_PATH, cache_version
from recbole_dancer.plugin.resolving import (
    ADDED_METRICS,
    RunPlan,
    changed_recbole_defaults,
    plan_recbole_run,
)
from recbole_dancer.settings import ALL_KEYS, PLUGIN_KEYS, Settings, UserSettings

# The class that each model name stood for in its latest Config.
_CLASS_BY_NAME: dict[str, type] = {}


def attach() -> None:
    """Hook into the construction of every `Config`, and tell RecBole of our keys and metrics."""
    wrap(Config, "_get_model_and_dataset", _find_model_class)
    wrap(Config, "_get_final_config_dict", _merge_with_our_settings)
    wrap(Config, "_set_default_parameters", _allow_top_k_metrics_on_labels)
    wrap(Config, "__init__", _init_and_check)
    quick_start = importlib.import_module("recbole.quick_start.quick_start")
    wrap(quick_start, "get_model", _get_configured_model)
    # A cached dataset must match these keys to be reused.
    dataset_arguments.extend([IS_ACTIVE, ONLY_ADDS_METRICS, CACHE_STAMP, *sorted(PLUGIN_KEYS)])
    for name in sorted(ADDED_METRICS):
        metric_type = EvaluatorType.RANKING if is_top_k(name) else EvaluatorType.VALUE
        metric_register.metric_types[name] = metric_type
        if smaller_is_better(name):
            metric_register.smaller_metrics.append(name)


def is_active(config: Config | None) -> bool:
    """Return whether the run uses a model, key or metric of ours. Others stay plain RecBole."""
    return isinstance(config, Config) and bool(config[IS_ACTIVE])


def takes_over(config: Config) -> bool:
    """Return whether the plugin supplies the run's split, loaders and candidates."""
    return is_active(config) and not config[ONLY_ADDS_METRICS]


def settings_of(config: Config) -> Settings:
    """Return the settings in a config as it now is, with RecBole's defaults for the model."""
    description = describe(config.model_class)
    keys = {*ALL_KEYS, *description.config_keys, "tail_ratio"}  # TailPercentage reads the last.
    values = {key: config[key] for key in keys if config[key] is not None}
    values["repeatable"] = not config[EXCLUDES_SEEN_ITEMS]
    weighs_rows = description.takes_weights and not config[CORRECTS_EXPOSURE]
    return Settings.from_complete(UserSettings.parse(values), weighs_rows)


class RunConfig(Config):
    """The Config of this package's own runs. It neither reads sys.argv nor changes the process."""

    seeds_process = False

    def __init__(
        self, description: ModelDescription, settings: Settings, dataset: str = "log"
    ) -> None:
        self.settings = settings
        model_class = recbole_class_of(description)
        try:
            super().__init__(model_class, dataset, config_dict=settings.to_config())
        except DancerError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise SettingsError(f"RecBole refuses these settings: {error}") from error
        # RecBole would make its checkpoint folder, and unpickle any loaders that it finds there.
        self["checkpoint_dir"] = "."
        self["dataloaders_save_path"] = NO_CACHE_PATH

    def _get_model_and_dataset(self, model: type, dataset: str) -> tuple[str, type, str]:
        """Name a subclass by its stock parent, so that it gets that one's defaults and trainer."""
        return family_of(model).__name__, model, dataset

    def _init_device(self) -> None:
        """Choose the first of `gpu_id` among the visible devices, and leave the environment alone.

        RecBole would set CUDA_VISIBLE_DEVICES.
        """
        values = self.final_config_dict
        first_gpu = re.search(r"\d+", str(values["gpu_id"]))
        if first_gpu and values["use_gpu"] and torch.cuda.is_available():
            values["device"] = torch.device("cuda", int(first_gpu[0]))
        else:
            values["device"] = torch.device("cpu")
        values["single_spec"] = "local_rank" not in values  # RecBole's word for "not distributed".
        values["local_rank"] = 0

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}


def _find_model_class(
    original: Callable[..., tuple[str, type, str]],
    config: Config,
    model: str | type | None,
    dataset: str | None,
) -> tuple[str, type, str]:
    """Return the model's name, its class and the dataset's name. The model may be file.py:Name."""
    if model is None:
        model = config.external_config_dict.get("model")
    if model:
        model = recbole_class_of(describe(import_user_class(model)))
    name, model_class, dataset_name = original(config, model, dataset)
    if is_unchanged_adapter(model_class):
        name = describe(model_class).name  # TTF++ is no name for a class.
    _CLASS_BY_NAME[name] = model_class
    return name, model_class, dataset_name


def _get_configured_model(original: Callable[[str], type], name: str) -> type:
    """Return the class of this name in the latest Config. RecBole would not find a user's class."""
    return _CLASS_BY_NAME.get(name) or original(name)


def _merge_with_our_settings(
    original: Callable[..., dict[str, Any]], config: Config
) -> dict[str, Any]:
    """Return a config's final values: RecBole's defaults, the user's values, and our settings."""
    description = describe(config.model_class)
    plan: RunPlan | None
    if isinstance(config, RunConfig):
        plan = RunPlan(config.settings, only_adds_metrics=False)
    else:
        plan = plan_recbole_run(description, config)
    if plan is None:
        return original(config)

    settings = plan.settings
    defaults = config.internal_config_dict
    if plan.only_adds_metrics:
        defaults[ONLY_ADDS_METRICS] = True
    else:
        defaults.update(changed_recbole_defaults(description, settings, config))
    final = {**defaults, **config.external_config_dict}
    final.update({key: settings.get(key) for key in PLUGIN_KEYS})
    final.update(copy.deepcopy(settings.to_config()))
    final[IS_ACTIVE] = True
    final[CORRECTS_EXPOSURE] = description.corrects_exposure(settings)
    final[EXCLUDES_SEEN_ITEMS] = not settings.repeatable
    final[CACHE_STAMP] = f"{cache_version()} {description.name} {final['eval_args']}"
    final["repeatable"] = settings.repeatable or description.reads_sequences
    return final


def _allow_top_k_metrics_on_labels(original: Callable[..., None], config: Config) -> None:
    """Run RecBole's `_set_default_parameters`, which on a rating task sees only a value metric.

    RecBole takes top-k metrics to mean full lists. On labels, ours rank each user's own test rows.
    """
    values = config.final_config_dict
    if not values.get(IS_ACTIVE) or values["task"] != "rating":
        original(config)
        return
    metrics = values["metrics"]
    values["metrics"] = ["RMSE"]
    original(config)
    values["metrics"] = metrics


def _init_and_check(
    original: Callable[..., None], config: Config, *args: Any, **kwargs: Any
) -> None:
    """Build a config. If the plugin takes the run over, adapt it to the model and check it."""
    original(config, *args, **kwargs)
    if not takes_over(config):
        return
    description = describe(config.model_class)
    settings = settings_of(config)
    if description.model_class is not None:
        if description.trains_on_positives(settings) and config["loss_type"] == "BPR":
            config["MODEL_INPUT_TYPE"] = InputType.PAIRWISE
        if not description.uses_gradient_solver(settings):
            config["device"] = torch.device("cpu")  # Our own solvers work on NumPy arrays.
    _check_supported(description, settings, config)


def _check_supported(description: ModelDescription, settings: Settings, config: Config) -> None:
    """Raise `SettingsError` for a kind of run, or a weighted loss, that the plugin cannot train."""
    if not config["single_spec"] or config["MODEL_TYPE"] == ModelType.DECISIONTREE:
        raise SettingsError("The plugin supports neither distributed runs nor decision trees.")
    loader_class = data_utils.get_dataloader(config, "train")
    trains_on_rows = description.is_iterative and issubclass(loader_class, NegSampleDataLoader)
    has_weights = loss_named(settings.debias).weighted and not config[CORRECTS_EXPOSURE]
    if has_weights and not trains_on_rows:
        remedy = "Leave weight_power unset" if settings.task == "ranking" else "Use debias=naive"
        raise SettingsError(
            f"{description.name} does not train on batches of rows, so it cannot take the weights "
            f"of debias={settings.debias}. {remedy}; weighted metrics still apply."
        )
