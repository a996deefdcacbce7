"""Repairs to RecBole's TensorBoard log, collector, masking and popularity baseline."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch
from recbole.data.transform import MaskItemSequence
from recbole.evaluator import Collector
from recbole.model.general_recommender.pop import Pop
from recbole.trainer import trainer as trainer_module

from recbole_dancer.plugin.patching import wrap


def apply() -> None:
    # Importing RecBole's sequential models turns on torch's anomaly detection for the whole
    # process, which halves the speed of all training. Leaving this block turns it back.
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        importlib.import_module("recbole.model.sequential_recommender.sine")
    wrap(trainer_module, "get_tensorboard", _WriterOnFirstUse)
    wrap(Collector, "get_data_struct", _move_only_tensors)
    wrap(MaskItemSequence, "_neg_sample", _any_item_if_none_is_left)
    wrap(Pop, "__init__", _count_every_row)
    Pop.calculate_loss = lambda model, _: model.fake_loss.sum() * 0


class _WriterOnFirstUse:
    """RecBole's trainer opens a TensorBoard log as it is built, whether or not it writes one."""

    def __init__(self, open_writer: Callable[..., Any], logger: Any) -> None:
        self._open = functools.cache(lambda: open_writer(logger))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._open(), name)


def _any_item_if_none_is_left(
    original: Callable[..., int], transform: Any, had: list[int], n_items: int
) -> int:
    """BERT4Rec would look for ever for an item that a sequence lacks."""
    return original(transform, had if len(set(had) - {0}) < n_items - 1 else (), n_items)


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
