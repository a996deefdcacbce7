"""The steps of `compare`, and its result."""

import logging
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from recbole_dancer.data.splits import Part
from recbole_dancer.errors import SettingsError
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import RESULT_FILE, plain, write_result
from recbole_dancer.metrics.estimates import effective_sample_size
from recbole_dancer.metrics.names import parts
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.fitting import Fit
from recbole_dancer.propensity.held_out import HeldOut
from recbole_dancer.report.comparison import comparison_page
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.studies import summary
from recbole_dancer.studies.compare import cost as outlook
from recbole_dancer.studies.compare import lineup, verdicts
from recbole_dancer.studies.compare.audit import audit, by_age
from recbole_dancer.studies.compare.benchmark import LogBenchmark
from recbole_dancer.studies.compare.contest import Contender, Scores, hold_contest
from recbole_dancer.training.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.training.workers import Workers

logger = logging.getLogger(__name__)

FILES = (RESULT_FILE, "report.html", "model")
FINDINGS = ("selection_depends_on_age", "ratings_depend_on_age", "debiasing_helps", "scores_drift")

_SHARED_DAY_WARNING = 0.01  # of the test rows


@dataclass(frozen=True, repr=False)
class Comparison:
    summary: dict[str, Any]  # the contents of result.json
    model: Recommender  # the winner, refitted on the whole log

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary['winner']['summary']}>"

    @property
    def findings(self) -> dict[str, dict[str, Any]]:
        return self.summary["findings"]

    def write(self, folder: Path) -> None:
        self.model.save(folder / "model")
        (folder / "report.html").write_text(comparison_page(self.summary), encoding="utf-8")
        write_result(folder, self.summary)


def compare_models(
    source: DataSource, models: Sequence[str], given: dict[str, Any], workers: Workers
) -> Comparison:
    with recorded_warnings() as warnings:
        asked, for_models = lineup.parse_models(models), dict(given)
        if lineup.needs_ranking(asked):
            for_models.setdefault("task", "ranking")
        reference_date = for_models.pop("reference_date", None)
        opened = Experiment.open(source, DEFAULT_MODEL, for_models)
        clock = _Clock(load=opened.load_seconds)
        task = str(opened.settings(DEFAULT_MODEL).task)
        entries = lineup.line_up(asked, task, given)
        outlook.warn_if_long(opened.data.log, task, entries)
        benchmark = LogBenchmark.of(opened, reference_date)
        clock.lap("propensity")
        data = _describe_data(benchmark)
        test_rows = benchmark.main.data.split.rows(Part.TEST)
        evaluation = summary.evaluation_weights(benchmark.main, benchmark.settings, test_rows)
        logger.info("Auditing the log.")
        findings, drift = audit(benchmark, reference_date)
        clock.lap("evaluate")
        logger.info("Tuning and comparing %s.", ", ".join(entry.model for entry in entries))
        contenders = hold_contest(benchmark, entries, workers)
        order = verdicts.ranked(contenders, benchmark.metric)
        if not order:
            raise SettingsError(f"Every model failed. {contenders[0].name}: {contenders[0].error}")
        refit = _refit(benchmark, order[0])
        clock.lap("fit")
        weights = _describe_weights(benchmark, order, evaluation)
        findings["debiasing_helps"] = verdicts.debiasing_helps(
            order, benchmark.metric, weights["evaluation"]
        )
    described = {
        "command": "compare",
        "task": benchmark.settings.task,
        "findings": {name: asdict(findings[name]) for name in FINDINGS},
        "metric": benchmark.metric,
        "winner": {
            **verdicts.winner(order, benchmark.metric, _effective_validation_rows(benchmark)),
            "refit_rows": len(refit.dataset),
            "settings": refit.repeatable_settings(),
        },
        "valid": order[0].valid.metrics,
        "test": order[0].test.metrics,
        "models": [_describe_contender(contender, order[0]) for contender in order],
        "failed": [{"name": c.name, "error": c.error} for c in contenders if c.error],
        "data": data,
        "by_age": by_age(benchmark),
        "weights": weights,
        "drift": drift,
        "repeat": _repeat(benchmark, source, models, given),
        "warnings": warnings,
        "seconds": clock.laps,
        "seed": benchmark.settings.seed,
        "versions": summary.versions(),
    }
    return Comparison(plain(described), refit.recommender())


class _Clock:
    def __init__(self, **laps: float) -> None:
        self.laps, self._since = laps, time.perf_counter()

    def lap(self, name: str) -> None:
        self.laps[name], self._since = time.perf_counter() - self._since, time.perf_counter()


def _refit(benchmark: LogBenchmark, best: Contender) -> Fit:
    """On every row that users chose. Ratings of randomly shown items stay a test set."""
    logger.info("Refitting %s on the whole log.", best.name)
    data = benchmark.main.data
    parts = [Part.VALID] if data.test_is_random else [Part.VALID, Part.TEST]
    settings = {key: value for key, value in best.tuning.best.items() if key != "threads"}
    whole = benchmark.main.resplit(data.split.training_on(*parts))
    return whole.fit(best.model, {**settings, "epochs": best.best_epoch})


def _effective_validation_rows(benchmark: LogBenchmark) -> float:
    rows = benchmark.main.data.split.rows(Part.VALID)
    if not parts(benchmark.metric)[0]:
        return len(rows)
    return effective_sample_size(HeldOut(benchmark.main.selection, benchmark.settings, rows).weight)


def _describe_data(benchmark: LogBenchmark) -> dict[str, Any]:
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
    benchmark: LogBenchmark, order: Sequence[Contender], evaluation: dict[str, Any]
) -> dict[str, Any]:
    main = benchmark.main
    weights = {
        "evaluation": evaluation,
        "effective_sample_size": evaluation["effective_sample_size"],
        "training": None,
    }
    if shown := next((c for c in order if c.debias != "naive"), None):
        training = summary.training_weights(main, main.settings(shown.model, shown.tuning.best))
        weights["training"] = {"of": shown.name, **(training or {})}
    return weights


def _describe_contender(contender: Contender, best: Contender) -> dict[str, Any]:
    def intervals(scores: Scores) -> dict[str, Any]:
        return {name: estimate.interval() for name, estimate in scores.estimates.items()}

    held_out = {"valid": contender.valid, "test": contender.test, "random_split": contender.beside}
    differences = {
        name: dict(
            zip(("difference", "interval"), estimate.minus(best.test.estimates[name]), strict=True)
        )
        for name, estimate in contender.test.estimates.items()
    }
    return {
        "name": contender.name,
        "model": contender.model,
        "debias": contender.debias,
        **{part: scores.metrics for part, scores in held_out.items()},
        "intervals": {part: intervals(scores) for part, scores in held_out.items()},
        "test_minus_winner": differences,
        "tuning": asdict(contender.tuning),
        "seconds": contender.seconds,
    }


def _repeat(
    benchmark: LogBenchmark, source: DataSource, models: Sequence[str], given: dict[str, Any]
) -> dict[str, Any]:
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
