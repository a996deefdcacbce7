"""Repairs to how RecBole saves and loads its checkpoints and cached datasets."""

import importlib
import os
import pickle
import uuid
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from recbole.data import create_dataset, data_preparation
from recbole.data import utils as data_utils
from recbole.trainer import Trainer
from recbole.utils import get_model, init_logger, init_seed

from recbole_dancer.errors import SettingsError
from recbole_dancer.plugin.repairs.patching import overlay, wrap

_CHECKPOINT_READERS = (
    "trainer.trainer",
    *(f"model.general_recommender.{name}" for name in ("convncf", "nais", "neumf", "ract")),
    "model.context_aware_recommender.kd_dagfm",
    "model.sequential_recommender.s3rec",
)
# Where release 0.1.0 kept its model classes, which its checkpoints name.
_FORMER_PACKAGE = "recbole_dancer.plugin.models."
_FORMER_NAMES = {"TAvg": "T-Avg", "TTFPlusPlus": "TTF++"}


def apply() -> None:
    for name in _CHECKPOINT_READERS:
        vars(importlib.import_module(f"recbole.{name}"))["torch"] = overlay(
            torch, load=load_checkpoint
        )
    for name in ("recbole.quick_start", "recbole.quick_start.quick_start"):
        vars(importlib.import_module(name))["load_data_and_model"] = load_data_and_model
    data_utils.pickle = overlay(pickle, load=_load_cache)
    wrap(Trainer, "__init__", _own_checkpoint_file)
    wrap(Trainer, "_save_checkpoint", _save_atomically)


def load_data_and_model(model_file: str | Path) -> tuple[Any, ...]:
    """The config, the model, the dataset and the three loaders of a checkpoint.

    RecBole's own imports torch as it runs, and so cannot be given another `load`.
    """
    saved = load_checkpoint(model_file)
    config = saved["config"]
    if config["dancer_active"] and version("recbole-dancer") not in str(
        config["dancer_loaded_for"]
    ):
        # What another release cached has other classes, and is built again from the files.
        config["save_dataset"] = config["save_dataloaders"] = False
        config["dataset_save_path"] = config["dataloaders_save_path"] = str(
            Path(os.devnull, "none")
        )
    init_logger(config)
    seeding = config["seed"], config["reproducibility"]
    init_seed(*seeding)
    dataset = create_dataset(config)
    loaders = data_preparation(config, dataset)
    init_seed(*seeding)
    model = config.model_class(config, loaders[0]._dataset).to(config["device"])
    model.load_state_dict(saved["state_dict"])
    model.load_other_parameter(saved.get("other_parameter"))
    return config, model, dataset, *loaders


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(_FORMER_PACKAGE):
            return get_model(_FORMER_NAMES.get(name, name))
        return super().find_class(module, name)


def load_checkpoint(file: Any, *args: Any, **options: Any) -> Any:
    """A checkpoint holds a Config. Other callers of torch.load keep its safe default."""
    whole = {"weights_only": False, "pickle_module": overlay(pickle, Unpickler=_Unpickler)}
    return torch.load(file, *args, **{**whole, **options})


def _load_cache(file: Any) -> Any:
    try:
        return pickle.load(file)
    except (ModuleNotFoundError, AttributeError) as error:
        raise SettingsError(
            f"{file.name} was cached by another release ({error}). Delete it, and it is rebuilt."
        ) from error


def _own_checkpoint_file(
    original: Callable[..., None], trainer: Trainer, *args: Any, **kw: Any
) -> None:
    original(trainer, *args, **kw)
    path = Path(trainer.saved_model_file)
    trainer.saved_model_file = str(path.with_stem(f"{path.stem}-{uuid.uuid4().hex[:8]}"))


def _save_atomically(
    original: Callable[..., None], trainer: Trainer, epoch: int, verbose: bool = True, **kw: Any
) -> None:
    final = kw.pop("saved_model_file", trainer.saved_model_file)
    partial = Path(f"{final}.partial")
    try:
        original(trainer, epoch, verbose=False, saved_model_file=str(partial), **kw)
        if partial.exists():  # in a distributed run only the first process saves
            partial.replace(final)
            if verbose:
                trainer.logger.info("Saving current: %s", final)
    finally:
        partial.unlink(missing_ok=True)
