"""The part of result.json that describes a backtest."""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.data.ages import earliest_per_group
from recbole_dancer.durations import format_duration
from recbole_dancer.evaluation.intervals.estimates import MIN_USERS
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.io.values.times import format_date
from recbole_dancer.results import BacktestSummary, WindowSummary
from recbole_dancer.workflows.rivals import YARDSTICK, best_rival, lift


def describe_backtest(
    experiment: Experiment, own: ModelEvaluation, rivals: Mapping[str, ModelEvaluation], metric: str
) -> BacktestSummary:
    """Describe the windows, with one model's lift over recent popularity and the best rival."""
    yardstick = rivals[YARDSTICK]
    rival = rivals[best_rival(rivals, metric)]
    plan, data = experiment.backtest, experiment.data
    assert plan is not None
    targets, windows = plan.targets, list[WindowSummary]()
    user = data.log.user[targets.row]
    birth = earliest_per_group(data.log.item, data.log.time_or_zero, data.log.n_items)
    for number, window in enumerate(plan.windows):
        entries = targets.window == number
        score, baseline = own.by_window[number], yardstick.by_window[number]
        items = data.log.item[targets.row[entries & targets.counts]]
        unborn = birth[items] >= window.start
        has_enough_users = score is not None and score.n_users >= MIN_USERS
        windows.append(
            {
                "part": "test" if number >= plan.n_tests else "valid",
                "start": format_date(window.start),
                "end": format_date(window.end),
                "returning_users": len(np.unique(user[entries & targets.counts])),
                "new_users": len(np.unique(user[entries & ~targets.counts])),
                "unborn_share": float(unborn.mean()) if len(items) else None,
                "score": score.value if score else None,
                "recent_popularity": baseline.value if baseline else None,
                "lift": lift(score, baseline) if has_enough_users else None,
                "lift_over_rival": lift(score, rival.by_window[number])
                if has_enough_users
                else None,
            }
        )
    return {
        "metric": metric,
        "horizon": format_duration(plan.horizon),
        "repeats": plan.settings.repeatable,
        "tuning": [format_date(plan.tuning.start), format_date(plan.tuning.end)],
        "windows": windows,
        "recent_popularity": yardstick.test.metrics,
        "lift": lift(own.test.estimates.get(metric), yardstick.test.estimates.get(metric)),
    }
