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
    """`views` maps a phrase such as "plain on 2020-01-01" to each model's score there.

    "yes" needs a pair that is clearly in one order in one view, and clearly in the other order in
    another. "no" needs every pair to be clearly in the same order in all of them. The effect is the
    first model's lead in the view where it has lost it.
    """
    if len(models := next(iter(views.values()))) < 2:
        return Finding.inapplicable("An order needs two models or more.")
    close = []
    for first, second in pairs or combinations(models, 2):
        leads = {view: scores[first].minus(scores[second]) for view, scores in views.items()}
        ahead = [view for view, (_, ends) in leads.items() if ends and ends[0] > 0]
        behind = [view for view, (_, ends) in leads.items() if ends and ends[1] < 0]
        if ahead and behind:
            return Finding(
                "yes",
                *leads[behind[-1]],
                f"{first} beats {second} {ahead[-1]}, and loses to it {behind[-1]}.",
            )
        if len(ahead + behind) < len(views):
            close.append(f"{first} and {second}")
    if not close:
        return Finding("no", None, None, f"The order is the same {everywhere}.")
    which = close[0] if len(close) == 1 else f"{len(close)} pairs of models"
    return Finding.unclear(
        f"No pair clearly swaps, but {which} are too close to order {everywhere}. {remedy} would "
        "settle it."
    )
