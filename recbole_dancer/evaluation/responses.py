"""What the evaluator needs from a trained model, and the form in which it keeps the answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.log import Log
from recbole_dancer.data.split_log import SplitLog
from recbole_dancer.evaluation.metrics.ranking import UNRANKED
from recbole_dancer.evaluation.splitters import Splitter
from recbole_dancer.models.scorer import Scorer


class TrainedModel(Protocol):
    @property
    def data(self) -> SplitLog:
        """The log that the model was trained on."""

    @property
    def roles(self) -> Ints:
        """The Part of each row of that log, or LEFT_OUT."""

    @property
    def reads_sequences(self) -> bool:
        """Whether it predicts a row from the user's rows just before it."""

    def predict(self, log: Log) -> Floats:
        """Return a predicted rating for each row."""

    def scorer(self, before: int) -> Scorer:
        """Return the model as it would be served just before this Part."""


@dataclass(frozen=True)
class Responses:
    """What a model, or a file of another system's output, gives for each target."""

    value: Array  # a predicted rating, or a rank from 1
    query: Ints  # targets with the same number were ranked in one list
    lists: Ints  # (targets, k): that list, as the log's items from 1, with 0 in an empty slot
    candidates: Ints  # how many items that list was chosen from
    predict: Callable[[Log], Floats] | None = None  # for the doubly robust metrics

    @classmethod
    def blank(cls, splitter: Splitter, list_length: int) -> "Responses":
        """Return responses to be filled in. A `list_length` of 0 is for predicted ratings."""
        n_targets = len(splitter.targets)
        return cls(
            value=np.full(n_targets, UNRANKED if list_length else np.nan),
            query=query_ids(splitter),
            lists=np.zeros((n_targets, list_length), np.int32),
            candidates=np.zeros(n_targets, np.int32),
        )

    def lists_per_query(self, is_target: Mask) -> Ints:
        """Return the (queries, k) lists of these targets, with one row for each query."""
        _, first_target = np.unique(self.query[is_target], return_index=True)
        return self.lists[is_target][first_target]


def query_ids(splitter: Splitter) -> Ints:
    """Return a number for each target, which a user's targets in one window share."""
    log = splitter.data.log
    targets = splitter.targets
    return targets.window * log.n_users + log.user[targets.row]
