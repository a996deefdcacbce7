"""The part of result.json that describes a replay."""

from collections.abc import Mapping

import numpy as np

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.replay import Replay
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.io.values.times import format_date
from recbole_dancer.results import ReplaySummary, Stretch
from recbole_dancer.workflows.rivals import describe_best_rival, lift


def describe_replay(
    replay: Replay,
    model: str,
    own: ModelEvaluation,
    rivals: Mapping[str, ModelEvaluation],
    metric: str,
) -> ReplaySummary:
    """Describe what updates add to one model, and how it stands beside the live baselines."""
    targets, start = replay.targets, replay.starts[Part.TEST]
    feeds = {"updates": own, **own.by_feed}

    def score(feed: str, window: int) -> float | None:
        estimate = feeds[feed].by_window[window]
        return estimate.value if estimate else None

    stretches: list[Stretch] = [
        {
            "seconds_after_fit": float(targets.time[targets.window == n].max() - start),
            "updates": score("updates", n),
            "history": score("history", n),
            "nothing": score("nothing", n),
            "history_change": lift(feeds["history"].by_window[n], own.by_window[n]),
        }
        for n in np.unique(targets.window[targets.part == Part.TEST])
    ]
    live = own.test.estimates.get(metric)
    return {
        "model": model,
        "metric": metric,
        "queries": int((targets.part == Part.TEST).sum()),
        "start": format_date(start),
        "repeats": replay.settings.repeatable,
        "test": {feed: each.test.metrics for feed, each in feeds.items()},
        "gain_over": {
            feed: lift(live, each.test.estimates.get(metric)) for feed, each in own.by_feed.items()
        },
        "stretches": stretches,
        "rivals": {name: each.test.metrics for name, each in rivals.items()},
        "simple_rival": describe_best_rival(own, rivals, metric),
    }
