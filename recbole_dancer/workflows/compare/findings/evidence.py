"""What the test rows can show about a model's quality without selection bias."""

from dataclasses import dataclass, replace

import numpy as np

from recbole_dancer.dancer.propensity.diagnostics import is_off_scale
from recbole_dancer.dancer.propensity.estimator import PropensityEstimator
from recbole_dancer.experiments.weight_summary import WeightSummary
from recbole_dancer.workflows.compare.benchmark import Benchmark

_BLIND_TO_SELF_SELECTION = (
    "Such weights cannot correct for users choosing the items that they like."
)


@dataclass(frozen=True)
class Evidence:
    """What a finding rests on, and any reason why that cannot settle it."""

    source: str  # a phrase for the report, such as "ratings of randomly shown items"
    effective_rows: float
    n_rows: int
    doubt: str | None = None  # a sentence that says why it is not conclusive
    is_future: bool = False  # interactions after a cutoff, which test a ranker without weights
    has_logged_propensities: bool = False  # beside those interactions

    @property
    def is_conclusive(self) -> bool:
        return self.doubt is None

    @classmethod
    def from_estimator(
        cls, estimator: PropensityEstimator, effective_rows: float, n_rows: int
    ) -> "Evidence":
        """Return the evidence of test rows that are weighted by an estimator's propensities."""
        if estimator.evidence is not None:
            return cls(estimator.evidence, effective_rows, n_rows)
        source = f"estimated propensities ({estimator.name})"
        return cls(source, effective_rows, n_rows, doubt=_BLIND_TO_SELF_SELECTION)


def debiasing_evidence(benchmark: Benchmark, test_weights: WeightSummary) -> Evidence:
    """Return what debiasing is judged on: later interactions if possible, or else weighted rows."""
    if not benchmark.tests_on_future:
        return weighted_evidence(benchmark, test_weights)
    return Evidence(
        source="later interactions",
        effective_rows=test_weights["rows"],
        n_rows=test_weights["rows"],
        is_future=True,
        has_logged_propensities=benchmark.main.data.log.propensity is not None,
    )


def weighted_evidence(benchmark: Benchmark, test_weights: WeightSummary) -> Evidence:
    """Return the evidence of the weighted test rows, with a doubt if the weights look wrong."""
    experiment = benchmark.main
    effective_rows = test_weights["effective_sample_size"]
    n_rows = test_weights["rows"]
    is_test_random = experiment.data.test_is_random
    if is_test_random:
        evidence = Evidence("ratings of randomly shown items", effective_rows, n_rows)
    else:
        estimator = experiment.weighted_log.evaluation_propensities(benchmark.settings).estimator
        evidence = Evidence.from_estimator(estimator, effective_rows, n_rows)
    if not evidence.is_conclusive:
        return evidence

    if is_off_scale(test_weights.get("weight_sum_over_cells")):
        doubt = "The weights do not add up to the number of cells, so they cannot be right."
        return replace(evidence, doubt=doubt)
    logged_propensities = experiment.data.log.propensity
    if not is_test_random and logged_propensities is not None and np.ptp(logged_propensities) == 0:
        return replace(evidence, doubt="The propensities are the same for every row.")
    return evidence
