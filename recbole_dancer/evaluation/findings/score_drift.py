"""Do plain offline scores drift away from reweighted ones? The answer needs no training.

Two *probes*, which are fixed lists for all users, are scored on a series of dates. Items chosen for
being high in some rows score high in those rows by luck alone, so each half of the users is offered
the lists that the other half chose, under item weights fitted to that half alone. A gap that steady
demand would also open does not count as drift.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.finding import (
    Finding,
    answer_from_interval,
    more_data_advice,
)
from recbole_dancer.evaluation.findings.saturation import Saturation
from recbole_dancer.evaluation.intervals.estimates import (
    MIN_EFFECTIVE_ROWS,
    Change,
    Estimate,
    Interval,
    bootstrap,
)
from recbole_dancer.evaluation.metrics.leave_one_out import constant_list_score, list_gains
from recbole_dancer.evaluation.reweighting import Reweighting, interaction_matrix, item_distribution
from recbole_dancer.io.values.times import format_date
from recbole_dancer.wording import format_change

NEGLIGIBLE = (-0.1, 0.1)  # the plain score over the reweighted one, less 1
PROBES = ("Top items back then", "Items that rose most")
_PROBE_PHRASES = dict(zip(PROBES, ("top items of that date", "fastest-rising items"), strict=True))
_MEANING_OF_DRIFT = (
    "Which items are popular has changed, so test scores from different dates cannot be compared. "
    "Models that are tested on the same dates still can."
)
_ADVICE_ON_DRIFT = (
    "Drift is usual where items come and go, and needs no action. If a campaign is the cause, name "
    "it with --promotions."
)

_LIST_LENGTH = 10
_N_DATES = 7
_MAX_ROWS = 500_000  # A larger log is probed on a sample of its users.
_MIN_USERS = 20  # in each half, by the reference date


class ScoreLine(TypedDict, total=False):
    """One recommender's plain and reweighted scores, by date."""

    name: str
    exact: bool
    items: list[str]
    plain: list[float]
    plain_interval: list[Interval | None]
    plain_change: Change
    reweighted: list[float]
    reweighted_interval: list[Interval | None]
    reweighted_change: Change


class ScoreSeries(TypedDict, total=False):
    """The probes' scores by date, for a chart. It is empty if the log allows no estimate."""

    reference: str
    dates: list[str]
    metric: str
    negligible: list[float]
    share_of_users: float
    recommenders: list[ScoreLine]


class _Probe(NamedTuple):
    """A fixed list, and its scores on each date from the reference on."""

    name: str
    gains: list[Floats]  # per half of the users: what each item scores in that half's list
    plain: list[Estimate]
    reweighted: list[Estimate]


def score_drift(
    log: Log, reference: float | None = None, seed: int = 0
) -> tuple[Finding, ScoreSeries]:
    """Say whether offline scores have drifted since a reference time, and give them by date.

    By default the reference is the log's median time.
    """
    if log.time is None:
        return Finding.inapplicable("The log has no times, so scores cannot be followed."), {}
    if reference is None:
        reference = float(np.median(log.time))
    if reference >= log.time.max():
        reason = "No row is later than the reference date. Choose an earlier one."
        return Finding.unclear(reason), {}

    share_of_users = min(1.0, _MAX_ROWS / len(log))
    draw = np.random.default_rng(seed).random(log.n_users)[log.user]
    is_sampled = draw < share_of_users
    is_first_half = draw < share_of_users / 2
    halves = [log.take(is_first_half), log.take(is_sampled & ~is_first_half)]
    n_early_users = [len(np.unique(half.user[half.time_or_zero <= reference])) for half in halves]
    if min(n_early_users) < _MIN_USERS:
        reason = (
            f"Too few users had an item by the reference date. It takes about {2 * _MIN_USERS}: "
            "choose a later one, or add users."
        )
        return Finding.unclear(reason), {}

    dates = np.linspace(reference, log.time.max(), _N_DATES)
    probes = _score_probes(halves, reference, dates)
    saturation = Saturation.from_log(log.take(is_sampled), reference)
    # "no" needs both probes to say so, and "yes" either.
    worst = max((_probe_finding(probe, halves, saturation) for probe in probes), key=_severity)
    summary = f"Since {format_date(reference)[:10]}, {worst.summary}"
    if worst.answer == "yes":
        summary = f"{_MEANING_OF_DRIFT} {summary} {_ADVICE_ON_DRIFT}"
    finding = replace(worst, summary=summary)
    series = ScoreSeries(
        reference=format_date(reference),
        dates=[format_date(date) for date in dates],
        metric=f"hit@{int(probes[0].gains[0].sum())}",
        negligible=list(NEGLIGIBLE),
        share_of_users=share_of_users,
        recommenders=[_score_line(probe) for probe in probes],
    )
    return finding, series


def _score_probes(halves: Sequence[Log], reference: float, dates: Floats) -> list[_Probe]:
    """Score each probe on each date, with each half of the users offered the other half's list."""
    gains_by_half = [_probe_gains(other_half, reference) for other_half in reversed(halves)]
    probes = [
        _Probe(name, gains, plain=[], reweighted=[])
        for name, *gains in zip(PROBES, *gains_by_half, strict=True)
    ]
    for date in dates:
        fits = [Reweighting.fit(half, reference, until=date) for half in halves]
        for probe in probes:
            plain = []
            reweighted = []
            for fit, gains in zip(fits, probe.gains, strict=True):
                plain.append(constant_list_score(fit.interactions, gains))
                reweighted.append(constant_list_score(fit.drawable, gains, fit.weights))
            probe.plain.append(_pooled(*plain))
            probe.reweighted.append(_pooled(*reweighted))
    return probes


def _probe_gains(log: Log, reference: float) -> list[Floats]:
    """Return each item's hit gain in two lists: the top items then, and those that rose most since.

    Items that are newer than the reference time are left out, as any weights would score them 0.
    """
    then = item_distribution(interaction_matrix(log, reference))
    now = item_distribution(interaction_matrix(log))
    length = int(np.clip(np.count_nonzero(then) // 4, 1, _LIST_LENGTH))
    # A rise is measured against its noise, or popular items would fill the list by luck.
    rise = np.divide(now - then, np.sqrt(now), out=np.full(len(now), -np.inf), where=then > 0)
    lists = [np.argsort(-scores, kind="stable")[:length] for scores in (then, rise)]
    return [list_gains(items, log.n_items) for items in lists]


def _pooled(first: Estimate, second: Estimate) -> Estimate:
    """Return one estimate over the users of two, which have different users of one log."""
    return Estimate(first.numerator + second.numerator, first.denominator + second.denominator)


def _score_line(probe: _Probe) -> ScoreLine:
    return {
        "name": probe.name,
        "plain": [score.value for score in probe.plain],
        "reweighted": [score.value for score in probe.reweighted],
    }


def _probe_finding(probe: _Probe, halves: Sequence[Log], saturation: Saturation) -> Finding:
    """Say whether a fixed list's latest plain score differs from its reweighted one.

    The effect is the plain score over the reweighted one, less 1.
    """
    name = _PROBE_PHRASES[probe.name]
    at_reference = probe.plain[0]
    plain = probe.plain[-1]
    reweighted = probe.reweighted[-1]
    n_rows = sum(gains[half.item].sum() for half, gains in zip(halves, probe.gains, strict=True))
    if n_rows < MIN_EFFECTIVE_ROWS or not at_reference.value or not reweighted.value:
        return Finding.unclear(
            f"too few rows are on the {name} to compare their scores. It takes "
            f"{MIN_EFFECTIVE_ROWS}, and some by the reference date: a longer log would settle it."
        )

    # Weights refitted to a resample would follow its score at the reference, so the reweighted
    # score varies as that one does. Holding the weights fixed would hide nearly all of the noise.
    def resampled_effect(now: Floats, then: Floats) -> Floats:
        return now / then.clip(min=1e-12) * at_reference.value / reweighted.value - 1

    interval = bootstrap(resampled_effect, [plain, at_reference], level=1 - 0.05 / len(PROBES))
    assert interval is not None
    steady_range = saturation.explained_range(probe.gains[0] + probe.gains[1])
    return _judge_gap(name, plain.value / reweighted.value - 1, interval, steady_range)


def _judge_gap(name: str, effect: float, interval: Interval, steady_range: Interval) -> Finding:
    """Say whether the relative gap between a list's plain and reweighted scores shows drift.

    It must be clearly beyond `steady_range`, the gaps that steady demand could also open.
    """
    low, high = interval
    summary = (
        f"a fixed list of the {name} scores {abs(effect):.0%} "
        f"{'higher' if effect > 0 else 'lower'} in a plain offline test than in a reweighted one "
        f"({format_change(low)} to {format_change(high)})."
    )
    answer = answer_from_interval(interval, NEGLIGIBLE)
    steady_low, steady_high = steady_range
    explained = (steady_low + NEGLIGIBLE[0], steady_high + NEGLIGIBLE[1])
    if answer == "yes" and answer_from_interval(interval, explained) != "yes":
        steady_gap = steady_high if effect > 0 else steady_low
        reason = (
            "That does not show a change in what users choose. The test counts a user's item once "
            "and users run out of popular items, so steady demand could open a gap of up to "
            f"{format_change(steady_gap)}. "
            f"This one is not clearly {100 * NEGLIGIBLE[1]:.0f} percentage "
            "points beyond that."
        )
        return Finding("unclear", effect, interval, f"{summary} {reason}")
    summary += f" A gap within {NEGLIGIBLE[1]:.0%} counts as no drift."
    if answer == "unclear":
        summary += " " + more_data_advice(abs(effect), interval, NEGLIGIBLE[1], "users")
    return Finding(answer, effect, interval, summary)


def _severity(finding: Finding) -> tuple[int, float]:
    """Return a key that sorts findings from "no" to "yes", and then by the size of the effect."""
    size = -1.0 if finding.effect is None else abs(finding.effect)
    return ("no", "unclear", "yes").index(finding.answer), size
