"""Common ways to implement `Model.score`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.event_store.queries import Queries
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.models.contract import Model


class FoldIn(NamedTuple):
    """A user whose items are not just those on which the model was trained."""

    user: int
    """Their index in the model's arrays, or 0 if it was not trained on them."""
    fitted_items: Ints
    """The items that they had seen by the end of the fit, oldest first. It is empty for user 0."""
    later_items: Ints

    @classmethod
    def of_new_user(cls, items: Ints) -> "FoldIn":
        """Return a user who is known only from these items, oldest first."""
        return cls(user=0, fitted_items=items[:0], later_items=items)

    @property
    def items(self) -> Ints:
        """All of the user's items, oldest first."""
        return np.concatenate([self.fitted_items, self.later_items])


class FoldInModel(Model):
    """A model that scores as it was fitted, and folds in the items that a user has had since."""

    def score_as_fitted(self, queries: Queries) -> Floats:
        """Return the (queries, fitted items) scores, ignoring the queries' histories."""
        raise NotImplementedError

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        """Return the (fitted items,) scores for one query, from its user's items."""
        raise NotImplementedError

    @property
    def reads_histories(self) -> bool:
        return True

    def score(self, queries: Queries, store: EventStore) -> Floats:
        """Fold in the users who have later items, and score the others as they were fitted."""
        fold_ins = {}
        if len(queries.history) and store.is_implicit and self.reads_histories:
            fold_ins = _users_to_fold_in(queries, store)
        if not fold_ins:
            return self.score_as_fitted(queries)

        scores = np.empty((len(queries), queries.n_fitted_items))
        unchanged = np.delete(np.arange(len(queries)), list(fold_ins))
        if len(unchanged):
            scores[unchanged] = self.score_as_fitted(queries.take(unchanged))
        for query, history in fold_ins.items():
            scores[query] = self.fold_in(history, queries.take(np.array([query])))
        return scores


def _users_to_fold_in(queries: Queries, store: EventStore) -> dict[int, FoldIn]:
    """Return, by query index, the users whose histories have items that the fit knew."""
    fold_ins = {}
    users = queries.fitted_users
    for query, history in enumerate(queries.user_histories()):
        items = history.events["item"].astype(int)
        later_items = items[items < queries.n_fitted_items]
        if not len(later_items):
            continue
        user = users[query]
        fitted_items = store.seen.of_user(user)
        if store.seen.is_trained[user]:
            fold_ins[query] = FoldIn(user, fitted_items, later_items)
        else:
            fold_ins[query] = FoldIn.of_new_user(np.concatenate([fitted_items, later_items]))
    return fold_ins


def score_by_time(
    users: Ints, times: Floats, score_users: Callable[[Ints, float], Floats]
) -> Floats:
    """Return (users, items) scores, calling `score_users` once for the users of each time."""
    return score_in_groups(times, lambda group: score_users(users[group], times[group[0]]))


def score_by_period(queries: Queries, score_users: Callable[[Ints, Ints, float], Floats]) -> Floats:
    """Return (queries, items) scores, from `score_users(users, each item's bin, time)`.

    It is called once for each group of queries that share their time and their bins.
    """
    users = queries.fitted_users

    def score_group(group: Ints) -> Floats:
        return score_users(users[group], queries.period_bins(group[0]), queries.times[group[0]])

    _, time_index = np.unique(queries.times, return_inverse=True)
    key = time_index * len(queries.binning.edges) + queries.bins_apart_from_items()
    return score_in_groups(key, score_group)


def score_in_groups(key: Array, score_group: Callable[[Ints], Floats]) -> Floats:
    """Return (queries, items) scores, calling `score_group` with the indices of each key."""
    distinct_keys, group = np.unique(key, return_inverse=True)
    blocks = [score_group(np.flatnonzero(group == n)) for n in range(len(distinct_keys))]
    if len(blocks) == 1:
        return blocks[0]
    row_of_query = np.argsort(group, kind="stable").argsort()
    return np.concatenate(blocks)[row_of_query]
