"""The steps of `compare`, in order. The package's docstring says which file holds each."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from recbole_dancer.evaluation.findings.finding import Finding
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.comparison import Comparison
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.notices import logger
from recbole_dancer.provenance import recording, step_seconds
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.settings import UserSettings
from recbole_dancer.workflows.click_rates import click_rate_findings
from recbole_dancer.workflows.compare.examples import example_lists, item_titles
from recbole_dancer.workflows.compare.findings.audit import (
    PERIOD_FINDINGS,
    audit_log,
    summarise_bins,
)
from recbole_dancer.workflows.compare.findings.debiasing import debiasing_helps
from recbole_dancer.workflows.compare.findings.evidence import (
    debiasing_evidence,
    weighted_evidence,
)
from recbole_dancer.workflows.compare.findings.exposure import order_depends_on_exposure
from recbole_dancer.workflows.compare.findings.promotions import PromotionCheck
from recbole_dancer.workflows.compare.leaderboard import Leaderboard, build_leaderboard
from recbole_dancer.workflows.compare.lineup import ModelArgument, parse_models
from recbole_dancer.workflows.compare.opening import open_log, skipping_optional_ranking
from recbole_dancer.workflows.compare.plan import TaskPlan, plan_tasks
from recbole_dancer.workflows.compare.refit import refit_on_whole_log
from recbole_dancer.workflows.compare.replay import replay_winner
from recbole_dancer.workflows.compare.rerun import describe_rerun
from recbole_dancer.workflows.compare.result import CompareResult
from recbole_dancer.workflows.compare.summarising import summarise_task
from recbole_dancer.workflows.compare.summary import ComparisonSummary, TaskComparison

# The order in which result.json and the reports give the main task's findings.
FINDING_ORDER = (
    "earns_more",
    "promotions_matter",
    "selection_depends_on_age",
    "ratings_depend_on_age",
    *PERIOD_FINDINGS.values(),
    "debiasing_helps",
    "order_depends_on_exposure",
    "scores_drift",
)


class ComparedTask(NamedTuple):
    """One task's part of result.json, and its winner, refitted and ready to be saved."""

    summary: TaskComparison
    model: Recommender


def compare_models(
    source: DataSource,
    models: Sequence[ModelArgument],
    user_settings: UserSettings,
    workers: Workers,
    out: Path | None = None,
) -> CompareResult:
    """Audit a log, compare `models` or the default ones on it, and return the refitted winner.

    If `out` is given, a cache in that folder lets an interrupted comparison resume.
    """
    with recording("compare") as provenance:
        requests = parse_models(models)
        opened = open_log(source, requests, user_settings)
        loaded_at = time.perf_counter()

        titles = item_titles(opened.experiment)
        main_plan, ranking_plan = plan_tasks(opened, requests, user_settings)
        benchmark = main_plan.benchmark
        planned_at = time.perf_counter()

        logger.info("Auditing the log.")
        audit = audit_log(benchmark, user_settings.reference_date)
        audited_at = time.perf_counter()

        def cache_for(plan: TaskPlan) -> ResultCache:
            return ResultCache(workers, out, plan.benchmark.main.identity(opened.models))

        # The rankers go first, so that the saved rating model can name the best one.
        ranking = None
        if ranking_plan is not None:
            with skipping_optional_ranking(ranking_plan.is_required):
                ranking = compare_task(ranking_plan, cache_for(ranking_plan), titles)
        ranker = ranking.model if ranking else None
        main = compare_task(main_plan, cache_for(main_plan), titles, ranker)
        finished_at = time.perf_counter()

    findings = {name: finding.summarise() for name, finding in audit.findings.items()}
    findings |= main.summary["findings"]
    seed = benchmark.settings.seed
    summary: ComparisonSummary = {
        **provenance,
        **main.summary,
        "findings": {name: findings[name] for name in FINDING_ORDER if name in findings},
        "by_period": summarise_bins(benchmark),
        "drift": audit.drift_scores,
        "repeat": describe_rerun(benchmark.main, source, requests, user_settings, seed),
        "seconds": step_seconds(
            load=opened.experiment.load_seconds,
            propensity=planned_at - loaded_at,
            evaluate=audited_at - planned_at,
            fit=finished_at - audited_at,
        ),
        "seed": seed,
    }
    if benchmark.settings.period == "age":
        summary["by_age"] = [{"age": entry["bin"], **entry} for entry in summary["by_period"]]
    if ranking:
        summary["ranker"] = ranking.summary
    if main_plan.makes_lists:
        ranker = main.model
    return CompareResult(summary, main.model, ranker)


def compare_task(
    plan: TaskPlan,
    cache: ResultCache,
    titles: Mapping[str, str],
    ranker: Recommender | None = None,
) -> ComparedTask:
    """Tune and test one task's models, pick the winner, answer the questions, and refit it.

    `titles` are the items' titles by id. `ranker` is the winner of the ranking task, if that was
    compared beside this one.
    """
    experiment = plan.benchmark.main
    leaderboard = _tune_and_test(plan, cache)
    findings = _findings_about_models(plan, leaderboard)
    refit = refit_on_whole_log(plan.benchmark, leaderboard.winner)
    summary = summarise_task(plan, leaderboard, findings, refit)

    if plan.replays_winner:
        replay = replay_winner(experiment, leaderboard.winner, cache)
        if replay:
            summary["replay"] = replay

    model = Recommender(*refit.export(ranker=ranker.name if ranker else None))
    if plan.checks_promotions:
        _add_promotion_finding(summary, PromotionCheck(experiment, refit, titles))
    if plan.makes_lists:
        seed = plan.benchmark.settings.seed
        summary["examples"] = example_lists(model, experiment.data.log, titles, seed)
    return ComparedTask(summary, model)


def _tune_and_test(plan: TaskPlan, cache: ResultCache) -> Leaderboard:
    """Tune each model, test it under each seed, and order the models by their validation score."""
    logger.info("Comparing %s.", ", ".join(config.name for config in plan.configs))
    benchmark = plan.benchmark
    benchmark.fit_propensities(plan.configs)
    if plan.skips_hopeless_tuning:
        benchmark = benchmark.with_leader(plan.configs)
    label = "Rankers" if plan.task == "ranking" else "Models"
    comparison = Comparison(cache, benchmark.seeds, forgiving=True)
    outcomes = comparison.run(label, benchmark, plan.configs)
    return build_leaderboard(outcomes, benchmark, plan.may_pick_by_click_rate)


def _findings_about_models(plan: TaskPlan, leaderboard: Leaderboard) -> dict[str, Finding]:
    """Return the findings that come from the models' test scores, by name."""
    benchmark = plan.benchmark
    experiment = benchmark.main
    settings = benchmark.settings
    winner = leaderboard.winner
    findings = click_rate_findings(winner.name, winner.scores, experiment.data, settings.topk[0])

    training_estimator = experiment.weighted_log.training_estimator(settings)
    findings["debiasing_helps"] = debiasing_helps(
        leaderboard.results,
        benchmark.metric,
        debiasing_evidence(benchmark, plan.test_weights),
        trained_on_estimates=training_estimator.evidence is None,
    )
    if plan.task == "ranking":
        evidence = weighted_evidence(benchmark, plan.test_weights)
        findings["order_depends_on_exposure"] = order_depends_on_exposure(
            leaderboard.results, evidence
        )
    return findings


def _add_promotion_finding(summary: TaskComparison, check: PromotionCheck) -> None:
    """Add `promotions_matter` and the bursts behind it to a summary, if the log has any burst."""
    finding = check.finding()
    if finding is not None:
        summary["findings"]["promotions_matter"] = finding.summarise()
        summary["bursts"] = check.summarise(check.ended)
        summary["running_bursts"] = check.summarise(check.running)
