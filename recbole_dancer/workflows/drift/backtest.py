"""Testing the trained models on later dates, which orders them as no reweighted score can."""

from collections.abc import Mapping, Sequence

from typing_extensions import TypedDict

from recbole_dancer.errors import DancerError
from recbole_dancer.evaluation.intervals.estimates import Change, Estimate
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.tuning import tune_before_cutoffs
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.promotions import AUTO
from recbole_dancer.notices import logger
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.drift.leave_one_out import IGNORED_KEYS


class BacktestScores(TypedDict):
    """The models' scores in a backtest that discounts promoted interactions."""

    metric: str
    models: dict[str, Change]  # the best first
    summary: str


def backtest_models(
    source: DataSource, models: Sequence[str], user_settings: UserSettings, k: int
) -> BacktestScores | None:
    """Backtest the models by NDCG@k, with the user's promotions or else any bursts discounted.

    Return None if there are fewer than two models, or the log does not allow a backtest.
    """
    if len(models) < 2:
        return None
    settings = user_settings.without({*IGNORED_KEYS, "reference_date"})
    settings = settings.with_defaults({"promotions": AUTO})
    settings = settings.updated({"task": "ranking", "metrics": ["NDCG"], "topk": [k]})
    scores = {}
    try:
        experiment = Experiment.open(source, models[0], settings, models, prefers_cutoffs=True)
        if not experiment.splitter.has_cutoffs:
            return None
        for model in models:
            tuning = tune_before_cutoffs(experiment, model, {}, search=False)
            evaluation = experiment.test(model, tuning.best).tested
            scores[model] = evaluation.test.estimates[f"ndcg@{k}"]
    except DancerError as error:
        logger.warning("The models could not be tested on later dates. %s", error)
        return None
    return _summarise(scores, k)


def _summarise(scores: Mapping[str, Estimate], k: int) -> BacktestScores:
    """Order the models by their NDCG@k, and say whether the best is clearly ahead of the second."""
    names = sorted(scores, key=lambda name: -scores[name].value)
    best, second = names[:2]
    _, interval = scores[best].minus(scores[second])
    is_clear = interval is not None and interval[0] > 0
    lead = "is clearly ahead of" if is_clear else "is not clearly ahead of"
    return {
        "metric": f"ndcg@{k}",
        "models": {
            name: {"value": scores[name].value, "interval": scores[name].interval()}
            for name in names
        },
        "summary": (
            f"On later dates, with promotions discounted, {best} {lead} {second}: NDCG@{k} "
            f"{scores[best].value:.4f} against {scores[second].value:.4f}. Choose by this. The "
            "scores by date show what a log does to an offline test, and not which model is better."
        ),
    }
