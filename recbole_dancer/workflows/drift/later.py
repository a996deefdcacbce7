"""The order of trained models that holds on later dates, which no reweighted score gives."""

from collections.abc import Sequence

from typing_extensions import TypedDict

from recbole_dancer.errors import DancerError
from recbole_dancer.evaluation.intervals.estimates import Change
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.tuning import tune_before_cutoffs
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.loading.promotions import AUTO
from recbole_dancer.notices import logger
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.drift.leave_one_out import REPLACED


class LaterScores(TypedDict):
    """Trained models in a backtest in which promoted picks count for nothing."""

    metric: str
    models: dict[str, Change]  # the best first
    summary: str


def later_scores(
    source: DataSource, models: Sequence[str], user_settings: UserSettings, k: int
) -> LaterScores | None:
    """Backtest the models with promotions discounted: the named ones, or else those found."""
    if len(models) < 2:
        return None
    settings = user_settings.without({*REPLACED, "reference_date"}).with_defaults(
        {"promotions": AUTO}
    )
    settings = settings.updated({"task": "ranking", "metrics": ["NDCG"], "topk": [k]})
    metric, scores = f"ndcg@{k}", {}
    try:
        experiment = Experiment.open(source, models[0], settings, models, prefers_cutoffs=True)
        for model in models if experiment.splitter.has_cutoffs else ():
            tuning = tune_before_cutoffs(experiment, model, {}, search=False)
            scores[model] = experiment.test(model, tuning.best).tested.test.estimates[metric]
    except DancerError as error:
        logger.warning("The models could not be tested on later dates. %s", error)
        return None
    if not scores:
        return None
    best, second, *_ = order = sorted(scores, key=lambda model: -scores[model].value)
    ends = scores[best].minus(scores[second])[1]
    lead = "is clearly ahead of" if ends and ends[0] > 0 else "is level with"
    return {
        "metric": metric,
        "models": {m: {"value": scores[m].value, "interval": scores[m].interval()} for m in order},
        "summary": (
            f"On later dates, with promotions discounted, {best} {lead} {second}: NDCG@{k} "
            f"{scores[best].value:.4f} against {scores[second].value:.4f}. Choose by this. The "
            "scores by date show what a log does to an offline test, and not which model is better."
        ),
    }
