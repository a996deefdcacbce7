"""RecBole's Config under the plugin. Its settings come from the core's `resolve`."""

import copy
import importlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from recbole.config import Config
from recbole.data import utils as data_utils
from recbole.data.dataloader import NegSampleDataLoader
from recbole.evaluator import register as metric_register
from recbole.utils import EvaluatorType, InputType, ModelType, dataset_arguments

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.eval_args import EvalArgs
from recbole_dancer.evaluation.metrics.names import (
    RANKING_METRICS,
    RATING_METRICS,
    is_top_k,
    needs_labels,
    smaller_is_better,
)
from recbole_dancer.io.user_classes import import_user_class
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.plugin.config_keys import (
    CACHE_STAMP,
    EXCLUDES_SEEN_ITEMS,
    IS_ACTIVE,
    ONLY_ADDS_METRICS,
)
from recbole_dancer.plugin.models.declarations import UserAttributes
from recbole_dancer.plugin.models.descriptions import describe, family_of, recbole_class_of
from recbole_dancer.plugin.patching import wrap
from recbole_dancer.plugin.repairs.checkpoints import NO_CACHE_PATH, cache_version
from recbole_dancer.settings import (
    ALL_KEYS,
    FILTER_KEYS,
    PLUGIN_KEYS,
    WEIGHT_KEYS,
    Settings,
    UserSettings,
)
from recbole_dancer.training.known_names import check_keys
from recbole_dancer.training.resolving import (
    LogTraits,
    check_metrics,
    complete_metrics,
    requested_task,
    resolve,
)

ADDED_METRICS = {*RATING_METRICS, *RANKING_METRICS} - {*metric_register.metrics_dict}

_CONFIGURED: dict[str, type] = {}  # the class that each name stood for in its latest Config


def attach() -> None:
    wrap(Config, "_get_model_and_dataset", _resolve_model)
    wrap(Config, "_get_final_config_dict", _complete)
    wrap(Config, "_set_default_parameters", _allow_both_kinds)
    wrap(Config, "__init__", _finish)
    # `run_recbole` looks the class up again by its name, which finds none of a user's.
    quick_start = importlib.import_module("recbole.quick_start.quick_start")
    wrap(quick_start, "get_model", lambda stock, name: _CONFIGURED.get(name) or stock(name))
    dataset_arguments.extend([IS_ACTIVE, ONLY_ADDS_METRICS, CACHE_STAMP, *sorted(PLUGIN_KEYS)])
    for name in ADDED_METRICS:
        kind = EvaluatorType.RANKING if is_top_k(name) else EvaluatorType.VALUE
        metric_register.metric_types[name] = kind
    metric_register.smaller_metrics.extend(filter(smaller_is_better, sorted(ADDED_METRICS)))


def is_active(config: Any) -> bool:
    """Whether the run uses a model, key or metric of the plugin. Others stay plain RecBole."""
    return isinstance(config, Config) and bool(config[IS_ACTIVE])


def takes_over(config: Any) -> bool:
    """Whether the split, the loaders and the candidates are the plugin's."""
    return is_active(config) and not config[ONLY_ADDS_METRICS]


def settings_of(config: Config) -> Settings:
    """Return the settings in a config as it now is, with RecBole's defaults for the model."""
    spec = describe(config.model_class)
    keys = {*ALL_KEYS, *spec.config_keys, "tail_ratio"}
    values = {key: config[key] for key in keys if config[key] is not None}
    values["repeatable"] = not config[EXCLUDES_SEEN_ITEMS]
    return Settings.from_complete(UserSettings.parse(values), spec.takes_weights)


class RunConfig(Config):
    """The Config of this package's own runs: it neither reads sys.argv nor changes the process."""

    seeds_process = False

    def __init__(self, spec: ModelDescription, settings: Settings, dataset: str = "log") -> None:
        self.settings = settings
        try:
            super().__init__(recbole_class_of(spec), dataset, config_dict=settings.to_config())
        except DancerError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise SettingsError(f"RecBole refuses these settings: {error}") from error
        # RecBole would make this folder, and unpickle any loaders that it finds there.
        self["checkpoint_dir"], self["dataloaders_save_path"] = ".", NO_CACHE_PATH

    def _get_model_and_dataset(self, model: type, dataset: str) -> tuple[str, type, str]:
        return family_of(model).__name__, model, dataset

    def _init_device(self) -> None:
        """RecBole would set CUDA_VISIBLE_DEVICES; here `gpu_id` counts among those visible."""
        final = self.final_config_dict
        first = re.search(r"\d+", str(final["gpu_id"]))
        final["device"] = torch.device("cpu")
        if first and final["use_gpu"] and torch.cuda.is_available():
            final["device"] = torch.device("cuda", int(first[0]))
        final["single_spec"], final["local_rank"] = "local_rank" not in final, 0

    def _load_cmd_line(self) -> dict[str, Any]:
        return {}


def traits_of(dataset: str, user: UserSettings) -> LogTraits:
    """Return what the header of a dataset's interactions says of it."""
    given = user.to_config()
    header = _header_of(dataset, given)
    has_labels = given.get("threshold") or given.get("LABEL_FIELD", "label") in header
    has_ratings = given.get("RATING_FIELD", "rating") in header
    has_ratings = has_ratings or bool(has_labels and requested_task(user))
    return LogTraits(has_ratings, has_times=given.get("TIME_FIELD", "timestamp") in header)


def _header_of(dataset: str, given: Mapping[str, Any]) -> set[str]:
    for path in sorted(Path(given.get("data_path", "dataset"), dataset).glob(f"{dataset}*.inter")):
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            columns = file.readline().split(given.get("field_separator", "\t"))
        return {column.partition(":")[0].strip() for column in columns}
    # This is RecBole's own ml-100k, or else a missing dataset, which is reported later.
    return {given.get("RATING_FIELD", "rating"), "timestamp"}


def _resolve_model(original: Callable[..., Any], config: Config, model: Any, dataset: Any) -> Any:
    model = config.external_config_dict.get("model") if model is None else model
    name, found, dataset = original(
        config, model and recbole_class_of(describe(import_user_class(model))), dataset
    )
    _CONFIGURED[name] = found
    return name, found, dataset


def _complete(original: Callable[..., dict[str, Any]], config: Config) -> dict[str, Any]:
    spec, given = describe(config.model_class), config.external_config_dict
    settings = config.settings if isinstance(config, RunConfig) else _asked_of_recbole(spec, config)
    if settings is None:
        return original(config)
    defaults, values = config.internal_config_dict, copy.deepcopy(settings.to_config())
    if not defaults.get(ONLY_ADDS_METRICS):
        defaults.update(_recbole_defaults(spec, settings, config))
    final = {**defaults, **given, **{key: settings.get(key) for key in PLUGIN_KEYS}, **values}
    final[IS_ACTIVE], final[EXCLUDES_SEEN_ITEMS] = True, not settings.repeatable
    final[CACHE_STAMP] = f"{cache_version()} {spec.name} {final['eval_args']}"
    final["repeatable"] = settings.repeatable or spec.reads_sequences
    return final


def _asked_of_recbole(spec: ModelDescription, config: Config) -> Settings | None:
    """Return the settings of a run in RecBole's own loop, or None if it needs nothing of ours."""
    given, defaults = config.external_config_dict, config.internal_config_dict
    # The rest of sys.argv may belong to the program that calls RecBole.
    check_keys(
        {**config.file_config_dict, **config.variable_config_dict}, spec.config_keys, strict=False
    )
    UserSettings.parse(
        {key: given[key] for key in given.keys() & {"eval_args", "train_neg_sample_args"}}
    )
    metrics, own_keys = _metrics_in(given), PLUGIN_KEYS & given.keys()
    kinds = {*map(is_top_k, metrics)}
    if not (spec.applies_weights or own_keys or ADDED_METRICS & {*metrics}):
        return None
    if given.get("windows") is not None or given.get("replay"):
        raise SettingsError(
            "RecBole's loop cannot run the backtest that `windows` asks for, nor a `replay`. "
            "Use recbole_dancer.run, or the verb `run`."
        )
    only_scores = not spec.applies_weights and own_keys <= WEIGHT_KEYS
    if only_scores and len(kinds) <= 1 and (observed := _observed(config)):
        defaults[ONLY_ADDS_METRICS] = True
        return observed
    if any(map(needs_labels, metrics)):  # on ml-100k, RecBole has a threshold for context models
        given = {"threshold": defaults.get("threshold"), **given}
    user = UserSettings.parse(given)
    return resolve(spec, user, traits_of(config.dataset, user), default_order="RO")  # as RecBole


def _observed(config: Config) -> Settings | None:
    """Return the settings of a run that plain RecBole could do, but for the added metrics.

    Its own figures must then not change. None if it could not.
    """
    given, defaults = config.external_config_dict, config.internal_config_dict
    merged = {**defaults, **given}
    asked = UserSettings.parse({key: merged[key] for key in ALL_KEYS if key in merged})
    eval_args = asked.eval_args.with_defaults(EvalArgs.parse(defaults["eval_args"]))
    kinds = {*map(is_top_k, _metrics_in(merged))}
    if {*map(str.lower, asked.metrics)} <= ADDED_METRICS or eval_args.has_global_cutoffs:
        return None
    has_labels = asked.threshold or merged["LABEL_FIELD"] in _header_of(config.dataset, given)
    is_labeled = eval_args.is_labeled
    if kinds != {not is_labeled} or (is_labeled and not has_labels):
        return None
    values = {"task": "rating" if is_labeled else "ranking", "existing_items_only": False}
    metrics = complete_metrics(asked.metrics, asked, asked.valid_metric, "metrics" not in given)
    decided = {**values, "eval_args": eval_args.completed(), "metrics": metrics}
    settings = Settings.from_complete(asked.updated(decided))
    check_metrics(settings)
    return settings


def _metrics_in(values: Mapping[str, Any]) -> list[str]:
    names = [*np.atleast_1d(values.get("metrics", [])), values.get("valid_metric")]
    return [str(name).lower().partition("@")[0] for name in names if name]


def _recbole_defaults(spec: ModelDescription, settings: Settings, config: Config) -> dict[str, Any]:
    """Return the defaults of RecBole's keys that differ under the plugin."""
    merged = {**config.internal_config_dict, **settings.to_config()}
    defaults: dict[str, Any] = dict.fromkeys(["threshold", *FILTER_KEYS])
    defaults["encoding"] = "utf-8-sig"  # RecBole would take the machine's own
    defaults["metric_decimal_place"] = settings.metric_decimal_place
    if not spec.trains_on_positives(settings) or (
        spec.reads_sequences and merged.get("loss_type") == "CE"
    ):
        defaults["train_neg_sample_args"] = None
    elif settings.task == "ranking":
        defaults["train_neg_sample_args"] = {}  # RecBole fills in its usual ones
    lists = merged["ITEM_ID_FIELD"] + merged["LIST_SUFFIX"]
    if not spec.reads_sequences:
        defaults["eval_batch_size"] = 1 << 16
    elif lists in _header_of(config.dataset, merged):
        defaults["alias_of_item_id"] = [lists]
    for key, values in (UserAttributes.from_class(config.model_class).search_space or {}).items():
        if key not in merged and key not in PLUGIN_KEYS:
            defaults[key] = values[0]
    return defaults


def _allow_both_kinds(original: Callable[..., None], config: Config) -> None:
    """RecBole takes top-k metrics to mean full lists. On labels they rank a user's own rows."""
    final = config.final_config_dict
    if not final.get(IS_ACTIVE) or final["task"] != "rating":
        return original(config)
    metrics, final["metrics"] = final["metrics"], ["RMSE"]
    original(config)
    final["metrics"] = metrics
    return None


def _finish(original: Callable[..., None], config: Config, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    if not takes_over(config):
        return
    spec, settings = describe(config.model_class), settings_of(config)
    if spec.model_class is not None:
        if spec.trains_on_positives(settings) and config["loss_type"] == "BPR":
            config["MODEL_INPUT_TYPE"] = InputType.PAIRWISE
        if not spec.uses_gradient_solver(settings):
            config["device"] = torch.device("cpu")
    if not config["single_spec"] or config["MODEL_TYPE"] == ModelType.DECISIONTREE:
        raise SettingsError("The plugin supports neither distributed runs nor decision trees.")
    batches_rows = issubclass(data_utils.get_dataloader(config, "train"), NegSampleDataLoader)
    if loss_named(settings.debias).weighted and not (spec.is_iterative and batches_rows):
        raise SettingsError(
            f"{spec.name} does not train on batches of rows, so it cannot take the weights of "
            f"debias={settings.debias}. Use debias=naive; weighted metrics still apply."
        )
