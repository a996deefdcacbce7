"""Each model's test figures over its seeds, and whether they differ from the winner's."""

from collections.abc import Sequence

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS
from recbole_dancer.evaluation.intervals.significance import holm_correction, paired_p_value
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.workflows.compare.leaderboard import ModelResult


class OverSeeds(TypedDict):
    """One model's values of one test metric, under each seed."""

    mean: float | None
    std: float | None  # None for one seed
    p_value: float | None  # against the winner, with Holm's correction for the number of models
    values: list[float | None]


def summarise_seeds(
    results: Sequence[ModelResult], effective_rows: float
) -> list[dict[str, OverSeeds]]:
    """Return each model's test figures over seeds, by metric. The first result is the winner's.

    `effective_rows` is the effective sample size of the weighted test rows.
    """
    winner = results[0]
    summaries: list[dict[str, OverSeeds]] = [{} for _ in results]
    for metric in winner.scores.test.metrics:
        p_values: list[float | None] = [None]
        p_values += [_p_value(other, winner, metric, effective_rows) for other in results[1:]]
        corrected = holm_correction(p_values)
        for summary, result, p_value in zip(summaries, results, corrected, strict=True):
            values = _values_by_seed(result, metric)
            summary[metric] = {
                "mean": values.mean(),
                "std": _standard_deviation(values),
                "p_value": p_value,
                "values": values.tolist(),
            }
    return summaries


def _p_value(
    result: ModelResult, winner: ModelResult, metric: str, effective_rows: float
) -> float | None:
    """Return the p-value of a model's difference from the winner on a test metric.

    Return None if the metric has no interval over users, or there are too few users or rows.
    """
    estimate = result.scores.test.estimates.get(metric)
    if estimate is None or estimate.n_users < MIN_USERS:
        return None
    is_weighted = bool(split_metric_name(metric)[0])
    if is_weighted and effective_rows < MIN_EFFECTIVE_ROWS:
        return None
    _, interval = estimate.without_seeds().minus(
        winner.scores.test.estimates[metric].without_seeds()
    )
    if interval is None:
        return None
    differences = _values_by_seed(result, metric) - _values_by_seed(winner, metric)
    return paired_p_value(differences, interval)


def _values_by_seed(result: ModelResult, metric: str) -> Floats:
    return np.array([run.test.metrics[metric] for run in result.runs])


def _standard_deviation(values: Floats) -> float | None:
    """Return the sample standard deviation, or None for a single value."""
    if len(values) < 2:
        return None
    if np.ptp(values) == 0:  # Rounding in the mean would give equal values a tiny deviation.
        return 0.0
    return float(values.std(ddof=1))
