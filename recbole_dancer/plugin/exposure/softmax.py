"""The log of exposure as an offset under a full softmax, for a model that draws no negatives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from recbole.data.interaction import Interaction
from torch.nn.functional import cross_entropy
from torch.overrides import TorchFunctionMode

from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.exposure.sampling import Exposure

LossFunction = Callable[[Interaction], Any]


def with_exposure_offset(calculate_loss: LossFunction, exposure: Exposure, dataset: Any) -> Any:
    """Return the loss function with log e_i(t) added to the logits of its softmax over all items.

    That is any call of torch's `cross_entropy` or `CrossEntropyLoss` with a logit for each row of
    the batch and each item, and with the batch's items as its targets. Other losses are unchanged.
    """

    def loss_with_offset(batch: Interaction) -> Any:
        with _OffsetMode(exposure, batch[fields.ROW], batch[dataset.iid_field], dataset.item_num):
            return calculate_loss(batch)

    return loss_with_offset


class _OffsetMode(TorchFunctionMode):
    """Sees this thread's calls of torch while one batch's loss is computed. It patches nothing."""

    def __init__(
        self, exposure: Exposure, log_rows: torch.Tensor, items: torch.Tensor, n_items: int
    ) -> None:
        super().__init__()
        self._exposure = exposure
        self._log_rows = log_rows
        self._items = items
        self._logits_shape = (len(items), n_items)

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        """Call a function of torch, adding the offset if it is the batch's softmax over items."""
        if func is cross_entropy:
            logits, targets, *others = args
            if logits.shape == self._logits_shape and torch.equal(targets, self._items):
                offset = torch.from_numpy(self._exposure.log_at(self._log_rows.cpu().numpy()))
                args = (logits + offset.to(logits), targets, *others)
        return func(*args, **(kwargs or {}))
