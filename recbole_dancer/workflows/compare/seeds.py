"""Each model's test figures over its seeds, and whether they differ from another's."""

from collections.abc import Sequence
from typing import NotRequired

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS
from recbole_dancer.evaluation.intervals.significance import holm_correction, paired_p_value
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.workflows.compare.leaderboard import ModelResult, naive_results_by_model
from recbole_dancer.workflows.compare.lineup import refers_to


class OverSeeds(TypedDict):
    """One model's values of one test metric, under each seed.

    Each kind of p-value has Holm's correction for the number of models that have one.
    """

    mean: float | None
    std: float | None  # None for one seed
    p_value: float | None  # against the reference, which is the winner by default
    p_value_against_naive: NotRequired[float | None]  # against the same model without debiasing
    values: list[float | None]


def find_reference(
    results: Sequence[ModelResult], p_values_against: str | None
) -> ModelResult | None:
    """Return the result that the setting names, or the best in validation if it covers several.

    Return None if it is unset, or if its model failed or belongs to the other task.
    """
    for result in results:
        description = describe_model(result.model)
        if p_values_against and refers_to(p_values_against, description, result.loss):
            return result
    return None


def summarise_seeds(
    results: Sequence[ModelResult], reference: ModelResult, effective_rows: float
) -> list[dict[str, OverSeeds]]:
    """Return each model's test figures over seeds, by metric.

    `effective_rows` is the effective sample size of the weighted test rows.
    """
    naive_results = naive_results_by_model(results)
    naive_twins = [naive_results.get(result.model_name) for result in results]

    def p_values(metric: str, others: Sequence[ModelResult | None]) -> list[float | None]:
        uncorrected = [
            _p_value(result, other, metric, effective_rows)
            if other is not None and other is not result
            else None
            for result, other in zip(results, others, strict=True)
        ]
        return holm_correction(uncorrected)

    summaries: list[dict[str, OverSeeds]] = [{} for _ in results]
    for metric in reference.scores.test.metrics:
        against_reference = p_values(metric, [reference] * len(results))
        against_naive = p_values(metric, naive_twins)
        for index, result in enumerate(results):
            values = _values_by_seed(result, metric)
            summaries[index][metric] = {
                "mean": values.mean(),
                "std": _standard_deviation(values),
                "p_value": against_reference[index],
                "p_value_against_naive": against_naive[index],
                "values": values.tolist(),
            }
    return summaries


def _p_value(
    result: ModelResult, reference: ModelResult, metric: str, effective_rows: float
) -> float | None:
    """Return the p-value of a model's difference from another on a test metric.

    Return None if the metric has no interval over users, or there are too few users or rows.
    """
    estimate = result.scores.test.estimates.get(metric)
    if estimate is None or estimate.n_users < MIN_USERS:
        return None
    is_weighted = bool(split_metric_name(metric)[0])
    if is_weighted and effective_rows < MIN_EFFECTIVE_ROWS:
        return None
    reference_estimate = reference.scores.test.estimates[metric]
    # The p-value allows for the seeds itself, so this interval must not.
    _, interval = estimate.without_seeds().minus(reference_estimate.without_seeds())
    if interval is None:
        return None
    differences = _values_by_seed(result, metric) - _values_by_seed(reference, metric)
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
