"""What the rankers share: they score all items at once, as of one of a few moments."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.event_store.state import live_state
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.data.popularity import (
    best_half_life,
    best_real_time_half_life,
    decayed_counts,
    latest_snapshot,
    snapshot_times,
)
from recbole_dancer.durations import parse_duration
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.contract import SCORES_AT_ONCE, Model
from recbole_dancer.models.description import ModelDescription, ModelSettings

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings


@dataclass(frozen=True)
class ForecastSettings(ModelSettings):
    half_life: str | float | None = None
    """The half-life of the counts, such as `7d`. By default it is the best on the last three
    windows, with another for requests."""


class Ranker(Model):
    """It defines `score_all`. If time matters to it, `state["moments"]` says when it can answer."""

    description = ModelDescription(tasks=("ranking",), uses_age=False, lineups=("ranking",))

    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        moment, scores = self.moment(time), np.empty(len(user))
        step = max(1, SCORES_AT_ONCE // self.n_items)
        for at in np.unique(moment):
            rows = np.flatnonzero(moment == at)
            users, line = np.unique(user[rows], return_inverse=True)
            for start in range(0, len(users), step):
                block = self.score_all(users[start : start + step], np.zeros(self.n_items, int), at)
                own = (start <= line) & (line < start + step)
                scores[rows[own]] = block[line[own] - start, item[rows[own]]]
        return scores

    def moment(self, time: Floats) -> Floats:
        return (
            self.state["moments"][self.place(time)]
            if "moments" in self.state
            else np.zeros(len(time))
        )

    def place(self, time: Any) -> Any:
        return latest_snapshot(self.state["moments"], time)

    @property
    def n_items(self) -> int:
        raise NotImplementedError


class Forecaster(Ranker):
    """`state["forecast"]` is each item's recent popularity at each moment."""

    description = replace(Ranker.description, settings_class=ForecastSettings)

    def fit(self, data: "TrainingSet", settings: Any) -> None:
        events, moments = data.events, snapshot_times(data.events)
        once = events.one_per_pair(events.is_last)
        half_life = half_life_in(settings) or best_half_life(once, data.horizon)
        for_requests = half_life_in(settings) or best_real_time_half_life(
            events.without_repeats(), data.horizon
        )
        self.state = {
            "moments": events.clock.to_calendar_time(moments),
            "forecast": decayed_counts(once, half_life, moments).astype(np.float32),
            **live_state(events, [half_life, for_requests], moves=True),
        }

    def forecast(self, time: float) -> Floats:
        return self.state["forecast"][self.place(time)]

    @staticmethod
    def live_forecast(live: "LiveLog", visits: Visits) -> Floats:
        """Return (visits, items). A request looks less far ahead, at a half-life of its own."""
        return live.counts(visits.time)[visits.is_request.astype(int)]

    @property
    def n_items(self) -> int:
        return self.state["forecast"].shape[1]

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "LossProperties") -> None:
        half_life_in(settings)


def half_life_in(settings: object) -> float | None:
    """In seconds, if these settings have one."""
    given = getattr(settings, "half_life", None)
    try:
        return None if given is None else parse_duration(given)
    except ValueError as error:
        raise SettingsError(f"Setting half_life={given!r}: {error}.") from None
