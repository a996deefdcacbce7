"""Fitting DancerCTR: the main effects and the attributes, and then their blend."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from recbole_dancer.arrays import Floats, Ints, Mask
from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.data.event_store.fitted import FittedEvents
from recbole_dancer.data.events import Events
from recbole_dancer.data.features import FeatureType, Tags
from recbole_dancer.data.time_policy import clock_without_pauses
from recbole_dancer.data.windows import default_horizon
from recbole_dancer.rankers.dancer_ctr.features import (
    ROWS_AT_ONCE,
    Impressions,
    item_trends,
    with_expected_clicks,
)
from recbole_dancer.rankers.dancer_ctr.limits import PairLimits
from recbole_dancer.rankers.dancer_ctr.state import (
    ATTRIBUTE_TABLES,
    HALF_LIVES,
    N_AGE_BINS,
    Blend,
    DancerCTRState,
    MainEffects,
    age_bins,
)
from recbole_dancer.rankers.solvers.conditional_logit import fit_conditional_logit
from recbole_dancer.rankers.solvers.random_effects import (
    Grouping,
    RandomEffects,
    fit_random_effects,
)

if TYPE_CHECKING:
    from recbole_dancer.models.training_set import TrainingSet

_HELD_OUT_SHARE = 0.2
_MAX_REGRESSION_ROWS = 200_000
_MIN_CLICKS = 20  # With fewer on either side of the cutoff, the blend keeps its prior.
_MIN_SCALE = 0.3  # A noisy calibration may shrink the main effects, but must not erase them.
_PINNING_PENALTY = 1e12  # It holds a weight at its prior.

_TAG_COLUMN_TYPES: tuple[FeatureType, ...] = ("category", "number")
_MAX_EFFECT_TAGS = 5000
_MAX_PREFERENCE_TAGS = 200
_N_FACTORS = 16
_MAX_POSITIONS = 30
_PSEUDO_IMPRESSIONS = 10  # They keep a rare user or item from having much say in the factors.

# Variances of log odds
_FREE_USER_VARIANCE = 15.0
_INTERCEPT_VARIANCE = 100.0
_MIN_ITEM_VARIANCE = 0.05

_BLEND_PRIOR = Blend(
    intercept=0.0,
    user=1.0,
    item=1.0,
    trends=np.array([0.2, 0.2]),
    preferences=np.tile([0.3, 0.0], (len(ATTRIBUTE_TABLES), 1)),
)
_BLEND_PENALTY = Blend(
    intercept=10.0,
    user=30.0,
    item=30.0,
    trends=np.array([10.0, 10.0]),
    preferences=np.tile([0.3, 10.0], (len(ATTRIBUTE_TABLES), 1)),
)


@dataclass(frozen=True)
class _ImpressionLog:
    """Impressions in order of time."""

    events: Events
    """Each event's weight is 1 for a click, and otherwise 0."""
    position: Floats | None

    def __len__(self) -> int:
        return len(self.events)

    @property
    def clicked(self) -> Floats:
        return self.events.weights

    def take(self, rows: Ints | Mask | slice) -> "_ImpressionLog":
        position = None if self.position is None else self.position[rows]
        return _ImpressionLog(self.events.take(rows), position)


class _ItemTags(NamedTuple):
    """The catalogue's commonest tags: many that get an effect, and fewer that users can prefer."""

    for_effects: Tags
    for_preferences: Tags


def fit_state(data: "TrainingSet") -> DancerCTRState:
    """Fit DancerCTR in two steps: the blend's weights, and then the terms that it blends.

    The blend is fitted on the last impressions, with terms from the earlier ones. The terms are
    then fitted again on all impressions.
    """
    log = _impression_log(data)
    limits = PairLimits.from_log(log.events)
    log = log.take(limits.is_counted(log.events))
    horizon = default_horizon(log.events)
    tags = None
    if data.catalogue:
        tags = _ItemTags(
            for_effects=data.catalogue.tags(_TAG_COLUMN_TYPES, _MAX_EFFECT_TAGS),
            for_preferences=data.catalogue.tags(_TAG_COLUMN_TYPES, _MAX_PREFERENCE_TAGS),
        )

    blend = _BLEND_PRIOR.to_vector()
    cutoff = len(log) - min(int(_HELD_OUT_SHARE * len(log)), _MAX_REGRESSION_ROWS)
    if min(log.clicked[:cutoff].sum(), log.clicked[cutoff:].sum()) >= _MIN_CLICKS:
        blend = _fit_blend(
            _fit_terms(log.take(slice(cutoff)), tags, horizon, limits, data.seed),
            held_out=log.take(slice(cutoff, None)),
        )
    return replace(_fit_terms(log, tags, horizon, limits, data.seed), blend=blend)


def _impression_log(data: "TrainingSet") -> _ImpressionLog:
    """Return the training rows in order of time. Ties, and rows without times, are shuffled."""
    rows = data.rows
    time = np.zeros(len(rows)) if data.time is None else data.time
    order = np.lexsort((np.random.default_rng(data.seed).random(len(rows)), time))
    clock = clock_without_pauses(time[order])
    events = Events(
        user=rows.user,
        item=rows.item,
        time=clock.to_clock_time(time),
        n_users=rows.n_users,
        n_items=len(data.catalogue) if data.catalogue else rows.n_items,
        weight=rows.rating,
        clock=clock,
    )
    return _ImpressionLog(events, data.position).take(order)


def _fit_terms(
    log: _ImpressionLog, tags: _ItemTags | None, horizon: float, limits: PairLimits, seed: int
) -> DancerCTRState:
    """Return a state that is fitted to these impressions, but still has the prior blend."""
    events = log.events
    shape = (events.n_users, events.n_items)
    effects = _fit_main_effects(log, None if tags is None else tags.for_effects, horizon)
    expected_clicks = effects.expected_clicks(events.user, events.item, log.position)
    annotated = with_expected_clicks(events, expected_clicks)
    residuals = Impressions.from_events(annotated).residuals()

    clicks = sparse.csr_array((log.clicked, (events.user, events.item)), shape)
    click_factors = _item_factors(clicks, events, seed)
    residual_factors = _item_factors(residuals.surplus, events, seed)
    attributes = {
        "tags": _tag_table(None if tags is None else tags.for_preferences, events.n_items),
        "by_clicks": sparse.csr_array(click_factors),
        "by_residuals": sparse.csr_array(residual_factors),
    }
    half_lives = [half_life * horizon for half_life in HALF_LIVES]
    return DancerCTRState(
        effects=effects,
        attributes=attributes,
        item_embeddings=click_factors,
        impressions=FittedEvents.with_sums(annotated, half_lives, limits),
        blend=_BLEND_PRIOR.to_vector(),
    )


def _fit_main_effects(log: _ImpressionLog, tags: Tags | None, horizon: float) -> MainEffects:
    """Fit the effects of items, ages and positions within users, and then those of the users."""
    events = log.events
    first_shown = earliest_per_group(events.item, events.time, events.n_items)
    age_bin = age_bins(events.time - first_shown[events.item], horizon)
    positions, position_bin = _bin_positions(log.position, len(log))
    click_rate = (log.clicked.sum() + 0.5) / (len(log) + 1)
    mean_logit = np.log(click_rate / (1 - click_rate))
    offsets = np.full(len(log), mean_logit)

    # Who is shown an item is no accident, so items are first compared within each user, whose level
    # is left nearly free. Where most users have a row or two, that would leave nothing to compare.
    has_long_histories = np.median(np.bincount(events.user)[events.user]) > 2
    user_variance = _FREE_USER_VARIANCE if has_long_histories else None
    free_users = RandomEffects.one_per_entity(events.n_users, user_variance)
    by_item = RandomEffects.one_per_entity(events.n_items)
    by_tag = [] if tags is None else _effects_by_column(tags, events.n_items)
    by_position = RandomEffects.one_per_entity(len(positions))
    by_age = RandomEffects.one_per_entity(N_AGE_BINS)
    groupings = [
        Grouping(events.user, [free_users]),
        Grouping(events.item, [*by_tag, by_item]),
        Grouping(position_bin, [by_position]),
        Grouping(age_bin, [by_age]),
    ]
    fit_random_effects(log.clicked, offsets, groupings)
    item_effects = np.sum([effects.entity_totals for effects in (*by_tag, by_item)], axis=0)
    age_effects = by_age.values - by_age.values[age_bin].mean()
    position_effects = by_position.values - by_position.values[position_bin].mean()

    # Those effects are too large beside users' effects that are shrunk, so they are scaled down.
    row_effects = item_effects[events.item] + age_effects[age_bin] + position_effects[position_bin]
    scale = _fit_scale(log.clicked, row_effects, offsets)
    overall = RandomEffects.one_per_entity(1, _INTERCEPT_VARIANCE)
    by_user = RandomEffects.one_per_entity(events.n_users)
    groupings = [Grouping(np.zeros(len(log), int), [overall]), Grouping(events.user, [by_user])]
    fit_random_effects(log.clicked, offsets + scale * row_effects, groupings)
    return MainEffects(
        intercept=float(mean_logit + overall.values[0]),
        users=by_user.values,
        items=scale * item_effects,
        ages=scale * age_effects,
        positions=np.array([positions, scale * position_effects]),
        user_variance=float(by_user.variance),
        item_variance=float(max(scale**2 * by_item.variance, _MIN_ITEM_VARIANCE)),
        first_shown=first_shown,
        horizon=float(horizon),
    )


def _fit_blend(state: DancerCTRState, held_out: _ImpressionLog) -> Floats:
    """Return the `Blend` vector under which the state best predicts later impressions."""
    effects = state.effects
    user = held_out.events.user
    item = held_out.events.item
    recent_trends = item_trends(state, state.impressions.counts).recent
    columns = [
        np.ones(len(held_out)),
        effects.users[user],
        effects.items[item],
        *recent_trends[:, item],
        *_preference_terms(state, user, item),
    ]
    offsets = effects.intercept + effects.of_ages(held_out.events.time - effects.first_shown[item])
    if held_out.position is not None:
        offsets += effects.of_positions(held_out.position)
    return _fit_logistic(
        held_out.clicked,
        np.column_stack(columns),
        offsets,
        prior=_BLEND_PRIOR.to_vector(),
        penalty=_BLEND_PENALTY.to_vector(),
    )


def _preference_terms(state: DancerCTRState, user: Ints, item: Ints) -> list[Floats]:
    """Return each row's user's preference for its item, for each attribute table and precision."""
    residuals = Impressions.from_events(state.impressions.events).residuals()
    terms: list[Floats] = []
    for name in ATTRIBUTE_TABLES:
        attributes = state.attributes[name]
        blocks = []
        for rows in np.array_split(np.arange(len(user)), len(user) // ROWS_AT_ONCE + 1):
            by_precision = residuals.of_users(user[rows]).preferences(attributes)
            of_items = attributes[item[rows]]
            blocks.append([of_items.multiply(liking).sum(axis=1) for liking in by_precision])
        terms.extend(np.hstack(blocks))
    return terms


def _fit_scale(clicked: Floats, effects: Floats, offsets: Floats) -> float:
    """Return the factor, at most 1, by which to shrink effects so that they are calibrated.

    It is the slope in: log odds of a click = offset + slope * effect + intercept. `effects` has
    each row's fitted effects, summed, and `offsets` has the part of its log odds that stays fixed.
    """
    sample = slice(None, None, len(effects) // _MAX_REGRESSION_ROWS + 1)
    design = np.column_stack([effects, np.ones(len(effects))])[sample]
    scale, _ = _fit_logistic(
        clicked[sample], design, offsets[sample], prior=np.array([1.0, 0.0]), penalty=np.ones(2)
    )
    return float(np.clip(scale, _MIN_SCALE, 1))


def _fit_logistic(
    clicked: Floats, design: Floats, offsets: Floats, prior: Floats, penalty: Floats
) -> Floats:
    """Return the weights of a penalised logistic regression on (rows, columns) `design`.

    It is fitted as a choice between a click and no click, whose features are all 0. The offsets are
    one more column, whose weight a huge penalty holds at 1.
    """
    design = np.column_stack([design, offsets])
    weights = fit_conditional_logit(
        features=np.stack([design, np.zeros_like(design)], axis=1),
        is_offered=np.ones((len(clicked), 2), bool),
        positives=np.column_stack([clicked, 1 - clicked]),
        prior=np.append(prior, 1),
        penalty=np.append(penalty, _PINNING_PENALTY),
    )
    return weights[:-1]


def _bin_positions(position: Floats | None, n_rows: int) -> tuple[Floats, Ints]:
    """Return the positions that get an effect, and each row's index among them.

    Positions far down the list share the last effect. An unknown one counts as the median.
    """
    if position is None or np.isnan(position).all():
        return np.zeros(1), np.zeros(n_rows, int)
    positions = np.unique(position[~np.isnan(position)])[:_MAX_POSITIONS]
    filled = np.nan_to_num(position, nan=np.nanmedian(position))
    return positions, positions.searchsorted(filled).clip(max=len(positions) - 1)


def _effects_by_column(tags: Tags, n_items: int) -> list[RandomEffects]:
    """Return a set of tag effects for each column of the catalogue, each with its own variance."""
    entries = (np.ones(len(tags.tag)), (tags.owner, tags.tag))
    membership = sparse.csr_array(entries, (n_items, len(tags)))
    return [
        RandomEffects.from_membership(membership[:, tags.column == column])
        for column in np.unique(tags.column)
    ]


def _tag_table(tags: Tags | None, n_items: int) -> sparse.csr_array:
    """Return an (items, tags) matrix of ones. Without tags, it has one empty column."""
    if tags is None or not len(tags):
        return sparse.csr_array((n_items, 1), dtype=np.float32)
    entries = (np.ones(len(tags.tag), np.float32), (tags.owner, tags.tag))
    return sparse.csr_array(entries, (n_items, len(tags)))


def _item_factors(matrix: sparse.csr_array, shown: Events, seed: int) -> Floats:
    """Return (items, factors) from the truncated SVD of a (users, items) matrix.

    Rows and columns are first divided by the root of their number of impressions. Averaged over the
    impressions, the factors have a mean of 0 and a squared length of 1.
    """
    user_impressions = np.bincount(shown.user, minlength=shown.n_users)
    item_impressions = np.bincount(shown.item, minlength=shown.n_items)
    user_scales = 1 / np.sqrt(user_impressions + _PSEUDO_IMPRESSIONS)
    item_scales = 1 / np.sqrt(item_impressions + _PSEUDO_IMPRESSIONS)
    scaled = sparse.diags_array(user_scales) @ matrix @ sparse.diags_array(item_scales)
    n_factors = min(_N_FACTORS, *matrix.shape)
    _, singular_values, item_vectors = randomized_svd(scaled, n_factors, random_state=seed)

    factors = item_vectors.T * singular_values * item_scales[:, None]
    factors -= np.average(factors, axis=0, weights=item_impressions)
    factors[item_impressions == 0] = 0
    mean_square = np.average(np.square(factors).sum(axis=1), weights=item_impressions)
    return (factors / (np.sqrt(mean_square) + 1e-12)).astype(np.float32)
