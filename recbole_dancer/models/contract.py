"""What a model is: one class on arrays, which the rest of the package asks and never names.

A saved model answers through its class, so a model's file imports only NumPy at the top, and its
solver inside `fit`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.ages import Timeline, bin_of
from recbole_dancer.data.event_store.state import has_live_state
from recbole_dancer.data.event_store.visits import Visits
from recbole_dancer.data.features import IndexedFeatures
from recbole_dancer.data.log import Log
from recbole_dancer.errors import SettingsError
from recbole_dancer.models.registry import Named, Registry
from recbole_dancer.models.search_space import Power, SearchSpace, grids

if TYPE_CHECKING:
    from recbole_dancer.dancer.losses import Loss
    from recbole_dancer.dancer.training_set import TrainingSet
    from recbole_dancer.data.event_store.log import LiveLog
    from recbole_dancer.settings import Settings as RunSettings

_AT_THE_END = 1_000_000  # as eval_step
SCORES_AT_ONCE = 1 << 22  # in one (users, items) array
MAX_EXACT_FACTORS = 256  # where a solver builds factors x factors matrices


@dataclass(frozen=True)
class ModelSettings:
    """Each field is a config key, with its type and its default."""

    epochs: int = 1


@dataclass(frozen=True)
class WholeFitSettings(ModelSettings):
    """Of a model that runs all of its epochs, and is validated once, at their end."""

    eval_step: int = _AT_THE_END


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

    Settings: ClassVar[type[ModelSettings]] = ModelSettings
    tasks: ClassVar[Sequence[str]] = ("rating",)
    losses: ClassVar[Sequence[str]] = ("naive",)  # those that `compare` tries
    takes_weights: ClassVar[bool] = False  # if so, any other loss that only weights rows works too
    knows_age: ClassVar[bool] = True
    search_space: ClassVar[Mapping[str, Sequence[Any]]] = {}  # for `--tune`, one key at a time
    in_lineup: ClassVar[Sequence[str]] = ()  # where `compare` enters it: tasks, or "impressions"
    is_for_repeats: ClassVar[bool] = False  # if so, it enters only where lists may repeat items
    cost: ClassVar[float] = 1  # of tuning it, roughly; the costliest start first
    scores_unknown: ClassVar[bool] = True  # whether position 0 gets a meaningful rating
    by_gradient: ClassVar[bool] = False  # if so, its adapter trains it, in place of `fit`
    needs_labels: ClassVar[bool] = False  # if so, it rates only 0 and 1
    for_impressions: ClassVar[str | None] = None  # the model that takes its place on those
    is_personal: ClassVar[bool] = True
    gives_log_odds: ClassVar[bool] = False  # if so, a softmax of its scores gives the next pick
    # Of "item" and "user". With the first, it scores a catalogue's items without rows too.
    reads_features: ClassVar[Sequence[str]] = ()

    def __init__(self, state: Mapping[str, Array] | None = None) -> None:
        self.state = dict(state or {})

    def fit(self, data: "TrainingSet", settings: Any) -> None:
        raise NotImplementedError

    def epochs(self, data: "TrainingSet", settings: Any) -> Iterator[float]:
        """`fit` in steps that can be validated. It yields each one's training loss."""
        self.fit(data, settings)
        yield 0.0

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

    def described_by(self, catalogue: IndexedFeatures, places: Ints) -> "Model":
        """Return the model under a later catalogue, in which item i has the place `places[i]`."""
        return self

    def annotated(self, rows: Array, position: Floats | None) -> Array:
        """Return later rows with any value that the model keeps for each row, as its quantity."""
        return rows

    @property
    def is_live(self) -> bool:
        return has_live_state(self.state)

    @property
    def reads_histories(self) -> bool:
        return type(self).score_history is not Model.score_history

    def likeness(self, item: int) -> Floats | None:
        """(items,): how like this one each is, if the model can say."""
        return None if (vectors := self.item_vectors()) is None else cosines(vectors, item)

    def item_vectors(self) -> Floats | None:
        return self.state.get("item_factors")

    def moment(self, time: Floats) -> Floats:
        """For each time, one with the same scores. Queries that share it are scored together."""
        return time

    def drivers(self) -> dict[str, float]:
        """What moves its scores, in words, each with its share. Most models cannot say."""
        return {}

    def terms_by_driver(self, live: "LiveLog", visit: Visits) -> dict[str, Floats]:
        """Return what each driver adds to every item's score in one visit; NaN where unknown."""
        return {}

    def spread(self, user: Ints, item: Ints, age: Ints, time: Floats) -> Floats:
        """The predictive standard deviation of each row's rating."""
        able = [model.name for model in MODELS if model.spread is not Model.spread]
        raise SettingsError(f"{self.name} gives no standard deviation; {', '.join(able)} does.")

    @classmethod
    def defaults(cls, task: str, solver: str | None) -> dict[str, Any]:
        """Of its own settings, and of any other config key."""
        return {key: value for key, value in asdict(cls.Settings()).items() if value is not None}

    @classmethod
    def weights_for_factors(cls, weights: Floats) -> Floats:
        """For a model that tempers the weights by itself."""
        return weights

    @classmethod
    def check(cls, settings: Any, run: "RunSettings", loss: "type[Loss]") -> None:
        """Raise a SettingsError for what cannot work, before any data is read."""

    @classmethod
    def search(cls, settings: Any, loss: "type[Loss]", ratings: Floats | None) -> SearchSpace:
        """For more than `search_space` can say. `ratings` is None for ranking."""
        tempers = cls.search_space and cls.takes_weights
        return SearchSpace([*grids(cls.search_space), *([Power()] if tempers else [])])


class IterativeModel(Model):
    """A model that defines `epochs`, so that training can stop early."""

    def fit(self, data: "TrainingSet", settings: Any) -> None:
        for _ in self.epochs(data, settings):
            pass

    def epochs(self, data: "TrainingSet", settings: Any) -> Iterator[float]:
        raise NotImplementedError


MODELS = Registry[Model]("recbole_dancer.dancer.rating_models", "recbole_dancer.rankers")


def cosines(vectors: Floats, row: int) -> Floats:
    norms = np.linalg.norm(vectors, axis=1)
    return vectors @ vectors[row] / (norms * norms[row] + 1e-12)


def check_exact_factors(model: str, size: int) -> None:
    if size > MAX_EXACT_FACTORS:
        raise SettingsError(
            f"embedding_size={size}: {model} solves equations of that size, and its limit is "
            f"{MAX_EXACT_FACTORS}. Lower it, or use TMF."
        )
