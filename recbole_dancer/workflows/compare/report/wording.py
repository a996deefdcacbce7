"""What the terminal, the page and the LaTeX tables say alike about one task's comparison."""

from recbole_dancer.evaluation.metrics.names import unweighted_name
from recbole_dancer.workflows.compare.summary import TaskComparison
from recbole_dancer.workflows.reports.protocols import backtest_phrase, replay_phrase

_CLICK_METRICS = ("auc", "userauc", "logloss", "calibrationerror")
_MAX_UNMENTIONED_COLD_START_SHARE = 0.1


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


def protocol_phrase(compared: TaskComparison) -> str:
    """Return a few words on how the models were tested."""
    if "backtest" in compared:
        return backtest_phrase(compared["backtest"])
    if "replay" in compared:
        return replay_phrase(compared["replay"])
    data = compared["data"]
    phrase = f"on a {data['split']} split: {data['test_rows']:,} test rows"
    if unweighted_metric(compared):
        phrase += f", or {compared['weights']['effective_sample_size']:,.0f} effective rows"
    return phrase


def has_tests_against_naive(compared: TaskComparison) -> bool:
    """Say whether any model has a p-value against the same model without debiasing."""
    return any(
        over_seeds.get("p_value_against_naive") is not None
        for model in compared["models"]
        for over_seeds in model["over_seeds"].values()
    )


def cold_start_sentence(compared: TaskComparison) -> str | None:
    """Say how many test rows of lists are of users without training rows, if that is many."""
    data = compared["data"]
    is_one_split = "backtest" not in compared and "replay" not in compared
    if compared["task"] != "ranking" or not is_one_split:
        return None
    n_rows = data["test_rows_unseen_user"]
    if n_rows <= _MAX_UNMENTIONED_COLD_START_SHARE * data["test_rows"]:
        return None
    return f"{n_rows:,} of the test rows are of cold-start users, who have no training rows."


def refit_phrase(compared: TaskComparison) -> str:
    """Say what rows the saved model was trained on. Randomly shown test rows are kept from it."""
    # Only rows that were shown at random are evaluated without a propensity model.
    is_test_random = compared["weights"]["evaluation"]["model"] is None
    return "refitted on all but the test rows" if is_test_random else "refitted on the whole log"
