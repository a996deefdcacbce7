"""The plugin's part in building a RecBole Config: its defaults, and checks before any work."""

import copy
import functools
import os
import re
from collections.abc import Callable, Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import yaml
from recbole.config import Config
from recbole.utils import InputType, ModelType, dataset_arguments

from recbole_dancer.config.settings import Settings, WeightlessSettings
from recbole_dancer.debiasing.losses import loss_named
from recbole_dancer.errors import DancerError, SettingsError
from recbole_dancer.evaluation.names import needs_labels, parts, weighted_name
from recbole_dancer.plugin import checks, known_names, limits, observing, tasks
from recbole_dancer.plugin.adapter import ArrayAdapter
from recbole_dancer.plugin.metrics import ADDED_METRICS
from recbole_dancer.plugin.recbole_values import check_recbole_values
from recbole_dancer.plugin.repairs.patching import wrap
from recbole_dancer.plugin.specs import ModelRef, ModelSpec, spec_of
from recbole_dancer.propensity.estimator import estimator_class

ACTIVE = "dancer_active"
OBSERVES = "dancer_observes"  # it only adds metrics to a run of RecBole's
NEW_ITEMS_ONLY = "dancer_new_items_only"  # not `repeatable`, which a sequence model always is
_LABEL_METRICS = ["AUC", "LogLoss", "SNIPSAUC", "SNIPSLogLoss"]
_OWN_KEYS = frozenset(Settings.model_fields) - {"seed"}


def attach() -> None:
    wrap(Config, "_get_model_and_dataset", _resolve_model)
    wrap(Config, "_load_internal_config_dict", _add_defaults)
    wrap(Config, "_get_final_config_dict", _complete)
    wrap(Config, "_set_default_parameters", _allow_both_kinds)
    wrap(Config, "__init__", _check)
    dataset_arguments.extend([ACTIVE, OBSERVES, *sorted(_OWN_KEYS)])


def is_active(config: Any) -> bool:
    """Whether the run uses a model, key or metric of the plugin. Others stay plain RecBole."""
    return isinstance(config, Config) and bool(config[ACTIVE])


def takes_over(config: Any) -> bool:
    """Whether the split, the loaders and the candidates are the plugin's."""
    return is_active(config) and not config[OBSERVES]


def settings_of(config: Config) -> Settings:
    kind = Settings if spec_of(config.model_class).weighs_rows else WeightlessSettings
    return kind.among(config.final_config_dict)


def lists_repeats(config: Config) -> bool:
    """Whether a list may hold an item that the user has had."""
    return bool(config["task"] == "ranking" and not config[NEW_ITEMS_ONLY])


class RunConfig(Config):
    """The Config of this package's own runs: it neither reads sys.argv nor changes the process."""

    seeds_process = False

    def __init__(
        self,
        model: ModelRef,
        dataset: str,
        given: Mapping[str, Any],
        has_ratings: bool | None,
        has_labels: bool | None = None,
    ) -> None:
        """`has_ratings` is None for atomic files, whose header says; `has_labels`, until read."""
        self.has_ratings, self.has_labels = has_ratings, has_labels
        try:
            super().__init__(model, dataset, config_dict=dict(given))
        except DancerError:
            raise
        except (ValueError, TypeError, RuntimeError) as error:
            raise SettingsError(f"RecBole refuses these settings: {error}") from error
        # RecBole would make this folder, and unpickle any loaders that it finds there.
        self["checkpoint_dir"], self["dataloaders_save_path"] = ".", str(Path(os.devnull, "none"))

    def _get_model_and_dataset(self, model: ModelRef, dataset: str) -> tuple[str, type, str]:
        spec = spec_of(model)
        return spec.family, spec.recbole_class, dataset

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


def _resolve_model(original: Callable[..., Any], config: Config, model: Any, dataset: Any) -> Any:
    model = config.external_config_dict.get("model") if model is None else model
    return original(config, model and spec_of(model).recbole_class, dataset)


@functools.cache
def _read_defaults(name: str) -> dict[str, Any]:
    return yaml.safe_load((files(__package__) / "defaults" / f"{name}.yaml").read_bytes())


def _defaults(name: str) -> dict[str, Any]:
    return copy.deepcopy(_read_defaults(name))


def _add_defaults(
    original: Callable[..., None], config: Config, model: str, model_class: Any, dataset: str
) -> None:
    given, own_run = config.external_config_dict, isinstance(config, RunConfig)
    spec = spec_of(model_class)
    if not own_run:  # an Experiment checks its own, against all of its models
        # The rest of sys.argv may belong to the program that calls RecBole.
        written = {**config.file_config_dict, **config.variable_config_dict}
        known_names.check_keys(written, spec.keys, strict=False)
    original(config, model, model_class, dataset)
    metrics, own_keys = tasks.metrics_in(given), _OWN_KEYS & given.keys()
    known_names.check_metrics(metrics)
    trains_its_way = own_run or spec.declared.applies_weights
    if not (trains_its_way or own_keys or ADDED_METRICS.keys() & map(str.lower, metrics)):
        return

    settings, defaults = Settings.among(given), config.internal_config_dict
    check_recbole_values(given)
    only_scores = not trains_its_way and own_keys <= observing.KEYS_OF_METRICS
    if only_scores and observing.runs_in_recbole_alone(config, given):
        is_top_k = tasks.is_top_k(tasks.metrics_in({**defaults, **given})[0])
        defaults.update({"task": "ranking" if is_top_k else "rating", ACTIVE: True, OBSERVES: True})
        return
    task = _add_task_defaults(config, spec, metrics)
    for key, values in (spec.declared.search_space or {}).items():
        if key not in _OWN_KEYS:
            defaults.setdefault(key, values[0])
    learns = task if spec.predicts_labels else "ranking"
    own = copy.deepcopy(spec.defaults(learns, settings.solver, given))
    loss = loss_named(settings.debias if "debias" in given else own.get("debias", settings.debias))
    if loss.weight_power is not None:
        defaults["weight_power"] = loss.weight_power
    defaults.update(own)


def _add_task_defaults(config: Config, spec: ModelSpec, metrics: list[str]) -> str:
    given, defaults = config.external_config_dict, config.internal_config_dict
    merged, asked, header = {**defaults, **given}, tasks.asked_task(given), set()
    if (has_ratings := vars(config).get("has_ratings")) is None or spec.reads_sequences:
        header = tasks.header_of(config)
    if has_ratings is None:
        has_labels = given.get("threshold") or merged["LABEL_FIELD"] in header
        has_ratings = merged["RATING_FIELD"] in header or bool(has_labels and asked)
    task = tasks.task_of(spec, asked, has_ratings)
    stock_split, stock_negatives = defaults["eval_args"], defaults["train_neg_sample_args"]
    defaults.update(_defaults(task), task=task, metric_decimal_place=6, **{ACTIVE: True})
    defaults.update(user_inter_num_interval=None, item_inter_num_interval=None)
    defaults["encoding"] = "utf-8-sig"  # RecBole would take the machine's own
    if not any(map(needs_labels, metrics)):
        defaults["threshold"] = None  # FM's default on ml-100k makes ratings binary
    if task == "rating" and (given.get("threshold") or vars(config).get("has_labels")):
        defaults["metrics"] += _LABEL_METRICS
    if task == "rating" and not spec.predicts_labels:
        defaults["train_neg_sample_args"] = stock_negatives
    if spec.reads_sequences:
        mode = {"mode": "labeled"} if task == "rating" else {}
        defaults.update(eval_args={**stock_split, "group_by": "user", **mode}, eval_batch_size=512)
        if merged.get("loss_type") == "CE":
            defaults["train_neg_sample_args"] = None
        if (lists := merged["ITEM_ID_FIELD"] + merged["LIST_SUFFIX"]) in header:
            defaults["alias_of_item_id"] = [lists]
    elif task == "ranking":
        defaults.update(eval_batch_size=1 << 18, train_neg_sample_args={})
    return task


def _allow_both_kinds(original: Callable[..., None], config: Config) -> None:
    """RecBole takes top-k metrics to mean full lists. On labels they rank a user's own rows."""
    final = config.final_config_dict
    if not final.get(ACTIVE) or final["task"] != "rating":
        return original(config)
    metrics, final["metrics"] = final["metrics"], ["RMSE"]
    original(config)
    final["metrics"] = metrics
    return None


def _complete(original: Callable[..., dict[str, Any]], config: Config) -> dict[str, Any]:
    final = original(config)
    if not final.get(ACTIVE):
        return final
    given = config.external_config_dict
    if isinstance(final["eval_args"], dict):  # so that {order: TO} changes only the order
        final["eval_args"] = {**config.internal_config_dict["eval_args"], **final["eval_args"]}
    final["task"] = config.internal_config_dict["task"]
    settings = Settings.among(final)
    final.update({key: getattr(settings, key) for key in _OWN_KEYS})
    final["debias"] = loss_named(settings.debias).name
    for key in ("propensity_model", "eval_propensity_model"):
        if final[key] is not None:
            estimator = estimator_class(final[key], key)
            final[key] = estimator.name if isinstance(final[key], str) else estimator
    final[NEW_ITEMS_ONLY] = not final["repeatable"]
    if final["MODEL_TYPE"] == ModelType.SEQUENTIAL:
        final["repeatable"] = True

    metrics = tasks.listed(final["metrics"])
    if settings.reference_date is not None and "metrics" not in given:
        metrics += [f"Reweighted{name}" for name in ("Recall", "NDCG", "Hit", "MRR")]
    if "valid_metric" not in given and not final.get(OBSERVES):
        final["valid_metric"] = _matching_metric(
            settings, spec_of(config.model_class), tasks.listed(final["topk"])[0]
        )
    needed = str(final["valid_metric"]).partition("@")[0]
    final["metrics"] = metrics + [needed] * (needed.lower() not in map(str.lower, metrics))
    if settings.reference_date is not None and settings.task == "rating":
        raise SettingsError("reference_date reweights ranking metrics. Add task=ranking.")
    if settings.reference_date is None and any(
        parts(m)[0] == "Reweighted" for m in final["metrics"]
    ):
        raise SettingsError("Reweighted metrics need reference_date, such as 2015-01-01.")
    return final


def _matching_metric(settings: Settings, spec: ModelSpec, k: int) -> str:
    """Early stopping watches an estimate of what the loss estimates, whatever else is reported."""
    prefix = loss_named(settings.debias).metric_prefix if spec.weighs_rows else ""
    if settings.task == "rating":
        return weighted_name(prefix, "MSE" if spec.predicts_labels else "AUC")
    return f"{'SNIPS' if prefix else ''}NDCG@{k}"


def _check(original: Callable[..., None], config: Config, *args: Any, **kwargs: Any) -> None:
    original(config, *args, **kwargs)
    if takes_over(config):
        if issubclass(config.model_class, ArrayAdapter) and tasks.learns_clicks(config):
            pairwise = config["loss_type"] == "BPR"
            config["MODEL_INPUT_TYPE"] = InputType.PAIRWISE if pairwise else InputType.POINTWISE
        if spec_of(config.model_class).needs_no_device(config):
            config["device"] = torch.device("cpu")
        if isinstance(config, RunConfig):
            checks.check_model_can_run(config)
        if (has_labels := vars(config).get("has_labels")) is not None:
            tasks.check_labels(config, has_labels)
        checks.check_combination(config, settings_of(config))
        limits.check_settings(config)
