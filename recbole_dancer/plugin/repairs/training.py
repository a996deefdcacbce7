"""Repairs to RecBole's TensorBoard log, metric collector, sequence masking and Pop model."""

import functools
import importlib
import logging
from collections.abc import Callable
from typing import Any

import torch
from recbole.config import Config
from recbole.data.dataset import Dataset
from recbole.data.interaction import Interaction
from recbole.data.transform import MaskItemSequence
from recbole.evaluator import Collector
from recbole.evaluator.collector import DataStruct
from recbole.model.general_recommender.pop import Pop
from recbole.trainer import trainer as trainer_module

from recbole_dancer.plugin.patching import wrap


def apply() -> None:
    _import_sine_without_anomaly_detection()
    wrap(trainer_module, "get_tensorboard", _LazyTensorboardWriter)
    wrap(Collector, "get_data_struct", _move_only_tensors_to_cpu)
    wrap(MaskItemSequence, "_neg_sample", _sample_negative_or_any_item)
    wrap(Pop, "__init__", _init_pop_with_counts)
    Pop.calculate_loss = _zero_loss


def _import_sine_without_anomaly_detection() -> None:
    """Import RecBole's SINE now, and undo its switching on of torch's anomaly detection.

    Any sequential model imports it, and the detection would halve the speed of all training.
    """
    with torch.autograd.set_detect_anomaly(torch.is_anomaly_enabled()):
        importlib.import_module("recbole.model.sequential_recommender.sine")


class _LazyTensorboardWriter:
    """Opens a TensorBoard log on first use. RecBole would open one for every trainer it builds."""

    def __init__(self, open_writer: Callable[..., Any], logger: logging.Logger) -> None:
        self._writer = functools.cache(lambda: open_writer(logger))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._writer(), name)


def _sample_negative_or_any_item(
    original: Callable[..., int], transform: MaskItemSequence, sequence: list[int], n_items: int
) -> int:
    """Draw an item that the sequence lacks, or any item if it has all. BERT4Rec would not stop."""
    has_every_item = len(set(sequence) - {0}) >= n_items - 1  # Item 0 is the padding.
    return original(transform, () if has_every_item else sequence, n_items)


def _move_only_tensors_to_cpu(
    original: Callable[..., DataStruct], collector: Collector
) -> DataStruct:
    """Return the collected data, hiding what is no tensor while RecBole calls `.cpu()` on it."""
    collected = collector.data_struct._data_dict
    non_tensors = {key: value for key, value in collected.items() if not torch.is_tensor(value)}
    for key in non_tensors:
        del collected[key]
    struct = original(collector)
    collected.update(non_tensors)
    struct._data_dict.update(non_tensors)
    return struct


def _init_pop_with_counts(
    original: Callable[..., None], model: Pop, config: Config, dataset: Dataset
) -> None:
    """Construct Pop with each item's true count of training rows.

    RecBole's training would count an item at most once per batch, and count negative samples.
    """
    original(model, config, dataset)
    counts = torch.bincount(dataset.inter_feat[model.ITEM_ID], minlength=model.n_items)
    model.item_cnt = counts[:, None].to(model.device)
    model.max_cnt = model.item_cnt.max(dim=0).values


def _zero_loss(model: Pop, batch: Interaction) -> torch.Tensor:
    """Return a loss of 0 that has a gradient, as Pop has nothing left to learn from a batch."""
    return model.fake_loss.sum() * 0
