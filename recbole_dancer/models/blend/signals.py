"""What DancerRank knows of a user and an item, from the events up to a cut."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.ages import earliest
from recbole_dancer.data.events import Events
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.popularity import decay, decayed_counts
from recbole_dancer.factors.links import links_in, links_state
from recbole_dancer.models.exposure import UNSEEN, TasteSettings, fit_taste

if TYPE_CHECKING:
    from scipy import sparse

    from recbole_dancer.debiasing.training_set import TrainingSet

AGAIN = "again."  # before a signal's name: the same, for an item that the user has had
PENALTY = 10.0  # on weights per standard deviation of their signals

_LIST_LENGTH = 10
_RECENT, _LASTING = "Popularity now", "Popularity over time"
_SIMILAR, _REPEATS = "Likeness to the user's items", "What the user had before"
_LINKS_PER_ITEM, _EASE_ITEMS, _EASE_PENALTY = 100, 2000, 300.0
_AMONG_HITS, _HITS = "_among_hits", 20
_LINKING_ITEMS = 500  # a user's latest; their pairs grow as the square


@dataclass(frozen=True)
class Signal:
    driver: str  # the heading under which it is reported
    prior: float = 0.0  # its weight, until the log says otherwise


# Half-lives are in horizons.
_COUNTS = {"hot": 0.03, "warm": 0.15, "recent": 0.7, "steady": 3.0, "lasting": np.inf}
SIGNALS = {
    "hot": Signal(_RECENT),
    "warm": Signal(_RECENT, 0.1),
    "recent": Signal(_RECENT, 0.4),
    "warm_among_hits": Signal(_RECENT),
    "recent_among_hits": Signal(_RECENT),
    "recent_among_light_users": Signal(_RECENT),
    "steady": Signal(_LASTING, 0.1),
    "steady_among_hits": Signal(_LASTING),
    "lasting": Signal(_LASTING, 0.1),
    "age": Signal("The item's age"),
    "taste": Signal("Taste, with exposure taken out", 0.6),
    "like_all": Signal(_SIMILAR, 0.1),
    "like_latest": Signal(_SIMILAR, 0.1),
    "like_lately": Signal(_SIMILAR, 0.1),
    "ease": Signal(_SIMILAR, 0.1),
    "had": Signal(_REPEATS, 1.0),
    "times_had": Signal(_REPEATS, 0.5),
    "times_had_lately": Signal(_REPEATS, 0.2),
    "items_had": Signal(_REPEATS),
    "repeat_rate": Signal(_REPEATS),
}
# For a log that cannot show whether any personal signal helps.
UNINFORMED = {n: s.prior for n, s in SIGNALS.items() if s.driver in (_RECENT, _LASTING, _REPEATS)}


def signal_named(name: str) -> Signal:
    return Signal(_REPEATS) if name.startswith(AGAIN) else SIGNALS[name]


def worth_of_picks(n_picks: Ints) -> Floats:
    """Of each, for a user with so many. Busy users count for more, but not in proportion."""
    return np.sqrt(np.minimum(n_picks, _LIST_LENGTH)) / n_picks


def item_signals(events: Events, horizon: float, moments: Floats) -> Iterator[tuple[str, Floats]]:
    """(moments, items) each. Without times, only the total count says anything."""
    clicks = events.take(events.is_first)
    for name, half_life in _COUNTS.items():
        if events.span or half_life == np.inf:
            counts = decayed_counts(clicks, half_life * horizon, moments)
            yield name, np.log(counts + UNSEEN)
            if name + _AMONG_HITS in SIGNALS:
                # Next to nothing for most items, so that the hits can fade at a pace of their own.
                least = np.sort(counts)[:, -min(_HITS, events.n_items), None]
                yield name + _AMONG_HITS, np.log1p(counts / (least + UNSEEN))
    if events.span:
        half_life = _COUNTS["recent"] * horizon
        activity = np.bincount(clicks.user, decay(events.end - clicks.time, half_life))
        damped = decayed_counts(clicks, half_life, moments, (1 + activity[clicks.user]) ** -0.5)
        yield "recent_among_light_users", np.log(damped + UNSEEN / 5)
        age = moments[:, None] - earliest(clicks.item, clicks.time, events.n_items)
        yield "age", np.log(age.clip(0) / horizon + 0.05)


def fit_personal(
    events: Events, horizon: float, data: "TrainingSet", settings: TasteSettings
) -> dict[str, Array]:
    """The state that `personal_signals` and `repeat_signals` read."""
    from recbole_dancer.factors.item_links import cosine_links, ease_links

    own = Histories.of(events, _COUNTS["steady"] * horizon)
    age = (events.end - events.time[Histories.rows_of(events)]) / horizon

    def had(half_life: float) -> "sparse.csr_array":
        weight = decay(age, half_life)
        weight[(own.steps_back >= _LINKING_ITEMS) | (weight < 0.01)] = 0
        matrix = own.matrix(weight, events.n_items)
        matrix.eliminate_zeros()
        return matrix

    links = {
        "all": cosine_links(had(np.inf), _LINKS_PER_ITEM, data.threads),
        "ease": ease_links(had(2), _EASE_PENALTY, _EASE_ITEMS, _LINKS_PER_ITEM),
    }
    if events.span:
        links["lately"] = cosine_links(had(1), _LINKS_PER_ITEM, data.threads)
    state = {**fit_taste(events, data, settings), **own.state}
    for name, matrix in links.items():
        state |= links_state(matrix, f"links.{name}")
    rows, users = (np.bincount(item, minlength=events.n_items) for item in (events.item, own.item))
    return {**state, "repeat_rate": np.log((rows + 2) / (users + 2)).astype(np.float32)}


def personal_signals(
    state: Mapping[str, Array], own: Histories, taste: Floats
) -> Iterator[tuple[str, Floats]]:
    """(users, items) each. They go by the order of a history, as a stranger's has no times."""
    yield "taste", taste @ state["item_factors"].T
    n_items, back = len(state["item_factors"]), own.steps_back
    for name, links, weight in (
        ("like_all", "all", np.ones(len(back))),
        ("like_latest", "all", decay(back, 10)),
        ("like_lately", "lately", decay(back, 10)),
        ("ease", "ease", (1.0 + back) ** -0.5),
    ):
        if (matrix := links_in(state, f"links.{links}")) is not None:
            likeness = own.matrix(weight, n_items) @ matrix
            # On one scale for every user, and with the few largest values damped.
            scale = np.sqrt(likeness.multiply(likeness).sum(1) / n_items) + 1e-6
            likeness.data = np.arcsinh(likeness.data / scale.repeat(np.diff(likeness.indptr)))
            yield name, likeness.toarray()


def repeat_signals(state: Mapping[str, Array], own: Histories) -> dict[str, Floats]:
    """A value for each entry of the histories. For any other item they are 0."""
    return {
        "had": np.ones(len(own.item)),
        "times_had": np.log(own.count),
        "times_had_lately": np.log(own.lately + 0.05),
        "items_had": np.log(own.sizes[own.line] / 30),
        "repeat_rate": state["repeat_rate"][own.item],
    }
