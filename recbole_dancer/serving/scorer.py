"""The scores behind every list, served or evaluated, with the one rule for what may be listed."""

from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints, Mask, Texts
from recbole_dancer.models.contract import Model, Queries
from recbole_dancer.serving.facts import LogFacts
from recbole_dancer.serving.lists import Request
from recbole_dancer.solvers.scores import squashed


@dataclass(frozen=True)
class Scorer:
    """A model with what it remembers of its log. Users and items are positions in the facts."""

    facts: LogFacts
    model: Model
    is_squashed: bool = False  # a ranker that was scored on labels, so its scores go into 0 to 1

    def queries(self, users: Ints, time: Floats | float) -> Queries:
        facts = self.facts
        return Queries(users, np.broadcast_to(time, len(users)), facts.birth, facts.age_edges)

    def listable(
        self, queries: Queries, names: Texts, request: Request, is_known: Mask | None = None
    ) -> Floats:
        """Return a new (queries, items) array of scores, with -inf for what may not be listed.

        An item may be listed if it exists at the query's time, the request allows it, and the user
        has neither barred it nor, unless lists may repeat, had it. `names` are the users' ids. A
        user whom the model does not know gets the fallback; `is_known` can say who that is.
        """
        facts, scores = self.facts, self._scores(queries, request.history, is_known)
        scores[:, 0] = -np.inf
        if request.existing_only and len(scores):
            late = np.flatnonzero(facts.birth > queries.time.min())
            line, place = np.nonzero(facts.birth[late] > queries.time[:, None])
            scores[line, late[place]] = -np.inf
        if request.allowed is not None:
            scores[:, np.flatnonzero(~request.allowed)] = -np.inf
        if queries.among is not None:
            scores[~queries.among] = -np.inf
        for row, name, user in zip(scores, names, queries.user, strict=True):
            row[facts.unlistable(user, name, request.repeats)] = -np.inf
            if name in request.excluded:
                row[request.excluded[name]] = -np.inf
            if request.history is not None and not request.repeats:
                row[request.history] = -np.inf
            if request.among is not None:
                row[np.delete(np.arange(len(row)), request.among[name])] = -np.inf
        return scores

    def pairs(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        """Return a rating or a score for each row, with the fallback where an id is unknown."""
        facts, scores = self.facts, self._finished(self.model.score(user, item, age, time))
        if self._scores_unknown:
            return scores
        is_new = user == 0 if facts.scale else ~facts.user_trained[user]
        return np.where(is_new | (item == 0), facts.fallback_at(time, item), scores)

    def _scores(self, queries: Queries, latest: Ints | None, is_known: Mask | None) -> Floats:
        facts, model = self.facts, self.model
        if latest is not None:
            (user,), (time,) = queries.user, queries.time
            earlier, ages = facts.items_of(user), queries.ages_at(time)
            if facts.user_trained[user]:
                return model.score_after(user, earlier, latest, ages, time)[None]
            return model.score_history(np.r_[earlier, latest], ages, time)[None]
        if is_known is None:
            is_known = facts.user_trained[queries.user] | self._scores_unknown
        if len(is_known) and is_known.all():
            return self._finished(model.score_queries(queries))
        scores = np.empty((len(is_known), len(facts.birth)))
        for time in np.unique(queries.time[~is_known]):
            scores[~is_known & (queries.time == time)] = facts.fallback_at(time)
        if is_known.any():
            scores[is_known] = self._finished(model.score_queries(queries.take(is_known)))
        return scores

    @property
    def _scores_unknown(self) -> bool:
        """Whether the model's own known terms serve for an unknown user or item."""
        return self.model.scores_unknown and self.facts.scale is not None

    def _finished(self, scores: Floats) -> Floats:
        return squashed(scores.astype(float)) if self.is_squashed else scores
