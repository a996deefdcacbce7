"""Each model's test figures over its seeds, and whether they differ from another's."""

from collections.abc import Sequence

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.arrays import Floats
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, MIN_USERS
from recbole_dancer.evaluation.intervals.significance import holm_correction, paired_p_value
from recbole_dancer.evaluation.metrics.names import split_metric_name
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.workflows.compare.leaderboard import ModelResult
from recbole_dancer.workflows.compare.lineup import OWN_NAIVE_RUN, refers_to


class OverSeeds(TypedDict):
    """One model's values of one test metric, under each seed."""

    mean: float | None
    std: float | None  # None for one seed
    p_value: float | None  # against its reference, with Holm's correction for the number of models
    values: list[float | None]


def summarise_seeds(
    results: Sequence[ModelResult], p_values_against: str | None, effective_rows: float
) -> list[dict[str, OverSeeds]]:
    """Return each model's test figures over seeds, by metric. The first result is the winner's.

    `p_values_against` is from `resolve_reference`. `effective_rows` is the effective sample size of
    the weighted test rows.
    """
    references = _references(results, p_values_against)
    summaries: list[dict[str, OverSeeds]] = [{} for _ in results]
    for metric in results[0].scores.test.metrics:
        p_values = [
            _p_value(result, reference, metric, effective_rows) if reference else None
            for result, reference in zip(results, references, strict=True)
        ]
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


def resolve_reference(results: Sequence[ModelResult], p_values_against: str | None) -> str | None:
    """Return the setting with any model in it spelt as a result's name, such as "BPR (naive)".

    A name that covers several results stands for the best of them in validation. One that covers
    none, as that model failed or belongs to the other task, gives None, which is the winner.
    """
    if p_values_against is None or p_values_against == OWN_NAIVE_RUN:
        return p_values_against
    for result in results:
        if refers_to(p_values_against, describe_model(result.model), result.loss):
            return result.name
    return None


def _references(
    results: Sequence[ModelResult], p_values_against: str | None
) -> list[ModelResult | None]:
    """Return the result against which each is tested, or None for one that is not tested."""
    if p_values_against == OWN_NAIVE_RUN:
        naive_results = {other.model_name: other for other in results if not other.loss.weighted}
        return [
            naive_results.get(result.model_name) if result.loss.weighted else None
            for result in results
        ]
    reference = next((other for other in results if other.name == p_values_against), results[0])
    return [None if result is reference else reference for result in results]


def _p_value(
    result: ModelResult, reference: ModelResult, metric: str, effective_rows: float
) -> float | None:
    """Return the p-value of a model's difference from its reference on a test metric.

    Return None if the metric has no interval over users, or there are too few users or rows.
    """
    estimate = result.scores.test.estimates.get(metric)
    if estimate is None or estimate.n_users < MIN_USERS:
        return None
    is_weighted = bool(split_metric_name(metric)[0])
    if is_weighted and effective_rows < MIN_EFFECTIVE_ROWS:
        return None
    _, interval = estimate.without_seeds().minus(
        reference.scores.test.estimates[metric].without_seeds()
    )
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
