"""Repairs to RecBole's checkpoints, its collector and its popularity baseline."""

import functools
import importlib
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from recbole.evaluator import Collector
from recbole.model.general_recommender.pop import Pop
from recbole.trainer import Trainer

from recbole_dancer.plugin.repairs.patching import run_within, wrap

# Models that can start from another run's checkpoint.
_WARM_STARTERS = {
    "general_recommender": ("ConvNCF", "NAIS", "NeuMF", "RaCT"),
    "context_aware_recommender": ("KD_DAGFM",),
    "sequential_recommender": ("S3Rec",),
}


def apply() -> None:
    # Importing RecBole's sequential models turns on torch's anomaly detection for the whole
    # process, which halves the speed of all training. Leaving this block turns it back.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        importlib.import_module("recbole.model.sequential_recommender.sine")
    run_within(Trainer, "evaluate", _whole_pickles)
    run_within(Trainer, "resume_checkpoint", _whole_pickles)
    package = importlib.import_module("recbole.quick_start")
    run_within(package.quick_start, "load_data_and_model", _whole_pickles)
    vars(package)["load_data_and_model"] = package.quick_start.load_data_and_model
    for family, names in _WARM_STARTERS.items():
        for name in names:
            module = importlib.import_module(f"recbole.model.{family}.{name.lower()}")
            run_within(getattr(module, name), "__init__", _whole_pickles)
    wrap(Trainer, "__init__", _own_checkpoint_file)
    wrap(Trainer, "_save_checkpoint", _save_atomically)
    wrap(Collector, "get_data_struct", _move_only_tensors)
    wrap(Pop, "__init__", _count_every_row)
    Pop.calculate_loss = lambda model, _: model.fake_loss.sum() * 0


def _whole_pickles() -> AbstractContextManager:
    """RecBole's checkpoints hold its Config. Other callers of torch.load keep the safe default."""
    return patch.object(torch, "load", functools.partial(torch.load, weights_only=False))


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


def _move_only_tensors(original: Callable[..., Any], collector: Collector) -> Any:
    held = collector.data_struct._data_dict
    others = {key: held.pop(key) for key in list(held) if not torch.is_tensor(held[key])}
    struct = original(collector)
    held.update(others)
    struct._data_dict.update(others)
    return struct


def _count_every_row(original: Callable[..., None], model: Pop, config: Any, dataset: Any) -> None:
    original(model, config, dataset)
    counts = torch.bincount(dataset.inter_feat[model.ITEM_ID], minlength=model.n_items)
    model.item_cnt = counts[:, None].to(model.device)
    model.max_cnt = model.item_cnt.max(dim=0).values
