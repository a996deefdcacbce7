"""A loader that slices tensors, where RecBole's passes every row number through Python."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.data import utils as data_utils
from recbole.data.dataloader import NegSampleDataLoader, TrainDataLoader
from recbole.data.interaction import Interaction
from recbole.utils import InputType

from recbole_dancer.dancer.losses import loss_named
from recbole_dancer.data.splits import LEFT_OUT
from recbole_dancer.plugin.configuration import RunConfig, takes_over
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.models.descriptions import describe
from recbole_dancer.plugin.patching import wrap


class _RowLoader(NegSampleDataLoader):
    sample_size = 1  # RecBole would list every row number

    def __len__(self) -> int:
        return -(-len(self._dataset) // self.step)

    def _batches(self, order: torch.Tensor, join: bool) -> Iterator[Interaction]:
        dataset = self._dataset
        for start in range(0, len(order), self.step):
            batch = fields.select(dataset.inter_feat, order[start : start + self.step])
            yield self.transform(dataset, dataset.join(batch) if join else batch)


class TrainingRows(_RowLoader):
    """A model that does not apply the weights itself has its rows drawn by them."""

    def __init__(self, config: Any, dataset: Any, sampler: Any, shuffle: bool = False) -> None:
        self._set_neg_sample_args(
            config, dataset, config["MODEL_INPUT_TYPE"], config["train_neg_sample_args"]
        )
        spec = describe(config.model_class)
        # A draw by equal weights would only use up random numbers, and pass for an effect.
        weighted = loss_named(config["debias"]).weighted and config["weight_power"] != 0
        self._resamples = weighted and not spec.applies_weights
        self._joins = spec.is_user_defined or spec.model_class is None
        super().__init__(config, dataset, sampler, shuffle=shuffle)

    def _init_batch_size_and_step(self) -> None:
        self.step = max(self.config["train_batch_size"] // self.times, 1)
        self.set_batch_size(self.step * self.times)

    def __iter__(self) -> Iterator[Interaction]:
        n = len(self._dataset)
        order = torch.randperm(n, generator=self.generator) if self.shuffle else torch.arange(n)
        if self._resamples:
            order = self._drawn_by_weight()[order]
        for batch in self._batches(order, self._joins):
            if self._resamples:  # the draw has spent the weights
                batch[fields.WEIGHT] = torch.ones_like(batch[fields.WEIGHT])
            yield self._neg_sampling(batch)

    def _drawn_by_weight(self) -> torch.Tensor:
        """Systematic resampling: each row comes up its weight's number of times, to within one."""
        n = len(self._dataset)
        # In the log's own order, weights with a period would round the same way throughout.
        rows = torch.randperm(n, generator=self.generator)
        ends = self._dataset.inter_feat[fields.WEIGHT][rows].double().cumsum(0)
        points = torch.arange(n) + torch.rand(1, generator=self.generator, dtype=torch.float64)
        return rows[torch.searchsorted(ends, points * ends[-1] / n, right=True).clamp(max=n - 1)]


class HeldOutRows(_RowLoader):
    def __init__(self, config: Any, dataset: Any, sampler: Any, shuffle: bool = False) -> None:
        no_sampling = {"distribution": "none", "sample_num": "none"}
        self._set_neg_sample_args(config, dataset, InputType.POINTWISE, no_sampling)
        super().__init__(config, dataset, sampler, shuffle=False)

    def _init_batch_size_and_step(self) -> None:
        self.step = self.config["eval_batch_size"]
        self.set_batch_size(self.step)

    def __iter__(self) -> Iterator[tuple[Interaction, None, None, None]]:
        batches = self._batches(torch.arange(len(self._dataset)), join=True)
        return ((batch, None, None, None) for batch in batches)

    @cached_property
    def uid2history_item(self) -> np.ndarray:
        """Each user's items from earlier parts, which RecBole's `full_sort_topk` leaves out."""
        dataset = self._dataset
        earlier = dataset.log.take((dataset.roles != LEFT_OUT) & (dataset.roles < dataset.part))
        sizes = np.bincount(earlier.user + 1, minlength=dataset.user_num)
        items = torch.from_numpy(earlier.item[np.argsort(earlier.user)] + 1).long()
        return np.fromiter(items.split(sizes.tolist()), dtype=object)


def attach() -> None:
    wrap(data_utils, "get_dataloader", _choose_loader)


def _choose_loader(original: Callable[..., type], config: Any, phase: str) -> type:
    """The evaluator needs no loader. A caller in RecBole's loop may, so its lists keep theirs."""
    stock = original(config, phase)
    if not takes_over(config):
        return stock
    if phase == "train":
        return TrainingRows if stock is TrainDataLoader else stock
    return HeldOutRows if config["task"] == "rating" or isinstance(config, RunConfig) else stock
