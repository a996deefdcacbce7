"""`reproduce`: the paper's experiments on one log, as plain data for result.json and the report."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NotRequired

import numpy as np
from typing_extensions import TypedDict

from recbole_dancer.errors import LogError, SettingsError
from recbole_dancer.evaluation.intervals.estimates import effective_sample_size
from recbole_dancer.experiments import data_summary
from recbole_dancer.experiments.data_summary import SplitSummary
from recbole_dancer.experiments.experiment import Experiment
from recbole_dancer.experiments.tuning.cache import ResultCache
from recbole_dancer.experiments.tuning.comparison import Comparison, Outcome
from recbole_dancer.experiments.tuning.workers import Workers
from recbole_dancer.io.data_source import DataSource
from recbole_dancer.io.output.serialization import to_plain_data
from recbole_dancer.paper import curves, observation, ratings, simulated
from recbole_dancer.paper.curves import Figures
from recbole_dancer.paper.methods import Method, RankedTrial, Run, best_first
from recbole_dancer.paper.observation import ObservationBenchmark
from recbole_dancer.paper.ratings import Lineup, RatingBenchmark
from recbole_dancer.paper.simulated import SimulatedBenchmark
from recbole_dancer.paper.simulation.paper_world import PaperWorld, PaperWorldSettings
from recbole_dancer.paper.tables import TableCell, table_cells
from recbole_dancer.provenance import Provenance, recording, versions
from recbole_dancer.settings import UserSettings

TABLES = (1, 2, 3, 4)
_SIMULATED_TABLES = frozenset({3, 4})

_PROTOCOL = {
    "eval_args": {"split": {"RS": [0.7, 0.1, 0.2]}, "order": "RO", "group_by": "user"},
    "propensity_folds": 1,
    "propensity_calibration": False,
}
# These make one row of a table differ from the next, so the user may not set them.
_KEYS_SET_BY_TABLES = (
    "model",
    "task",
    "debias",
    "metrics",
    "valid_metric",
    "weight_power",
    "age_correction",
    "eval_propensity_model",
    "test_is_random",
    "train_on_valid",
    "threshold",
)
_PAPER_LOG_SIZE = (100_836, 610, 9_724)  # rows, users and items
_PAPER_SIMULATION_SIZE = (91_902, 610)  # rows and users, with the held-out file
_WORLD = PaperWorldSettings(test_rows=200_000)
_MAX_SEED = 2**32


class ExperimentSummary(TypedDict):
    """The sizes of one experiment's data, and its tuning trials."""

    data: dict[str, int]
    trials: dict[str, list[RankedTrial]]  # per method, the chosen one first


class SharedWeights(TypedDict):
    """The evaluation weights that all methods of Table 2 share."""

    model: str
    effective_sample_size: float


class ReproductionSummary(Provenance):
    """The result.json of `reproduce`."""

    data: SplitSummary
    is_paper_data: bool
    solver: str
    authors_settings: bool
    seed: int
    seeds: list[int]
    settings: dict[str, Any]
    tables: dict[str, list[TableCell]]
    experiments: dict[str, ExperimentSummary]
    figures: Figures
    weights: NotRequired[SharedWeights]


@dataclass(frozen=True)
class Plan:
    """Which tables to reproduce, and with how much work."""

    tables: Collection[int] = TABLES
    seeds: int = 10
    trials: int = 12  # per rating method; Table 1 tunes one setting, not three, and gets a third
    titles: Mapping[str, str] = field(default_factory=dict)  # by item id
    is_simulated: bool = False  # the data is a simulated log and its truth, ready-made
    as_published: bool = False  # Tables 3 and 4 take the authors' settings, and tune nothing

    @property
    def simulated_tables(self) -> list[int]:
        return sorted(_SIMULATED_TABLES.intersection(self.tables))

    @property
    def needs_real_log(self) -> bool:
        return not _SIMULATED_TABLES.issuperset(self.tables)


def reproduce(
    source: DataSource,
    user_settings: UserSettings,
    plan: Plan,
    workers: Workers,
    out: Path | None = None,
) -> ReproductionSummary:
    """Run the paper's experiments. Finished work is kept in `out`, so a second call resumes."""
    study_class = _ReadyMadeStudy if plan.is_simulated else _RealLogStudy
    with recording("reproduce") as record:
        study = study_class(source, user_settings, plan, workers, out)
        study.run()
    return to_plain_data({**study.result, **record})


def fitted_world(
    source: DataSource, user_settings: UserSettings, settings: PaperWorldSettings
) -> PaperWorld:
    """Read a log of ratings, and draw the paper's simulation from it (Section 9.1)."""
    experiment, _ = ratings.with_shared_propensities(_open_experiment(source, user_settings))
    return simulated.fit_world(experiment, user_settings, settings, user_settings.seed)


class _Study:
    """Runs experiments, each of which adds its tables, figures and trials to `result`."""

    def __init__(
        self,
        experiment: Experiment,
        user_settings: UserSettings,
        plan: Plan,
        cache: ResultCache,
        is_paper_data: bool,
    ) -> None:
        if plan.as_published and (user_settings.solver == "als" or plan.needs_real_log):
            raise SettingsError("--authors-settings is for --table 3 and --table 4, under Adam.")
        self._experiment = experiment
        self._user_settings = user_settings
        self._plan = plan
        self._seed = user_settings.seed
        solver = user_settings.solver or ("adam" if plan.as_published else "als")
        self._lineup = Lineup(user_settings, solver, plan.trials)
        seeds = [(self._seed + n) % _MAX_SEED for n in range(plan.seeds)]
        self._comparison = Comparison(cache, seeds)
        timeline = experiment.data.timeline
        self._figures: Figures = {"unit": timeline.unit, "bins": curves.bin_labels(timeline)}
        self.result: ReproductionSummary = {
            "command": "reproduce",
            "data": data_summary.describe_data(experiment),
            "is_paper_data": is_paper_data,
            "solver": solver,
            "authors_settings": plan.as_published,
            "seed": self._seed,
            "seeds": seeds,
            "settings": user_settings.to_config(),
            "tables": {},
            "experiments": {},
            "figures": self._figures,
            "versions": versions(),
            "warnings": [],
            "seconds": {},
        }

    def _run_simulated_tables(self, benchmark: SimulatedBenchmark) -> list[Outcome[Run]]:
        """Add Tables 3 and 4 as planned, and Figure 4, and return the methods' outcomes."""
        tables = self._plan.simulated_tables
        methods = simulated.methods_for_tables(self._lineup, tables)
        if self._plan.as_published:
            methods = [
                simulated.with_authors_settings(method, benchmark.experiment, self._user_settings)
                for method in methods
            ]
        outcomes = self._tune_and_test("Simulated ratings", benchmark, methods)
        self._figures.update(simulated.prediction_figures(benchmark, outcomes))

        proposed = next(outcome for outcome in outcomes if simulated.is_proposed(outcome.config))
        rows = {3: simulated.table_3_rows(outcomes), 4: simulated.table_4_rows(outcomes)}
        for table in tables:
            cells = table_cells(
                table, "simulated", rows[table], benchmark.metrics, simulated.must_beat, proposed
            )
            self._add_to_table(table, cells)
        return outcomes

    def _tune_and_test(
        self, label: str, benchmark: ObservationBenchmark | RatingBenchmark, methods: list[Method]
    ) -> list[Outcome[Run]]:
        """Tune each method once, test it under each seed, and record its trials under `label`."""
        outcomes = self._comparison.run(label, benchmark, methods)
        trials = {
            outcome.config.name: best_first(outcome.tuning)
            for outcome in outcomes
            if outcome.tuning.trials
        }
        self.result["experiments"][label] = {"data": benchmark.describe(), "trials": trials}
        return outcomes

    def _add_to_table(self, table: int, cells: Iterable[TableCell]) -> None:
        self.result["tables"].setdefault(str(table), []).extend(cells)


class _ReadyMadeStudy(_Study):
    """Tables 3 and 4 on a simulated log and its truth, which the user supplies as files."""

    def __init__(
        self,
        source: DataSource,
        user_settings: UserSettings,
        plan: Plan,
        workers: Workers,
        out: Path | None,
    ) -> None:
        if plan.needs_real_log:
            raise SettingsError("Tables 1 and 2 are of a real log. --simulated gives 3 and 4.")
        self._benchmark = simulated.benchmark_from_files(
            source, _with_protocol(user_settings), user_settings.seed
        )
        experiment = self._benchmark.experiment
        log = experiment.data.log
        cache = ResultCache(workers, out, experiment.identity())
        is_paper_data = (len(log), log.n_users) == _PAPER_SIMULATION_SIZE
        super().__init__(experiment, user_settings, plan, cache, is_paper_data)

    def run(self) -> None:
        self._run_simulated_tables(self._benchmark)


class _RealLogStudy(_Study):
    """Any of the four tables on a real log. The simulation is fitted to that log."""

    def __init__(
        self,
        source: DataSource,
        user_settings: UserSettings,
        plan: Plan,
        workers: Workers,
        out: Path | None,
    ) -> None:
        experiment = _open_experiment(source, user_settings)
        self._data = experiment.data.without_merged_repeats()
        log = self._data.log
        self._is_late = observation.late_rows(log, source.train)
        cache = ResultCache(workers, out, experiment.identity((), self._is_late))
        is_paper_data = (len(log), log.n_users, log.n_items) == _PAPER_LOG_SIZE
        super().__init__(experiment, user_settings, plan, cache, is_paper_data)

        timeline = self._data.timeline
        self._figures["log"] = curves.age_profile(timeline, log)
        self._figures["early"] = curves.age_profile(timeline, log.take(~self._is_late))
        self._figures["late"] = curves.age_profile(timeline, log.take(self._is_late))

    def run(self) -> None:
        if 1 in self._plan.tables:
            self._predict_observations()
        if 2 in self._plan.tables:
            self._predict_ratings()
        if self._plan.simulated_tables:
            self._learn_from_simulation()

    def _predict_observations(self) -> None:
        """Add Table 1, under a random split of the cells and under a split by time."""
        methods = observation.table_1_methods(self._user_settings, math.ceil(self._plan.trials / 3))
        benchmarks = {
            "random": observation.random_split(self._data, self._seed),
            "time": observation.time_split(self._data, self._is_late, self._seed),
        }
        for split, benchmark in benchmarks.items():
            rows = _by_name(self._tune_and_test(f"Observations, {split} split", benchmark, methods))
            self._add_to_table(1, table_cells(1, split, rows, observation.METRICS, _must_beat_mf))

    def _predict_ratings(self) -> None:
        """Add both halves of Table 2: ratings as they were observed, and debiased."""
        experiment = self._experiment_with_propensities
        observed = ratings.observed_benchmark(experiment)
        debiased = ratings.debiased_benchmark(experiment)
        for label, benchmark, methods in (
            ("Observed ratings", observed, self._lineup.observed_methods()),
            ("Debiased ratings", debiased, self._lineup.debiased_methods()),
        ):
            rows = _by_name(self._tune_and_test(label, benchmark, methods))
            self._add_to_table(2, table_cells(2, "random", rows, benchmark.metrics, _must_beat_mf))

    def _learn_from_simulation(self) -> None:
        """Fit the simulation to the log, and add Tables 3 and 4 and Figures 3 to 5 from it."""
        titles = self._plan.titles
        # `solver` is for the methods, and must not change the world.
        truth_settings = self._user_settings.without({"solver"})
        world = simulated.fit_world(
            self._experiment_with_propensities, truth_settings, _WORLD, self._seed
        )
        items = curves.showcase_items(self._data, titles)
        showcases = [curves.rows_at_every_age(self._data, item) for item in items]
        benchmark = simulated.benchmark_from_world(self._experiment, world, showcases, self._seed)
        outcomes = self._run_simulated_tables(benchmark)
        self._figures.update(simulated.world_figures(self._data, world, items, outcomes, titles))

    @cached_property
    def _experiment_with_propensities(self) -> Experiment:
        """The experiment with propensities in its log. Fitting them adds "weights" to `result`."""
        experiment, estimator_name = ratings.with_shared_propensities(self._experiment)
        weight = 1 / np.asarray(experiment.data.without_merged_repeats().log.propensity)
        self.result["weights"] = {
            "model": estimator_name,
            "effective_sample_size": effective_sample_size(weight),
        }
        return experiment


def _with_protocol(user_settings: UserSettings) -> UserSettings:
    """Fill in the paper's split and propensity settings, and refuse keys that the tables set."""
    for key in _KEYS_SET_BY_TABLES:
        if key in user_settings:
            raise SettingsError(f"The paper's protocol sets {key} for each method. Leave it unset.")
    # Runs are spread over processes, so each gets one thread.
    return user_settings.with_defaults(_PROTOCOL).updated({"threads": 1})


def _open_experiment(source: DataSource, user_settings: UserSettings) -> Experiment:
    """Read and split a log under the paper's protocol. It must have ratings and times."""
    if user_settings.period != "age":
        raise SettingsError("The paper's experiments are about item age. Leave period unset.")
    experiment = Experiment.open(source, "TMF", _with_protocol(user_settings))
    log = experiment.data.log
    if log.rating is None or log.time is None:
        lacking = "ratings" if log.rating is None else "times"
        raise LogError(
            f"The paper's experiments need ratings and times; this log has no {lacking}."
        )
    return experiment


def _by_name(outcomes: list[Outcome[Run]]) -> dict[str, Outcome[Run]]:
    return {outcome.config.name: outcome for outcome in outcomes}


def _must_beat_mf(method: Method, other: Method) -> bool:
    """Say whether `other` is the MF that `method` is tested against in Tables 1 and 2.

    A method with tuned weights is tested against MF with tuned weights.
    """
    return other.model == "MF" and other.tunes_weights == method.tunes_weights
