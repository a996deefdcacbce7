"""`drift`: offline scores at a series of dates, plain and reweighted."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recbole_dancer.arrays import Floats, Ints
from recbole_dancer.data.campaigns import find_campaigns
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.findings.model_order import order_change_finding
from recbole_dancer.evaluation.findings.score_drift import ScoreLine, score_drift
from recbole_dancer.evaluation.intervals.estimates import (
    MIN_EFFECTIVE_ROWS,
    Change,
    Estimate,
    Interval,
)
from recbole_dancer.evaluation.metrics.leave_one_out import constant_list_score, list_gains
from recbole_dancer.evaluation.reweighting import (
    ItemWeights,
    Reweighting,
    interaction_matrix,
    item_distribution,
)
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.values.times import format_date
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.campaigns import describe_campaign
from recbole_dancer.workflows.drift.later import later_scores
from recbole_dancer.workflows.drift.leave_one_out import LeaveOneOut
from recbole_dancer.workflows.drift.result import DriftResult, DriftSummary, ItemCurves
from recbole_dancer.workflows.drift.settings import DriftSettings
from recbole_dancer.workflows.reweight import describe_log, warn_of_poor_weights

GIVEN_LIST, CAMPAIGN_LIST = "Given items", "Campaign items"

_PLOTTED_ITEMS, _PLOTTED_DATES = 7, 40

Scores = dict[str, tuple[Estimate, Estimate]]  # per recommender: plain, reweighted


@dataclass(frozen=True)
class _Plan:
    protocol: LeaveOneOut
    reference: float
    n_items: int | None
    lists: dict[str, Ints]  # the constant recommenders
    rounds: int


def measure_drift(
    source: DataSource, asked: DriftSettings, user_settings: UserSettings, workers: Workers
) -> DriftResult:
    started, (name, k) = time.perf_counter(), asked.metric_parts()
    with recording("drift") as record:
        protocol = LeaveOneOut.open(source, asked.models, user_settings, (name, k))
        pairs, loaded = protocol.pairs, time.perf_counter()
        campaigns = [] if pairs.time is None else find_campaigns(pairs)
        reference = asked.reference_in(pairs, campaigns)
        moments = asked.moments(pairs, reference)
        promoted = list(dict.fromkeys(c.item for c in campaigns if c.end > reference))
        lists = {GIVEN_LIST: asked.listed_items(pairs), CAMPAIGN_LIST: np.array(promoted[:k])}
        plan = _Plan(
            protocol,
            reference,
            user_settings.reweight_items,
            lists={label: items for label, items in lists.items() if len(items)},
            rounds=asked.rounds_for(len(np.unique(pairs.user[pairs.time_or_zero <= reference]))),
        )
        scores, weights = zip(*workers.gather(_at_date, plan, list(moments)), strict=True)
        warn_of_poor_weights(weights[-1], plan.n_items)
        finding, probes = score_drift(protocol.events, reference, protocol.seed)
        later = later_scores(source, protocol.models, user_settings, k)
    dates = [format_date(moment) for moment in moments]
    summary: DriftSummary = {
        **record,
        "reference": dates[0],
        "metric": f"{name.lower()}@{k}",
        "rounds": plan.rounds,
        "reweight_items": plan.n_items,
        "data": describe_log(pairs, source, reference),
        "findings": {
            "drift": finding.summarise(),
            "order": _order(dates, scores, weights).summarise(),
        },
        "dates": dates,
        "recommenders": [_line(label, scores, plan) for label in scores[0]],
        "weights": weights,
        "campaigns": [
            describe_campaign(campaign, pairs, protocol.titles) for campaign in campaigns
        ],
        "items": (curves := _item_curves(pairs, reference, [*lists[GIVEN_LIST], *promoted])),
        "probes": probes,
        "seconds": step_seconds(load=loaded - started, evaluate=time.perf_counter() - loaded),
        "seed": protocol.seed,
    }
    shown = [
        *curves["probability"],
        *(pairs.item_ids[n] for own in lists.values() for n in own.astype(int)),
    ]
    summary["titles"] = {item: protocol.titles[item] for item in shown if item in protocol.titles}
    if later:
        summary["later_dates"] = later
    return DriftResult(summary)


def _at_date(plan: _Plan, date: float) -> tuple[Scores, ItemWeights]:
    logger.info("Scoring the log as it stood on %s.", format_date(date))
    protocol = plan.protocol
    fitted = Reweighting.fit(protocol.pairs, plan.reference, plan.n_items, until=date)
    scores = protocol.scores(date, fitted, plan.rounds)
    for label, items in plan.lists.items():
        gains = list_gains(items, protocol.pairs.n_items, *protocol.metric)
        scores[label] = (
            constant_list_score(fitted.interactions, gains),
            constant_list_score(fitted.drawable, gains, fitted.weights),
        )
    return scores, fitted.summarise()


def _line(label: str, scores: tuple[Scores, ...], plan: _Plan) -> ScoreLine:
    """One recommender's scores by date, and their change from the first date to the last."""

    def series(by_date: Sequence[Estimate]) -> tuple[list[float], list[Interval | None], Change]:
        value, interval = by_date[-1].minus(by_date[0])
        change = Change(value=value, interval=interval)
        return [each.value for each in by_date], [each.interval() for each in by_date], change

    line: ScoreLine = {"name": label, "exact": label in plan.lists}
    if label in plan.lists:
        line["items"] = plan.protocol.pairs.item_ids[plan.lists[label]].tolist()
    of_plain, of_reweighted = map(series, zip(*(at_date[label] for at_date in scores), strict=True))
    line["plain"], line["plain_interval"], line["plain_change"] = of_plain
    line["reweighted"], line["reweighted_interval"], line["reweighted_change"] = of_reweighted
    return line


def _order(
    dates: list[str], scores: tuple[Scores, ...], weights: tuple[ItemWeights, ...]
) -> Finding:
    """The campaign list was chosen for its rise in these very rows, so it does not compete."""
    if min(described["effective_sample_size"] for described in weights) < MIN_EFFECTIVE_ROWS:
        return Finding.unclear(
            f"Fewer than {MIN_EFFECTIVE_ROWS} rows carry the weight, too few to put models in "
            "order. A later reference date, or reweight_items, would spread it."
        )
    views = {
        f"in {kind} scores on {date}": {
            label: both[side] for label, both in at_date.items() if label != CAMPAIGN_LIST
        }
        for date, at_date in zip(dates, scores, strict=True)
        for side, kind in enumerate(("plain", "reweighted"))
    }
    return order_change_finding(
        views, "at every date, plain and reweighted", "More rounds or users"
    )


def _item_curves(log: Log, reference: float, first: list[int]) -> ItemCurves:
    """P(i) by date, from a little before the reference: `first`, then the most changed items."""
    end = log.time_or_zero.max()
    # In a log's first rows, a few users decide every probability.
    start = max(
        min(np.quantile(log.time_or_zero, 0.05), reference), reference - (end - reference) / 3
    )
    moments: Floats = np.linspace(start, end, _PLOTTED_DATES)
    change = item_distribution(interaction_matrix(log)) - item_distribution(
        interaction_matrix(log, reference)
    )
    items = list(dict.fromkeys([*first, *np.argsort(-np.abs(change))]))[:_PLOTTED_ITEMS]
    curves = np.array(
        [item_distribution(interaction_matrix(log, moment))[items] for moment in moments]
    )
    return {
        "dates": [format_date(moment) for moment in moments],
        "probability": dict(zip(log.item_ids[items], curves.T, strict=True)),
    }
