"""A trained RecBole module as a model of the core, so that one rule evaluates and serves it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from recbole.data.interaction import Interaction
from recbole.model.general_recommender import EASE, ItemKNN, Pop
from recbole.utils import ModelType
from scipy import sparse

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.ages import Timeline
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import LEFT_OUT, Part
from recbole_dancer.durations import SECONDS
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.base import FoldIn, FoldInModel
from recbole_dancer.models.contract import Model
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.notices import logger
from recbole_dancer.plugin.data import fields
from recbole_dancer.plugin.fitting.failures import explain_recbole_errors
from recbole_dancer.plugin.fitting.process_state import isolated_run_state
from recbole_dancer.rankers.item_to_item import ItemToItem, ItemToItemState

_FIELD_KINDS = ("token", "float", "token_seq", "float_seq")


def model_of(module: Any, dataset: Any) -> Model:
    """Return the module as it now is. Ours, and RecBole's simplest, need no torch to answer."""
    module.eval()
    if "array_class" in vars(type(module)):
        return module.array_class.from_arrays(module.arrays())
    item_scores = np.zeros(dataset.item_num)
    dense_weights = None
    sparse_weights = None
    if type(module) is Pop:
        item_scores = (module.item_cnt.double() / module.max_cnt).cpu().numpy().ravel()
    elif type(module) is EASE:
        dense_weights = np.asarray(module.item_similarity)
    elif type(module) is ItemKNN and module.method != "user":
        sparse_weights = sparse.csr_array(module.w)
    else:
        return RecBoleModel(module, dataset)
    had = getattr(module, "interaction_matrix", sparse.csr_array((dataset.user_num, 1)))
    state = ItemToItemState(
        histories=Histories(had.indptr, had.indices, *[had.data] * 3),
        item_scores=item_scores,
        dense_weights=dense_weights,
        sparse_weights=sparse_weights,
    )
    return ItemToItem(state, type(module).__name__)


class RecBoleModel(FoldInModel):
    """Each answer is seeded afresh, so that none depends on the queries before it."""

    description = ModelDescription(scores_unknown=False)

    def __init__(self, module: Any, dataset: Any) -> None:
        super().__init__()
        vars(self).update(name=type(module).__name__, module=module, dataset=dataset)

    module: Any
    dataset: Any

    def predict(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        return self._predict(self._of_users(user), np.arange(len(user)), item, age, time)

    def predict_log(self, log: Log, timeline: Timeline) -> Floats:
        """Rows of the dataset come with all of their fields, such as a context or a history."""
        scores, places = np.empty(len(log)), self._places(log.row, len(log))
        if (lacking := places < 0).any():
            scores[lacking] = super().predict_log(log.take(lacking), timeline)
        if len(own := log.take(~lacking)):
            query = own.item + 1, timeline.age_bin(own), own.time_or_zero
            scores[~lacking] = self._predict(self.dataset.all_rows, places[~lacking], *query)
        return scores

    def score_as_fitted(self, queries: Queries) -> Floats:
        if queries.log_rows is None:
            return self._lists(self._of_users(queries.fitted_users), queries)
        rows = fields.select(
            self.dataset.all_rows, self._places(queries.log_rows, len(queries.log_rows))
        )
        return self._lists(rows, queries)

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        """Only a sequence model reads a user's items when it scores."""
        assert self.recent_items is not None
        stored = self.recent_items[history.user]
        users = np.array([history.user])
        items = np.r_[stored[stored > 0], history.later_items][-len(stored) :]
        recent = np.pad(items, (0, len(stored) - len(items)))[None]
        return self._lists(self._of_users(users, recent), query)[0]

    @property
    def reads_histories(self) -> bool:
        return self.recent_items is not None

    @cached_property
    def recent_items(self) -> Ints | None:
        """For a sequence model, the latest training items of each user."""
        return latest_items(self.dataset, Part.VALID)

    def _places(self, numbers: Ints | None, n: int) -> Ints:
        """Return where rows of the log stand among the dataset's, or -1."""
        return np.full(n, -1) if numbers is None else self._row_numbers.get_indexer(numbers)

    @cached_property
    def _row_numbers(self) -> pd.Index:
        return pd.Index(self.dataset.log.row[self.dataset.all_rows[fields.ROW].numpy()])

    def _lists(self, asking: Interaction, queries: Queries) -> Floats:
        shape = len(queries), queries.n_fitted_items
        asking[fields.QUERY_TIME] = torch.tensor(np.nan_to_num(queries.times))
        with suppress(NotImplementedError):
            scores = self._answer(self.module.full_sort_predict, [asking])
            if scores.size != shape[0] * shape[1]:
                raise SettingsError(
                    f"{self.name}.full_sort_predict must return a score for each user and item."
                )
            return scores.reshape(shape)
        scores = np.full(shape, -np.inf)
        line, item = np.nonzero(
            np.ones(shape) if queries.candidates is None else queries.candidates
        )
        time = queries.times[line]
        scores[line, item] = self._predict(asking, line, item, queries.ages_at(time, item), time)
        return scores

    def _predict(
        self, asking: Interaction, line: Ints, item: Ints, age: Ints, time: Floats
    ) -> Floats:
        """Score each item for the user, or the row, that has this `line` in `asking`."""
        dataset, time = self.dataset, np.nan_to_num(time)
        birth = dataset.item_feat[fields.ITEM_BIRTH].numpy()[item]
        columns = {
            dataset.iid_field: torch.tensor(item).long(),
            fields.AGE_BIN: torch.tensor(age).long(),
            fields.ITEM_AGE: torch.tensor(
                (time - birth).clip(0) / SECONDS[dataset.timeline.unit]
            ).float(),
        }
        if dataset.time_field not in asking:
            columns[dataset.time_field] = torch.tensor(time)

        def batches() -> Iterator[Interaction]:
            for own in torch.arange(len(line)).split(dataset.config["eval_batch_size"]):
                batch = fields.select(asking, line[own.numpy()])
                batch.update(fields.select(Interaction(columns), own))
                yield batch

        scores = self._answer(self.module.predict, batches()) if len(line) else np.zeros(0)
        if len(scores) != len(line):
            raise SettingsError(f"{self.name}.predict must return a tensor with one value per row.")
        return scores

    @torch.no_grad()
    def _answer(self, method: Callable[..., Any], batches: Iterable[Interaction]) -> Floats:
        config, (low, high) = self.dataset.config, self.dataset.output_range
        with isolated_run_state(config), explain_recbole_errors(config.model_class):
            parts = [method(self.dataset.join(batch).to(config["device"])) for batch in batches]
        if not all(map(torch.is_tensor, parts)):
            raise SettingsError(
                f"{self.name}.{method.__name__} must return a tensor with one value per row."
            )
        return (
            low
            + (high - low) * torch.cat([own.reshape(-1) for own in parts]).double().cpu().numpy()
        )

    def _of_users(self, user: Ints, recent: Ints | None = None) -> Interaction:
        """Return what a query knows of these users. `recent` stands in for their latest items."""
        dataset, config = self.dataset, self.dataset.config
        columns = {dataset.uid_field: torch.tensor(user).long()}
        if self.recent_items is not None:
            lists = torch.tensor(self.recent_items[user] if recent is None else recent).long()
            columns[dataset.iid_field + config["LIST_SUFFIX"]] = lists
            columns[config["ITEM_LIST_LENGTH_FIELD"]] = (lists > 0).sum(1).clamp(min=1)
            # Some models compute their loss as they score, and read these for it.
            columns[f"{config['NEG_PREFIX']}{dataset.iid_field}{config['LIST_SUFFIX']}"] = lists
            columns[dataset.iid_field] = lists[:, 0]
        for field, value in self._context.items():
            columns[field] = value.expand(len(user), *value.shape)
        return Interaction(columns)

    @cached_property
    def _context(self) -> dict[str, torch.Tensor]:
        """A context model's fields that a row has and a query lacks, at their commonest value."""
        model, dataset = self.module, self.dataset
        read = [f for kind in _FIELD_KINDS for f in getattr(model, f"{kind}_field_names", ())]
        given = (dataset.uid_field, dataset.iid_field, fields.AGE_BIN, fields.ITEM_AGE)
        columns = {
            f: dataset.inter_feat[f] for f in read if f in dataset.inter_feat and f not in given
        }
        if columns:
            logger.warning(
                "%s reads %s of each row, which a query does not have. It takes a typical value. "
                "To serve what was evaluated, train it without them.",
                *(self.name, ", ".join(columns)),
            )
        return {
            field: (own.median(0) if own.is_floating_point() else own.mode(0)).values
            for field, own in columns.items()
        }


def latest_items(dataset: Any, before: int) -> Ints | None:
    """Return each user's latest items before a part, oldest first and padded with 0.

    The shape is (users, longest list). It is None unless the model reads sequences.
    """
    if dataset.config["MODEL_TYPE"] != ModelType.SEQUENTIAL:
        return None
    known = (dataset.roles != LEFT_OUT) & (dataset.roles < before)
    longest = dataset.max_item_list_len
    log = dataset.data.given_sequences or dataset.log.take(known)
    log = log.take(np.lexsort((log.time_or_zero, log.user)))
    sizes = np.bincount(log.user, minlength=log.n_users)
    place = np.arange(len(log)) - (np.cumsum(sizes) - np.minimum(sizes, longest))[log.user]
    recent, kept = np.zeros((dataset.user_num, longest), np.int32), place >= 0
    recent[log.user[kept] + 1, place[kept]] = log.item[kept] + 1
    return recent
