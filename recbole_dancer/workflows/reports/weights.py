"""Diagnostics of propensity weights and of item weights, in words."""

from recbole_dancer.evaluation.reweighting import ItemWeights
from recbole_dancer.experiments.weight_summary import Weights, WeightSummary

# The labels of the groups in the diagnostic `balance["popularity"]`, each a fifth of the items.
POPULARITY_GROUPS = ["rarest", "2", "3", "4", "commonest"]


def propensity_weight_lines(weights: Weights) -> list[str]:
    """Return a line for the training weights and one for the evaluation's, where there are any."""
    by_purpose = {"Training": weights.get("training"), "Evaluation": weights.get("evaluation")}
    return [
        f"{purpose} weights: {_describe_diagnostics(diagnostics)}"
        for purpose, diagnostics in by_purpose.items()
        if diagnostics and diagnostics["model"]
    ]


def _describe_diagnostics(weights: WeightSummary) -> str:
    """Name the weights' propensity model, and give its fit and their effective sample size."""
    text = str(weights["model"])
    if "power" in weights:
        text += f" to the power {weights['power']:g}"
    if "nll" in weights:
        text += f", NLL {weights['nll']:.4f}, perplexity {weights['perplexity']:.4f}"
    text += (
        f"; effective sample {weights['effective_sample_size']:,.0f} of {weights['rows']:,} rows."
    )
    size_for_factors = weights.get("factors_effective_sample_size")
    if size_for_factors:
        text += (
            f" That is for the periods' offsets; tempered for the factors, {size_for_factors:,.0f}."
        )
    return text


def item_weight_lines(weights: ItemWeights) -> list[str]:
    """Return lines on how well item weights restore the reference date's item distribution."""
    return [
        f"Item weights take the divergence from {weights['divergence_before']:.3g} to "
        f"{weights['divergence_after']:.3g}; effective sample "
        f"{weights['effective_sample_size']:,.0f} of {weights['pairs']:,} user-item pairs.",
        f"{weights['new_item_share']:.1%} of the pairs are on items newer than the reference. "
        f"Users set aside, who have only those or promoted items: {weights['users_dropped']:,}.",
    ]
