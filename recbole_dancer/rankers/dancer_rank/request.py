"""DancerRank for a user who is waiting: a shortlist from live signals, which a network orders."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask, index_or_unknown, pad_to_width
from recbole_dancer.compiled import compiled
from recbole_dancer.data.event_store.pool import ItemPool
from recbole_dancer.data.event_store.queries import SESSION_GAP, UserHistory
from recbole_dancer.data.event_store.store import EventStore
from recbole_dancer.data.popularity import decay
from recbole_dancer.rankers.base import PSEUDO_COUNT
from recbole_dancer.rankers.dancer_rank.breakouts import lift_breakouts
from recbole_dancer.rankers.dancer_rank.content import Content, pool_at
from recbole_dancer.rankers.dancer_rank.signals import (
    AGE,
    CONTENT,
    HALF_LIVES,
    LASTING,
    RECENT,
    REPEATS,
    SIMILAR,
    TASTE,
    encoder_in,
    n_seen,
)
from recbole_dancer.rankers.sessions import (
    EVENTS_PER_ITEM,
    MAX_RULE_STEPS,
    N_LATEST_ITEMS,
    VOTES_PER_NEIGHBOUR,
)
from recbole_dancer.rankers.solvers.network import network_scores
from recbole_dancer.rankers.solvers.sparse_kernels import add_rows, dot_rows
from recbole_dancer.rankers.solvers.transitions import (
    add_neighbour_votes,
    add_rule_scores,
    latest_rows_of_items,
)

SHORTLIST = 200
# Each source spreads some mass over the items. An item's priority is its share of each, weighted.
_COUNTS = dict(zip(HALF_LIVES, (0.5, 0.5, 0.5, 0.3, 0.2, 0.3, 0.5, 0.3), strict=True))
_PERSONAL = {
    **{"next": 1.0, "previous": 0.5, "next_to_last": 0.5, "next_lately": 0.5, "next_in_visit": 0.5},
    **{"neighbours": 0.7, "neighbours_lately": 0.5},
    **{"links.all": 0.5, "links.lately": 0.5, "links.ease": 0.5},
}
_SOURCES = {**_COUNTS, **_PERSONAL, "popular_to_taste": 1.5, "had": 1.0, "just_released": 0.3}
_DRIVERS = np.array([
    *(LASTING if HALF_LIVES[name] > 1 else RECENT for name in _COUNTS),
    *["What others picked next"] * 5, *["Users with the same items"] * 2, *[SIMILAR] * 3,
    *(TASTE, REPEATS, AGE),
])  # fmt: skip
_ROW = {name: row for row, name in enumerate(_SOURCES)}
_WEIGHTS = np.array([*_SOURCES.values()], np.float32)
_LEAST_MASS = np.array([1e-6 if name in _PERSONAL else 1.0 for name in _SOURCES], np.float32)
_OF_COUNTS, _OF_USER = slice(len(_COUNTS)), slice(len(_COUNTS), len(_COUNTS) + len(_PERSONAL))
_OF_RULES = slice(_ROW["next"], _ROW["neighbours"])
_OF_NEIGHBOURS = slice(_ROW["neighbours"], _ROW["links.all"])

_STEP_WEIGHT, _SAME_VISIT, _NEIGHBOURS, _LINKED_ITEMS, _LAST_FEW = 0.8, 600.0, 200, 200, 5
_NEWEST = 0.003  # horizons; it is added to an age before its logarithm is taken


@dataclass(frozen=True)
class Shortlist:
    items: Ints  # by falling priority
    signals: Floats  # (items, signals); the first is the log of the priority
    drivers: list[str]  # of each signal
    context: Floats  # what is known of the user and the moment
    pool: ItemPool
    priority: Floats  # of all of the pool; any other item has none
    is_open_in_pool: Mask  # whether the model would offer the item, by its own rule for repeats
    masses: Floats  # (sources, items)
    totals: Floats  # each source's, over all items


def request_scores(
    state: Mapping[str, Array], content: Content | None, live: EventStore, visit: UserHistory
) -> Floats:
    """Return the network's scores for the shortlist, and below those the rest, by priority."""
    listed = shortlist(state, content, live, visit, with_had=True)
    own = network_scores(_network_in(state), listed.signals, listed.context)
    scores = np.log(listed.priority + np.float32(1e-30))
    scores = scores if listed.pool.is_whole else scores[listed.pool.slot]
    if len(own):
        had = ~listed.is_open_in_pool[None, listed.pool.slot[listed.items]]
        counts, totals = _user_counts(listed, live, visit.time)
        lift_breakouts(own[None], counts, totals, state["usual_surge"][0], had)
        scores += own.min() - listed.signals[-1, 0] - 1
        scores[listed.items] = own
    return scores


def _user_counts(listed: Shortlist, live: EventStore, time: float) -> tuple[Floats, Floats]:
    """Return the shortlisted items' counts of users, and their totals over the open items."""
    counts = live.user_counts(time, listed.pool)
    if counts is None:
        return listed.masses, listed.totals
    return counts[:, listed.pool.slot[listed.items]], counts @ listed.is_open_in_pool


def request_terms(
    state: Mapping[str, Array], content: Content | None, live: EventStore, visit: UserHistory
) -> dict[str, Floats]:
    """Return how far each shortlisted score falls if one driver's signals were the list's mean."""
    listed, network = shortlist(state, content, live, visit, with_had=True), _network_in(state)
    shares, terms = listed.masses * (_WEIGHTS / (listed.totals + _LEAST_MASS))[:, None], {}
    whole = network_scores(network, listed.signals, listed.context)
    for driver in dict.fromkeys(map(str, listed.drivers[1:] if len(listed.items) else ())):
        signals, is_own = listed.signals.copy(), np.array(listed.drivers) == driver
        signals[:, is_own] = signals[:, is_own].mean(0)
        usual = shares[driver == _DRIVERS].sum(0).mean()
        signals[:, 0] = np.log(shares[driver != _DRIVERS].sum(0) + usual + 1e-30)
        without = network_scores(network, signals, listed.context)
        terms[driver] = np.full(live.n_items, np.nan)
        terms[driver][listed.items] = whole - without
    return terms


def _network_in(state: Mapping[str, Array]) -> dict[str, Array]:
    return {k.removeprefix("network."): v for k, v in state.items() if k.startswith("network.")}


def shortlist(
    state: Mapping[str, Array],
    content: Content | None,
    live: EventStore,
    visit: UserHistory,
    with_had: bool,
) -> Shortlist:
    """`with_had` adds the user's own items even to the list of a model that offers no repeats."""
    items, amounts = visit.latest_items()
    strength = np.sqrt(amounts.clip(max=25)) if state["has_kinds"][0] else np.ones(len(items))
    is_seen = live.first_seen < visit.time
    pool = pool_at(visit.time, is_seen, content, items)
    release = pool.take(content.release, np.nan) if content else None
    mass, taste = _masses(state, live, visit, pool, items, strength, release)

    exists = pool.take(is_seen) | (release is not None and release <= visit.time)
    is_open = exists.copy()
    is_open[pool.slot[items]] &= state["repeats"][0]
    priority, totals = _priorities(mass, is_open, _WEIGHTS, _LEAST_MASS)
    # What lies strictly above a threshold does not depend on the order of the items.
    offered = pad_to_width(priority[is_open & (priority > 0)], SHORTLIST + 1)
    least = np.partition(offered, -SHORTLIST - 1)[-SHORTLIST - 1]
    slots = np.flatnonzero((priority > least) & (exists if with_had else is_open))
    slots = slots[np.argsort(-priority[slots], kind="stable")]
    listed = pool.items[slots]

    own, horizon, few = mass[:, slots], state["horizon"][0], items[:_LAST_FEW]
    highest = own.max(1, where=is_open[slots], initial=1e-9)
    counts, born = (
        np.log(own[_OF_COUNTS] + PSEUDO_COUNT),
        live.first_seen[listed].clip(max=visit.time),
    )
    usual = np.log(mass[_OF_COUNTS, pool.slot[few]] + PSEUDO_COUNT).sum(1) / max(len(few), 1)
    born_too = live.first_seen[few].clip(max=visit.time) if len(few) else np.array([visit.time])
    ages = np.log((visit.time - born_too) / horizon + _NEWEST)
    signals = [
        ("", np.log(priority[slots])),
        *zip(_DRIVERS, counts, strict=False),
        *zip(
            _DRIVERS[_OF_USER], np.log(own[_OF_USER] / highest[_OF_USER, None] + 0.03), strict=True
        ),
        *zip(_DRIVERS[_OF_RULES], np.log1p(3 * own[_OF_RULES][::2]), strict=False),
        *((SIMILAR, np.abs(counts[_ROW[n]] - usual[_ROW[n]])) for n in ("recent", "lasting")),
        (AGE, np.log((visit.time - born) / horizon + _NEWEST)),
        (SIMILAR, np.log(np.abs(born - born_too[0]) / horizon + _NEWEST)),  # the gap between births
        (TASTE, taste[slots]),
        *zip((SIMILAR, CONTENT, CONTENT), _likeness_to_latest(state, items, listed), strict=False),
    ]
    if "release" in state:
        signals += [(AGE, own[_ROW["just_released"]]), (AGE, born == visit.time)]
    if state["repeats"][0]:
        signals += [(REPEATS, each) for each in _repeat_signals(state, items, amounts, listed)]
    since = visit.time - visit.events["time"]
    context = [
        since.min() + 10 if len(since) else 1e9,  # seconds since the user's last event
        len(items) + 0.3,
        (len(since) + 1) / (len(items) + 1),  # how often they repeat an item
        np.count_nonzero(since < SESSION_GAP) + 1,  # the length of this visit
        totals[_ROW["flash"]] + PSEUDO_COUNT,  # how busy the site is
        *(highest[_ROW[name]] + PSEUDO_COUNT for name in ("next", "next_to_last", "warm")),
    ]
    facts = [*np.log(np.array(context)), usual[_ROW["lasting"]], usual[_ROW["warm"]], ages.mean()]
    drivers, values = zip(*signals, strict=True)
    inputs = np.array(values, np.float32).T, list(drivers), np.array(facts, np.float32)
    return Shortlist(listed, *inputs, pool, priority, is_open, own, totals)


def _masses(
    state: Mapping[str, Array], live: EventStore, visit: UserHistory, pool: ItemPool, items: Ints,
    strength: Floats, release: Floats | None,
) -> tuple[Floats, Floats]:  # fmt: skip
    """Return (sources, pool) masses, and the user's taste for each item of the pool."""
    index, time, horizon = live.index, visit.time, state["horizon"][0]
    mass, back = np.zeros((len(_SOURCES), len(pool)), np.float32), np.arange(len(items))
    live.counts(time, pool, mass[_OF_COUNTS])

    weights = _STEP_WEIGHT**back * strength
    last, near = items[:N_LATEST_ITEMS], weights[:N_LATEST_ITEMS]
    in_rules = state["repeat_limits.in_rules"][0]
    found = latest_rows_of_items(
        index.events, index.last_of_item, visit.user, time, last, near, EVENTS_PER_ITEM, in_rules
    )
    add_rule_scores(
        index.events,
        *found,
        time,
        near,
        MAX_RULE_STEPS,
        _SAME_VISIT,
        pool.slot,
        mass[_OF_RULES],
        in_rules,
    )
    add_neighbour_votes(
        index.events,
        index.last_of_user,
        *found,
        time,
        np.sqrt(near),
        _NEIGHBOURS,
        VOTES_PER_NEIGHBOUR,
        HALF_LIVES["warm"] * horizon,
        pool.slot,
        mass[_OF_NEIGHBOURS],
        state["repeat_limits.in_votes"][0],
    )
    for name, weight in (("all", 1.0), ("lately", decay(back, 10)), ("ease", (1.0 + back) ** -0.5)):
        if f"links.{name}.data" in state:
            links = (state[f"links.{name}.{part}"] for part in ("indptr", "indices", "data"))
            own = items[:_LINKED_ITEMS], (weight * strength)[:_LINKED_ITEMS]
            add_rows(*links, *own, pool.slot, mass[_ROW[f"links.{name}"]])

    is_fitted = items < len(state["item_factors"])
    vector = encoder_in(state).encode_one(items[is_fitted], strength[is_fitted])
    taste = pool.take(state["item_factors"][: n_seen(state)] @ vector)
    popularity = mass[_ROW["recent"]] + mass[_ROW["slow"]] / 10
    mass[_ROW["popular_to_taste"]] = np.exp(taste.clip(max=30)) * popularity
    if state["repeats"][0]:
        mass[_ROW["had"], pool.slot[items]] = 10 * weights
    if release is not None:
        dated = np.flatnonzero(~np.isnan(release))
        fresh = decay((time - release[dated]).clip(0), horizon)
        mass[_ROW["just_released"], dated] = fresh / (1 + mass[_ROW["lasting"], dated])
    return mass, taste


def _likeness_to_latest(state: Mapping[str, Array], items: Ints, listed: Ints) -> list[Floats]:
    """Return how like the user's last few items each listed one is, by its factors and its tags."""
    items, factors = items[: 2 * _LAST_FEW], state["item_factors"]
    weights = 0.7 ** np.arange(len(items))
    weights /= weights.sum()
    of_user, of_list = (factors[index_or_unknown(own, len(factors))] for own in (items, listed))
    likeness = [of_list @ (weights @ of_user).astype(np.float32)]
    for kind in ("categories", "words") if "release" in state else ():
        likeness.append(np.zeros(len(listed), np.float32))
        if f"tags.{kind}.data" in state:
            tags = [state[f"tags.{kind}.{part}"] for part in ("indptr", "indices", "data")]
            profile = np.zeros(state[f"tags.{kind}.shape"][1], np.float32)
            add_rows(*tags, items, weights, np.arange(len(profile), dtype=np.int32), profile)
            dot_rows(*tags, listed, profile, likeness[-1])
    return likeness


def _repeat_signals(
    state: Mapping[str, Array], items: Ints, amounts: Floats, listed: Ints
) -> list[Floats]:
    line, back = np.nonzero(listed[:, None] == items)
    rate = state["repeat_rate"][index_or_unknown(items[back], len(state["repeat_rate"]))]
    signals = np.zeros((5, len(listed)), np.float32)
    signals[:, line] = np.ones(len(back)), np.log(amounts[back]), 1 / (1 + back), back == 0, rate
    return list(signals)


@compiled(fastmath={"reassoc"})
def _priorities(
    mass: Floats, is_open: Mask, weights: Floats, least: Floats
) -> tuple[Floats, Floats]:
    """Return each item's weighted shares of the open items' masses, and each source's total.

    `least` is added to each total, so that a source with next to no mass has next to no say.
    """
    priority, totals = np.zeros(mass.shape[1], np.float32), np.zeros(len(mass), np.float32)
    for source in range(len(mass)):
        own, total = mass[source], np.float32(0)
        for item in range(len(own)):
            total += own[item] * np.float32(is_open[item])
        totals[source], factor = total, weights[source] / (total + least[source])
        for item in range(len(own) if total else 0):
            priority[item] += factor * own[item]
    return priority, totals
