"""Do plain offline scores drift away from reweighted ones? An answer that trains nothing.

Two constant recommenders probe the log. Items chosen for being high in some rows score high in
those rows by luck alone, so each half of the users is offered the lists that the other half chose,
under item weights of its own. A gap that steady demand would also open does not count as drift.
"""

from dataclasses import replace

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

NEGLIGIBLE = (-0.1, 0.1)  # the plain score over the reweighted one, less 1
PROBES = ("Top items back then", "Items that rose most")

_LIST_LENGTH = 10
_DATES = 7
_MAX_ROWS = 500_000  # a larger log is probed on a sample of its users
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
    """Empty where the log allows no estimate."""

    reference: str
    dates: list[str]
    metric: str
    negligible: list[float]
    share_of_users: float
    recommenders: list[ScoreLine]


def score_drift(
    log: Log, reference: float | None = None, seed: int = 0
) -> tuple[Finding, ScoreSeries]:
    """The finding, and the scores by date for `drift_chart`, which are empty without an estimate.

    The reference is the log's median time by default.
    """
    if log.time is None:
        return Finding.inapplicable("The log has no times, so scores cannot be followed."), {}
    reference = float(np.median(log.time)) if reference is None else reference
    if reference >= log.time.max():
        return Finding.unclear(
            "No row is later than the reference date. Choose an earlier one."
        ), {}
    share, draw = min(1.0, _MAX_ROWS / len(log)), np.random.default_rng(seed).random(log.n_users)
    halves = [
        log.take(((low <= draw) & (draw < low + share / 2))[log.user]) for low in (0, share / 2)
    ]
    if (
        min(len(np.unique(half.user[half.time_or_zero <= reference])) for half in halves)
        < _MIN_USERS
    ):
        return Finding.unclear(
            f"Too few users had an item by the reference date. It takes about {2 * _MIN_USERS}: "
            "choose a later one, or add users."
        ), {}

    dates = np.linspace(reference, log.time.max(), _DATES)
    lists = [_probes(other, reference) for other in reversed(halves)]
    scores = [_scores(halves, lists, reference, date) for date in dates]
    saturation = Saturation.from_log(log.take((draw < share)[log.user]), reference)
    findings = []
    lines: list[ScoreLine] = []
    for probe, name in enumerate(PROBES):
        plain, reweighted = zip(*(at_date[probe] for at_date in scores), strict=True)
        rows = sum(gains[probe][half.item].sum() for half, gains in zip(halves, lists, strict=True))
        steady = saturation.explained_range(lists[0][probe] + lists[1][probe])
        findings.append(_finding(name, plain[0], plain[-1], reweighted[-1], rows, steady))
        lines.append({
            "name": name,
            "plain": [score.value for score in plain],
            "reweighted": [score.value for score in reweighted],
        })  # fmt: skip
    series: ScoreSeries = {
        "reference": format_date(reference),
        "dates": [format_date(date) for date in dates],
        "metric": f"hit@{int(lists[0][0].sum())}",
        "negligible": list(NEGLIGIBLE),
        "share_of_users": share,
        "recommenders": lines,
    }
    # "no" needs both probes to say so, and "yes" either.
    worst = max(findings, key=lambda f: (("no", "unclear", "yes").index(f.answer), _size(f)))
    return replace(worst, summary=f"Since {format_date(reference)[:10]}: {worst.summary}"), series


def _probes(log: Log, reference: float) -> list[Floats]:
    """Each probe's gains. Newer items are left out, as any weights would score them 0."""
    then, now = (
        item_distribution(interaction_matrix(log, reference)),
        item_distribution(interaction_matrix(log)),
    )
    length = int(np.clip(np.count_nonzero(then) // 4, 1, _LIST_LENGTH))
    # A rise is measured against its noise, or popular items would fill the list by luck.
    rise = np.divide(now - then, np.sqrt(now), out=np.full(len(now), -np.inf), where=then > 0)
    merits = then, rise
    return [list_gains(np.argsort(-m, kind="stable")[:length], log.n_items) for m in merits]


def _scores(
    halves: list[Log], lists: list[list[Floats]], reference: float, date: float
) -> list[tuple[Estimate, Estimate]]:
    """Per probe, its plain and its reweighted score over both halves."""
    fits = [Reweighting.fit(half, reference, until=date) for half in halves]

    def pooled(gains: tuple[Floats, ...], weighted: bool) -> Estimate:
        first, second = (
            constant_list_score(fit.drawable, own, fit.weights)
            if weighted
            else constant_list_score(fit.interactions, own)
            for fit, own in zip(fits, gains, strict=True)
        )
        return Estimate(first.numerator + second.numerator, first.denominator + second.denominator)

    return [(pooled(gains, False), pooled(gains, True)) for gains in zip(*lists, strict=True)]


def _finding(
    name: str, then: Estimate, plain: Estimate, reweighted: Estimate, rows: float, steady: Interval
) -> Finding:
    if rows < MIN_EFFECTIVE_ROWS or not then.value or not reweighted.value:
        return Finding.unclear(
            f"too few rows are on the {name.lower()} to compare their scores. It takes "
            f"{MIN_EFFECTIVE_ROWS}, and some by the reference date: a longer log would settle it."
        )
    # Weights refitted to a resample would follow its score at the reference, so the reweighted
    # score varies as that one does. Holding the weights fixed would hide nearly all of the noise.
    interval = bootstrap(
        lambda now, before: now / before.clip(1e-12) * then.value / reweighted.value - 1,
        [plain, then],
        level=1 - 0.05 / len(PROBES),
    )
    assert interval is not None
    low, high = interval
    effect = plain.value / reweighted.value - 1
    summary = (
        f"a fixed list of the {name.lower()} scores {abs(effect):.0%} "
        f"{'higher' if effect > 0 else 'lower'} in a plain offline test than in a reweighted one "
        f"({low:+.0%} to {high:+.0%})."
    )
    answer = answer_from_interval(interval, NEGLIGIBLE)
    explained = (steady[0] + NEGLIGIBLE[0], steady[1] + NEGLIGIBLE[1])
    if answer == "yes" and answer_from_interval(interval, explained) != "yes":
        steady_gap = steady[1] if effect > 0 else steady[0]
        reason = (
            "That does not show a change in what users choose. The test counts a user's item once "
            "and users run out of popular items, so steady demand could open a gap of up to "
            f"{steady_gap:+.0%}. This one is not clearly {100 * NEGLIGIBLE[1]:.0f} percentage "
            "points beyond that."
        )
        return Finding("unclear", effect, interval, f"{summary} {reason}")
    summary += f" A gap within {NEGLIGIBLE[1]:.0%} counts as none."
    if answer == "unclear":
        summary += " " + more_data_advice(abs(effect), interval, NEGLIGIBLE[1], "users")
    return Finding(answer, effect, interval, summary)


def _size(finding: Finding) -> float:
    return -1.0 if finding.effect is None else abs(finding.effect)
