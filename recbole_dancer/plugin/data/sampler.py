"""A negative sampler that keeps seen items in sparse matrices. RecBole's keeps a set per user."""

from typing import Any

import numpy as np
import torch
from recbole.data import utils as data_utils
from recbole.data.dataset import Dataset
from recbole.sampler import Sampler
from scipy import sparse

from recbole_dancer.arrays import Ints
from recbole_dancer.plugin.configuration import takes_over


def attach() -> None:
    data_utils.Sampler = _create_sampler


def _create_sampler(
    phases: list[str], datasets: list[Dataset], *args: Any, **kwargs: Any
) -> Sampler:
    """Create our sampler for a run that the plugin takes over, and RecBole's for any other."""
    sampler_class = SparseSampler if takes_over(datasets[0].config) else Sampler
    return sampler_class(phases, datasets, *args, **kwargs)


class SeenItems:
    """Each user's seen items. Indexed by a user, it gives the set that RecBole's sampler would."""

    def __init__(self, is_seen: sparse.csr_array) -> None:
        self.is_seen = is_seen  # (users, items)

    def __getitem__(self, user: int | None) -> set[int]:
        if user is None:  # RecBole's full-sort loader asks for None first.
            return set()
        return set(self.is_seen[[user]].indices.tolist())


class SparseSampler(Sampler):
    """Draws the same negative samples as RecBole's sampler does from the same seed."""

    def get_used_ids(self) -> dict[str, SeenItems]:
        """Return for each phase the items that users have seen in it or in an earlier one."""
        seen_by_phase = {}
        is_seen = sparse.csr_array((self.user_num, self.item_num), dtype=bool)
        for phase, dataset in zip(self.phases, self.datasets, strict=True):
            is_seen = is_seen + _interaction_matrix(dataset)
            seen_by_phase[phase] = SeenItems(is_seen)
        return seen_by_phase

    def sample_by_key_ids(self, key_ids: Ints | torch.Tensor, num: int) -> torch.Tensor:
        """Draw `num` unseen items for each user in `key_ids`: first one for each, then a second."""
        users = np.tile(np.asarray(key_ids), num)
        is_seen = self.used_ids.is_seen
        n_seen = is_seen.indptr[users + 1] - is_seen.indptr[users]
        has_seen_all = n_seen == self.item_num - 1  # For such a user, any item must do.
        items = np.empty(len(users), dtype=np.int64)
        pending = np.arange(len(users))
        while len(pending):
            items[pending] = self.sampling(len(pending))
            pending = pending[is_seen[users[pending], items[pending]] & ~has_seen_all[pending]]
        return torch.from_numpy(items)


def _interaction_matrix(dataset: Dataset) -> sparse.csr_array:
    """Return a (users, items) matrix that is true where the dataset has a row."""
    users = dataset.inter_feat[dataset.uid_field].int().numpy()
    items = dataset.inter_feat[dataset.iid_field].int().numpy()
    shape = (dataset.user_num, dataset.item_num)
    return sparse.csr_array((np.ones(len(dataset), dtype=bool), (users, items)), shape=shape)
