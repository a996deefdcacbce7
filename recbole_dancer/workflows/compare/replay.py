"""Replaying the winner of a backtest event by event, beside the real-time baselines."""

from dataclasses import replace

from recbole_dancer.data.splits import Part
from recbole_dancer.evaluation.baselines import POPULARITY_BASELINE, REAL_TIME_BASELINES
from recbole_dancer.evaluation.replay import NoReplay, Replay, ReplaySummary
from recbole_dancer.evaluation.scores import ModelEvaluation
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.comparison import Comparison, ModelConfig
from recbole_dancer.models.search_space import Candidate
from recbole_dancer.notices import logger
from recbole_dancer.workflows.compare.benchmark import Benchmark
from recbole_dancer.workflows.compare.leaderboard import ModelResult

_WINNER_NAME = "The winner"


class _ReplayBenchmark(Benchmark):
    """A benchmark that replays, for each model, only what the report needs of it."""

    def test(self, config: ModelConfig, settings: Candidate, seed: int) -> ModelEvaluation:
        """Replay one model. The winner skips validation, and a baseline skips delayed updates."""
        replay = self.main.splitter
        assert isinstance(replay, Replay)
        if config.name == _WINNER_NAME:
            # The validation targets stay, so that bursts are measured as for the baselines.
            replay = replace(replay, parts=(Part.TEST,))
        else:
            replay = replace(replay, other_feeds=())
        experiment = self.main.with_splitter(replay)
        return experiment.test(config.model, {**settings, "seed": seed}).tested


def replay_winner(
    experiment: Experiment, winner: ModelResult, cache: ResultCache
) -> ReplaySummary | None:
    """Measure what real-time updates add to the winner. Return None if it cannot be replayed.

    The winner is tuned again, as the backtest may have tuned it on rows that the replay tests.
    """
    try:
        replay = Replay.from_log(experiment.data, experiment.settings(DEFAULT_MODEL))
    except NoReplay as error:
        logger.info("%s", error)
        return None
    user_settings = experiment.user_settings.updated({"search_space": None})
    experiment = experiment.with_settings(user_settings).with_splitter(replay)
    benchmark = _ReplayBenchmark(experiment, experiment.settings(DEFAULT_MODEL))

    baseline_names = [POPULARITY_BASELINE, *REAL_TIME_BASELINES]
    if benchmark.settings.repeatable:
        baseline_names.append("BuyAgain")
    configs = [ModelConfig(_WINNER_NAME, winner.model, {"debias": winner.loss.name})]
    configs += [ModelConfig(name, name, {"debias": "naive"}) for name in baseline_names]

    comparison = Comparison(cache, [benchmark.settings.seed], forgiving=True)
    outcomes = comparison.run("Replay", benchmark, configs)
    scores = {outcome.config.name: outcome.runs[0] for outcome in outcomes if outcome.runs}
    winner_scores = scores.pop(_WINNER_NAME, None)
    if winner_scores is None or not scores:
        return None
    return replay.summarise(winner.model_name, winner_scores, scores, benchmark.metric)["replay"]
