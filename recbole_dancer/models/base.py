"""Common ways to implement `Model.score`."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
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
    distinct_times, group = np.unique(times, return_inverse=True)
    blocks = [score_users(users[group == n], time) for n, time in enumerate(distinct_times)]
    if len(blocks) == 1:
        return blocks[0]
    row_of_user = np.argsort(group, kind="stable").argsort()
    return np.concatenate(blocks)[row_of_user]
