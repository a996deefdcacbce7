"""Filling in one task's part of result.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from recbole_dancer.evaluation.baselines import summarise_best_baseline
from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.experiments import weight_summary
from recbole_dancer.experiments.request import describe_model
from recbole_dancer.experiments.weight_summary import Weights
from recbole_dancer.models.abilities import ExplainsScores
from recbole_dancer.training.fit import Fit
from recbole_dancer.workflows.baselines import evaluate_baselines
from recbole_dancer.workflows.compare.findings.debiasing import judged_pair
from recbole_dancer.workflows.compare.leaderboard import Leaderboard, ModelResult
from recbole_dancer.workflows.compare.plan import TaskPlan
from recbole_dancer.workflows.compare.seeds import OverSeeds, find_reference, summarise_seeds
from recbole_dancer.workflows.compare.summary import ModelSummary, TaskComparison
from recbole_dancer.workflows.tipping_points import tipping_point_between


def summarise_task(
    plan: TaskPlan, leaderboard: Leaderboard, findings: Mapping[str, Finding], refit: Fit
) -> TaskComparison:
    """Return one task's part of result.json. This tests any simple baseline not yet compared."""
    experiment = plan.benchmark.main
    results = leaderboard.results
    winner = leaderboard.winner
    metric = leaderboard.metric
    reference = find_reference(results, plan.benchmark.settings.p_values_against)
    over_seeds = summarise_seeds(
        results, reference or winner, plan.test_weights["effective_sample_size"]
    )
    naive_scores = {
        result.model_name: result.scores for result in results if not result.loss.weighted
    }
    baselines = evaluate_baselines(experiment, plan.benchmark.settings, naive_scores)

    summary: TaskComparison = {
        "task": plan.task,
        "findings": {name: finding.summarise() for name, finding in findings.items()},
        "metric": metric,
        "winner": {
            **leaderboard.verdict(),
            "refit_rows": len(refit.training_rows),
            "settings": refit.repeatable_settings(),
        },
        "valid": winner.scores.valid.metrics,
        "test": winner.scores.test.metrics,
        "models": [
            _summarise_model(result, winner, seed_figures)
            for result, seed_figures in zip(results, over_seeds, strict=True)
        ],
        "p_values_against": reference.name if reference else None,
        "failed": list(leaderboard.failures),
        "simple_rival": summarise_best_baseline(winner.scores, baselines, metric),
        "data": plan.split_summary,
        "weights": _summarise_weights(plan, results),
    }
    # A backtest or a replay adds a section of its own.
    sections: Any = experiment.splitter.summarise(
        winner.model_name, winner.scores, baselines, metric
    )
    summary.update(sections)
    runs_by_name = {result.name: result.runs for result in judged_pair(results)}
    tipping_point = tipping_point_between(runs_by_name, experiment, plan.benchmark.settings)
    if tipping_point:
        summary["tipping_point"] = tipping_point
    if isinstance(refit.model, ExplainsScores):
        feature_group_shares = refit.model.feature_group_shares()
        if feature_group_shares:
            summary["drivers"] = feature_group_shares
    return summary


def _summarise_model(
    result: ModelResult, winner: ModelResult, over_seeds: dict[str, OverSeeds]
) -> ModelSummary:
    """Return one model's entry in result.json."""
    scores = result.scores
    return {
        "name": result.name,
        "model": result.model_name,
        "debias": result.loss.name,
        "valid": scores.valid.metrics,
        "test": scores.test.metrics,
        "random_split": scores.random_split.metrics,
        "intervals": {
            "valid": scores.valid.intervals,
            "test": scores.test.intervals,
            "random_split": scores.random_split.intervals,
        },
        "test_minus_winner": scores.test.summarise_differences(winner.scores.test),
        "over_seeds": over_seeds,
        "note": result.tuning_note,
        **scores.summarise_lists(),
        "tuning": result.tuning.summarise(),
        "best_epoch": scores.best_epoch,
        "forecast_power": scores.forecast_power,
        "seconds": result.seconds,
    }


def _summarise_weights(plan: TaskPlan, results: Sequence[ModelResult]) -> Weights:
    """Describe the test rows' weights, and the training weights of the best model that has any."""
    experiment = plan.benchmark.main
    training = None
    for result in results:
        if result.loss.weighted and describe_model(result.model).takes_weights:
            settings = experiment.settings(result.model, result.tuning.best)
            training = weight_summary.training_weights(experiment, settings, result.model)
            if training:
                training = {"of": result.name, **training}
            break
    return {
        "evaluation": plan.test_weights,
        "effective_sample_size": plan.test_weights["effective_sample_size"],
        "training": training,
    }
