"""The steps of `drift`: score recommenders at a series of dates, plain and reweighted."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recbole_dancer.arrays import Ints
from recbole_dancer.data.campaigns import find_campaigns
from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.findings.model_order import order_change_finding
from recbole_dancer.evaluation.findings.score_drift import ScoreLine, score_drift
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, Change, Estimate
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
from recbole_dancer.workflows.drift.backtest import backtest_models
from recbole_dancer.workflows.drift.leave_one_out import LeaveOneOut, ScorePair
from recbole_dancer.workflows.drift.result import DriftResult, DriftSummary, ItemCurves
from recbole_dancer.workflows.drift.settings import DriftSettings
from recbole_dancer.workflows.reweight import describe_log, warn_of_poor_weights

# The names of the two recommenders that show every user the same list.
GIVEN_LIST = "Given items"
CAMPAIGN_LIST = "Campaign items"

_N_PLOTTED_ITEMS = 7
_N_PLOTTED_DATES = 40
_UNPLOTTED_SHARE = 0.05  # In a log's first rows, a few users decide every probability.


@dataclass(frozen=True)
class _Plan:
    """What a worker needs in order to score the recommenders at any date."""

    protocol: LeaveOneOut
    reference_time: float
    n_reweighted_items: int | None  # None for all
    fixed_lists: dict[str, Ints]  # item indices, by the recommender's name
    rounds: int


class _Snapshot(NamedTuple):
    """The scores and the item weights on the log as it stood at one date."""

    date: str
    scores: dict[str, ScorePair]  # by recommender
    weights: ItemWeights


def measure_drift(
    source: DataSource, settings: DriftSettings, user_settings: UserSettings, workers: Workers
) -> DriftResult:
    """Score models and fixed lists at each date, plain and reweighted to a reference date."""
    started_at = time.perf_counter()
    metric_name, k = settings.parse_metric()
    with recording("drift") as provenance:
        protocol = LeaveOneOut.open(source, settings.models, user_settings, metric_name, k)
        pairs = protocol.pairs
        loaded_at = time.perf_counter()

        campaigns = [] if pairs.time is None else find_campaigns(pairs)
        reference = settings.choose_reference_time(pairs, campaigns)
        times = settings.snapshot_times(pairs, reference)
        given_items = settings.item_indices(pairs)
        later_campaigns = [campaign for campaign in campaigns if campaign.end > reference]
        campaign_items = list(dict.fromkeys(campaign.item for campaign in later_campaigns))
        fixed_lists = {GIVEN_LIST: given_items, CAMPAIGN_LIST: np.array(campaign_items[:k])}
        n_reference_users = len(np.unique(pairs.user[pairs.time_or_zero <= reference]))
        plan = _Plan(
            protocol,
            reference,
            n_reweighted_items=user_settings.reweight_items,
            fixed_lists={name: items for name, items in fixed_lists.items() if len(items)},
            rounds=settings.choose_rounds(n_reference_users),
        )

        snapshots = workers.gather(_score_snapshot, plan, list(times))
        warn_of_poor_weights(snapshots[-1].weights, plan.n_reweighted_items)
        drift_finding, drift_scores = score_drift(protocol.events, reference, protocol.seed)
        backtest = backtest_models(source, protocol.models, user_settings, k)

    item_curves = _item_curves(pairs, reference, [*given_items, *campaign_items])
    summary: DriftSummary = {
        **provenance,
        "reference": snapshots[0].date,
        "metric": f"{metric_name.lower()}@{k}",
        "rounds": plan.rounds,
        "reweight_items": plan.n_reweighted_items,
        "data": describe_log(pairs, source, reference),
        "findings": {
            "drift": drift_finding.summarise(),
            "order": _order_finding(snapshots).summarise(),
        },
        "dates": [snapshot.date for snapshot in snapshots],
        "recommenders": [_score_line(name, snapshots, plan) for name in snapshots[0].scores],
        "weights": [snapshot.weights for snapshot in snapshots],
        "campaigns": [
            describe_campaign(campaign, pairs, protocol.titles) for campaign in campaigns
        ],
        "items": item_curves,
        "probes": drift_scores,
        "seconds": step_seconds(
            load=loaded_at - started_at, evaluate=time.perf_counter() - loaded_at
        ),
        "seed": protocol.seed,
        "titles": _shown_titles(plan, item_curves["probability"]),
    }
    if backtest:
        summary["later_dates"] = backtest
    return DriftResult(summary)


def _score_snapshot(plan: _Plan, until: float) -> _Snapshot:
    """Fit the item weights on the log as it stood at a time, and score every recommender on it."""
    date = format_date(until)
    logger.info("Scoring the log as it stood on %s.", date)
    protocol = plan.protocol
    pairs = protocol.pairs
    reweighting = Reweighting.fit(pairs, plan.reference_time, plan.n_reweighted_items, until=until)
    scores = protocol.score_models(until, reweighting, plan.rounds)
    for name, items in plan.fixed_lists.items():
        # A fixed list needs no training, so its expected score is computed exactly.
        gains = list_gains(items, pairs.n_items, protocol.metric_name, protocol.k)
        scores[name] = ScorePair(
            plain=constant_list_score(reweighting.interactions, gains),
            reweighted=constant_list_score(reweighting.drawable, gains, reweighting.weights),
        )
    return _Snapshot(date, scores, reweighting.summarise())


def _score_line(name: str, snapshots: Sequence[_Snapshot], plan: _Plan) -> ScoreLine:
    """Return one recommender's scores by date, and their change from the first date to the last."""
    is_fixed_list = name in plan.fixed_lists
    line: ScoreLine = {"name": name, "exact": is_fixed_list}
    if is_fixed_list:
        line["items"] = plan.protocol.pairs.item_ids[plan.fixed_lists[name]].tolist()

    plain = [snapshot.scores[name].plain for snapshot in snapshots]
    line["plain"] = [score.value for score in plain]
    line["plain_interval"] = [score.interval() for score in plain]
    line["plain_change"] = _first_to_last(plain)

    reweighted = [snapshot.scores[name].reweighted for snapshot in snapshots]
    line["reweighted"] = [score.value for score in reweighted]
    line["reweighted_interval"] = [score.interval() for score in reweighted]
    line["reweighted_change"] = _first_to_last(reweighted)
    return line


def _first_to_last(scores: Sequence[Estimate]) -> Change:
    """Return the last score minus the first, with its paired interval."""
    value, interval = scores[-1].minus(scores[0])
    return Change(value=value, interval=interval)


def _order_finding(snapshots: Sequence[_Snapshot]) -> Finding:
    """Say whether the recommenders change order between dates, or when scores are reweighted."""
    effective_rows = min(snapshot.weights["effective_sample_size"] for snapshot in snapshots)
    if effective_rows < MIN_EFFECTIVE_ROWS:
        return Finding.unclear(
            f"Fewer than {MIN_EFFECTIVE_ROWS} rows carry the weight, too few to put models in "
            "order. A later reference date, or reweight_items, would spread it."
        )
    views = {}
    for snapshot in snapshots:
        # The campaign list was chosen for its rise in these very rows, so it does not compete.
        scores = {name: pair for name, pair in snapshot.scores.items() if name != CAMPAIGN_LIST}
        views[f"in plain scores on {snapshot.date}"] = {
            name: pair.plain for name, pair in scores.items()
        }
        views[f"in reweighted scores on {snapshot.date}"] = {
            name: pair.reweighted for name, pair in scores.items()
        }
    return order_change_finding(
        views, "at every date, plain and reweighted", "More rounds or users"
    )


def _item_curves(log: Log, reference: float, preferred_items: Sequence[int]) -> ItemCurves:
    """Return a few items' probability of being the test item, from before the reference date on.

    The `preferred_items` come first, and then those whose probability has changed most.
    """
    end = log.time_or_zero.max()
    earliest = min(np.quantile(log.time_or_zero, _UNPLOTTED_SHARE), reference)
    start = max(earliest, reference - (end - reference) / 3)  # at most a quarter of the plot
    times = np.linspace(start, end, _N_PLOTTED_DATES)

    at_end = item_distribution(interaction_matrix(log))
    at_reference = item_distribution(interaction_matrix(log, reference))
    most_changed = np.argsort(-np.abs(at_end - at_reference))
    items = list(dict.fromkeys([*preferred_items, *most_changed]))[:_N_PLOTTED_ITEMS]
    probability = np.array(
        [item_distribution(interaction_matrix(log, until))[items] for until in times]
    )
    return {
        "dates": [format_date(until) for until in times],
        "probability": dict(zip(log.item_ids[items], probability.T, strict=True)),
    }


def _shown_titles(plan: _Plan, plotted_ids: Iterable[str]) -> dict[str, str]:
    """Return the titles, by id, of the items that are plotted or are in a fixed list."""
    item_ids = list(plotted_ids)
    for items in plan.fixed_lists.values():
        item_ids.extend(plan.protocol.pairs.item_ids[items])
    titles = plan.protocol.titles
    return {item_id: titles[item_id] for item_id in item_ids if item_id in titles}
