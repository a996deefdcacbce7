"""What the terminal and the page both say about one task's comparison."""

from recbole_dancer.evaluation.metrics.names import unweighted_name
from recbole_dancer.workflows.compare.summary import TaskComparison

_CLICK_METRICS = ("auc", "userauc", "logloss", "calibrationerror")


def predicts_clicks(compared: TaskComparison) -> bool:
    """Say whether the models predict clicks on impressions, which shows in a UserAUC score."""
    return "userauc" in compared["test"]


def unweighted_metric(compared: TaskComparison) -> str | None:
    """Return the unweighted form of the metric that chose the winner, if that is a weighted one."""
    unweighted = unweighted_name(compared["metric"])
    if unweighted != compared["metric"] and unweighted in compared["test"]:
        return unweighted
    return None


def other_click_metrics(compared: TaskComparison) -> list[str]:
    """Return the metrics that are shown beside the main one, for models of impressions."""
    if not predicts_clicks(compared):
        return []
    return [
        metric
        for metric in _CLICK_METRICS
        if metric in compared["test"] and metric != compared["metric"]
    ]


def refit_phrase(compared: TaskComparison) -> str:
    """Say what rows the saved model was trained on. Randomly shown test rows are kept from it."""
    # Only rows that were shown at random are evaluated without a propensity model.
    is_test_random = compared["weights"]["evaluation"]["model"] is None
    return "refitted on all but the test rows" if is_test_random else "refitted on the whole log"
