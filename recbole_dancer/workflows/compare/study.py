"""The steps of `compare`, and its result."""

import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from recbole_dancer.data.features import Features
from recbole_dancer.data.log import Log, is_binary
from recbole_dancer.errors import DancerError
from recbole_dancer.io.csv_output import write_csv
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.events import parse_events
from recbole_dancer.io.options import ROW_KEYS
from recbole_dancer.io.output import plain, write_result
from recbole_dancer.io.ownership import Outputs
from recbole_dancer.io.sources import source_name
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.plugin.known_names import data_and_machine_keys
from recbole_dancer.plugin.specs import default_lineup, spec_of
from recbole_dancer.plugin.tasks import asked_task
from recbole_dancer.report.comparison import comparison_page
from recbole_dancer.report.comparison_tables import table_frame, table_latex
from recbole_dancer.results import (
    ComparisonSummary,
    ConfigValues,
    FindingSummary,
    Repeat,
    TaskComparison,
)
from recbole_dancer.serving.recommender import Recommender
from recbole_dancer.tuning.cache import ResultCache
from recbole_dancer.tuning.experiment import DEFAULT_MODEL, Experiment
from recbole_dancer.tuning.workers import Workers
from recbole_dancer.versions import versions
from recbole_dancer.workflows.backtest.benchmark import Backtest
from recbole_dancer.workflows.backtest.plan import is_asked_for
from recbole_dancer.workflows.compare import lineup
from recbole_dancer.workflows.compare.audit import audit, by_age
from recbole_dancer.workflows.compare.contest import AnyBenchmark, Prepared
from recbole_dancer.workflows.compare.examples import example_lists, titles_of

logger = logging.getLogger(__name__)

FILES = Outputs(
    "compare",
    ["report.html", "model"],
    {
        "ranker": lambda result: "ranker" in result,
        **dict.fromkeys(("table.csv", "table.tex"), lambda own: "over_seeds" in own["models"][0]),
    },
)
FINDINGS = (
    *("selection_depends_on_age", "ratings_depend_on_age", "debiasing_helps"),
    *("order_depends_on_exposure", "scores_drift"),
)

# Where both contests are held, the settings that are for lists alone, and those that are for both.
_FOR_LISTS = {"windows", "horizon", "repeatable", "topk", "reference_date", "reweight_items"}
_FOR_BOTH = {
    "seed",
    "seeds",
    "model_settings",
    "threads",
    "age_unit",
    "age_bins",
    "birth_field",
    "exposure_power",
    *ROW_KEYS,
}


@dataclass(frozen=True, repr=False)
class Comparison:
    summary: ComparisonSummary  # the contents of result.json
    model: Recommender  # the winner, refitted on the whole log
    ranker: Recommender | None = None  # the best maker of lists; on clicks it is `model`

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary['winner']['summary']}>"

    @property
    def findings(self) -> dict[str, FindingSummary]:
        return self.summary["findings"]

    def write(self, folder: Path) -> None:
        self.model.save(folder / "model")
        if self.ranker not in (None, self.model):
            self.ranker.save(folder / "ranker")
        (folder / "report.html").write_text(comparison_page(self.summary), encoding="utf-8")
        write_csv(table_frame(self.summary), folder / "table.csv")
        (folder / "table.tex").write_text(table_latex(self.summary), encoding="utf-8")
        write_result(folder, self.summary)


def compare_models(
    source: DataSource,
    models: Sequence[lineup.AskedModel],
    given: ConfigValues,
    workers: Workers,
    out: Path | None = None,
) -> Comparison:
    """With `out`, a cache there lets an interrupted comparison resume."""
    with recorded_warnings() as warnings:
        asked, for_models = lineup.parse_models(models), dict(given)
        if any("rating" not in request.spec.tasks for request in asked):
            for_models.setdefault("task", asked_task(given) or "ranking")
        reference_date = for_models.pop("reference_date", None)
        classes = [request.model for request in asked] or default_lineup("ranking", repeats=True)
        opened = Experiment.open(source, DEFAULT_MODEL, for_models, others=classes)
        clock, titles = _Clock(load=opened.load_seconds), titles_of(source, opened)
        main, for_lists = _contests(opened, bool(asked), reference_date)
        first = Prepared.of(main, asked)
        log = opened.data.log
        has_other_rows = (
            "empty_rating" in log.left_out or is_binary(log.rating) or "threshold" in given
        )
        if for_lists and has_other_rows:
            for_lists = Experiment.open(source, DEFAULT_MODEL, for_lists.given, classes)
        second = None
        if for_lists:
            with _sparing_ratings(for_lists):
                second = Prepared.of(for_lists, asked)
        lineup.check_model_settings(
            given, [*first.contenders, *(second.contenders if second else ())]
        )
        clock.lap("propensity")

        logger.info("Auditing the log.")
        audited, drift = audit(first.benchmark, reference_date)
        clock.lap("evaluate")

        def hold(
            contest: Prepared, ranker: str | None = None
        ) -> tuple[TaskComparison, Recommender]:
            benchmark = contest.benchmark
            described, refit = contest.hold(
                ResultCache(workers, out, benchmark.main.identity(classes))
            )
            saved = refit.recommender(ranker)
            if described["task"] == "ranking":
                log, seed = benchmark.main.data.log, benchmark.settings.seed
                described["examples"] = example_lists(saved, log, titles, seed)
            return described, saved

        lists, ranker = None, None
        if for_lists and second:
            with _sparing_ratings(for_lists):
                lists, ranker = hold(second)
        contest, model = hold(first, ranker.name if ranker else None)
        clock.lap("fit")
    findings = {name: finding.described() for name, finding in audited.items()} | contest[
        "findings"
    ]
    arguments = [request.argument for request in asked]
    described: ComparisonSummary = {
        "command": "compare",
        **contest,
        "findings": {name: findings[name] for name in FINDINGS if name in findings},
        "by_age": by_age(first.benchmark),
        "drift": drift,
        "repeat": _repeat(first.benchmark, source, arguments, given, for_lists is not None),
        "warnings": warnings,
        "seconds": clock.laps,
        "seed": first.benchmark.settings.seed,
        "versions": versions(),
    }
    if lists:
        described["ranker"] = lists
    return Comparison(plain(described), model, model if contest["task"] == "ranking" else ranker)


def _contests(
    opened: Experiment, names_models: bool, reference_date: object
) -> tuple[Experiment, Experiment | None]:
    """The log under the settings of the first contest, and of that of lists beside one of ratings.

    A user who names the models or the task has asked for one contest.
    """
    given, data = opened.given, opened.data
    dated = given if reference_date is None else {**given, "reference_date": reference_date}
    if opened.settings(DEFAULT_MODEL).task == "ranking":
        return replace(opened, given=dated), None
    if names_models or "task" in given or data.log.time is None or data.test_is_random:
        return opened, None
    rating_keys, list_keys = (
        {key for name in default_lineup(task, repeats=True) for key in spec_of(name).keys}
        for task in ("rating", "ranking")
    )
    kept = _FOR_LISTS | _FOR_BOTH | data_and_machine_keys() | (list_keys - rating_keys)
    for_lists = {key: value for key, value in dated.items() if key in kept}
    for_ratings = {key: value for key, value in given.items() if key not in _FOR_LISTS}
    return replace(opened, given=for_ratings), replace(
        opened, given={**for_lists, "task": "ranking"}
    )


@contextmanager
def _sparing_ratings(for_lists: Experiment) -> Iterator[None]:
    """A log that allows no contest of lists still gets its contest of ratings."""
    try:
        yield
    except DancerError as error:
        if is_asked_for(for_lists):
            raise
        logger.warning("No ranker/ is saved, as lists could not be compared. %s", error)


class _Clock:
    def __init__(self, **laps: float) -> None:
        self.laps, self._since = laps, time.perf_counter()

    def lap(self, name: str) -> None:
        self.laps[name], self._since = time.perf_counter() - self._since, time.perf_counter()


def _repeat(
    benchmark: AnyBenchmark,
    source: DataSource,
    models: Sequence[str],
    given: ConfigValues,
    holds_both: bool,
) -> Repeat:
    """The arguments and settings that repeat this comparison."""
    options = {name.replace("_", "-"): value for name, value in asdict(source.options).items()}
    changed = {name: value for name, value in options.items() if value is not None}
    if "events" in changed:
        weights = parse_events(changed["events"]).items()
        changed["events"] = ",".join(f"{kind}={weight:g}" for kind, weight in weights)
    files = {name: getattr(source, name) for name in ("log", "train", "valid", "test")}
    files |= {"catalogue": source.catalogue, "user-features": source.user_features}
    for name, file in files.items():
        if file is not None and not isinstance(file, Log | Features):
            changed[name] = list(
                map(source_name, file if isinstance(file, list | tuple) else [file])
            )
    arguments = [
        word
        for name, value in {**benchmark.main.source, **changed}.items()
        for each in (value if isinstance(value, list) else [value])
        for word in (f"--{name}", each)
    ]
    timeline = benchmark.main.data.timeline
    settings = {
        **benchmark.main.given,
        "seed": benchmark.settings.seed,
        "age_unit": timeline.unit,
        "age_bins": timeline.bins,
    }
    settings |= {key: value for key, value in given.items() if key in _FOR_LISTS}
    if isinstance(benchmark, Backtest):
        settings["windows"] = benchmark.plan.n_tests
        for of_each_cut in {"age_unit", "age_bins"} - given.keys():
            del settings[of_each_cut]
    if holds_both:
        del settings["task"]
    return {"arguments": arguments + (["--models", *models] if models else []), "config": settings}
