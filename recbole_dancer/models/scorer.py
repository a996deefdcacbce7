"""The scores behind every list, served or evaluated, with the one rule for what may be listed."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, Texts, index_or_unknown, pad_to_width
from recbole_dancer.dancer.scores import squashed
from recbole_dancer.data.ages import bin_of
from recbole_dancer.data.event_store.state import has_popularity_state
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.models.contract import SCORES_AT_ONCE, Model, Queries
from recbole_dancer.models.facts import LogFacts
from recbole_dancer.models.lists import Request
from recbole_dancer.models.updates import Updates


@dataclass(frozen=True)
class Scorer:
    """A model with what it remembers of its log, and what it has taken in since."""

    updates: Updates
    is_squashed: bool = False  # a ranker that was scored on labels, so its scores go into 0 to 1

    @property
    def facts(self) -> LogFacts:
        return self.updates.facts

    @property
    def model(self) -> Model:
        return self.updates.model

    def queries(self, users: Ints, time: Floats | float) -> Queries:
        birth = self.facts.birth[: len(self.updates.items.fitted) + 1]
        return Queries(users, np.broadcast_to(time, len(users)), birth, self.facts.age_edges)

    def listable(
        self, queries: Queries, names: Texts, request: Request, is_known: Mask | None = None
    ) -> Floats:
        """Return a new (queries, items) array of scores, with -inf for what may not be listed.

        An item may be listed if it exists at the query's time, the request allows it, and the user
        has neither barred it nor, unless lists may repeat, had it. An item that the catalogue
        lacks also needs established users. `names` are the users' ids. A user whom the model does
        not know gets the fallback; `is_known` can say who that is.
        """
        facts, updates = self.facts, self.updates
        scores, had = self._scores(queries, names, request, is_known)
        scores[:, 0] = -np.inf
        if not request.repeats:
            scores[had] = -np.inf
        if request.existing_only and len(scores):
            late = np.flatnonzero(facts.birth > queries.time.min())
            line, place = np.nonzero(facts.birth[late] > queries.time[:, None])
            scores[line, late[place]] = -np.inf
        if request.allowed is not None:
            scores[:, np.flatnonzero(~pad_to_width(request.allowed, scores.shape[1]))] = -np.inf
        if queries.among is not None:
            scores[~queries.among] = -np.inf
        users = zip(queries.user, self.fitted_users(queries.user), queries.time, strict=True)
        for row, name, (user, fitted, time) in zip(scores, names, users, strict=True):
            row[facts.unlistable(fitted, name, request.repeats)] = -np.inf
            if not updates.is_empty:
                row[updates.unlistable(user, time, request.is_dated, request.repeats)] = -np.inf
            if name in request.excluded:
                row[request.excluded[name]] = -np.inf
            if request.among is not None:
                row[np.delete(np.arange(len(row)), request.among[name])] = -np.inf
        self._hold_back_unconfirmed(scores, queries, had)
        return scores

    def _hold_back_unconfirmed(
        self, scores: Floats, queries: Queries, had: tuple[Ints, Ints]
    ) -> None:
        """Bar the items that may not exist, or if there is no catalogue, rank them last."""
        held_back = self.updates.confirmations.held_back(queries.time)
        if not len(held_back[0]):
            return
        is_held = np.zeros(scores.shape, bool)
        is_held[held_back] = True
        # Where lists may repeat, a user's own items need nobody else's word.
        is_held[had] = False
        for row, user in zip(is_held, self.fitted_users(queries.user), strict=True):
            row[self.facts.items_of(user)] = False
        if self.facts.catalogue is not None:
            scores[is_held] = -np.inf
            return
        lowest = scores.min(1, keepdims=True, where=np.isfinite(scores) & ~is_held, initial=0)
        np.minimum(scores, lowest - 1, out=scores, where=is_held)

    def pairs(self, user: Ints, item: Ints, time: Floats) -> Floats:
        """Return a rating or a score for each row, with the fallback where an id is unknown."""
        facts, query = self.facts, self.as_fitted(user, item, time)
        scores = self._finished(self.model.score(*query)).astype(float)
        if not self._scores_unknown:
            is_new = query[0] == 0 if facts.scale else ~facts.user_trained[query[0]]
            scores = np.where(is_new | (query[1] == 0), facts.fallback_at(time, query[1]), scores)
        if self.updates.is_empty or (facts.scale and not self.updates.is_live):
            return scores
        later, step = (
            np.flatnonzero(time > self.updates.fit_end),
            SCORES_AT_ONCE // len(facts.birth),
        )
        for rows in np.array_split(later[time[later].argsort()], len(later) // max(step, 1) + 1):
            asked, line = np.unique(np.c_[user[rows], time[rows]], axis=0, return_inverse=True)
            queries = self.queries(asked[:, 0].astype(int), asked[:, 1])
            request = Request(1, is_dated=bool((time[rows] != self.updates.after_now).any()))
            lists, _ = self._scores(queries, np.full(len(asked), "", object), request, None)
            own = lists[line, item[rows]]
            scores[rows] = np.where(own > -np.inf, own, scores[rows])
        return scores

    def as_fitted(self, user: Ints, item: Ints, time: Floats) -> tuple[Ints, Ints, Ints, Floats]:
        """Return the arguments of `Model.score`, in which a later user or item is unknown."""
        facts, item = self.facts, index_or_unknown(item, len(self.updates.items.fitted) + 1)
        age = bin_of(np.nan_to_num(time) - facts.birth[item], facts.age_edges)
        return self.fitted_users(user), item, age, time

    def fitted_users(self, users: Ints) -> Ints:
        return index_or_unknown(users, len(self.facts.user_trained))

    def _scores(
        self, queries: Queries, names: Texts, request: Request, is_known: Mask | None
    ) -> tuple[Floats, tuple[Ints, Ints]]:
        """Return the scores, and the lines and items of the rows that the facts may lack."""
        updates, width = self.updates, len(self.facts.birth)
        times = np.unique(queries.time)
        if not len(times) or (
            updates.is_empty and not request.histories and not updates.is_live_at(times[-1])
        ):
            nothing = np.zeros(0, int)
            return pad_to_width(self._as_fitted(queries, is_known), width, -np.inf), (
                nothing,
                nothing,
            )

        scores, had = np.empty((len(names), width), np.float64), []
        for time in times.tolist():
            lines = np.flatnonzero(queries.time == time)
            histories = [request.history_of(name, time) for name in names[lines]]
            visits = updates.visits(queries.user[lines], time, histories, request)
            if updates.is_live_at(time):
                own = self._live_scores(visits, request)
            else:
                own = self._after_visits(queries.take(lines), visits)
            scores[lines] = pad_to_width(own, width, -np.inf)
            is_picked = visits.rows["weight"] > 0
            had.append([lines[visits.line[is_picked]], visits.rows["item"][is_picked]])
        line, item = np.hstack(had)
        return scores, (line, item)

    def _live_scores(self, visits: Visits, request: Request) -> Floats:
        """Return the live model's scores, with current popularity for users without any event."""
        live = self.updates.live
        is_cold = np.bincount(visits.line, minlength=len(visits)) == 0
        # A model of an earlier release keeps its scores, unless a real-time list is asked for.
        wants_popularity = request.on_request or has_popularity_state(self.model.state)
        if not (is_cold.any() and live.has_popularity and wants_popularity):
            return self.model.score_live(live, visits)
        scores = np.empty((len(visits), live.n_items))
        scores[is_cold] = live.popularity(visits.time)[visits.is_request[is_cold].astype(int)]
        if not is_cold.all():
            scores[~is_cold] = self.model.score_live(live, visits.take(~is_cold))
        return scores

    def _after_visits(self, queries: Queries, visits: Visits) -> Floats:
        """Return the fitted scores, with each user's later items if the model can use those."""
        facts, model, scores = self.facts, self.model, self._as_fitted(queries, None)
        if not self.updates.follows_users:
            return scores
        for own, user, visit in zip(scores, self.fitted_users(queries.user), visits, strict=True):
            if len(latest := visit.rows["item"][visit.rows["item"] < len(own)].astype(int)):
                earlier, ages = facts.items_of(user), queries.ages_at(visit.time)
                own[:] = (
                    model.score_after(user, earlier, latest, ages, visit.time)
                    if facts.user_trained[user]
                    else model.score_history(np.r_[earlier, latest], ages, visit.time)
                )
        return scores

    def _as_fitted(self, queries: Queries, is_known: Mask | None) -> Floats:
        facts, model, width = self.facts, self.model, len(queries.birth)
        queries = replace(queries, user=self.fitted_users(queries.user))
        if is_known is None:
            is_known = facts.user_trained[queries.user] | self._scores_unknown
        if len(is_known) and is_known.all():
            return self._finished(model.score_queries(queries))
        scores = np.empty((len(is_known), width))
        for time in np.unique(queries.time[~is_known]):
            scores[~is_known & (queries.time == time)] = facts.fallback_at(time, slice(width))
        if is_known.any():
            scores[is_known] = self._finished(model.score_queries(queries.take(is_known)))
        return scores

    @property
    def _scores_unknown(self) -> bool:
        """Whether the model's own known terms serve for an unknown user or item."""
        return self.model.description.scores_unknown and self.facts.scale is not None

    def _finished(self, scores: Floats) -> Floats:
        return squashed(scores.astype(float)) if self.is_squashed else scores
