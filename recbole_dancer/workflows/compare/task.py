"""The comparison of one task, ratings or lists: its benchmark, winner and summary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from recbole_dancer.advice import spell_for_caller
from recbole_dancer.dancer.propensity.diagnostics import is_off_scale
from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.evaluation.baselines import summarise_best_baseline
from recbole_dancer.evaluation.cutoffs import fold_before
from recbole_dancer.evaluation.intervals.estimates import MIN_EFFECTIVE_ROWS
from recbole_dancer.experiments import data_summary, weight_summary
from recbole_dancer.experiments.data_summary import SplitSummary
from recbole_dancer.experiments.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.comparison import Comparison, ModelConfig
from recbole_dancer.experiments.weight_summary import Weights, WeightSummary
from recbole_dancer.models.abilities import ExplainsScores
from recbole_dancer.notices import logger
from recbole_dancer.training.fit import Fit
from recbole_dancer.workflows.baselines import evaluate_baselines
from recbole_dancer.workflows.click_rates import (
    click_rate_findings,
)
from recbole_dancer.workflows.compare import cost, lineup, verdicts
from recbole_dancer.workflows.compare.benchmark import Benchmark
from recbole_dancer.workflows.compare.live import replay_winner
from recbole_dancer.workflows.compare.summary import Failure, ModelSummary, TaskComparison
from recbole_dancer.workflows.compare.verdicts import Evidence, OverSeeds, Standing

_SHARED_DAY_WARNING = 0.01  # of the test rows


@dataclass(frozen=True)
class Prepared:
    """All that is known, and all that can be refused, before a model is trained."""

    benchmark: Benchmark
    configs: Sequence[ModelConfig]
    data: SplitSummary
    evaluation: WeightSummary
    replays: bool  # whether the winner of a backtest is replayed too
    picks_by_clicks: bool  # where the log allows it
    races: bool  # whether a costly model that is far behind goes untuned

    @classmethod
    def of(cls, opened: Experiment, asked: Sequence[lineup.Request]) -> "Prepared":
        configs = lineup.line_up(asked, opened)
        cost.warn_if_long(opened.data.log, str(opened.settings(DEFAULT_MODEL).task), configs)
        models = [config.model for config in configs]
        data_summary.warn_if_ages_mislead(opened.data.log, opened.settings(DEFAULT_MODEL), models)
        benchmark = Benchmark.of(opened, configs)
        main, data = benchmark.main, _describe_data(benchmark)
        data_summary.warn_of_held_out_repeats(main, benchmark.settings)
        tested = benchmark.evaluator.counted_rows(Part.TEST)
        return cls(
            benchmark,
            configs,
            data,
            weight_summary.evaluation_weights(main, benchmark.settings, tested),
            replays=main.splitter.has_cutoffs
            and not main.splitter.is_real_time
            and not asked
            and benchmark.settings.replay is None,
            picks_by_clicks="valid_metric" not in opened.user_settings,
            races=not asked
            and not opened.user_settings.stated_keys & {"search_space", "model_settings", "seeds"},
        )

    def run(self, cache: ResultCache) -> tuple[TaskComparison, Fit]:
        """Return the comparison, and its winner refitted on the whole log."""
        benchmark, configs, metric = self.benchmark, self.configs, self.benchmark.metric
        task = str(benchmark.settings.task)
        logger.info("Comparing %s.", ", ".join(config.name for config in configs))
        benchmark.fit_propensities(configs)
        seeds = [(benchmark.settings.seed + n) % 2**32 for n in range(benchmark.settings.seeds)]
        comparison = Comparison(cache, seeds, forgiving=True)
        testbed = benchmark.racing(configs) if self.races else benchmark
        outcomes = comparison.run("Lists" if task == "ranking" else "Models", testbed, configs)
        failed = [
            Failure(name=o.config.name, error=spell_for_caller(o.error))
            for o in outcomes
            if o.error
        ]
        if not (order := verdicts.ranked(outcomes, metric)):
            raise SettingsError(f"Every model failed. {failed[0]['name']}: {failed[0]['error']}")
        tuned_by, effective = metric, benchmark.evaluator.weights.effective_rows(Part.VALID, metric)
        if self.picks_by_clicks and (by_clicks := verdicts.ranked_by_clicks(order)):
            (order, metric), effective = by_clicks, MIN_EFFECTIVE_ROWS
        best, refit = order[0], _refit(benchmark, order[0])
        evidence = of_weights = self._evidence()
        if benchmark.tests_later_choices:
            has_logged = benchmark.main.data.log.propensity is not None
            evidence = Evidence.of_later_choices(self.evaluation["rows"], has_logged)
        estimator = benchmark.main.weighted_log.training_estimator(benchmark.settings)
        helps = verdicts.debiasing_helps(order, tuned_by, evidence, estimator.evidence is None)
        findings = click_rate_findings(
            best.name, best.scores, benchmark.main.data, benchmark.settings.topk[0]
        )
        findings["debiasing_helps"] = helps
        if task == "ranking":
            findings["order_depends_on_exposure"] = verdicts.order_depends_on_exposure(
                order, of_weights
            )
        tables = verdicts.over_seeds(order, self.evaluation["effective_sample_size"])
        entered = {each.model_name: each.scores for each in order if not each.loss.weighted}
        rivals = evaluate_baselines(benchmark.main, benchmark.settings, entered)
        described: TaskComparison = {
            "task": task,
            "findings": {name: finding.summarise() for name, finding in findings.items()},
            "metric": metric,
            "winner": {
                **verdicts.winner(order, metric, effective),
                "refit_rows": len(refit.training_rows),
                "settings": refit.repeatable_settings(),
            },
            "valid": best.scores.valid.metrics,
            "test": best.scores.test.metrics,
            "models": [
                _describe_model(standing, best, table)
                for standing, table in zip(order, tables, strict=True)
            ],
            "failed": failed,
            "simple_rival": summarise_best_baseline(best.scores, rivals, metric),
            "data": self.data,
            "weights": _describe_weights(benchmark.main, order, self.evaluation),
        }
        sections: Any = benchmark.main.splitter.summarise(
            best.model_name, best.scores, rivals, metric
        )
        described.update(sections)
        if self.replays and (replayed := replay_winner(benchmark.main, best, cache)):
            described["replay"] = replayed
        if isinstance(refit.model, ExplainsScores) and refit.model.feature_group_shares():
            described["drivers"] = refit.model.feature_group_shares()
        return described, refit

    def _evidence(self) -> Evidence:
        benchmark, main = self.benchmark, self.benchmark.main
        estimator = None
        if not main.data.test_is_random:
            estimator = main.weighted_log.evaluation_propensities(benchmark.settings).estimator
        size, rows = self.evaluation["effective_sample_size"], self.evaluation["rows"]
        evidence = Evidence.of(estimator, size, rows)
        if evidence.is_conclusive and is_off_scale(self.evaluation.get("weight_sum_over_cells")):
            doubt = "The weights do not add up to the number of cells, so they cannot be right."
            return replace(evidence, is_conclusive=False, doubt=doubt)
        logged = main.data.log.propensity
        if evidence.is_conclusive and estimator and logged is not None and not np.ptp(logged):
            doubt = "The propensities are the same for every row."
            return replace(evidence, is_conclusive=False, doubt=doubt)
        return evidence


def _refit(benchmark: Benchmark, best: Standing) -> Fit:
    """On every row that users chose. Ratings of randomly shown items stay a test set."""
    logger.info("Refitting %s on the whole log.", best.name)
    data = benchmark.main.data
    parts = [Part.VALID] if data.test_is_random else [Part.VALID, Part.TEST]
    settings = {key: value for key, value in best.tuning.best.items() if key != "threads"}
    whole = benchmark.main.resplit(data.split.training_on(*parts))
    if data.log.is_promoted is not None:
        whole = whole.with_log(
            fold_before(data, benchmark.settings, np.inf, data.is_training).weighted_log
        )
    return whole.fit(best.model, {**settings, "epochs": best.scores.best_epoch})


def _describe_data(benchmark: Benchmark) -> SplitSummary:
    data = data_summary.describe_data(benchmark.main)
    shared = data.get("test_rows_sharing_user_day", 0) / data["test_rows"]
    if shared > _SHARED_DAY_WARNING and benchmark.main.data.split.cutoff is None:
        logger.warning(
            "%.0f%% of test rows share a user and a day with a training row, which flatters a "
            "model that learns from the same visit. To test on later dates only, split at a date: "
            '--eval_args="{split: {TS: [0.8, 0.1, 0.1]}}".',
            100 * shared,
        )
    return data


def _describe_weights(
    main: Experiment, order: Sequence[Standing], evaluation: WeightSummary
) -> Weights:
    training = None
    weighing = (
        each for each in order if each.loss.weighted and describe_model(each.model).takes_weights
    )
    if shown := next(weighing, None):
        settings = main.settings(shown.model, shown.tuning.best)
        training = weight_summary.training_weights(main, settings, shown.model)
        training = training and {"of": shown.name, **training}
    size = evaluation["effective_sample_size"]
    return {"evaluation": evaluation, "effective_sample_size": size, "training": training}


def _describe_model(
    standing: Standing, best: Standing, table: dict[str, OverSeeds]
) -> ModelSummary:
    own = standing.scores
    held_out = {"valid": own.valid, "test": own.test, "random_split": own.random_split}
    return {
        "name": standing.name,
        "model": standing.model_name,
        "debias": standing.loss.name,
        "valid": own.valid.metrics,
        "test": own.test.metrics,
        "random_split": own.random_split.metrics,
        "intervals": {part: scores.intervals for part, scores in held_out.items()},
        "test_minus_winner": own.test.summarise_differences(best.scores.test),
        "over_seeds": table,
        "note": standing.note,
        **own.summarise_lists(),
        "tuning": standing.tuning.summarise(),
        "seconds": standing.seconds,
    }
