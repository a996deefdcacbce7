"""The tipping point beside a comparison of rating models, in `compare` and `evaluate`."""

from collections.abc import Mapping, Sequence

from recbole_dancer.evaluation.findings.tipping_point import (
    ComparedModel,
    TippingPoint,
    find_tipping_point,
)
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.settings import Settings


def tipping_point_between(
    runs_by_name: Mapping[str, Sequence[ModelEvaluation]],
    experiment: Experiment,
    settings: Settings,
) -> TippingPoint | None:
    """Return the tipping point of two models, given each one's figures under every seed.

    It is None unless they are judged by a mean error, on ratings that users chose to give, under
    propensities that were estimated from the log alone.
    """
    data = experiment.data
    if settings.task != "rating" or data.test_is_random or data.log.is_impression_log:
        return None
    models = []
    for name, runs in runs_by_name.items():
        losses = [run.loss_by_rating for run in runs if run.loss_by_rating]
        if losses:
            models.append(ComparedModel(name, losses))
    if len(models) != 2 or experiment.weighted_log.evaluation_estimator(settings).evidence:
        return None
    return find_tipping_point(*models)
