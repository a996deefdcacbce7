"""Choosing `forecast_power` on validation rows, from one pass of the ranker for all powers."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from recbole_dancer.arrays import Floats
from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.evaluator import Evaluator
from recbole_dancer.evaluation.listing import rank_targets_by_power
from recbole_dancer.evaluation.metrics.names import (
    is_estimated,
    needs_full_ranking,
    unweighted_name,
)
from recbole_dancer.evaluation.replay import Replay
from recbole_dancer.evaluation.splitters import Holdout
from recbole_dancer.rankers.with_forecast import ForecastPowers, WithForecast, WithForecastState
from recbole_dancer.settings import AUTO, Settings

if TYPE_CHECKING:
    from recbole_dancer.training.fit import Fit

# The range is wide because scales differ: EASE's scores lie within about 1, and BPR's within 20.
POWERS = (0.0, *(2.0**exponent for exponent in range(-7, 6)))


class PowerSearch:
    """Validates a ranker under every power of the forecast, after each of its epochs.

    In the first epochs the best power's score is flat, as it is that of the forecast alone. So
    training counts as making progress for as long as the score under any power sets a record.
    """

    def __init__(self, settings: Settings) -> None:
        self._stated_power = None if settings.forecast_power == AUTO else settings.forecast_power
        powers = POWERS if self._stated_power is None else (*POWERS, self._stated_power)
        self._powers = np.array(powers, float)
        self._records = np.full(len(powers), -np.inf)
        self._evaluator: Evaluator | None = None
        self.validations_without_progress = 0

    @property
    def has_run(self) -> bool:
        return self._evaluator is not None

    def validate(self, fit: "Fit") -> tuple[float, float]:
        """Return the power for the fit's ranker as it now is, and its validation score.

        That is the best power, and the lowest of several, unless the settings state one.
        """
        if self._evaluator is None:
            holdout = Holdout(fit.weighted_log, fit.roles, [Part.VALID])
            self._evaluator = Evaluator(holdout, fit.settings)
        scores = _scores_by_power(fit, self._evaluator, self._powers)
        self.validations_without_progress += 1
        if (scores > self._records).any():
            self.validations_without_progress = 0
        self._records = np.maximum(self._records, scores)
        chosen = int(scores.argmax()) if self._stated_power is None else -1
        return float(self._powers[chosen]), float(scores[chosen])


def choose_real_time_power(fit: "Fit") -> float | None:
    """Return the best power in a replay of the validation rows, or None if they allow none.

    Live counts say more about the next event than counts at a cutoff say about the weeks ahead, so
    real-time lists have a power of their own.
    """
    replay = Replay.of_validation_rows(fit.weighted_log, fit.settings)
    cutoff = fit.data.split.cutoff
    if replay is None or cutoff is None:
        return None
    before_replay = fit.live_after(cutoff)
    scores = _scores_by_power(before_replay, Evaluator(replay, fit.settings), np.array(POWERS))
    return POWERS[int(scores.argmax())]


def chooses_by_valid_metric(settings: Settings) -> bool:
    """Return whether powers can be scored by `valid_metric`, from the targets' top ranks alone."""
    return is_estimated(settings.valid_metric) and not needs_full_ranking(settings.valid_metric)


def _scores_by_power(fit: "Fit", evaluator: Evaluator, powers: Floats) -> Floats:
    """Return the score of the fit's ranker on the evaluator's validation targets, by power."""
    state = WithForecastState(popularity=fit.popularity, powers=ForecastPowers(0.0, 0.0))
    model = WithForecast(fit.ranker, state)
    is_target = evaluator.targets.counted_in(Part.VALID)
    responses = evaluator.blank_responses()
    ranks_by_power = rank_targets_by_power(
        replace(fit, model=model),
        evaluator.splitter,
        fit.settings,
        is_target,
        model.log_exposure,
        powers,
        responses,
    )
    metric = _metric_to_choose_by(fit.settings)
    values = []
    for ranks in ranks_by_power:
        responses.value[is_target] = ranks
        values.append(evaluator.weights.weigh(responses, is_target).estimate(metric).value)
    return np.round(values, fit.settings.metric_decimal_place)


def _metric_to_choose_by(settings: Settings) -> str:
    """Return `valid_metric`, or NDCG in place of one that needs more than the top ranks."""
    if not chooses_by_valid_metric(settings):
        return f"ndcg@{settings.topk[0]}"
    metric = settings.valid_metric.lower()
    return unweighted_name(metric) if settings.stop_unweighted else metric
