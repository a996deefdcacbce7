"""Lets RecBole's `full_sort_topk` and `full_sort_scores` take a loader of sampled candidates."""

import functools

import numpy as np
import torch
from recbole.data.dataloader import NegSampleEvalDataLoader

from recbole_dancer.errors import SettingsError


def apply() -> None:
    seen_items = functools.cached_property(_seen_items_by_user)
    seen_items.__set_name__(NegSampleEvalDataLoader, "uid2history_item")
    NegSampleEvalDataLoader.uid2history_item = seen_items


def _seen_items_by_user(loader: NegSampleEvalDataLoader) -> np.ndarray:
    """Return a tensor for each user of the items that a list leaves out, as in `mode: full`.

    Those are the items that the sampler never draws, but for the loader's own held-out ones.
    """
    if loader._sampler is None:
        raise SettingsError(
            "Under mode: labeled, RecBole's loader does not know which items a user has seen, so "
            "it cannot make lists. Set `debias: naive` to get the plugin's loader, which does."
        )
    dataset = loader.dataset
    seen = [set(items) for items in loader._sampler.used_ids]
    users = dataset.inter_feat[dataset.uid_field].tolist()
    items = dataset.inter_feat[dataset.iid_field].tolist()
    for user, item in zip(users, items, strict=True):
        seen[user].discard(item)
    tensors = (torch.tensor(sorted(items), dtype=torch.int64) for items in seen)
    return np.fromiter(tensors, dtype=object)
