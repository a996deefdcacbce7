"""What the log says before any model is trained."""

from dataclasses import replace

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


class AtAge(TypedDict):
    """The rows and the mean rating in one age bin, as observed and under the weights."""

    age: str
    rows: int
    corrected_rows: float
    effective_rows: float
    mean: float | None
    corrected_mean: float | None


def audit(benchmark: Benchmark, reference_date: object) -> tuple[dict[str, Finding], ScoreSeries]:
    """Three findings, and the series behind the one about drift."""
    data = benchmark.main.data
    seed = benchmark.settings.seed
    timeline = data.timeline
    # A cell keeps only its latest row, which would move choices to the end of each age period.
    log = _positives(data.log.take(data.is_self_selected))
    latest_ratings = _positives(data.log.take(data.is_self_selected_cell))
    reference = None if reference_date is None else reference_time(log, reference_date)
    drift, series = score_drift(log, reference, seed)
    findings = {
        "selection_depends_on_age": selection_depends_on_age(
            log, timeline.birth, timeline.edges, seed
        ),
        "ratings_depend_on_age": ratings_depend_on_age(
            latest_ratings, timeline.birth, timeline.edges, seed
        ),
        "scores_drift": drift,
    }
    return findings, series


def _positives(log: Log) -> Log:
    """Return the clicks of a log of impressions, and any other log as it is."""
    return replace(log.take(log.is_positive), rating=None) if log.is_impression_log else log


def by_age(benchmark: Benchmark) -> list[AtAge]:
    """Rows and mean ratings per age bin: as observed, and under the full evaluation weights."""
    data = benchmark.main.data
    rows = data.is_self_selected_cell
    weight = (
        1 / benchmark.main.weighted_log.evaluation_propensities(benchmark.settings).values[rows]
    )
    weight /= weight.mean()
    bins, age, table = data.timeline.bins, data.age_bin[rows], []
    for k, edge in enumerate(bins):
        own = age == k
        line: AtAge = {
            "age": f"{edge:g} to {bins[k + 1]:g}" if k + 1 < len(bins) else f"{edge:g}+",
            "rows": int(own.sum()),
            "corrected_rows": float(weight[own].sum()),
            "effective_rows": effective_sample_size(weight[own]),
            "mean": None,
            "corrected_mean": None,
        }
        if data.log.rating is not None and own.any():
            rating = data.log.rating[rows][own]
            line["mean"] = float(rating.mean())
            line["corrected_mean"] = float(np.average(rating, weights=weight[own]))
        table.append(line)
    return table
