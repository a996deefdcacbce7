"""What the log shows before any model is trained: the effects of item age, and drift."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.data.log import Log
from recbole_dancer.evaluation.findings.age_effects.findings import (
    ratings_depend_on_age,
    selection_depends_on_age,
)
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.findings.score_drift import ScoreSeries, score_drift
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size
from recbole_dancer.evaluation.reweighting import reference_time
from recbole_dancer.workflows.compare.benchmark import Benchmark


class Audit(NamedTuple):
    findings: dict[str, Finding]
    drift_scores: ScoreSeries  # the scores by date behind the finding `scores_drift`


class AgeBinSummary(TypedDict):
    """The rows and the mean rating in one age bin, as observed and under the weights."""

    age: str
    rows: int
    corrected_rows: float
    effective_rows: float
    mean: float | None
    corrected_mean: float | None


def audit_log(benchmark: Benchmark, reference_date: object) -> Audit:
    """Ask whether selection and ratings depend on item age, and whether offline scores drift."""
    data = benchmark.main.data
    seed = benchmark.settings.seed
    birth = data.timeline.birth
    edges = data.timeline.edges
    # Selection counts repeats too. Keeping only the latest row of each user, item and period, as
    # for ratings, would move interactions towards the end of each period.
    interactions = _without_unclicked(data.log.take(data.is_self_selected))
    latest_ratings = _without_unclicked(data.log.take(data.is_self_selected_cell))

    reference = None if reference_date is None else reference_time(interactions, reference_date)
    drift_finding, drift_scores = score_drift(interactions, reference, seed)
    findings = {
        "selection_depends_on_age": selection_depends_on_age(interactions, birth, edges, seed),
        "ratings_depend_on_age": ratings_depend_on_age(latest_ratings, birth, edges, seed),
        "scores_drift": drift_finding,
    }
    return Audit(findings, drift_scores)


def _without_unclicked(log: Log) -> Log:
    """Return the clicks of a log of impressions, and any other log as it is."""
    if not log.is_impression_log:
        return log
    return replace(log.take(log.is_positive), rating=None)


def summarise_ages(benchmark: Benchmark) -> list[AgeBinSummary]:
    """Return each age bin's rows and mean rating, plain and under inverse propensity weights."""
    data = benchmark.main.data
    is_counted = data.is_self_selected_cell
    propensities = benchmark.main.weighted_log.evaluation_propensities(benchmark.settings)
    weights = 1 / propensities.values[is_counted]
    weights /= weights.mean()
    age_bins = data.age_bin[is_counted]
    ratings = None if data.log.rating is None else data.log.rating[is_counted]

    starts = data.timeline.bins
    summaries = []
    for age_bin, start in enumerate(starts):
        is_in_bin = age_bins == age_bin
        bin_weights = weights[is_in_bin]
        is_last = age_bin == len(starts) - 1
        summary: AgeBinSummary = {
            "age": f"{start:g}+" if is_last else f"{start:g} to {starts[age_bin + 1]:g}",
            "rows": len(bin_weights),
            "corrected_rows": float(bin_weights.sum()),
            "effective_rows": effective_sample_size(bin_weights),
            "mean": None,
            "corrected_mean": None,
        }
        if ratings is not None and is_in_bin.any():
            summary["mean"] = float(ratings[is_in_bin].mean())
            summary["corrected_mean"] = float(np.average(ratings[is_in_bin], weights=bin_weights))
        summaries.append(summary)
    return summaries
