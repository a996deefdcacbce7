"""Fitting DancerCTR: the effects and the signals, and their blend on the log's last impressions."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from recbole_dancer.arrays import Array, Floats, Ints
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import FeatureType, Tags
from recbole_dancer.data.state import flatten, restore
from recbole_dancer.data.time_policy import clock_without_pauses
from recbole_dancer.data.windows import default_horizon
from recbole_dancer.rankers.dancer_ctr import signals
from recbole_dancer.rankers.dancer_ctr.limits import PairLimits
from recbole_dancer.rankers.solvers.conditional_logit import fit_conditional_logit
from recbole_dancer.rankers.solvers.random_effects import Effects, fit_effects
from recbole_dancer.rankers.solvers.sparse_matrix import links_state

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

_HELD_OUT, _MOST_HELD_OUT, _FEWEST_CLICKS = 0.2, 200_000, 20
_FACTORS, _MOST_TAGS, _MOST_TASTE_TAGS, _POSITIONS = 16, 5000, 200, 30
_KINDS: tuple[FeatureType, ...] = ("category", "number")
_FREE = 15.0  # a variance of log odds
_FEW = 10  # rows, added to a user's or an item's so that a rare one has little say in the factors
# The blend weighs: 1, the user, the item, its two recent shifts, and each taste under each prior.
_PRIOR = np.array([0, 1, 1, 0.2, 0.2, *[0.3, 0.0] * len(signals.TASTES)])
_PENALTY = np.array([10, 30, 30, 10, 10, *[0.3, 10.0] * len(signals.TASTES)])


def fit_clicks(data: "TrainingSet") -> dict[str, Array]:
    rows, catalogue, rng = data.rows, data.catalogue, np.random.default_rng(data.seed)
    time = np.zeros(len(rows)) if data.time is None else data.time
    order = np.lexsort((rng.random(len(rows)), time))  # without times, the last are a random few
    clock, n_items = (
        clock_without_pauses(time[order]),
        len(catalogue) if catalogue else rows.n_items,
    )
    shown = Events(
        rows.user,
        rows.item,
        clock.to_clock_time(time),
        rows.n_users,
        n_items,
        rows.rating,
        clock=clock,
    ).take(order)
    limits = PairLimits.of(shown)
    is_counted = limits.admit(shown)
    shown = shown.take(is_counted)
    position = None if data.position is None else data.position[order[is_counted]]
    tags = [catalogue.tags(_KINDS, n) for n in (_MOST_TAGS, _MOST_TASTE_TAGS)] if catalogue else []
    horizon = default_horizon(shown)

    def fitted(part: slice) -> dict[str, Array]:
        places = None if position is None else position[part]
        return _fit_signals(shown.take(part), places, tags, horizon, limits, data.seed)

    cut, blend = len(shown) - min(int(_HELD_OUT * len(shown)), _MOST_HELD_OUT), _PRIOR
    if min(own.sum() for own in np.split(shown.weights, [cut])) >= _FEWEST_CLICKS:
        later = None if position is None else position[cut:]
        blend = _fit_blend(fitted(slice(cut)), shown.take(slice(cut, None)), later)
    return {**fitted(slice(None)), "blend": blend}


def _fit_signals(
    shown: Events,
    position: Floats | None,
    tags: list[Tags],
    horizon: float,
    limits: PairLimits,
    seed: int,
) -> dict[str, Array]:
    click, sizes = shown.weights, np.bincount(shown.user, minlength=shown.n_users)
    born = earliest_per_group(shown.item, shown.time, shown.n_items)
    state: dict[str, Array] = {"born": born, "horizon": np.array([horizon])}
    age = signals.age_bins(state, shown.time - born[shown.item])
    places, place = _places(position, len(shown))
    of_items = [*(_by_column(tags[0], shown.n_items) if tags else ()), Effects.of(shown.n_items)]
    of_ages, of_places, of_users = map(Effects.of, (signals.AGE_BINS, len(places), shown.n_users))

    # Who is shown an item is no accident, so items are first compared within each user, whose level
    # is left nearly free. Where most users have a row or two, that would leave nothing to compare.
    is_within = np.median(sizes[shown.user]) > 2
    free_users = Effects.of(shown.n_users, np.array([_FREE]) if is_within else None)
    rate = (click.sum() + 0.5) / (len(click) + 1)
    level = np.full(len(click), np.log(rate / (1 - rate)))
    fit_effects(
        click, level, (shown.user, [free_users]), (shown.item, of_items), (place, [of_places]),
        (age, [of_ages]),
    )  # fmt: skip
    items = np.sum([own.by_owner for own in of_items], 0)
    ages, positions = (
        e.values - e.values[n].mean() for e, n in ((of_ages, age), (of_places, place))
    )
    # Those effects are too large for users who are shrunk, so a slope rescales them.
    slope = _slope(click, items[shown.item] + ages[age] + positions[place], level)
    overall = Effects.of(1, variance=np.array([100.0]))
    offset = level + slope * (items[shown.item] + ages[age] + positions[place])
    fit_effects(click, offset, (0 * age, [overall]), (shown.user, [of_users]))
    state |= {
        "level": level[:1] + overall.values,
        "users": of_users.values,
        "items": slope * items,
        "ages": slope * ages,
        "positions": np.array([places, slope * positions]),
        "user_variance": np.array([of_users.variance]),
        "item_variance": np.array([max(slope**2 * of_items[-1].variance, 0.05)]),
    }
    shown = replace(shown, quantity=signals.expected(state, shown.user, shown.item, position))
    clicks = sparse.csr_array((click, (shown.user, shown.item)), (shown.n_users, shown.n_items))
    factors = [_factors(own, shown, seed) for own in (clicks, signals.by_user(shown)[0])]
    tables = [_tag_table(tags[1] if tags else None, shown.n_items), *map(sparse.csr_array, factors)]
    for name, table in zip(signals.TASTES, tables, strict=True):
        state |= links_state(table, f"tastes.{name}")
    half_lives = [own * horizon for own in signals.HALF_LIVES]
    return {
        **state,
        **flatten(FittedEvents.with_sums(shown, half_lives, limits)),
        "item_factors": factors[0],
    }


def _fit_blend(state: dict[str, Array], later: Events, position: Floats | None) -> Floats:
    """Return the weights under which the signals of earlier rows best foretell these."""
    user, item = later.user, later.item
    residual, curvature = signals.by_user(restore(FittedEvents, state).events)
    columns = [np.ones(len(later)), state["users"][user], state["items"][item]]
    columns += list(signals.item_shifts(state, state["live.counts"])[1:, item])
    for table in signals.taste_tables(state):
        blocks = []
        for rows in np.array_split(np.arange(len(later)), len(later) // signals.ROWS_AT_ONCE + 1):
            tastes = signals.tastes(table, residual[user[rows]], curvature[user[rows]])
            blocks.append([table[item[rows]].multiply(own).sum(1) for own in tastes])
        columns += list(np.hstack(blocks))
    offset = state["level"] + signals.age_effects(state, later.time - state["born"][item])
    if position is not None:
        offset += signals.position_effects(state, position)
    return _logistic(later.weights, np.column_stack(columns), offset, _PRIOR, _PENALTY)


def _slope(click: Floats, term: Floats, level: Floats) -> float:
    some = slice(None, None, len(term) // _MOST_HELD_OUT + 1)
    design = np.c_[term, np.ones(len(term))][some]
    slope = _logistic(click[some], design, level[some], np.array([1.0, 0]), np.ones(2))[0]
    return float(np.clip(slope, 0.3, 1))


def _logistic(
    click: Floats, design: Floats, offset: Floats, prior: Floats, penalty: Floats
) -> Floats:
    """A logistic regression, as the choice between a click and none."""
    design, offered = np.c_[design, offset], np.ones((len(click), 2), bool)
    choices, picks = np.stack([design, 0 * design], 1), np.c_[click, 1 - click]
    return fit_conditional_logit(choices, offered, picks, np.r_[prior, 1], np.r_[penalty, 1e12])[
        :-1
    ]


def _places(position: Floats | None, n_rows: int) -> tuple[Floats, Ints]:
    """Return some positions, and which stands for each row's. Those far down share the last."""
    if position is None or np.isnan(position).all():
        return np.zeros(1), np.zeros(n_rows, int)
    places = np.unique(position[~np.isnan(position)])[:_POSITIONS]
    known = np.nan_to_num(position, nan=np.nanmedian(position))
    return places, places.searchsorted(known).clip(max=len(places) - 1)


def _by_column(tags: Tags, n_items: int) -> list[Effects]:
    members = sparse.csr_array(
        (np.ones(len(tags.tag)), (tags.owner, tags.tag)), (n_items, len(tags))
    )
    return [Effects.of(members[:, tags.column == column]) for column in np.unique(tags.column)]


def _tag_table(tags: Tags | None, n_items: int) -> sparse.csr_array:
    if tags is None or not len(tags):
        return sparse.csr_array((n_items, 1), dtype=np.float32)
    entries = np.ones(len(tags.tag), np.float32), (tags.owner, tags.tag)
    return sparse.csr_array(entries, (n_items, len(tags)))


def _factors(matrix: sparse.csr_array, shown: Events, seed: int) -> Floats:
    """Return the items' leading singular vectors, centred and of mean length 1 over impressions."""
    of_users, of_items = (
        1 / np.sqrt(np.bincount(own, minlength=size) + _FEW)
        for own, size in ((shown.user, shown.n_users), (shown.item, shown.n_items))
    )
    scaled = sparse.diags_array(of_users) @ matrix @ sparse.diags_array(of_items)
    _, strengths, vectors = randomized_svd(scaled, min(_FACTORS, *matrix.shape), random_state=seed)
    factors, share = vectors.T * strengths * of_items[:, None], 1 / of_items**2 - _FEW
    factors -= np.average(factors, 0, share)
    factors[share < 0.5] = 0
    length = np.sqrt(np.average(np.square(factors).sum(1), weights=share))
    return (factors / (length + 1e-12)).astype(np.float32)
