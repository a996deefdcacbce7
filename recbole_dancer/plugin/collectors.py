"""Collectors that tie each score to its row of the log, for the weighted metrics."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from recbole.evaluator import Collector

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.log import Log
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.ranking import ScoredRanks, ranks_of
from recbole_dancer.evaluation.ratings import Imputed, ScoredRatings
from recbole_dancer.evaluation.reweighting import Reweighting
from recbole_dancer.plugin import fields
from recbole_dancer.plugin.candidates import Candidates
from recbole_dancer.plugin.configuration import OBSERVES, settings_of
from recbole_dancer.plugin.finished_answers import fill_with_ratings
from recbole_dancer.plugin.metrics import SCORED
from recbole_dancer.plugin.scoring import Imputation, reweighting_of, scored_ranks, scored_ratings
from recbole_dancer.propensity.held_out import HeldOut


class RowCollector(Collector):
    """After `get_data_struct`: `scored`, and in `output` a prediction or rank for each row."""

    scored: ScoredRatings | ScoredRanks
    output: Floats | Ints

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._settings = settings_of(config)
        self._dataset: Any = None

    def begin(self, dataset: Any) -> None:
        if dataset is not self._dataset:
            self._dataset = dataset
            self.held_out = HeldOut(dataset.selection, self._settings, dataset.rows)
        self._batches: list[tuple[np.ndarray, ...]] = []

    def _collected(self) -> list[np.ndarray]:
        return [np.concatenate(column) for column in zip(*self._batches, strict=True)]


class RatingCollector(RowCollector):
    def __init__(self, config: Any, predict: Callable[[Any, Log], Floats]) -> None:
        super().__init__(config)
        self._predict = predict
        self._imputation: Imputation | None = None

    def eval_batch_collect(self, scores: torch.Tensor, *_: Any) -> None:
        self._batches.append((scores.cpu().numpy(),))

    def get_data_struct(self) -> Any:
        (self.output,) = self._collected()
        self.scored = scored_ratings(self.held_out, self.output, self._dataset.scale, self._impute)
        struct = super().get_data_struct()
        fill_with_ratings(struct, self.scored, self.config)
        return struct

    def _impute(self) -> Imputed:
        dataset, selection = self._dataset, self.held_out.selection
        if self._imputation is None or self._imputation.selection is not selection:
            self._imputation = Imputation(selection, self._settings, dataset.roles == Part.TRAIN)
        return self._imputation.of(self.held_out, lambda cells: self._predict(dataset, cells))


class RankCollector(RowCollector):
    """It also fills RecBole's `rec.topk`, so that every metric breaks ties in the same way."""

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self._fill_topk = self.register.need("rec.topk") and not config[OBSERVES]
        if self._fill_topk:
            setattr(self.register, "rec.topk", False)

    def begin(self, dataset: Any) -> None:
        if dataset is not self._dataset:
            self._candidates = None if self.config[OBSERVES] else Candidates(dataset)
        super().begin(dataset)

    def eval_batch_collect(
        self,
        scores: torch.Tensor,
        interaction: Any,
        positive_u: torch.Tensor,
        positive_i: torch.Tensor,
    ) -> None:
        line, item = positive_u.numpy(), positive_i.numpy()
        user = interaction[self.config["USER_ID_FIELD"]].cpu()
        self._by_row = fields.ROW in interaction and len(user) == len(scores)
        if self._by_row:  # each step of a sequence is a list of its own
            query = interaction[fields.ROW].cpu().numpy()
            if self._candidates:
                self._candidates.hide_earlier_items(scores, user.numpy())
        else:  # under sampled negatives, a user's candidates repeat their id
            query = torch.unique_consecutive(user).numpy()
            if self._candidates:
                self._candidates.rank_new_users_by_popularity(scores, query)
                self._candidates.hide_repeats(scores, query, line, item)
        super().eval_batch_collect(scores, interaction, positive_u, positive_i)
        rank = ranks_of(scores.cpu().numpy(), line, item, self._tie_order)
        self._batches.append((query[line].astype(np.int64), item, rank))

    def get_data_struct(self) -> Any:
        dataset, rows = self._dataset, self.held_out.rows
        query, item, rank = self._collected()
        ranked, place = np.unique(query * dataset.item_num + item, return_index=True)
        log = dataset.log.take(rows)
        own_query = (rows if self._by_row else log.user + 1).astype(np.int64)
        key = own_query * dataset.item_num + log.item + 1
        self.output = rank[place[ranked.searchsorted(key)]]
        self.scored = scored_ranks(self.held_out, own_query, self.output, self.reweighting)
        struct = super().get_data_struct()
        struct.set(SCORED, self.scored)
        if self._fill_topk:
            struct.set("rec.topk", torch.from_numpy(self.scored.hits(max(self.topk))))
        return struct

    @cached_property
    def reweighting(self) -> Reweighting | None:
        return reweighting_of(self._dataset.log, self._settings)

    @cached_property
    def _tie_order(self) -> Ints:
        return self._dataset.tie_order()
