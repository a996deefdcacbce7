"""The steps of `compare`, and its result."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import RESULT_FILE, plain, write_result
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.report.comparison import comparison_page
from recbole_dancer.results import (
    ComparisonSummary,
    ConfigValues,
    Difference,
    Failure,
    FindingSummary,
    ModelSummary,
    Repeat,
    SplitSummary,
    Weights,
    WeightSummary,
)
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.studies import summary
from recbole_dancer.studies.compare import cost, lineup, verdicts
from recbole_dancer.studies.compare.audit import audit, by_age
from recbole_dancer.studies.compare.benchmark import LogBenchmark
from recbole_dancer.studies.compare.verdicts import Standing
from recbole_dancer.training.contest import Contest
from recbole_dancer.training.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.training.journal import Journal
from recbole_dancer.training.versions import versions
from recbole_dancer.training.workers import Workers

logger = logging.getLogger(__name__)

FILES = (RESULT_FILE, "report.html", "model")
FINDINGS = ("selection_depends_on_age", "ratings_depend_on_age", "debiasing_helps", "scores_drift")

_SHARED_DAY_WARNING = 0.01  # of the test rows


@dataclass(frozen=True, repr=False)
class Comparison:
    summary: ComparisonSummary  # the contents of result.json
    model: Recommender  # the winner, refitted on the whole log

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary['winner']['summary']}>"

    @property
    def findings(self) -> dict[str, FindingSummary]:
        return self.summary["findings"]

    def write(self, folder: Path) -> None:
        self.model.save(folder / "model")
        (folder / "report.html").write_text(comparison_page(self.summary), encoding="utf-8")
        write_result(folder, self.summary)


def compare_models(
    source: DataSource,
    models: Sequence[lineup.AskedModel],
    given: ConfigValues,
    workers: Workers,
    out: Path | None = None,
) -> Comparison:
    """With `out`, a journal there lets an interrupted comparison resume."""
    with recorded_warnings() as warnings:
        asked, for_models = lineup.parse_models(models), dict(given)
        if any("rating" not in request.spec.tasks for request in asked):
            for_models.setdefault("task", "ranking")
        reference_date = for_models.pop("reference_date", None)
        classes = [request.model for request in asked]
        opened = Experiment.open(source, DEFAULT_MODEL, for_models, others=classes)
        clock = _Clock(load=opened.load_seconds)
        task = str(opened.settings(DEFAULT_MODEL).task)
        contenders = lineup.line_up(asked, task, given)
        cost.warn_if_long(opened.data.log, task, contenders)
        benchmark = LogBenchmark.of(opened, contenders, reference_date)
        main, settings, metric = benchmark.main, benchmark.settings, benchmark.metric
        clock.lap("propensity")

        data = _describe_data(benchmark)
        evaluation = summary.evaluation_weights(main, settings, main.data.split.rows(Part.TEST))
        logger.info("Auditing the log.")
        findings, drift = audit(benchmark, reference_date)
        clock.lap("evaluate")

        logger.info("Comparing %s.", ", ".join(contender.name for contender in contenders))
        benchmark.fit_propensities(contenders)
        journal = Journal(workers, out, main.identity(classes))
        outcomes = Contest(journal, [settings.seed], forgiving=True).hold(
            "Models", benchmark, contenders
        )
        failed = [Failure(name=o.contender.name, error=o.error) for o in outcomes if o.error]
        if not (order := verdicts.ranked(outcomes, metric)):
            raise SettingsError(f"Every model failed. {failed[0]['name']}: {failed[0]['error']}")
        refit = _refit(benchmark, order[0])
        recommender = refit.recommender()
        clock.lap("fit")

        weights = _describe_weights(main, order, evaluation)
        estimator = (
            None if main.data.test_is_random else main.selection.evaluation(settings).estimator
        )
        evidence = verdicts.Evidence.of(estimator, evaluation["effective_sample_size"])
        findings["debiasing_helps"] = verdicts.debiasing_helps(order, metric, evidence)
    described: ComparisonSummary = {
        "command": "compare",
        "task": task,
        "findings": {name: findings[name].described() for name in FINDINGS},
        "metric": metric,
        "winner": {
            **verdicts.winner(order, metric, main.effective_rows(Part.VALID, metric)),
            "refit_rows": len(refit.dataset),
            "settings": refit.repeatable_settings(),
        },
        "valid": order[0].scores.valid.metrics,
        "test": order[0].scores.test.metrics,
        "models": [_describe_model(standing, order[0]) for standing in order],
        "failed": failed,
        "data": data,
        "by_age": by_age(benchmark),
        "weights": weights,
        "drift": drift,
        "repeat": _repeat(benchmark, source, [request.argument for request in asked], given),
        "warnings": warnings,
        "seconds": clock.laps,
        "seed": settings.seed,
        "versions": versions(),
    }
    return Comparison(plain(described), recommender)


class _Clock:
    def __init__(self, **laps: float) -> None:
        self.laps, self._since = laps, time.perf_counter()

    def lap(self, name: str) -> None:
        self.laps[name], self._since = time.perf_counter() - self._since, time.perf_counter()


def _refit(benchmark: LogBenchmark, best: Standing) -> Fit:
    """On every row that users chose. Ratings of randomly shown items stay a test set."""
    logger.info("Refitting %s on the whole log.", best.name)
    data = benchmark.main.data
    parts = [Part.VALID] if data.test_is_random else [Part.VALID, Part.TEST]
    settings = {key: value for key, value in best.tuning.best.items() if key != "threads"}
    whole = benchmark.main.resplit(data.split.training_on(*parts))
    return whole.fit(best.model, {**settings, "epochs": best.scores.best_epoch})


def _describe_data(benchmark: LogBenchmark) -> SplitSummary:
    data = summary.describe_data(benchmark.main)
    shared = data.get("test_rows_sharing_user_day", 0) / data["test_rows"]
    if shared > _SHARED_DAY_WARNING:
        logger.warning(
            "%.0f%% of test rows share a user and a day with a training row, which flatters a "
            "model that learns the day's mood. To test on later dates only, split at a date: "
            '--eval_args="{split: {TS: [0.8, 0.1, 0.1]}}".',
            100 * shared,
        )
    return data


def _describe_weights(
    main: Experiment, order: Sequence[Standing], evaluation: WeightSummary
) -> Weights:
    training = None
    if shown := next((standing for standing in order if standing.loss.weighted), None):
        training = summary.training_weights(main, main.settings(shown.model, shown.tuning.best))
        training = training and {"of": shown.name, **training}
    size = evaluation["effective_sample_size"]
    return {"evaluation": evaluation, "effective_sample_size": size, "training": training}


def _describe_model(standing: Standing, best: Standing) -> ModelSummary:
    own, differences = standing.scores, {}
    for name, estimate in own.test.estimates.items():
        difference, interval = estimate.minus(best.scores.test.estimates[name])
        differences[name] = Difference(difference=difference, interval=interval)
    held_out = {"valid": own.valid, "test": own.test, "random_split": own.at_random}
    return {
        "name": standing.name,
        "model": standing.model_name,
        "debias": standing.loss.name,
        "valid": own.valid.metrics,
        "test": own.test.metrics,
        "random_split": own.at_random.metrics,
        "intervals": {
            part: {name: estimate.interval() for name, estimate in scores.estimates.items()}
            for part, scores in held_out.items()
        },
        "test_minus_winner": differences,
        "tuning": summary.describe_tuning(standing.tuning),
        "seconds": standing.seconds,
    }


def _repeat(
    benchmark: LogBenchmark, source: DataSource, models: Sequence[str], given: ConfigValues
) -> Repeat:
    """The arguments and settings that repeat this comparison."""
    options = {name.replace("_", "-"): value for name, value in asdict(source.options).items()}
    changed = {name: value for name, value in options.items() if value not in (None, "utf-8")}
    arguments = [
        word
        for name, value in {**benchmark.main.source, **changed}.items()
        for word in (f"--{name}", value)
    ]
    timeline = benchmark.main.data.timeline
    settings = {
        **benchmark.main.given,
        "seed": benchmark.settings.seed,
        "age_unit": timeline.unit,
        "age_bins": timeline.bins,
    }
    if "reference_date" in given:
        settings["reference_date"] = given["reference_date"]
    return {"arguments": arguments + (["--models", *models] if models else []), "config": settings}
