"""How strongly would people have to favour rating what they like, for two models to swap places?

Propensities that are estimated from a log cannot see that preference, so a comparison under them
assumes that there is none. `LossByRating` defines its *strength*, and docs/methods/tipping-point.md
gives the method and its limits.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats, Mask
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS, Interval
from recbole_dancer.evaluation.intervals.seeds import widen_for_seeds
from recbole_dancer.evaluation.metrics.loss_by_rating import MAX_STRENGTH, LossByRating
from recbole_dancer.evaluation.metrics.names import display_name, smaller_is_better

_STRENGTHS = np.geomspace(1 / MAX_STRENGTH, MAX_STRENGTH, 401)  # 2.3% apart
_NO_PREFERENCE = np.ones(1)
_ROUNDING_ERROR = 1e-9  # as a share of a score
_ASSUMPTION = "All this may mislead if people favour rating both what they love and what they hate."


class ComparedModel(NamedTuple):
    """A model's name, and its losses on the test rows under each seed."""

    name: str
    runs: Sequence[LossByRating]

    @property
    def mean(self) -> LossByRating:
        return LossByRating.mean_of(self.runs)


class Crossing(TypedDict):
    """A strength at which two models change places."""

    strength: float
    interval: tuple[float | None, float | None]  # 95%. An end beyond the range searched is None.
    ahead_above: str  # the model that leads at strengths just above this one
    mean_rating: float  # over all cells, if this were the true strength
    effective_rows: float


class TippingPoint(TypedDict):
    """How the order of two models depends on the strength, as result.json holds it."""

    metric: str
    leader: str  # at a strength of 1, which the reported figures assume
    other: str
    lead: float  # at that strength, as a share of the larger score
    value: float | None  # the first crossing above 1, or failing that the nearest below
    interval: tuple[float | None, float | None] | None  # of that crossing
    crossings: list[Crossing]  # all of them, by rising strength
    clear_leads: dict[str, list[Interval]]  # by model, the strengths at which it clearly leads
    mean_rating: float  # over all cells, at a strength of 1
    effective_rows: float  # likewise
    summary: str


def find_tipping_point(first: ComparedModel, second: ComparedModel) -> TippingPoint:
    """Return the strengths at which two models, scored on the same rows, change places."""
    is_first_ahead = _lead(first.mean, second.mean, _NO_PREFERENCE)[0] >= 0
    leader = first if is_first_ahead else second
    other = second if is_first_ahead else first
    rows = leader.mean  # Ratings and weights are the same for both.
    lead = _lead(rows, other.mean, _STRENGTHS)
    low, high = _lead_intervals(leader, other, lead)
    has_enough_rows = rows.effective_rows(_STRENGTHS) >= MIN_EFFECTIVE_ROWS
    is_clear = {
        leader.name: has_enough_rows & (lead > 0) & (low > 0),
        other.name: has_enough_rows & (lead < 0) & (high < 0),
    }

    crossings: list[Crossing] = []
    for strength, rises in _zeros(lead):
        at_crossing = np.array([strength])
        crossing: Crossing = {
            "strength": strength,
            "interval": _unclear_range(strength, is_clear[leader.name] | is_clear[other.name]),
            "ahead_above": leader.name if rises else other.name,
            "mean_rating": float(rows.mean_ratings(at_crossing)[0]),
            "effective_rows": float(rows.effective_rows(at_crossing)[0]),
        }
        crossings.append(crossing)
    main = _main_crossing(crossings)

    point: TippingPoint = {
        "metric": rows.metric,
        "leader": leader.name,
        "other": other.name,
        "lead": _relative_gap(rows, other.mean),
        "value": main["strength"] if main else None,
        "interval": main["interval"] if main else None,
        "crossings": crossings,
        "clear_leads": {name: _ranges(is_ahead) for name, is_ahead in is_clear.items()},
        "mean_rating": float(rows.mean_ratings(_NO_PREFERENCE)[0]),
        "effective_rows": float(rows.effective_rows(_NO_PREFERENCE)[0]),
        "summary": f"{leader.name} and {other.name} score the same, whatever people rate.",
    }
    if lead.any():
        sentences = [_describe_order(point, rows), _describe_certainty(point, rows), _ASSUMPTION]
        point["summary"] = " ".join(sentences)
    return point


def _lead(model: LossByRating, other: LossByRating, strengths: Floats) -> Floats:
    """Return by how much the model is better than the other at each strength."""
    scores = model.scores(strengths)
    difference = scores - other.scores(strengths)
    difference[np.abs(difference) <= _ROUNDING_ERROR * scores] = 0
    return -difference if smaller_is_better(model.metric) else difference


def _relative_gap(model: LossByRating, other: LossByRating) -> float:
    """Return the gap between the two reported scores, as a share of the larger."""
    lower, higher = sorted(float(rows.scores(_NO_PREFERENCE)[0]) for rows in (model, other))
    return 1 - lower / higher if higher else 0.0


def _lead_intervals(leader: ComparedModel, other: ComparedModel, lead: Floats) -> Floats:
    """Return (2, strengths): the ends of the lead's paired 95% interval, over users and seeds."""
    rows = leader.mean
    leader_draws = rows.resampled_scores(_STRENGTHS)
    other_draws = other.mean.resampled_scores(_STRENGTHS)
    if leader_draws is None or other_draws is None or rows.n_users < MIN_USERS:
        return np.outer([-np.inf, np.inf], np.ones(len(lead)))
    sign = -1 if smaller_is_better(rows.metric) else 1
    over_users = np.quantile(sign * (leader_draws - other_draws), [0.025, 0.975], axis=1)
    pairs_of_runs = zip(leader.runs, other.runs, strict=False)
    lead_by_seed = np.array([_lead(*runs, _STRENGTHS) for runs in pairs_of_runs])
    intervals = [
        widen_for_seeds(value, (low, high), by_seed)
        for value, low, high, by_seed in zip(lead, *over_users, lead_by_seed.T, strict=True)
    ]
    return np.transpose(intervals)


def _zeros(lead: Floats) -> list[tuple[float, bool]]:
    """Return each strength at which the lead changes sign, and whether it rises there."""
    log_strength = np.log(_STRENGTHS[lead != 0])
    lead = lead[lead != 0]
    zeros = []
    for before in np.flatnonzero(np.diff(np.sign(lead))):
        share = lead[before] / (lead[before] - lead[before + 1])
        step = log_strength[before + 1] - log_strength[before]
        zeros.append((float(np.exp(log_strength[before] + share * step)), bool(lead[before] < 0)))
    return zeros


def _unclear_range(strength: float, is_clear: Mask) -> tuple[float | None, float | None]:
    """Return the nearest strengths below and above this one at which the order is clear."""
    clear = _STRENGTHS[is_clear].tolist()
    below = max((value for value in clear if value < strength), default=None)
    above = min((value for value in clear if value > strength), default=None)
    return below, above


def _ranges(is_marked: Mask) -> list[Interval]:
    """Return the first and last strength of each run of marked ones."""
    edges = np.flatnonzero(np.diff(is_marked, prepend=False, append=False))
    return [
        (float(_STRENGTHS[start]), float(_STRENGTHS[stop - 1]))
        for start, stop in edges.reshape(-1, 2)
    ]


def _main_crossing(crossings: Sequence[Crossing]) -> Crossing | None:
    """Return the first crossing above 1, where people are usually found, or else the last below."""
    for crossing in crossings:
        if crossing["strength"] >= 1:
            return crossing
    return crossings[-1] if crossings else None


def _describe_order(point: TippingPoint, rows: LossByRating) -> str:
    """Return sentences on who leads, and on what it would take to change that."""
    other = point["other"]
    top_item = f"an item that they would give {rows.top:g}"
    bottom_item = f"one that they would give {rows.bottom:g}"
    sentences = [
        f"{point['leader']} is {point['lead']:.1%} ahead of {other} in "
        f"{display_name(point['metric'])} on the test rows, which assumes that liking an item "
        "makes nobody more likely to rate it."
    ]
    main = _main_crossing(point["crossings"])
    if main and main["strength"] >= 1:
        sentences.append(
            f"{other} takes the lead if people are {_format(main['strength'])} times "
            f"as likely to rate {top_item} as {bottom_item}. That factor is the tipping point. "
            "At it, ratings of randomly shown items would "
            f"average {main['mean_rating']:.2f}, against "
            f"{point['mean_rating']:.2f} at a factor of 1."
        )
    else:
        sentences.append(
            f"It stays ahead even if people are more likely, by a factor of up to {MAX_STRENGTH}, "
            f"to rate {top_item} than {bottom_item}."
        )
    if main and main["strength"] < 1:
        sentences.append(
            f"{other} leads only if people favour rating what they dislike, which is a factor "
            f"below 1. The tipping point is {_format(main['strength'])}, where 1 means no bias."
        )
    further = [
        _format(crossing["strength"]) for crossing in point["crossings"] if crossing is not main
    ]
    if further:
        sentences.append(f"The two also change places at a factor of {' and '.join(further)}.")
    return " ".join(sentences)


def _describe_certainty(point: TippingPoint, rows: LossByRating) -> str:
    """Return a sentence on the strengths at which the order is more than chance."""
    effective_rows = f"{point['effective_rows']:,.0f} effective rows"
    clauses = [
        f"{name} is clearly ahead {' and '.join(map(_format_range, ranges))}"
        for name, ranges in point["clear_leads"].items()
        if ranges
    ]
    if clauses:
        return f"Allowing for chance (95%, {effective_rows}), {', and '.join(clauses)}."
    if rows.n_users < MIN_USERS:
        return f"But {rows.n_users} users are too few to tell any of this from chance."
    return f"But this may be chance: on {effective_rows}, neither is clearly ahead at any factor."


def _format_range(strengths: Interval) -> str:
    """Return a range of strengths in words, without an end that is only the search's own."""
    low, high = strengths
    is_open_below = low == _STRENGTHS[0]
    is_open_above = high == _STRENGTHS[-1]
    if is_open_below and is_open_above:
        return "at every factor"
    if is_open_below:
        return f"up to a factor of {_format(high)}"
    if is_open_above:
        return f"from a factor of {_format(low)}"
    return f"from a factor of {_format(low)} to {_format(high)}"


def _format(strength: float) -> str:
    """Return a strength to two significant digits, or to three if it would pass for 1."""
    rounded = float(f"{strength:.2g}")
    return f"{strength:.3g}" if rounded == 1 else f"{rounded:g}"
