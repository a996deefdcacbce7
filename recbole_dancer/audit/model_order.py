"""Does the order of the models depend on the date, or on reweighting?"""

from collections.abc import Mapping
from itertools import combinations

from recbole_dancer.audit.finding import Finding
from recbole_dancer.metrics.estimates import Estimate


def order_changes(views: Mapping[str, Mapping[str, Estimate]]) -> Finding:
    """`views` maps a phrase such as "plain on 2020-01-01" to each model's score there.

    "yes" needs a pair that is clearly in one order in one view, and clearly in the other order in
    another. "no" needs every pair to be clearly in the same order in all of them. The effect is the
    first model's lead in the view where it has lost it.
    """
    pairs = list(combinations(next(iter(views.values())), 2))
    if not pairs:
        return Finding.unclear("An order needs two models or more.")
    close = []
    for first, second in pairs:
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
    if close:
        return Finding.unclear(
            f"No pair clearly swaps, but {'; '.join(close)} are too close to order at some date."
        )
    return Finding("no", None, None, "The order is the same at every date, plain and reweighted.")
