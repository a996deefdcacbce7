"""The part of result.json that describes a backtest."""

from recbole_dancer.data.ages import earliest, times
from recbole_dancer.durations import as_length
from recbole_dancer.evaluation.estimates import Estimate, bootstrap
from recbole_dancer.io.times import format_date
from recbole_dancer.results import BacktestSummary, Change, WindowSummary
from recbole_dancer.tuning.comparison import ModelConfig
from recbole_dancer.workflows.backtest.benchmark import Backtest
from recbole_dancer.workflows.scores import Tested

YARDSTICK = ModelConfig("RecentPop (naive)", "RecentPop", {"debias": "naive"})


def describe_backtest(
    backtest: Backtest, own: Tested, yardstick: Tested | None = None
) -> BacktestSummary:
    """With the lift of one model over recent popularity, which is tested now if it was not yet."""
    yardstick = yardstick or backtest.test(
        YARDSTICK, {**YARDSTICK.fixed, "half_life": None}, backtest.settings.seed
    )
    plan, data, metric = backtest.plan, backtest.main.data, backtest.metric
    targets, windows = plan.targets, list[WindowSummary]()
    for number, window in enumerate(plan.windows):
        entries = targets.window == number
        score, baseline = own.by_window[number], yardstick.by_window[number]
        items = data.log.item[targets.row[entries & targets.returning]]
        unborn = earliest(data.log.item, times(data.log), data.log.n_items)[items] >= window.start
        windows.append({
            "part": "test" if number >= plan.n_tests else "valid",
            "start": format_date(window.start),
            "end": format_date(window.end),
            "returning_users": targets.n_lists(data.log, entries & targets.returning),
            "new_users": targets.n_lists(data.log, entries & ~targets.returning),
            "unborn_share": float(unborn.mean()) if len(items) else None,
            "score": score.value if score else None,
            "recent_popularity": baseline.value if baseline else None,
            "lift": _lift(score, baseline),
        })  # fmt: skip
    return {
        "metric": metric,
        "horizon": as_length(plan.horizon),
        "repeats": plan.repeats,
        "tuning": [format_date(plan.tuning.start), format_date(plan.tuning.end)],
        "windows": windows,
        "recent_popularity": yardstick.test.metrics,
        "lift": _lift(own.test.estimates.get(metric), yardstick.test.estimates.get(metric)),
    }


def _lift(own: Estimate | None, baseline: Estimate | None) -> Change | None:
    if own is None or baseline is None or not baseline.value > 0:
        return None
    interval = bootstrap(lambda top, bottom: top / bottom - 1, [own, baseline])
    return {"value": own.value / baseline.value - 1, "interval": interval}
