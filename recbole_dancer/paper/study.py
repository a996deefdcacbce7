"""`reproduce`: the paper's experiments on one log, as plain data for result.json and the report."""

from collections.abc import Collection, Mapping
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
from recbole_dancer.paper.ratings import Lineup
from recbole_dancer.paper.simulated import SimulatedBenchmark
from recbole_dancer.paper.simulation.paper_world import PaperWorld, PaperWorldSettings
from recbole_dancer.paper.tables import TableCell, cells
from recbole_dancer.provenance import Provenance, recording, versions
from recbole_dancer.settings import UserSettings

TABLES = (1, 2, 3, 4)

_PROTOCOL = {
    "eval_args": {"split": {"RS": [0.7, 0.1, 0.2]}, "order": "RO", "group_by": "user"},
    "propensity_folds": 1,
    "propensity_calibration": False,
}
# What makes one row of a table differ from the next.
_DECIDED_BY_TABLE = (
    *("model", "task", "debias", "metrics", "valid_metric", "weight_power", "age_correction"),
    *("eval_propensity_model", "test_is_random", "train_on_valid", "threshold"),
)
_PAPER_DATA = (100_836, 610, 9_724)  # rows, users and items
_PAPER_SIMULATION = (91_902, 610)  # rows and users, with the held-out file
_WORLD = PaperWorldSettings(test_rows=200_000)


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
    tables: Collection[int] = TABLES
    seeds: int = 10
    trials: int = 12  # per rating method; Table 1 tunes one setting, not three, and gets a third
    titles: Mapping[str, str] = field(default_factory=dict)
    is_simulated: bool = False  # the data is a simulated log and its truth, ready-made
    as_published: bool = False  # Tables 3 and 4 take the authors' settings, and tune nothing


def reproduce(
    source: DataSource,
    user_settings: UserSettings,
    plan: Plan,
    workers: Workers,
    out: Path | None = None,
) -> ReproductionSummary:
    with recording("reproduce") as record:
        study: _Study
        if plan.is_simulated:
            study = _ReadyMadeStudy(source, user_settings, plan, workers, out)
        else:
            study = _LogStudy(source, user_settings, plan, workers, out)
        study.run()
    return to_plain_data({**study.result, **record})


def fitted_world(
    source: DataSource, user_settings: UserSettings, settings: PaperWorldSettings
) -> PaperWorld:
    experiment, _ = ratings.with_propensities(_open(source, user_settings))
    return simulated.fit_world(experiment, user_settings, settings, user_settings.seed)


class _Study:
    """Each experiment adds its tables, figures and searches to `result`."""

    def __init__(
        self, experiment: Experiment, user_settings: UserSettings, plan: Plan, cache: ResultCache
    ) -> None:
        settings, timeline = user_settings, experiment.data.timeline
        if plan.as_published and (settings.solver == "als" or not {3, 4} >= set(plan.tables)):
            raise SettingsError("--authors-settings is for --table 3 and --table 4, under Adam.")
        self._experiment, self._plan, self._seed = experiment, plan, settings.seed
        solver = settings.solver or ("adam" if plan.as_published else "als")
        self._lineup = Lineup(user_settings, solver, plan.trials)
        seeds = [(settings.seed + n) % 2**32 for n in range(plan.seeds)]
        self._comparison = Comparison(cache, seeds)
        self._figures: Figures = {"unit": timeline.unit, "bins": curves.bin_labels(timeline)}
        self.result: ReproductionSummary = {
            "command": "reproduce",
            "data": data_summary.describe_data(experiment),
            "is_paper_data": False,
            "solver": solver,
            "authors_settings": plan.as_published,
            "seed": settings.seed,
            "seeds": seeds,
            "settings": user_settings.to_config(),
            "tables": {},
            "experiments": {},
            "figures": self._figures,
            "versions": versions(),
            "warnings": [],
            "seconds": {},
        }

    def run(self) -> None:
        raise NotImplementedError

    def _learn_from(self, benchmark: SimulatedBenchmark) -> list[Outcome[Run]]:
        tables = {3, 4}.intersection(self._plan.tables)
        methods = simulated.methods(self._lineup, tables)
        if self._plan.as_published:
            experiment, user_settings = benchmark.experiment, self._lineup.user_settings
            methods = [simulated.as_published(each, experiment, user_settings) for each in methods]
        outcomes = self._compare("Simulated ratings", benchmark, methods)
        self._figures.update(simulated.predictions(benchmark, outcomes))
        proposed = next(each for each in outcomes if simulated.is_proposed(each.config))
        for table in sorted(tables):
            rows = simulated.rows_of(table, outcomes)
            self._tabulate(
                table, "simulated", rows, benchmark.metrics, simulated.is_rival, proposed
            )
        return outcomes

    def _compare(self, label: str, benchmark: Any, methods: list[Method]) -> list[Outcome[Run]]:
        outcomes = self._comparison.run(label, benchmark, methods)
        trials = {o.config.name: best_first(o.tuning) for o in outcomes if o.tuning.trials}
        self.result["experiments"][label] = {"data": benchmark.describe(), "trials": trials}
        return outcomes

    def _tabulate(self, table: int, *arguments: Any) -> None:
        self.result["tables"].setdefault(str(table), []).extend(cells(table, *arguments))


class _ReadyMadeStudy(_Study):
    def __init__(
        self,
        source: DataSource,
        user_settings: UserSettings,
        plan: Plan,
        workers: Workers,
        out: Path | None,
    ) -> None:
        if not {3, 4} >= set(plan.tables):
            raise SettingsError("Tables 1 and 2 are of a real log. --simulated gives 3 and 4.")
        seed = user_settings.seed
        self._benchmark = simulated.ready_made_benchmark(source, _protocol(user_settings), seed)
        experiment = self._benchmark.experiment
        super().__init__(
            experiment, user_settings, plan, ResultCache(workers, out, experiment.identity())
        )
        log = experiment.data.log
        self.result["is_paper_data"] = (len(log), log.n_users) == _PAPER_SIMULATION

    def run(self) -> None:
        self._learn_from(self._benchmark)


class _LogStudy(_Study):
    def __init__(
        self,
        source: DataSource,
        user_settings: UserSettings,
        plan: Plan,
        workers: Workers,
        out: Path | None,
    ) -> None:
        experiment = _open(source, user_settings)
        self._data = data = experiment.data.without_merged_repeats()
        self._late = late = observation.late_rows(data.log, source.train)
        cache = ResultCache(workers, out, experiment.identity((), late))
        super().__init__(experiment, user_settings, plan, cache)
        log = data.log
        self.result["is_paper_data"] = (len(log), log.n_users, log.n_items) == _PAPER_DATA
        self._figures["log"] = curves.profile(data.timeline, log)
        self._figures["early"] = curves.profile(data.timeline, log.take(~late))
        self._figures["late"] = curves.profile(data.timeline, log.take(late))

    def run(self) -> None:
        if 1 in self._plan.tables:
            self.predict_observations()
        if 2 in self._plan.tables:
            self.predict_ratings()
        if {3, 4}.intersection(self._plan.tables):
            self.learn_from_simulation()

    def predict_observations(self) -> None:
        data, budget = self._data, -(-self._plan.trials // 3)
        methods = observation.methods(self._lineup.user_settings, budget)
        benchmarks = {
            "random": observation.random_split(data, self._seed),
            "time": observation.time_split(data, self._late, self._seed),
        }
        for split, benchmark in benchmarks.items():
            outcomes = self._compare(f"Observations, {split} split", benchmark, methods)
            self._tabulate(1, split, _by_name(outcomes), observation.METRICS, _is_mf)

    def predict_ratings(self) -> None:
        experiment, lineup = self._weighted, self._lineup
        for label, benchmark, methods in (
            ("Observed ratings", ratings.observed_benchmark(experiment), lineup.observed()),
            ("Debiased ratings", ratings.debiased_benchmark(experiment), lineup.debiased()),
        ):
            outcomes = self._compare(label, benchmark, methods)
            self._tabulate(2, "random", _by_name(outcomes), benchmark.metrics, _is_mf)

    def learn_from_simulation(self) -> None:
        data, titles = self._data, self._plan.titles
        # `solver` is the methods'. The world stays the same.
        user_settings = self._lineup.user_settings.without({"solver"})
        paper = simulated.fit_world(self._weighted, user_settings, _WORLD, self._seed)
        items = curves.showcase_items(data, titles)
        showcases = [curves.at_every_age(data, item) for item in items]
        benchmark = simulated.open_benchmark(self._experiment, paper, showcases, self._seed)
        outcomes = self._learn_from(benchmark)
        self._figures.update(simulated.world_figures(data, paper, items, outcomes, titles))

    @cached_property
    def _weighted(self) -> Experiment:
        experiment, model = ratings.with_propensities(self._experiment)
        weight = 1 / np.asarray(experiment.data.without_merged_repeats().log.propensity)
        self.result["weights"] = {
            "model": model,
            "effective_sample_size": effective_sample_size(weight),
        }
        return experiment


def _protocol(user_settings: UserSettings) -> UserSettings:
    for key in _DECIDED_BY_TABLE:
        if key in user_settings:
            raise SettingsError(f"The paper's protocol sets {key} for each method. Leave it unset.")
    return user_settings.with_defaults(_PROTOCOL).updated(
        {"threads": 1}
    )  # runs are spread over processes


def _open(source: DataSource, user_settings: UserSettings) -> Experiment:
    experiment = Experiment.open(source, "TMF", _protocol(user_settings))
    log = experiment.data.log
    if log.rating is None or log.time is None:
        lacking = "ratings" if log.rating is None else "times"
        raise LogError(
            f"The paper's experiments need ratings and times; this log has no {lacking}."
        )
    return experiment


def _by_name(outcomes: list[Outcome[Run]]) -> dict[str, Outcome[Run]]:
    return {outcome.config.name: outcome for outcome in outcomes}


def _is_mf(method: Method, other: Method) -> bool:
    """Tables 1 and 2 test against MF, and a method with tuned weights against MF with the same."""
    return other.model == "MF" and other.tunes_weights == method.tunes_weights
