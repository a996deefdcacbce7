"""`reproduce`: the paper's experiments on one log, as plain data for result.json and the report."""

import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.files.data_source import DataSource
from recbole_dancer.files.output import plain
from recbole_dancer.metrics.estimates import effective_sample_size
from recbole_dancer.notices import recorded_warnings
from recbole_dancer.results import Figures, ReproductionSummary
from recbole_dancer.settings import Settings
from recbole_dancer.simulation.paper_world import PaperWorld, PaperWorldSettings
from recbole_dancer.studies import summary
from recbole_dancer.studies.reproduce import curves, observation, ratings, simulated
from recbole_dancer.studies.reproduce.methods import Method, Run, best_first
from recbole_dancer.studies.reproduce.ratings import Lineup
from recbole_dancer.studies.reproduce.tables import cells
from recbole_dancer.training.contest import Contest, Outcome
from recbole_dancer.training.experiment import Experiment
from recbole_dancer.training.journal import Journal
from recbole_dancer.training.versions import versions
from recbole_dancer.training.workers import Workers

TABLES = (1, 2, 3, 4)

_PROTOCOL = {
    "eval_args": {"split": {"RS": [0.7, 0.1, 0.2]}, "order": "RO", "group_by": "user"},
    "propensity_folds": 1,
    "propensity_calibration": False,
}
# What makes one row of a table differ from the next.
_DECIDED_BY_TABLE = (
    *("model", "task", "debias", "metrics", "valid_metric", "weight_power", "age_correction"),
    *("eval_propensity_model", "test_is_random", "train_on_valid"),
)
_PAPER_DATA = (100_836, 610, 9_724)  # rows, users and items
_WORLD = PaperWorldSettings(test_rows=200_000)


@dataclass(frozen=True)
class Plan:
    tables: Collection[int] = TABLES
    seeds: int = 10
    trials: int = 12  # per rating method; Table 1 tunes one setting, not three, and gets a third
    titles: Mapping[str, str] = field(default_factory=dict)


def reproduce(
    source: DataSource,
    given: Mapping[str, Any],
    plan: Plan,
    workers: Workers,
    out: Path | None = None,
) -> ReproductionSummary:
    started = time.perf_counter()
    with recorded_warnings() as warnings:
        study = Study(source, given, plan, workers, out)
        if 1 in plan.tables:
            study.predict_observations()
        if 2 in plan.tables:
            study.predict_ratings()
        if wanted := {3, 4}.intersection(plan.tables):
            study.learn_from_simulation(wanted)
    seconds = {"total": time.perf_counter() - started}
    return plain({**study.result, "warnings": warnings, "seconds": seconds})


class Study:
    """Each experiment adds its tables, figures and searches to `result`."""

    def __init__(
        self,
        source: DataSource,
        given: Mapping[str, Any],
        plan: Plan,
        workers: Workers,
        out: Path | None = None,
    ) -> None:
        settings = Settings.among(given)
        self._plan, self._seed = plan, settings.seed
        self._lineup = Lineup(given, settings.solver or "als", plan.trials)
        self._experiment = _open(source, given)
        self._data = data = self._experiment.data.without_merged()
        self._late = observation.late_rows(data.log, source.train)
        journal = Journal(workers, out, self._experiment.identity((), self._late))
        seeds = [(settings.seed + n) % 2**32 for n in range(plan.seeds)]
        self._contest = Contest(journal, seeds)
        self._figures: Figures = {
            "unit": data.timeline.unit,
            "bins": curves.bin_labels(data.timeline),
            "log": curves.profile(data.timeline, data.log),
            "early": curves.profile(data.timeline, data.log.take(~self._late)),
            "late": curves.profile(data.timeline, data.log.take(self._late)),
        }
        self.result: ReproductionSummary = {
            "command": "reproduce",
            "data": summary.describe_data(self._experiment),
            "is_paper_data": (len(data.log), data.log.n_users, data.log.n_items) == _PAPER_DATA,
            "solver": self._lineup.solver,
            "seed": settings.seed,
            "seeds": seeds,
            "settings": dict(given),
            "tables": {},
            "experiments": {},
            "figures": self._figures,
            "versions": versions(),
            "warnings": [],
            "seconds": {},
        }

    def predict_observations(self) -> None:
        data, budget = self._data, -(-self._plan.trials // 3)
        methods = observation.methods(self._lineup.given, budget)
        benchmarks = {
            "random": observation.random_split(data, self._seed),
            "time": observation.time_split(data, self._late, self._seed),
        }
        for split, benchmark in benchmarks.items():
            outcomes = self._hold(f"Observations, {split} split", benchmark, methods)
            self._tabulate(1, split, _by_name(outcomes), observation.METRICS, _is_mf)

    def predict_ratings(self) -> None:
        experiment, lineup = self._weighted, self._lineup
        for label, benchmark, methods in (
            ("Observed ratings", ratings.observed_benchmark(experiment), lineup.observed()),
            ("Debiased ratings", ratings.debiased_benchmark(experiment), lineup.debiased()),
        ):
            outcomes = self._hold(label, benchmark, methods)
            self._tabulate(2, "random", _by_name(outcomes), benchmark.metrics, _is_mf)

    def world(self, settings: PaperWorldSettings) -> PaperWorld:
        return simulated.fit_world(self._weighted, self._lineup, self._contest, settings)

    def learn_from_simulation(self, tables: set[int]) -> None:
        data, paper = self._data, self.world(_WORLD)
        items = curves.showcase_items(data, self._plan.titles)
        showcases = [curves.at_every_age(data, item) for item in items]
        benchmark = simulated.open_benchmark(self._experiment, paper, showcases, self._seed)
        methods = simulated.methods(self._lineup, tables)
        outcomes = self._hold("Simulated ratings", benchmark, methods)
        self._figures.update(simulated.figures(data, paper, items, outcomes, self._plan.titles))
        timeline = benchmark.experiment.data.timeline
        self._figures["simulated_test"] = curves.profile(timeline, benchmark.test_rows)
        for table in sorted(tables):
            rows = simulated.rows_of(table, outcomes)
            self._tabulate(table, "simulated", rows, benchmark.metrics, simulated.is_rival)

    @cached_property
    def _weighted(self) -> Experiment:
        experiment, model = ratings.with_propensities(self._experiment)
        weight = 1 / np.asarray(experiment.data.without_merged().log.propensity)
        self.result["weights"] = {
            "model": model,
            "effective_sample_size": effective_sample_size(weight),
        }
        return experiment

    def _hold(self, label: str, benchmark: Any, methods: list[Method]) -> list[Outcome[Run]]:
        outcomes = self._contest.hold(label, benchmark, methods)
        trials = {o.contender.name: best_first(o.tuning) for o in outcomes if o.tuning.trials}
        self.result["experiments"][label] = {"data": benchmark.describe(), "trials": trials}
        return outcomes

    def _tabulate(self, table: int, *arguments: Any) -> None:
        self.result["tables"].setdefault(str(table), []).extend(cells(table, *arguments))


def _open(source: DataSource, given: Mapping[str, Any]) -> Experiment:
    for key in _DECIDED_BY_TABLE:
        if key in given:
            raise SettingsError(f"The paper's protocol sets {key} for each method. Leave it unset.")
    # Runs are spread over processes, so each keeps to one thread.
    experiment = Experiment.open(source, "TMF", {**_PROTOCOL, **given, "threads": 1})
    log = experiment.data.log
    if log.rating is None or log.time is None:
        lacking = "ratings" if log.rating is None else "times"
        raise LogError(
            f"The paper's experiments need ratings and times; this log has no {lacking}."
        )
    return experiment


def _by_name(outcomes: list[Outcome[Run]]) -> dict[str, Outcome[Run]]:
    return {outcome.contender.name: outcome for outcome in outcomes}


def _is_mf(method: Method, other: Method) -> bool:
    """Tables 1 and 2 test against MF, and a method with tuned weights against MF with the same."""
    return other.model == "MF" and other.tunes_weights == method.tunes_weights
