"""Replaying the winner of a backtest beside the live baselines."""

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
from recbole_dancer.workflows.compare.verdicts import Standing

_WINNER = "The winner"


class _WinnerAndRivals(Benchmark):
    """The validation rows only choose among the rivals, and only the winner is also fed less."""

    def test(self, config: ModelConfig, settings: Candidate, seed: int) -> ModelEvaluation:
        main, settings = self.main, {**settings, "seed": seed}
        assert isinstance(main.splitter, Replay)
        if config.name == _WINNER:
            # It keeps the validation targets, so that its bursts are measured as the rivals' are.
            replay = replace(main.splitter, parts=(Part.TEST,))
        else:
            replay = replace(main.splitter, other_feeds=())
        return main.with_splitter(replay).test(config.model, settings).tested


def replay_winner(main: Experiment, best: Standing, cache: ResultCache) -> ReplaySummary | None:
    """Return what updating live would add.

    The winner is tuned anew, as the backtest may have tuned it on rows that the replay tests.
    """
    try:
        replay = Replay.from_log(main.data, main.settings(DEFAULT_MODEL))
    except NoReplay as error:
        logger.info("%s", error)
        return None
    experiment = main.with_settings(
        main.user_settings.updated({"search_space": None})
    ).with_splitter(replay)
    benchmark = _WinnerAndRivals(experiment, experiment.settings(DEFAULT_MODEL))
    names = [
        POPULARITY_BASELINE,
        *REAL_TIME_BASELINES,
        *["BuyAgain"] * benchmark.settings.repeatable,
    ]
    configs = [ModelConfig(_WINNER, best.model, {"debias": best.loss.name})]
    configs += [ModelConfig(name, name, {"debias": "naive"}) for name in names]
    comparison = Comparison(cache, [benchmark.settings.seed], forgiving=True)
    own, *others = comparison.run("Replay", benchmark, configs)
    rivals: dict[str, ModelEvaluation] = {
        each.config.name: each.runs[0] for each in others if each.runs
    }
    if not (own.runs and rivals):
        return None
    return replay.summarise(best.model_name, own.runs[0], rivals, benchmark.metric)["replay"]
