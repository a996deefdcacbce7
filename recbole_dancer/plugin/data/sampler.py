"""Who has had which items, as sparse matrices, where RecBole keeps several Python sets per user."""

from typing import Any

import numpy as np
import torch
from recbole.data import utils as data_utils
from recbole.sampler import Sampler
from scipy import sparse

from recbole_dancer.plugin.configuration import takes_over


class UsedItems:
    """Indexed by user, it gives the set that RecBole's `used_ids` would."""

    def __init__(self, pairs: sparse.csr_array) -> None:
        self.pairs = pairs

    def __getitem__(self, user: int | None) -> set[int]:
        """RecBole's loader of lists first asks for None."""
        return set() if user is None else set(self.pairs[[user]].indices.tolist())


class SparseSampler(Sampler):
    """From the same seed it draws the same negatives as RecBole's."""

    def get_used_ids(self) -> dict[str, UsedItems]:
        used, so_far = {}, sparse.csr_array((self.user_num, self.item_num), dtype=bool)
        for phase, dataset in zip(self.phases, self.datasets, strict=True):
            so_far = so_far + _pairs(dataset)
            used[phase] = UsedItems(so_far)
        return used

    def sample_by_key_ids(self, key_ids: Any, num: int) -> torch.Tensor:
        user = np.tile(np.asarray(key_ids), num)
        item, wanted = np.empty(len(user), np.int64), np.arange(len(user))
        starts = self.used_ids.pairs.indptr
        has_all = starts[user + 1] - starts[user] + 1 == self.item_num  # so any item must do
        while len(wanted):
            item[wanted] = self.sampling(len(wanted))
            wanted = wanted[self.used_ids.pairs[user[wanted], item[wanted]] & ~has_all[wanted]]
        return torch.from_numpy(item)


def _pairs(dataset: Any) -> sparse.csr_array:
    """(users, items): true where this part has a row."""
    ids = tuple(dataset.inter_feat[f].int().numpy() for f in (dataset.uid_field, dataset.iid_field))
    return sparse.csr_array(
        (np.ones(len(dataset), bool), ids), shape=(dataset.user_num, dataset.item_num)
    )


def attach() -> None:
    def sampler(phases: Any, datasets: Any, *args: Any, **kwargs: Any) -> Sampler:
        kind = SparseSampler if takes_over(datasets[0].config) else Sampler
        return kind(phases, datasets, *args, **kwargs)

    data_utils.Sampler = sampler
