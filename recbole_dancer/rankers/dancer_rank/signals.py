"""What DancerRank knows of a user and an item, from the events up to a cut."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, index_or_unknown, pad_to_width
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.event_store.pool import ItemPool
from recbole_dancer.data.events import Events
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.popularity import decay, decayed_counts
from recbole_dancer.data.state import flatten
from recbole_dancer.errors import SettingsError
from recbole_dancer.rankers.base import PSEUDO_COUNT
from recbole_dancer.rankers.dancer_rank.content import Content
from recbole_dancer.rankers.embeddings import EmbeddingSettings, UserEncoder, fit_user_encoder
from recbole_dancer.rankers.solvers.sparse_matrix import links_state

if TYPE_CHECKING:
    from scipy import sparse

    from recbole_dancer.models.training_set import TrainingSet

AGAIN = "again."  # before a signal's name: the same, for an item that the user has had
PENALTY = 10.0  # on weights per standard deviation of their signals

_LIST_LENGTH, _MOST_QUERIES = 10, 200_000
RECENT, LASTING = "Popularity now", "Popularity over time"
SIMILAR, REPEATS = "Likeness to the user's items", "What the user had before"
CONTENT, AGE, TASTE = "Categories and titles", "The item's age", "Taste, with exposure taken out"
_LINKS_PER_ITEM, _EASE_ITEMS, _EASE_PENALTY = 100, 2000, 300.0
_AMONG_HITS, _HITS = "_among_hits", 20
_MEMORY = 10  # half-lives, past which a click is taken to count for nothing
_MAX_REPEATS = 25  # of one user, in an item's rate of repeats
_LINKING_ITEMS = 500  # a user's latest; their pairs grow as the square


@dataclass(frozen=True)
class Signal:
    driver: str  # the heading under which it is reported
    prior: float = 0.0  # its weight, until the log says otherwise
    least_variance: float = 0.0  # its weight is penalised as if it varied at least this much


# Half-lives are in horizons.
_COUNTS = {"hot": 0.03, "warm": 0.15, "recent": 0.7, "steady": 3.0, "lasting": np.inf}
HALF_LIVES = {**_COUNTS, "instant": 0.001, "flash": 0.006, "slow": 15.0}  # with those for requests
SIGNALS = {
    "hot": Signal(RECENT),
    "warm": Signal(RECENT, 0.1),
    "recent": Signal(RECENT, 0.4),
    "warm_among_hits": Signal(RECENT),
    "recent_among_hits": Signal(RECENT),
    "recent_among_light_users": Signal(RECENT),
    "steady": Signal(LASTING, 0.1),
    "steady_among_hits": Signal(LASTING),
    "lasting": Signal(LASTING, 0.1),
    # Where all items are old, ages hardly vary. A weight that was fitted to that noise would put
    # any new id at the top of every list.
    "age": Signal(AGE, least_variance=1.0),
    "taste": Signal(TASTE, 0.6),
    "like_all": Signal(SIMILAR, 0.1),
    "like_latest": Signal(SIMILAR, 0.1),
    "like_lately": Signal(SIMILAR, 0.1),
    "ease": Signal(SIMILAR, 0.1),
    "just_released": Signal(AGE, 1.0),
    "released_lately": Signal(AGE),
    "popular_kind": Signal(CONTENT, 0.3),
    "like_categories": Signal(CONTENT, 0.2),
    "like_words": Signal(CONTENT, 0.1),
    "like_categories_if_rare": Signal(CONTENT, 0.5),
    "like_words_if_rare": Signal(CONTENT, 0.3),
    "had": Signal(REPEATS, 1.0),
    "times_had": Signal(REPEATS, 0.5),
    "times_had_lately": Signal(REPEATS, 0.2),
    "units_a_time": Signal(REPEATS),
    "items_had": Signal(REPEATS),
    "repeat_rate": Signal(REPEATS),
}
# For a log that cannot show whether any personal signal helps.
UNINFORMED = {
    n: s.prior for n, s in SIGNALS.items() if s.driver in (RECENT, LASTING, REPEATS, CONTENT)
}


def signal_named(name: str) -> Signal:
    return Signal(REPEATS) if name.startswith(AGAIN) else SIGNALS[name]


def penalties(names: Iterable[str], signals: Floats) -> Floats:
    """Return the penalty on each signal's weight, from (lists, candidates, signals) values."""
    least_variances = [signal_named(name).least_variance for name in names]
    variances = np.maximum(signals.var(1).mean(0, float), least_variances)
    return PENALTY * (variances + 1e-3)


def worth_of_picks(user: Ints, weight: Floats) -> Floats:
    """Busy users count for more, but not in proportion. Their picks share that by weight."""
    whole = np.sqrt(np.minimum(np.bincount(user), _LIST_LENGTH))
    return whole[user] * weight / np.bincount(user, weight)[user]


def item_signals(
    events: Events, horizon: float, moments: Floats, content: Content | None
) -> Iterator[tuple[str, Floats]]:
    """(moments, items) each. Without times, only the total count says anything."""
    clicks, names = events.without_repeats(), [*_COUNTS] if events.span else ["lasting"]
    counts = {name: decayed_counts(clicks, _COUNTS[name] * horizon, moments) for name in names}
    if events.span:
        counts["light"] = among_light_users(clicks, horizon, moments)
    first_seen = earliest_per_group(clicks.item, clicks.time, events.n_items)
    return signals_of_counts(counts, first_seen, horizon, moments, content)


def signals_of_counts(
    counts: Mapping[str, Floats],
    first_seen: Floats,
    horizon: float,
    moments: Floats,
    content: Content | None,
) -> Iterator[tuple[str, Floats]]:
    """Yield the item signals, from (moments, items) counts and each item's first time."""
    for name in filter(counts.__contains__, _COUNTS):
        yield name, np.log(counts[name] + PSEUDO_COUNT)
        if name + _AMONG_HITS in SIGNALS:
            # Next to nothing for most items, so that the hits can fade at a pace of their own.
            padded = pad_to_width(counts[name], _HITS)
            least = np.partition(padded, -_HITS)[:, -_HITS, None]
            yield name + _AMONG_HITS, np.log1p(counts[name] / (least + PSEUDO_COUNT))
    lasting = counts["lasting"]
    if content:
        kin = content.average(counts.get("recent", lasting), lasting > 0)
        yield "popular_kind", np.log(kin + PSEUDO_COUNT) / (1 + lasting)
    if "light" not in counts:
        return
    yield "recent_among_light_users", np.log(counts["light"] + PSEUDO_COUNT / 5)
    age = moments[:, None] - first_seen
    yield "age", np.log(np.where(age < 0, horizon, age) / horizon + 0.05)
    if content and not np.isnan(content.release).all():
        since = np.nan_to_num((moments[:, None] - content.release).clip(0), nan=np.inf)
        yield "just_released", decay(since, horizon) / (1 + lasting)
        yield "released_lately", decay(since, 20 * horizon)


def among_light_users(clicks: Events, horizon: float, moments: Floats) -> Floats:
    """Each click counts for less the busier its user has been by that moment."""
    half_life = _COUNTS["recent"] * horizon
    by_user = replace(clicks, item=clicks.user, n_items=clicks.n_users, weight=None)
    counts = np.zeros((len(moments), clicks.n_items))
    for own, moment, activity in zip(
        counts, moments, decayed_counts(by_user, half_life, moments), strict=True
    ):
        start, end = clicks.time.searchsorted([moment - _MEMORY * half_life, moment], "right")
        late = clicks.take(slice(start, end))
        weight = (
            late.weights * decay(moment - late.time, half_life) / np.sqrt(1 + activity[late.user])
        )
        own += np.bincount(late.item, weight, clicks.n_items)
    return counts


def fit_personal(
    events: Events,
    horizon: float,
    data: "TrainingSet",
    settings: EmbeddingSettings,
    content: Content | None,
) -> dict[str, Array]:
    """Return the state from which the signals of a user and an item are worked out."""
    from recbole_dancer.rankers.solvers.item_weights import (
        top_cosine_similarities,
        top_ease_weights,
    )

    own = Histories.from_events(events, _COUNTS["steady"] * horizon)
    latest_rows = Histories.rows_of(events)
    age = (events.end - events.time[latest_rows]) / horizon

    encoder = fit_user_encoder(events, data, settings)
    state = {**flatten(encoder), **own.state}
    strength = encoder.strengths(own.count)

    def had(half_life: float) -> "sparse.csr_array":
        weight = decay(age, half_life) * strength
        weight[(own.steps_back >= _LINKING_ITEMS) | (weight < 0.01)] = 0
        matrix = own.matrix(weight, events.n_items)
        matrix.eliminate_zeros()
        return matrix

    links = {
        "all": top_cosine_similarities(had(np.inf), _LINKS_PER_ITEM, data.threads),
        "ease": top_ease_weights(had(2), _EASE_PENALTY, _EASE_ITEMS, _LINKS_PER_ITEM),
    }
    if events.span:
        links["lately"] = top_cosine_similarities(had(1), _LINKS_PER_ITEM, data.threads)
    for name, matrix in links.items():
        state |= links_state(matrix, f"links.{name}")
    users = np.bincount(own.item, minlength=events.n_items)
    rows_per_pair = np.bincount(events.pair).clip(max=_MAX_REPEATS)
    rows = np.bincount(own.item, rows_per_pair[events.pair[latest_rows]], events.n_items)
    if content:
        state |= {**content.state, "rarity": (1 / (1 + users)).astype(np.float32)}
    state["n_seen"] = np.array([own.item.max(initial=0) + 1])
    return {**state, "repeat_rate": np.log((rows + 2) / (users + 2)).astype(np.float32)}


@dataclass
class PastFits:
    """It fits the personal signals on a part of the events, and keeps the latest such fit."""

    data: "TrainingSet"
    settings: EmbeddingSettings
    content: Content | None
    kept: tuple[int, dict[str, Array]] | None = None  # with the number of first events that it saw

    def of(self, past: Events) -> dict[str, Array]:
        state = fit_personal(past, self.data.horizon, self.data, self.settings, self.content)
        if not self.kept and np.array_equal(past.time, self.data.events.time[: len(past)]):
            self.kept = len(past), {k: v for k, v in state.items() if not k.startswith("history.")}
        return state


def n_seen(state: Mapping[str, Array]) -> int:
    """Return how many of the first positions hold all items that have factors or links."""
    return int(state.get("n_seen", [len(state["item_factors"])])[0])


def link_signals(
    state: Mapping[str, Array], own: Histories
) -> Iterator[tuple[str, Callable[..., None]]]:
    """Yield each signal's name, and `add_damped` with all but its last three arguments.

    They go by a history's order, as a stranger's has no times.
    """
    from recbole_dancer.rankers.solvers.sparse_kernels import add_damped

    back, strength = own.steps_back, encoder_in(state).strengths(own.count)
    for name, links, weight in (
        ("like_all", "all", np.ones(len(back))),
        ("like_latest", "all", decay(back, 10)),
        ("like_lately", "lately", decay(back, 10)),
        ("ease", "ease", (1.0 + back) ** -0.5),
    ):
        if f"links.{links}.data" in state:
            matrix = (state[f"links.{links}.{part}"] for part in ("indptr", "indices", "data"))
            entries = own.starts.astype(int), own.item.astype(int), (weight * strength).astype("f4")
            yield name, partial(add_damped, *matrix, *entries)


def tag_profiles(state: Mapping[str, Array], content: Content, own: Histories) -> dict[str, Floats]:
    """Return (users, tags) for each kind of tag."""
    weight, n_items = (
        decay(own.steps_back, 20) * encoder_in(state).strengths(own.count),
        len(content.release),
    )
    had = replace(own, item=index_or_unknown(own.item, n_items)).matrix(weight, n_items)
    return {kind: (had @ tags).toarray() for kind, tags in content.tables.items()}


def content_signals(
    state: Mapping[str, Array], content: Content, profiles: Mapping[str, Floats], pool: ItemPool
) -> Iterator[tuple[str, Floats]]:
    """Yield (users, pool) each: the likeness by tags, standardised over the items of the fit."""
    fitted, rarity = len(state["item_factors"]), pool.take(state["rarity"], fill=1)
    for kind, tags in content.within(pool).tables.items():
        likeness = np.ascontiguousarray((tags @ profiles[kind].T).T)
        usual = (
            likeness[:, :fitted]
            if pool.is_whole
            else (content.sample(fitted).tables[kind] @ profiles[kind].T).T
        )
        mean, spread = usual.mean(1, keepdims=True), usual.std(1, keepdims=True)
        likeness = np.arcsinh((likeness - mean) / (spread + 1e-6))
        yield f"like_{kind}_if_rare", likeness * rarity
        yield f"like_{kind}", likeness


def repeat_signals(state: Mapping[str, Array], own: Histories) -> dict[str, Floats]:
    """A value for each entry of the histories. For any other item they are 0."""
    return {
        "had": np.ones(len(own.item)),
        "times_had": np.log(own.count),
        "times_had_lately": np.log(own.lately + 0.05),
        "units_a_time": np.log(own.units / own.count),
        "items_had": np.log(own.sizes[own.line] / 30),
        "repeat_rate": state["repeat_rate"][index_or_unknown(own.item, len(state["repeat_rate"]))],
    }


def encoder_in(state: Mapping[str, Array]) -> UserEncoder:
    has_weights = bool(state["has_kinds"][0])
    return UserEncoder(state["item_factors"], state["mean_item"], has_weights, state["taste_map"])


def live_signals(events: Events, data: "TrainingSet") -> dict[str, Array]:
    """Return the state from which the signals go on after these events."""
    half_lives = [own * data.horizon for own in HALF_LIVES.values()]
    return {
        **flatten(FittedEvents.with_counts(events, half_lives)),
        "horizon": np.array([data.horizon]),
        "repeats": np.array([data.repeats]),
    }


@dataclass(frozen=True)
class BlendSettings(EmbeddingSettings):
    replay_queries: int = 16_000
    """The most events from which it learns to answer requests. With 0, all lists are made ahead."""

    def check(self) -> None:
        super().check()
        if not 0 <= self.replay_queries <= _MOST_QUERIES:
            raise SettingsError(
                f"replay_queries={self.replay_queries}: choose from 0 to {_MOST_QUERIES:,}."
            )
