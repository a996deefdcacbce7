"""The live baselines of session-based recommendation, which need no training.

They follow the sequential rules and the session kNN of Ludewig and Jannach (2018).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.queries import Queries, UserHistory
from recbole_dancer.data.event_store.records import EVENT_RECORD
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.state import stored_as
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.base import FoldIn
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelSettings
from recbole_dancer.models.search_space import OpenEnded, SearchSpace, grids
from recbole_dancer.rankers.base import PSEUDO_COUNT, LiveRanker

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.rankers.solvers.transitions import SharedRows
    from recbole_dancer.settings import Settings as RunSettings

# These bound how much of the store is read for one query.
_N_LATEST_ITEMS = 20  # of the user's
_EVENTS_PER_ITEM = 300  # of other users, on the last of those items
_MIN_EVENTS_PER_ITEM = 30  # An earlier item gets fewer, as its weight is lower.
_MAX_RULE_STEPS = 10  # from each of those events
_VOTES_PER_NEIGHBOUR = 100

_MAX_NEIGHBOURS = _N_LATEST_ITEMS * _EVENTS_PER_ITEM
_TIE_BREAK_SHARE = 1e-6  # Recent popularity adds at most this share of the lowest positive score.


@dataclass(frozen=True)
class RuleSettings(ModelSettings):
    step_weight: float = 0.7
    """The decay along a user's history. Each item has this multiple of the next item's weight."""


@dataclass(frozen=True)
class NeighbourSettings(RuleSettings):
    step_weight: float = 0.9
    neighbours: int = 200
    """The number of similar users who vote for items."""
    vote_fading: float | None = 1.0
    """The age at which a neighbour's vote falls to a quarter, as a multiple of `horizon`. YAML's
    null, `~`, turns the decay off."""


@dataclass(frozen=True, kw_only=True)
class _SessionState:
    fitted: FittedEvents = stored_as("")
    step_weight: float


@dataclass(frozen=True, kw_only=True)
class RulesState(_SessionState):
    is_debiased: bool = stored_as("is_corrected")


@dataclass(frozen=True, kw_only=True)
class NeighboursState(_SessionState):
    n_neighbours: int = stored_as("neighbours")
    fading_seconds: float = stored_as("fading")
    """It is 0 if votes do not fade."""


class _SharedEvents(NamedTuple):
    """Other users' latest events on one user's latest items, and what each of those counts."""

    rows: "SharedRows"
    item_weights: Floats


class _SessionRanker(LiveRanker):
    """Scores from other users' events on the user's latest items. Recent popularity breaks ties."""

    description = replace(LiveRanker.description, lineups=(), cost=2)
    state: _SessionState

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "LossProperties") -> None:
        if not 0 < settings.step_weight <= 1:
            raise SettingsError(f"step_weight={settings.step_weight}: it is above 0, and up to 1.")

    @property
    def n_items(self) -> int:
        return self.state.fitted.n_items

    @property
    def fitted_events(self) -> FittedEvents:
        return self.state.fitted

    def score_live(self, queries: Queries, store: EventStore) -> Floats:
        return self._score_histories(list(queries.user_histories()), store, queries.shared_time)

    def score_users(self, users: Ints, time: float) -> Floats:
        """Score users from their training events, as of the end of training whatever the time."""
        store = self._training_store
        histories = [store.history(user, self._after_training) for user in users.tolist()]
        return self._score_histories(histories, store, self._after_training)

    def fold_in(self, history: FoldIn, query: Queries) -> Floats:
        """Score a user from their items, as if they were a visitor at the end of training."""
        events = np.zeros(len(history.items), EVENT_RECORD)
        events["item"] = history.items
        events["weight"] = 1
        visitor = UserHistory(0, self._after_training, events)
        return self._score_histories([visitor], self._training_store, visitor.time)[0]

    def _score_shared_events(
        self, shared: _SharedEvents, store: EventStore, popularity: Floats
    ) -> Floats:
        """Return each item's score for one user, from other users' events on their items."""
        raise NotImplementedError

    def _score_histories(
        self, histories: list[UserHistory], store: EventStore, time: float
    ) -> Floats:
        """Return the (histories, items) scores of users who all ask at `time`."""
        (popularity,) = store.counts(time)
        scores = np.empty((len(histories), store.n_items))
        tie_breaks = popularity / (1 + popularity.max())
        for row, history in zip(scores, histories, strict=True):
            shared = self._find_shared_events(history, store)
            votes = self._score_shared_events(shared, store, popularity)
            lowest_positive = votes[votes > 0].min(initial=1)
            np.multiply(tie_breaks, _TIE_BREAK_SHARE * float(lowest_positive), out=row, dtype=float)
            row += votes
        return scores

    def _find_shared_events(self, history: UserHistory, store: EventStore) -> _SharedEvents:
        """Find other users' latest events on this user's latest items.

        They are the evidence from which sequential rules and session kNN score. Each item of the
        history gets `step_weight` times the weight of the one after it.
        """
        from recbole_dancer.rankers.solvers.transitions import latest_rows_of_items

        items = history.latest_items()[:_N_LATEST_ITEMS]
        item_weights = self.state.step_weight ** np.arange(len(items))
        max_rows = (_EVENTS_PER_ITEM * item_weights).astype(int)
        rows = latest_rows_of_items(
            store.index.events,
            store.index.last_of_item,
            history.user,
            history.time,
            items,
            np.maximum(max_rows, _MIN_EVENTS_PER_ITEM),
            self.state.fitted.repeat_limits.max_repeats_in_rules,
        )
        return _SharedEvents(rows, item_weights)

    @cached_property
    def _training_store(self) -> EventStore:
        """A store of the training events alone, which no update changes."""
        return EventStore.from_fitted(self.state.fitted)

    @property
    def _after_training(self) -> float:
        return float(np.nextafter(self.state.fitted.end, np.inf))


def _keep_events(data: "TrainingSet") -> FittedEvents:
    """Return the training events, with recent popularity for breaking ties and for cold starts."""
    fitted = FittedEvents.with_counts(data.events, [data.horizon])
    return fitted.add_cold_start(data.events, data.horizon)


@MODELS.add
class SequentialRules(_SessionRanker):
    """Scores an item by how often other users chose it soon after this user's latest items.

    An item that came n steps later, up to ten, counts 1 / n. Under `dancer`, it counts for less the
    more popular it was at that time, and its popularity now takes the place of that.
    """

    description = replace(
        _SessionRanker.description,
        losses=("naive", "dancer"),
        settings_class=RuleSettings,
        search_space=SearchSpace(grids({"step_weight": [0.3, 0.5, 0.7, 0.85, 1.0]})),
    )
    State = RulesState
    state: RulesState

    def fit(self, data: "TrainingSet", settings: RuleSettings) -> None:
        self.state = RulesState(
            fitted=_keep_events(data),
            step_weight=float(settings.step_weight),
            is_debiased=bool(data.loss.weighted and data.events.span > 0),
        )

    def _score_shared_events(
        self, shared: _SharedEvents, store: EventStore, popularity: Floats
    ) -> Floats:
        """Credit the items that other users chose soon after the user's items."""
        from recbole_dancer.rankers.solvers import transitions
        from recbole_dancer.rankers.solvers.score_table import empty_table

        events = store.index.events
        max_repeats = self.state.fitted.repeat_limits.max_repeats_in_rules
        if self.state.is_debiased:
            scores = np.zeros(store.n_items, np.float32)
            transitions.add_debiased_rule_scores(
                events, *shared, _MAX_RULE_STEPS, scores, max_repeats
            )
            return scores * np.sqrt(popularity + PSEUDO_COUNT)

        table = empty_table(store.n_items)
        weights = shared.item_weights
        transitions.add_rule_scores(
            table, events, shared.rows, weights, weights, _MAX_RULE_STEPS, max_repeats
        )
        return table.column_of_all_items(transitions.NEXT, store.n_items)


@MODELS.add
class SessionKNN(_SessionRanker):
    """The users who share most of the user's latest items vote for their own latest."""

    description = replace(
        _SessionRanker.description,
        settings_class=NeighbourSettings,
        search_space=SearchSpace(
            grids(
                {
                    "vote_fading": [None, 10.0, 1.0, 0.1, 0.01],
                    "neighbours": OpenEnded([50, 200, 800], most=_MAX_NEIGHBOURS),
                    "step_weight": [0.5, 0.7, 0.9, 1.0],
                }
            )
        ),
    )
    State = NeighboursState
    state: NeighboursState

    @classmethod
    def check(cls, settings: NeighbourSettings, run: "RunSettings", loss: "LossProperties") -> None:
        super().check(settings, run, loss)
        if not 1 <= settings.neighbours <= _MAX_NEIGHBOURS:
            raise SettingsError(
                f"neighbours={settings.neighbours}: choose from 1 to {_MAX_NEIGHBOURS:,}."
            )
        if settings.vote_fading is not None and not 0 < settings.vote_fading < np.inf:
            raise SettingsError(f"vote_fading={settings.vote_fading}: give a number above 0.")

    def fit(self, data: "TrainingSet", settings: NeighbourSettings) -> None:
        fading_horizons = 0.0 if settings.vote_fading is None else settings.vote_fading
        self.state = NeighboursState(
            fitted=_keep_events(data),
            step_weight=float(settings.step_weight),
            n_neighbours=settings.neighbours,
            fading_seconds=float(fading_horizons * data.horizon),
        )

    def _score_shared_events(
        self, shared: _SharedEvents, store: EventStore, popularity: Floats
    ) -> Floats:
        """Let the users who overlap most with the user's items vote for their own latest items."""
        from recbole_dancer.rankers.solvers import transitions
        from recbole_dancer.rankers.solvers.score_table import empty_table

        state = self.state
        do_votes_fade = state.fading_seconds > 0
        table = empty_table(store.n_items)
        transitions.add_neighbour_votes(
            table,
            store.index.events,
            store.index.last_of_user,
            *shared,
            state.n_neighbours,
            _VOTES_PER_NEIGHBOUR,
            state.fading_seconds if do_votes_fade else 1.0,
            state.fitted.repeat_limits.max_repeats_in_votes,
        )
        column = transitions.NEIGHBOURS_LATELY if do_votes_fade else transitions.NEIGHBOURS
        return table.column_of_all_items(column, store.n_items)
