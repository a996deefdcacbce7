"""The live baselines of session-based recommendation, which need no training.

They follow the sequential rules and the session kNN of Ludewig and Jannach (2018).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.event_store.pool import Pool
from recbole_dancer.data.event_store.state import live_state, popularity_state
from recbole_dancer.data.event_store.visits import (
    IS_BOUNDED,
    LATEST_ITEMS,
    REACH,
    ROWS_PER_ITEM,
    VISIT,
    VOTES,
    Visits,
    as_rows,
)
from recbole_dancer.data.events import Events
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import MODELS
from recbole_dancer.models.description import ModelSettings
from recbole_dancer.models.search_space import Open, SearchSpace, grids
from recbole_dancer.rankers.base import Ranker
from recbole_dancer.rankers.exposure_mf import UNSEEN

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.models.training_set import TrainingSet

_MOST_NEIGHBOURS = LATEST_ITEMS * ROWS_PER_ITEM
_TIE_BREAK = 1e-6  # of the least score, for recent popularity


@dataclass(frozen=True)
class RuleSettings(ModelSettings):
    step_weight: float = 0.7
    """What an item of the history counts, beside the one after it."""


@dataclass(frozen=True)
class NeighbourSettings(RuleSettings):
    step_weight: float = 0.9
    neighbours: int = 200
    """How many users vote."""
    vote_fading: float | None = 1.0
    """The age, in horizons, at which a vote counts a quarter. `~` turns fading off."""


class _FromLatestItems(Ranker):
    """It scores from others' rows on the user's latest items. Recent popularity breaks ties."""

    description = replace(Ranker.description, lineups=(), cost=2)

    def fit(self, data: "TrainingSet", settings: Any) -> None:
        self.state = {
            **live_state(data.events, [data.horizon], moves=False),
            **popularity_state(data.events, data.horizon),
            IS_BOUNDED: np.array([True]),
            "step_weight": np.array([settings.step_weight]),
        }

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        from recbole_dancer.rankers.solvers.transitions import latest_rows_of_items

        index, (counts,) = live.index, live.counts(visits.time)
        scores = np.empty((len(visits), live.n_items))
        for own, visit in zip(scores, visits, strict=True):
            items = visit.latest_items()[0][:LATEST_ITEMS]
            weights = self.state["step_weight"] ** np.arange(len(items))
            found = latest_rows_of_items(
                index.rows,
                index.last_of_item,
                visit.user,
                visit.time,
                items,
                weights,
                ROWS_PER_ITEM,
                IS_BOUNDED in self.state,
            )
            own[:] = self._credit(live, found, visit.time, weights, counts)
            own += _TIE_BREAK * own.min(where=own > 0, initial=1) * counts / (1 + counts.max())
        return scores

    def _credit(
        self,
        live: "LiveLog",
        found: tuple[Ints, Ints],
        time: float,
        weights: Floats,
        counts: Floats,
    ) -> Floats:
        """Return each item's score, from other users' rows on the user's items."""
        raise NotImplementedError

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        return self._at_end(users, *self._log.index.of_users(users, np.inf))

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        nobody = np.zeros(len(history), int)
        rows = as_rows(Events(nobody, history, nobody, 1, self.n_items), ticket=1)
        return self._at_end(np.zeros(1, int), nobody, rows)[0]

    def _at_end(self, users: Ints, line: Ints, rows: Array) -> Floats:
        end = np.nextafter(self._log.start.end, np.inf)
        return self.score_live(self._log, Visits(users, end, line, rows, users >= 0))

    @cached_property
    def _log(self) -> "LiveLog":
        from recbole_dancer.data.event_store.log import LiveLog

        return LiveLog.of(self.state)

    @property
    def n_items(self) -> int:
        return self.state["live.counts"].shape[1]

    @classmethod
    def check(cls, settings: Any, run: object, loss: object) -> None:
        if not 0 < settings.step_weight <= 1:
            raise SettingsError(f"step_weight={settings.step_weight}: it is above 0, and up to 1.")


@MODELS.add
class SequentialRules(_FromLatestItems):
    """What others took in the ten steps after each of the user's latest items, by 1 / steps.

    Under `dancer`, a step counts for less the more its item was picked at that time, and the
    item's popularity now takes the place of that.
    """

    description = replace(
        _FromLatestItems.description,
        losses=("naive", "dancer"),
        settings_class=RuleSettings,
        search_space=SearchSpace(grids({"step_weight": [0.3, 0.5, 0.7, 0.85, 1.0]})),
    )

    def fit(self, data: "TrainingSet", settings: RuleSettings) -> None:
        super().fit(data, settings)
        self.state["is_corrected"] = np.array([data.loss.weighted and data.events.span > 0])

    def _credit(
        self,
        live: "LiveLog",
        found: tuple[Ints, Ints],
        time: float,
        weights: Floats,
        counts: Floats,
    ) -> Floats:
        from recbole_dancer.rankers.solvers.transitions import (
            add_debiased_rule_scores,
            add_rule_scores,
        )

        out = np.zeros((5, live.n_items), np.float32)
        rows = live.index.rows
        is_bounded = IS_BOUNDED in self.state
        if self.state["is_corrected"][0]:
            add_debiased_rule_scores(rows, *found, time, weights, REACH, out[0], is_bounded)
            return out[0] * np.sqrt(counts + UNSEEN)
        slot = Pool.whole(live.n_items).slot
        add_rule_scores(rows, *found, time, weights, REACH, VISIT, slot, out, is_bounded)
        return out[0]


@MODELS.add
class SessionKNN(_FromLatestItems):
    """The users who share most of the user's latest items vote for their own latest."""

    description = replace(
        _FromLatestItems.description,
        settings_class=NeighbourSettings,
        search_space=SearchSpace(
            grids(
                {
                    "vote_fading": [None, 10.0, 1.0, 0.1, 0.01],
                    "neighbours": Open([50, 200, 800], most=_MOST_NEIGHBOURS),
                    "step_weight": [0.5, 0.7, 0.9, 1.0],
                }
            )
        ),
    )

    def fit(self, data: "TrainingSet", settings: NeighbourSettings) -> None:
        super().fit(data, settings)
        self.state["neighbours"] = np.array([settings.neighbours])
        self.state["fading"] = np.array([(settings.vote_fading or 0) * data.horizon])

    def _credit(
        self,
        live: "LiveLog",
        found: tuple[Ints, Ints],
        time: float,
        weights: Floats,
        counts: Floats,
    ) -> Floats:
        from recbole_dancer.rankers.solvers.transitions import add_neighbour_votes

        index, out = live.index, np.zeros((2, live.n_items), np.float32)
        (size,), (fading,) = self.state["neighbours"], self.state["fading"]
        add_neighbour_votes(
            index.rows,
            index.last_of_user,
            *found,
            time,
            weights,
            size,
            VOTES,
            fading or 1.0,
            Pool.whole(live.n_items).slot,
            out,
            IS_BOUNDED in self.state,
        )
        return out[int(fading > 0)]

    @classmethod
    def check(cls, settings: NeighbourSettings, run: object, loss: object) -> None:
        super().check(settings, run, loss)
        if not 1 <= settings.neighbours <= _MOST_NEIGHBOURS:
            raise SettingsError(
                f"neighbours={settings.neighbours}: choose from 1 to {_MOST_NEIGHBOURS:,}."
            )
        if settings.vote_fading is not None and not 0 < settings.vote_fading < np.inf:
            raise SettingsError(f"vote_fading={settings.vote_fading}: give a number above 0.")
