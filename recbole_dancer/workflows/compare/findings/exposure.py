"""The finding `order_depends_on_exposure`: whether correcting for exposure reorders the rankers."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.findings.model_order import order_change_finding
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS, Estimate
from recbole_dancer.workflows.compare.findings.evidence import Evidence
from recbole_dancer.workflows.compare.leaderboard import ModelResult


def order_depends_on_exposure(results: Sequence[ModelResult], evidence: Evidence) -> Finding:
    """Say whether rankers change order when their test NDCG is corrected for items' exposure.

    It checks each pair of models that plain NDCG clearly orders, and the best model with the
    correction against the best without it.
    """
    plain = {}
    corrected = {}
    for result in results:
        scores = result.scores.test.exposure
        if scores:
            plain[result.name] = scores.plain
            corrected[result.name] = scores.corrected

    pairs = _clearly_ordered_pairs(plain)
    best_plain = _best_name(plain)
    best_corrected = _best_name(corrected)
    is_paired = (best_plain, best_corrected) in pairs or (best_corrected, best_plain) in pairs
    if best_plain != best_corrected and not is_paired:
        pairs.append((best_plain, best_corrected))

    views = {"in plain NDCG": plain, "once corrected for exposure": corrected}
    finding = order_change_finding(views, "in plain and in corrected NDCG", "More test data", pairs)
    if not finding.applies:
        return finding
    if evidence.effective_rows < MIN_EFFECTIVE_ROWS:
        return Finding.unclear(
            f"Corrected for exposure, {evidence.effective_rows:.0f} effective rows are left. An "
            f"answer needs at least {MIN_EFFECTIVE_ROWS}, so hold out more rows."
        )

    sentences = [
        f"Corrected for exposure, {best_corrected} scores highest on the test rows.",
        "No model loses a clear lead." if finding.answer == "no" else finding.summary,
    ]
    if not evidence.is_conclusive:
        sentences.append("Exposure is estimated from popularity, which also reflects quality.")
    return replace(finding, summary=" ".join(sentences))


def _clearly_ordered_pairs(scores: Mapping[str, Estimate]) -> list[tuple[str, str]]:
    """Return the pairs of names whose difference in score has an interval that excludes 0."""
    pairs = []
    for first, second in combinations(scores, 2):
        _, interval = scores[first].minus(scores[second])
        if interval is not None and (interval[0] > 0 or interval[1] < 0):
            pairs.append((first, second))
    return pairs


def _best_name(scores: Mapping[str, Estimate]) -> str:
    return max(scores, key=lambda name: scores[name].value)
