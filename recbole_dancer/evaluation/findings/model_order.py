"""Does the order of the models depend on how they are scored?"""

from collections.abc import Mapping, Sequence
from itertools import combinations

from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.evaluation.intervals.estimates import Estimate


def order_change_finding(
    views: Mapping[str, Mapping[str, Estimate]],
    everywhere: str,
    remedy: str,
    pairs: Sequence[tuple[str, str]] | None = None,
) -> Finding:
    """Say whether any two models swap places between different ways of scoring them.

    "yes" needs a pair that is clearly in one order in one view, and clearly in the other order in
    another. "no" needs every pair to be clearly in the same order in all of them. The effect is the
    first model's lead in the view where it has lost it.

    Args:
        views: Each model's score, under a phrase for the view, such as "plain on 2020-01-01".
        everywhere: A phrase for all the views together, such as "on every date".
        remedy: What would settle an unclear answer, such as "More users".
        pairs: The pairs of models to compare. By default these are all pairs.
    """
    models = next(iter(views.values()))
    if len(models) < 2:
        return Finding.inapplicable("An order needs two models or more.")
    close_pairs = []
    for first, second in pairs or combinations(models, 2):
        leads = {view: scores[first].minus(scores[second]) for view, scores in views.items()}
        ahead = [view for view, (_, interval) in leads.items() if interval and interval[0] > 0]
        behind = [view for view, (_, interval) in leads.items() if interval and interval[1] < 0]
        if ahead and behind:
            lead, interval = leads[behind[-1]]
            summary = f"{first} beats {second} {ahead[-1]}, and loses to it {behind[-1]}."
            return Finding("yes", lead, interval, summary)
        if len(ahead) + len(behind) < len(views):
            close_pairs.append(f"{first} and {second}")
    if not close_pairs:
        return Finding("no", None, None, f"The order is the same {everywhere}.")
    which = close_pairs[0] if len(close_pairs) == 1 else f"{len(close_pairs)} pairs of models"
    return Finding.unclear(
        f"No pair clearly swaps. But for {which}, the test cannot confirm that the order is the "
        f"same {everywhere}. {remedy} would settle it."
    )
