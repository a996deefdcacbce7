"""What a model is: one class on arrays, which the rest of the package asks and never names.

A saved model answers through its class, so a model's file imports only NumPy at the top, and its
solver inside `fit`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline, bin_of
from recbole_dancer.data.event_store.state import has_live_state
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.description import ModelDescription
from recbole_dancer.models.registry import Named, Registry

if TYPE_CHECKING:
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.models.training_set import LossProperties, TrainingSet
    from recbole_dancer.settings import Settings as RunSettings

SCORES_AT_ONCE = 1 << 22  # in one (users, items) array
MAX_EXACT_FACTORS = 256  # where a solver builds factors x factors matrices


@dataclass(frozen=True)
class Queries:
    """Users who each ask for a list, at a time of their own."""

    user: Ints
    time: Floats
    birth: Floats  # of each item
    age_edges: Floats
    row: Ints | None = None  # for a sequence model, the `Log.row` whose predecessors it reads
    among: Mask | None = None  # (queries, items): no other score is needed

    def take(self, lines: Ints | Mask) -> "Queries":
        columns = {name: getattr(self, name) for name in ("user", "time", "row", "among")}
        return replace(self, **{k: v[lines] for k, v in columns.items() if v is not None})

    def ages_at(self, time: Floats | float, items: Ints | slice = slice(None)) -> Ints:
        return bin_of(time - self.birth[items], self.age_edges)


class Model(Named):
    """`fit` fills `state`, and scores depend on `state` alone, so `Model(state)` restores a model.

    Users and items are positions. Position 0 has no rows, and stands for any unknown one.
    """

    description = ModelDescription()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.description = replace(cls.description, name=cls.name, model_class=cls)

    def __init__(self, state: Mapping[str, Array] | None = None) -> None:
        self.state = dict(state or {})

    def fit(self, data: "TrainingSet", settings: Any) -> None:
        raise NotImplementedError

    def score(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        """A rating or a ranking score for each row. `age` is a bin."""
        raise NotImplementedError

    def score_all(self, users: Ints, ages: Ints, time: float) -> Floats:
        """A new (users, items) array of scores at one time, when item i is in bin `ages[i]`."""
        raise NotImplementedError

    def score_log(self, log: Log, timeline: Timeline) -> Floats:
        """Score rows of the log that the model was trained on, held out or made up."""
        return self.score(log.user + 1, log.item + 1, timeline.age_bin(log), log.time_or_zero)

    def score_queries(self, queries: Queries) -> Floats:
        """Return a new (queries, items) array. Queries that share a `moment` go together."""
        moments, group = np.unique(self.moment(queries.time), return_inverse=True)
        blocks = [
            self.score_all(queries.user[group == n], queries.ages_at(moment), moment)
            for n, moment in enumerate(moments)
        ]
        if len(blocks) == 1:
            return blocks[0]
        return np.concatenate(blocks)[np.argsort(group, kind="stable").argsort()]

    def score_history(self, history: Ints, ages: Ints, time: float) -> Floats:
        """A ranker's (items,) scores for someone it has not seen, from their items in order."""
        raise SettingsError(f"{self.name} cannot use a history. DancerRank can.")

    def score_after(
        self, user: int, earlier: Ints, latest: Ints, ages: Ints, time: float
    ) -> Floats:
        """The same for a user whom it knows from their `earlier` items."""
        return self.score_history(np.r_[earlier, latest], ages, time)

    def score_live(self, live: "LiveLog", visits: Visits) -> Floats:
        """Return a new (visits, live.n_items) array, from every event before the visits' time.

        It is asked only of a model whose state holds a `live_state`.
        """
        raise NotImplementedError

    @property
    def is_live(self) -> bool:
        return has_live_state(self.state)

    @property
    def reads_histories(self) -> bool:
        return type(self).score_history is not Model.score_history

    def moment(self, time: Floats) -> Floats:
        """For each time, one with the same scores. Queries that share it are scored together."""
        return time

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "LossProperties") -> None:
        """Raise a SettingsError for what cannot work, before any data is read."""


MODELS = Registry[Model]("recbole_dancer.dancer.rating_models", "recbole_dancer.rankers")


def describe_model_class(model: type[Model]) -> ModelDescription:
    """Return a model's description, which names the class as a user's if it is not registered."""
    if MODELS.find(model.name) is model:
        return model.description
    return replace(model.description, user_class=model)


def check_exact_factors(model: str, size: int) -> None:
    if size > MAX_EXACT_FACTORS:
        raise SettingsError(
            f"embedding_size={size}: {model} solves equations of that size, and its limit is "
            f"{MAX_EXACT_FACTORS}. Lower it, or use TMF."
        )
