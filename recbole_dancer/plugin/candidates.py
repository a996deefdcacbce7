"""Corrections to the lists that RecBole ranks, so that they are the lists a user would get."""

import logging
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import earliest, times
from recbole_dancer.data.popularity import latest_snapshot
from recbole_dancer.data.splits import Part
from recbole_dancer.plugin.configuration import lists_repeats

logger = logging.getLogger(__name__)


class Candidates:
    """For one held-out part, under RecBole's ids."""

    def __init__(self, dataset: Any) -> None:
        log, roles = dataset.log, dataset.roles
        training, held_out = log.take(roles == Part.TRAIN), log.take(dataset.rows)
        self._n_items = dataset.item_num
        self._is_new = np.bincount(training.user + 1, minlength=dataset.user_num) == 0
        self._repeats = np.empty(0, np.int64)
        self._dataset = dataset
        self._only_new = not lists_repeats(dataset.config)
        if self._only_new:
            earlier = dataset.earlier_rows()
            keys = [self._key(each.user + 1, each.item + 1) for each in (held_out, earlier)]
            self._repeats = np.unique(keys[1][pd.Index(keys[1]).isin(keys[0])])
        if len(self._repeats):
            logger.warning(
                "Some held-out rows repeat an item that the user already had. Lists hold only new "
                "items, so they count as misses. To rank repeats too, set repeatable=true."
            )

    def rank_new_users_by_popularity(self, scores: torch.Tensor, users: Ints) -> None:
        """A model knows nothing of a user without training rows; a saved one falls back so too."""
        for line in np.flatnonzero(self._is_new[users]):
            dates, shares = self._popularity
            place = latest_snapshot(dates, self._dataset.query_times()[users[line]])
            own = torch.from_numpy(shares[place]).to(scores)
            scores[line] = torch.where(scores[line].isneginf(), scores[line], own)

    def hide_repeats(self, scores: torch.Tensor, users: Ints, line: Ints, item: Ints) -> None:
        """RecBole hides a user's earlier items unless they are held out, which gives those away."""
        keys = self._key(users[line], item)
        repeated = self._repeats.searchsorted(keys, "right") > self._repeats.searchsorted(keys)
        scores[line[repeated], item[repeated]] = -torch.inf
        if len(self._dataset.set_aside):
            scores[self._set_aside[users].nonzero()] = -torch.inf

    def hide_earlier_items(self, scores: torch.Tensor, users: Ints) -> None:
        """RecBole hides nothing from a sequence model."""
        if self._only_new:
            scores[(self._had[users] + self._set_aside[users]).nonzero()] = -torch.inf

    @cached_property
    def _popularity(self) -> tuple[Floats, Floats]:
        return self._dataset.popularity()

    @cached_property
    def _had(self) -> sparse.csr_array:
        earlier = self._dataset.earlier_rows()
        pairs = earlier.user + 1, earlier.item + 1
        shape = len(self._is_new), self._n_items
        return sparse.csr_array((np.ones(len(earlier), bool), pairs), shape)

    @cached_property
    def _set_aside(self) -> sparse.csr_array:
        """Rows that no model saw, and whose items may not be listed. By time, only earlier ones."""
        dataset, rows = self._dataset, self._dataset.set_aside
        log, held_out = dataset.log, dataset.log.take(dataset.rows)
        user = pd.Index(log.user_ids).get_indexer(rows.user_ids)[rows.user]
        item = pd.Index(log.item_ids).get_indexer(rows.item_ids)[rows.item]
        is_barred = False if rows.weight is None else rows.weight == 0
        kept = (user >= 0) & (item >= 0) & (self._only_new | is_barred)
        if dataset.data.split.by_time:
            kept &= times(rows) < earliest(held_out.user, times(held_out), log.n_users)[user]
        pairs = user[kept] + 1, item[kept] + 1
        return sparse.csr_array((kept[kept], pairs), (len(self._is_new), self._n_items))

    def _key(self, user: Ints, item: Ints) -> Ints:
        return user.astype(np.int64) * self._n_items + item
