"""What DancerRank learns its weights from: earlier cuts of the log, and what was picked next."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Array, Floats, Ints, Mask
from recbole_dancer.data.events import Events
from recbole_dancer.data.histories import Histories
from recbole_dancer.data.windows import last_windows
from recbole_dancer.rankers.dancer_rank.content import Content, pool_at
from recbole_dancer.rankers.dancer_rank.forecast import Forecast, fit_forecast
from recbole_dancer.rankers.dancer_rank.signals import (
    AGAIN,
    PENALTY,
    PastFits,
    content_signals,
    encoder_in,
    item_signals,
    link_signals,
    n_seen,
    penalties,
    repeat_signals,
    signal_named,
    tag_profiles,
    worth_of_picks,
)
from recbole_dancer.rankers.solvers.conditional_logit import fit_conditional_logit

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

_WINDOWS = 2
_FEW_USERS, _ENOUGH_USERS, _MOST_USERS = 50, 1000, 2500
_MOST_ROWS = 0.3  # in windows that were stretched to find users
_HELD_OUT = 0.15  # of a log without times
_SHORTLIST, _LEADERS, _AT_RANDOM = 300, 20, 40
_WITHOUT_A_ROW = 10_000
_OF_RELEASES = "just_released", "released_lately"  # their leaders would all be of one day's batch
_TRUST_IN_FORECAST = 8.0
_SCORES_AT_ONCE = 1 << 21


@dataclass(frozen=True)
class CandidateBatch:
    """Users' shortlists. Each array is (users, candidates)."""

    signals: dict[str, Floats]
    offered: Mask
    picks: Floats


def fit_weights(
    events: Events, data: "TrainingSet", fits: PastFits, content: Content | None
) -> tuple[dict[str, float], dict[str, float]]:
    """The weights by signal, and each driver's share. Both are empty if nothing can be learned."""
    rng, batches, n_users = np.random.default_rng(data.seed), list[CandidateBatch](), 0
    horizon = data.horizon
    for is_past, is_target in _cuts(events, data, content, rng):
        size, targets = int(is_past.sum()), events.take(is_target)
        past = events.take(slice(size) if is_past[:size].all() else is_past)  # a view, if it can be
        users = np.unique(targets.user)
        users = np.sort(rng.permutation(users)[: _MOST_USERS - n_users])
        batches += _candidate_batches(past, targets, users, data, fits.of(past), content, rng)
        if (n_users := n_users + len(users)) >= _ENOUGH_USERS:
            break
    if not batches:
        return {}, {}
    names = [name for name in batches[0].signals if all(name in each.signals for each in batches)]
    signals = np.concatenate([np.stack([each.signals[n] for n in names], -1) for each in batches])
    offered = np.concatenate([each.offered for each in batches])
    picks = np.concatenate([each.picks for each in batches])
    if not picks.any():
        return {}, {}
    signals, offered, picks = (each[picks.any(1)] for each in (signals, offered, picks))
    weights = _fitted(names, signals, offered, picks, fit_forecast(events, horizon, data.repeats))
    return dict(zip(names, weights, strict=True)), _shares(names, signals, offered, weights)


def _fitted(
    names: list[str], signals: Floats, offered: Mask, picks: Floats, forecast: Forecast | None
) -> Floats:
    """The signals of items are held near the forecast's mix of them, whose scale is left free."""
    prior = np.array([signal_named(name).prior for name in names])
    penalty = penalties(names, signals)
    if forecast is None:
        return fit_conditional_logit(signals, offered, picks, prior, penalty)
    mix = np.array([forecast.weights.get(name, 0) for name in names], np.float32)
    of_items, foretold = np.isin(names, [*forecast.weights]), signals @ mix
    prior[of_items] = mix[of_items]
    penalty[of_items] *= 1 + _TRUST_IN_FORECAST * forecast.concentration * picks.sum()
    *weights, scale = fit_conditional_logit(
        np.dstack([signals, foretold]), offered, picks,
        np.r_[prior, 0], np.r_[penalty, PENALTY * (foretold.var(1).mean() + 1e-3)],
    )  # fmt: skip
    return np.array(weights) + scale * mix


def _cuts(
    events: Events, data: "TrainingSet", content: Content | None, rng: np.random.Generator
) -> Iterator[tuple[Mask, Mask]]:
    """The events to learn from and those to predict, latest first."""
    horizon = data.horizon

    def targets(is_past: Mask, is_later: Mask) -> Mask:
        """Those that a list could have held."""
        known = [np.zeros(n, bool) for n in (events.n_users, events.n_items, len(events))]
        for mask, ids in zip(known, (events.user, events.item, events.pair), strict=True):
            mask[ids[is_past]] = True
        if content and is_past.any():
            known[1] |= content.release <= events.time[is_past][-1]
        is_new = data.repeats | ~known[2][events.pair]
        return is_later & known[0][events.user] & known[1][events.item] & is_new

    def cuts_of(length: float) -> list[tuple[Mask, Mask]]:
        windows = last_windows(events.end, length, _WINDOWS)[::-1]
        pasts = [(events.time < w.start, events.time < w.end) for w in windows]
        return [(past, targets(past, ended & ~past)) for past, ended in pasts]

    if events.span:
        length, cuts = horizon, cuts_of(horizon)
        while sum(len(np.unique(events.user[own])) for _, own in cuts) < _FEW_USERS:
            longer = cuts_of(length := 2 * length)
            if 1 - longer[-1][0].mean() > _MOST_ROWS and any(own.any() for _, own in cuts):
                break
            if length > events.span:
                break
            cuts = longer
        if not any(own.any() for _, own in cuts):
            is_past = _before_second_halves(events, events.end - _WINDOWS * horizon)
            cuts = [(is_past, targets(is_past, ~is_past))]
    else:
        draws = rng.random(len(events))
        is_past = (draws if data.repeats else draws[events.pair]) > _HELD_OUT
        cuts = [(is_past, targets(is_past, ~is_past))]
    return ((is_past, is_target) for is_past, is_target in cuts if is_target.any())


def _before_second_halves(events: Events, start: float) -> Mask:
    """Where nobody returns, as in a log of sessions, the end of each late visit is predicted."""
    order, sizes = np.argsort(events.user, kind="stable"), np.bincount(events.user)
    step = np.empty(len(events), int)
    step[order] = np.arange(len(events)) - np.repeat(sizes.cumsum() - sizes, sizes)
    return (events.time < start) | (2 * step < sizes[events.user])


def _candidate_batches(
    past: Events,
    targets: Events,
    users: Ints,
    data: "TrainingSet",
    state: Mapping[str, Array],
    content: Content | None,
    rng: np.random.Generator,
) -> Iterator[CandidateBatch]:
    """A block of users at a time."""
    horizon, wanted = data.horizon, Histories.from_events(targets.one_per_pair(targets.is_first))
    is_seen = np.bincount(past.item, minlength=past.n_items) > 0
    exists = is_seen | (content is not None and content.release <= past.end)
    # Older items without a row are offered too, so the weights are learned on a sample.
    older = np.random.default_rng(data.seed).permutation(np.flatnonzero(exists & ~is_seen))
    pool = pool_at(past.end, is_seen, content, older[:_WITHOUT_A_ROW])
    of_items = {
        name: pool.take(table).astype(np.float32)
        for name, table in item_signals(past, horizon, np.array([past.end]), content)
    }
    exists = pool.take(exists)

    def table_of(own: Histories, values: Floats) -> Floats:
        is_inside = pool.slot[own.item] > 0
        return (
            replace(own, item=pool.slot[own.item]).matrix(values * is_inside, len(pool)).toarray()
        )

    step, factors = max(1, _SCORES_AT_ONCE // len(pool)), state["item_factors"][: n_seen(state)]
    for block in np.split(users, range(step, len(users), step)):
        own, picked = Histories.restored(state).take(block), wanted.take(block)
        dense = {**of_items, "taste": pool.take(encoder_in(state).encode(own) @ factors.T)}
        for name, add in link_signals(state, own):
            add(1.0, 0.0, likeness := np.zeros((len(block), len(factors)), np.float32))
            dense[name] = pool.take(likeness)
        if content:
            dense |= content_signals(state, content, tag_profiles(state, content, own), pool)
        twins = [*dense] if data.repeats else []
        if data.repeats:
            dense |= {
                name: table_of(own, each) for name, each in repeat_signals(state, own).items()
            }
        allowed = exists & (data.repeats | (table_of(own, np.ones(len(own.item))) == 0))
        items = _shortlists(dense, allowed, rng)

        def listed(table: Floats, items: Ints = items) -> Floats:
            return table[0][items] if len(table) == 1 else np.take_along_axis(table, items, 1)

        signals = {name: listed(table) for name, table in dense.items()}
        signals |= {AGAIN + name: signals[name] * signals["had"] for name in twins}
        picks = table_of(picked, worth_of_picks(picked.line, picked.count))
        yield CandidateBatch(signals, listed(allowed), listed(picks))


def _shortlists(signals: dict[str, Floats], allowed: Mask, rng: np.random.Generator) -> Ints:
    """The best by the prior weights, the leaders in each signal of items, and a few at random.

    No pick has a say in it, so the logit among these is that among all items.
    """
    priority = np.zeros(allowed.shape, np.float32)
    for name, table in signals.items():
        priority += np.float32(signal_named(name).prior) * table
    for name, table in signals.items():
        if len(table) == 1 and name not in _OF_RELEASES:
            priority[:, np.argsort(-table[0], kind="stable")[:_LEADERS]] += 100
    drawn = rng.integers(allowed.shape[1], size=(len(allowed), _AT_RANDOM))
    np.put_along_axis(priority, drawn, 100, axis=1)
    priority[~allowed] = -np.inf
    size = min(_SHORTLIST, allowed.shape[1])
    return np.argpartition(priority, -size, axis=1)[:, -size:]


def _shares(names: list[str], signals: Floats, offered: Mask, weights: Floats) -> dict[str, float]:
    """How far each driver's terms move the scores within a shortlist, as a share of all."""
    drivers = np.array([signal_named(name).driver for name in names])
    spreads = {
        str(driver): float((signals @ (weights * (drivers == driver))).std(1, where=offered).mean())
        for driver in dict.fromkeys(drivers)
    }
    total = sum(spreads.values()) or 1.0
    return {driver: spread / total for driver, spread in spreads.items()}
