"""Repairs to how RecBole saves and loads its checkpoints and cached datasets.

It knows what the checkpoints of earlier releases hold. The one other place that does is torch's
loading hook in `FactorRecommender`.
"""

import importlib
import os
import pickle
import uuid
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

import torch
from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.data import utils as data_utils
from recbole.trainer import Trainer
from recbole.utils import get_model, init_logger, init_seed

from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS
from recbole_dancer.plugin import config_keys
from recbole_dancer.plugin.patching import overlay, wrap

# A path at which RecBole can find no cache.
NO_CACHE_PATH = str(Path(os.devnull, "none"))

# Caches are pickles of our classes. Raise this number when those move or change their attributes.
_CACHE_FORMAT = 3

# RecBole's modules that call `torch.load`.
_CHECKPOINT_READERS = (
    "recbole.trainer.trainer",
    "recbole.model.general_recommender.convncf",
    "recbole.model.general_recommender.nais",
    "recbole.model.general_recommender.neumf",
    "recbole.model.general_recommender.ract",
    "recbole.model.context_aware_recommender.kd_dagfm",
    "recbole.model.sequential_recommender.s3rec",
)

# A checkpoint names its model's class, which earlier releases kept in other modules of the plugin.
_PLUGIN_PACKAGE = "recbole_dancer.plugin."
_FORMER_CLASS_NAMES = {"TAvg": "T-Avg", "TTFPlusPlus": "TTF++"}


def apply() -> None:
    """Install the repairs to RecBole's trainer and to its functions that unpickle."""
    torch_with_full_load = overlay(torch, load=load_checkpoint)
    for module in _CHECKPOINT_READERS:
        vars(importlib.import_module(module))["torch"] = torch_with_full_load
    for module in ("recbole.quick_start", "recbole.quick_start.quick_start"):
        vars(importlib.import_module(module))["load_data_and_model"] = load_data_and_model
    data_utils.pickle = overlay(pickle, load=_load_cache)
    wrap(Trainer, "__init__", _use_unique_checkpoint_file)
    wrap(Trainer, "_save_checkpoint", _save_atomically)


def cache_version() -> str:
    """Return the text that marks a cached dataset as one which this code can unpickle."""
    return f"{version('recbole-dancer')} (cache format {_CACHE_FORMAT})"


def load_checkpoint(file: Any, *args: Any, **options: Any) -> Any:
    """Do what `torch.load` does, for a RecBole checkpoint of this release or an earlier one.

    A checkpoint holds a pickled Config, which torch refuses by default. Other callers of
    `torch.load` keep that safe default.
    """
    options.setdefault("weights_only", False)
    options.setdefault("pickle_module", overlay(pickle, Unpickler=_CheckpointUnpickler))
    checkpoint = torch.load(file, *args, **options)
    _move_posterior_to_state_dict(checkpoint)
    return checkpoint


def load_data_and_model(model_file: str | Path) -> tuple[Any, ...]:
    """Return a checkpoint's config, model and dataset, and its train, valid and test loaders.

    It replaces RecBole's function, which imports torch as it runs and so ignores our `load`.
    """
    checkpoint = load_checkpoint(model_file)
    config = checkpoint["config"]
    _ignore_caches_of_other_releases(config)
    if config["task"] == "rating":  # The weighting that it trained under is not chosen again.
        for key in ("debias", "weight_power"):
            config.external_config_dict[key] = config[key]
    init_logger(config)
    init_seed(config["seed"], config["reproducibility"])
    dataset = create_dataset(config)
    train_data, valid_data, test_data = data_preparation(config, dataset)
    init_seed(config["seed"], config["reproducibility"])
    model = config.model_class(config, train_data._dataset).to(config["device"])
    model.load_state_dict(checkpoint["state_dict"])
    model.load_other_parameter(checkpoint.get("other_parameter"))
    return config, model, dataset, train_data, valid_data, test_data


class _CheckpointUnpickler(pickle.Unpickler):
    """Finds the class of one of our models by its name, wherever the plugin once kept it."""

    def find_class(self, module: str, name: str) -> Any:
        model_name = _FORMER_CLASS_NAMES.get(name, name)
        if module.startswith(_PLUGIN_PACKAGE) and MODELS.find(model_name) is not None:
            return get_model(model_name)
        return super().find_class(module, name)


def _move_posterior_to_state_dict(checkpoint: Any) -> None:
    """Upgrade a BayesTMTF checkpoint of release 0.1.0, which kept its arrays apart from torch's."""
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("config"), Config):
        return
    other_parameters = checkpoint.get("other_parameter") or {}
    if checkpoint["config"]["model"] == "BayesTMTF":
        for name, values in other_parameters.pop("posterior", {}).items():
            checkpoint["state_dict"][name] = torch.tensor(values)


def _ignore_caches_of_other_releases(config: Config) -> None:
    """Make RecBole build the data again from its files, if other code wrote this config."""
    is_current = str(config[config_keys.CACHE_STAMP]).startswith(cache_version())
    if config[config_keys.IS_ACTIVE] and not is_current:
        config["save_dataset"] = False
        config["save_dataloaders"] = False
        config["dataset_save_path"] = NO_CACHE_PATH
        config["dataloaders_save_path"] = NO_CACHE_PATH


def _load_cache(file: IO[bytes]) -> Any:
    """Unpickle a cached dataset or its loaders, or say what to do about an outdated cache."""
    try:
        return pickle.load(file)
    except (ModuleNotFoundError, AttributeError) as error:
        raise SettingsError(
            f"{file.name} was cached by another release ({error}). Delete it, and it is rebuilt."
        ) from error


def _use_unique_checkpoint_file(
    original: Callable[..., None], trainer: Trainer, *args: Any, **kwargs: Any
) -> None:
    """Add a random suffix to the checkpoint's name, which two runs in one second would share."""
    original(trainer, *args, **kwargs)
    path = Path(trainer.saved_model_file)
    trainer.saved_model_file = str(path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:8]}"))


def _save_atomically(
    original: Callable[..., None], trainer: Trainer, epoch: int, verbose: bool = True, **kwargs: Any
) -> None:
    """Write a checkpoint beside its file and then rename it, so an interrupt corrupts nothing."""
    final_path = kwargs.pop("saved_model_file", trainer.saved_model_file)
    partial_path = Path(f"{final_path}.partial")
    try:
        original(trainer, epoch, verbose=False, saved_model_file=str(partial_path), **kwargs)
        if partial_path.exists():  # In a distributed run, only the first process saves.
            partial_path.replace(final_path)
            if verbose:
                trainer.logger.info("Saving current: %s", final_path)
    finally:
        partial_path.unlink(missing_ok=True)
